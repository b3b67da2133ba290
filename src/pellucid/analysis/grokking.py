"""Whether a model fitted its training inputs well before it was right on others."""

from dataclasses import dataclass

from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.report import Curve, Prose, Row, Section

_LEARNED = 0.99
_SPLITS = ("training", "validation")


@dataclass(frozen=True)
class Grokking:
    history: list[dict[str, float]]
    fitted: dict[str, float]
    """The first row of the history in which the training inputs are learned."""
    general: dict[str, float] | None
    """The first in which the validation inputs are."""

    @property
    def metrics(self) -> dict[str, float]:
        later = {"step_generalised": self.general["step"]} if self.general else {}
        return {"step_fitted": self.fitted["step"], **later}


def measure(run: Run) -> Grokking | None:
    """Read the log of `run`. None if both kinds of input were learned together, or neither was."""
    rows = [row for row in run.history() if "validation_accuracy" in row]
    fitted, general = (
        next((row for row in rows if row[f"{split}_accuracy"] >= _LEARNED), None)
        for split in _SPLITS
    )
    if fitted is None or fitted["validation_accuracy"] > 0.5:
        return None
    return Grokking(rows, fitted, general)


def section(found: Grokking) -> Section:
    rows, fitted = found.history, found.fitted
    words = (
        f"By step {fitted['step']:,} the model is right on {percent(fitted['training_accuracy'])} "
        f"of a sample of its training inputs, but on only {percent(fitted['validation_accuracy'])} "
        "of inputs that it is not trained on. "
    )
    if found.general:
        words += f"Those reach {percent(_LEARNED)} at step **{found.general['step']:,}**."
    else:
        words += f"Those end at {percent(rows[-1]['validation_accuracy'])}."
    curve = Curve(
        [row["step"] for row in rows],
        {split: [row[f"{split}_accuracy"] for row in rows] for split in _SPLITS},
        log_x=True,
        title="Accuracy on seen and unseen examples",
        x_label="step",
        size=(7, 3),
    )
    return Section("Grokking" if found.general else "Memorising", [Prose(words), Row([curve])])
