"""The three sentences that open a token task's report, from what its sections measured."""

from pellucid.analysis import views
from pellucid.analysis.ablation import Ablation
from pellucid.analysis.heads import Heads
from pellucid.core.results import Evaluation, counted, percent
from pellucid.core.run import Run
from pellucid.core.verdict import Verdict
from pellucid.report import Opening
from pellucid.report.sections import how_verified, is_it_right

_MOST_NAMED = 4


def opening(
    run: Run,
    verdict: Verdict,
    evaluation: Evaluation,
    ablation: Ablation | None,
    heads: Heads | None,
) -> Opening:
    """Whether the model of `run` is right, how it works, and how that is known."""
    right = is_it_right(verdict)
    if not verdict.complete and "accuracy" in evaluation.metrics:
        share = percent(evaluation.metrics["accuracy"])
        right += f", and it is right on {share} of {evaluation.examples:,} test inputs"
    how, evidence = f"It is {views.stack_of(run).settings.described}", how_verified(verdict)
    if ablation:
        how += f", in which {_enough(ablation)}{_chief_part(ablation, heads)}"
        evidence += f", and its parts were switched off in turn on {ablation.inputs:,} inputs"
    return Opening(f"{right}.", f"{how}.", f"{evidence}.")


def _enough(found: Ablation) -> str:
    parts, share = found.circuit.parts, percent(found.circuit_accuracy)
    total = counted(len(parts) + len(found.circuit.dropped), "part")
    if not parts:
        return f"the embeddings alone, with its {total} switched off, get {share} of a sample right"
    if not found.circuit.dropped:
        return f"none of its {total} could be spared" if parts[1:] else f"{parts[0]} does the work"
    named = f" ({', '.join(parts)})" if len(parts) <= _MOST_NAMED else ""
    verb = "is" if len(parts) == 1 else "are"
    return f"{len(parts)} of its {total}{named} {verb} enough to get {share} of a sample right"


def _chief_part(found: Ablation, heads: Heads | None) -> str:
    """What the most needed of the described heads does, or else which part is missed most."""
    described = [head for head in heads.heads.values() if head.follows_rule] if heads else []
    if described:
        head = min(described, key=lambda head: found.without[f"head {head.name}"])
        copies = ", and copies what it finds to the answer" if head.copies else ""
        habit = f"{percent(head.looks.share)} of the time{copies}"
        return f"; where it matters, head {head.name} looks at {head.words} {habit}"
    if len(found.circuit.parts) < 2:
        return ""
    missed = found.most_missed
    return f"; without {missed}, it gets {percent(found.without[missed])} right"
