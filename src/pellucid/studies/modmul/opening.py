"""The three sentences that open the modmul report, and the words that are its own."""

from pellucid.core.results import Evaluation, percent
from pellucid.core.verdict import Verdict
from pellucid.report import Opening
from pellucid.report.sections import how_verified, is_it_right
from pellucid.report.terms import Term
from pellucid.studies.modmul.damage import Damage
from pellucid.studies.modmul.task import ModmulTask
from pellucid.studies.modmul.tcn import HornerTask

TERMS = (
    Term("mod p", "The remainder, or residue, after dividing by p.", "mod|residues?"),
    Term("cell", "The small network that is called once for each step of the multiplication."),
    Term("gate", "An input of 0 or 1 that tells the network whether to add `y` in this step."),
    Term("tier", "A level of the test problems. Higher tiers have larger numbers."),
    Term("carry", "What one column of a written sum passes on to the next."),
    Term(
        "automaton",
        "A machine with a fixed list of states, which goes from one to another as it reads.",
    ),
)


def opening(
    task: ModmulTask, verdict: Verdict, evaluation: Evaluation, damage: Damage, states: int | None
) -> Opening:
    """Whether the model is right, how it works, and how that is known.

    Args:
        task: The model's.
        verdict: The strongest that is known.
        evaluation: Its scores.
        damage: Its scores with other weights.
        states: How many its automaton has, if it is a cell.
    """
    score = f"{evaluation.metrics['correct']:,.0f} of {evaluation.examples:,} test problems"
    right, evidence = f"{is_it_right(verdict)}, and it solves {score}", how_verified(verdict)
    loop = "A loop that is written by hand multiplies by doubling and adding"
    if states is not None:
        how = (
            f"{loop}, and the network does each such sum mod p, bit by bit, as an automaton with "
            f"{states} states"
        )
        if verdict.complete:
            right = "Yes: it gives (a × b) mod p exactly, for numbers of any size"
            evidence = (
                "A computer proof checks every state of that automaton against the arithmetic"
            )
    elif isinstance(task, HornerTask):
        how = f"{loop}, and a network does each such sum mod p; how it does so was not found"
    else:
        how = "A network is given a mod p and b mod p, and picks the answer; how was not found"
    control = f"with random weights, only {percent(damage.fresh)} of a sample is right"
    return Opening(f"{right}.", f"{how}.", f"{evidence}; {control}.")
