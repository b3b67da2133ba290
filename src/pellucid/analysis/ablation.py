"""Which parts are needed: the accuracy without each, and the circuit that is left."""

from dataclasses import dataclass

import torch

from pellucid import interp
from pellucid.analysis import samples, views
from pellucid.core.prompts import PAD
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.core.task import Model
from pellucid.report import Prose, Row, Section


@dataclass(frozen=True)
class Ablation:
    accuracy: float
    without: dict[str, float]
    """The accuracy with each part replaced by its mean."""
    circuit: interp.Circuit
    circuit_accuracy: float
    inputs: int
    source: str

    @property
    def most_missed(self) -> str:
        return min(self.without, key=self.without.__getitem__)

    @property
    def metrics(self) -> dict[str, float]:
        kept = {"circuit_parts": len(self.circuit.parts), "circuit_accuracy": self.circuit_accuracy}
        return views.keyed("accuracy_without", self.without) | kept


@torch.no_grad()
def measure(run: Run) -> Ablation | None:
    """Ablate each part of `run`'s model. None for a task of one input, which is its own mean.

    Means and the circuit come from training inputs, so that scoring them is a fair test.
    """
    task = samples.task_of(run)
    tokens, targets = task.solved(samples.sample(task, "training").inputs)
    if (tokens == tokens[0]).all():
        return None
    last = max(1, int((targets != PAD).sum(1).min()))
    reference = samples.filling_every_position(task, tokens)
    inputs, source, _ = samples.sample(task, "test", times=2, seed=1)

    def accuracy(model: Model) -> float:
        return float(task.check(model, inputs).correct.mean())

    without = {}
    for part in views.parts_of(run):
        where = {} if part.head is None else {"head": part.head}
        ablated = interp.ablate(run, part.site, "mean", reference=reference, **where)
        without[part.name] = accuracy(ablated)
    circuit = interp.find_circuit(run, reference, last=last)
    whole, kept = accuracy(run.model), accuracy(circuit.model)
    return Ablation(whole, without, circuit, kept, len(inputs), source)


def section(found: Ablation) -> Section:
    missed = found.most_missed
    words = Prose(
        f"The model is right on {percent(found.accuracy)} of {found.inputs:,} inputs "
        f"({found.source}). To **ablate** a part is to replace its output with its mean. With one "
        f"part ablated at a time, the lowest accuracy is {percent(found.without[missed])}, "
        f"without **{missed}**.\n\n"
        f"Ablating all that can be spared, a greedy search finds that {found.circuit!r} That "
        f"circuit alone is right on **{percent(found.circuit_accuracy)}** of the "
        f"{found.inputs:,} inputs."
    )
    bars = views.bars({"nothing": found.accuracy, **found.without}, "Accuracy without each part")
    return Section("Ablation: which parts are needed, and the circuit", [words, Row([bars])])
