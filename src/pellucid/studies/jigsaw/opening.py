"""The three sentences that open the jigsaw report."""

from pellucid.core.results import Evaluation, percent
from pellucid.report import Opening
from pellucid.report.terms import Term
from pellucid.studies.jigsaw.ablations import Ablations
from pellucid.studies.jigsaw.controls import Controls

TERMS = (
    Term("patch", "One of the squares that a picture is cut into.", "[Pp]atch(?:es)?"),
    Term("seam", "The line along which two patches meet."),
    Term(
        "matching",
        "Giving each place exactly one patch, in the way that the model finds likeliest overall.",
    ),
    Term("confidence", "The probability that the model gives to the place that it chooses."),
)


def opening(
    evaluation: Evaluation,
    is_bundled: bool,
    validation: float | None,
    tested: Controls | Ablations | None,
) -> Opening:
    """Whether the model is right, how it works, and how that is known.

    Args:
        evaluation: Its scores.
        is_bundled: Whether those are on crops of the bundled photographs.
        validation: The share of training's own held-out puzzles that it solved, if known.
        tested: What taking its parts away showed, if that was tried.
    """
    solved, sample = evaluation.metrics["puzzle_accuracy"], f"{evaluation.examples:,} puzzles"
    if is_bundled:
        sample += f" cut from {evaluation.intervals['puzzle_accuracy'].n} photographs"
        if validation is not None:
            sample += f", and in {percent(validation)} of those held out from its own training set"
    judgement = "As far as a sample shows" if solved == 1 else "Not always"
    right = f"{judgement}: it puts every patch in its place in {percent(solved)} of {sample}."
    if isinstance(tested, Controls):
        return Opening(
            right,
            "It is built to rate how well the edges of each two patches fit, and then to pass "
            "guesses between likely neighbours until they agree.",
            f"It solves {tested.whole:,} puzzles whole, {tested.without_seams:,} without those "
            f"ratings, and {tested.after_one_round:,} if the guesses are passed only once.",
        )
    if tested and tested.pixels.first_heads:
        return Opening(right, *_by_ablation(tested))
    return Opening(
        right,
        "It is a transformer that compares the patches by attention; no fuller account was found.",
        "Its placings were compared with the true ones, and its attention with true neighbours.",
    )


def _by_ablation(found: Ablations) -> tuple[str, str]:
    blinded = {name: score.patches for name, (_, score) in found.heads.blinded.items()}
    whole, without = blinded["none"], blinded["the neighbour heads"]
    how = "It is a transformer in which some heads pick out each patch's neighbours"
    if without < blinded["all other heads"] and without < whole / 2:
        how += ", and it relies on those to place the patch"
    evidence = (
        f"It places {percent(whole)} of a sample's patches, but {percent(without)} with those "
        f"heads switched off, against {percent(blinded['all other heads'])} with the rest off."
    )
    return f"{how}.", evidence
