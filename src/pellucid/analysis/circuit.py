"""The circuit: which part's output each later part has to read, and what its heads do."""

from dataclasses import dataclass, field
from statistics import fmean

import torch

from pellucid import interp
from pellucid.analysis import heads, samples, views
from pellucid.core.prompts import PAD
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.core.task import Model
from pellucid.interp.edges.circuit import Edge
from pellucid.interp.edges.trials import Faithfulness
from pellucid.models.guest import is_plain_stack
from pellucid.report import Block, Prose, Section, Table

_TITLE = "The circuit: which part reads which"
_PAIRS, _FEWEST, _FEWEST_SCORED = 256, 32, 100
_MOST_WORK = 2**30
"""Tokens × weights, for the inputs on which the circuit must stand alone."""
_MOST_WEIGHTS, _MOST_HEADS = 3_000_000, 48
_LEAST_TOLD_APART = 0.5
_LISTED, _NAMED, _CONTROLS = 10, 4, 3
_PORTS = {"q": "queries", "k": "keys", "v": "values"}
_TOO_LONG = (
    "The heads are not described, because on inputs this long, too few of their attention "
    "patterns fit in memory to test a description. `interp.cache` gives those of any one input."
)


@dataclass(frozen=True)
class Circuit:
    circuit: interp.EdgeCircuit
    patched: Faithfulness
    """On pairs that were drawn afresh."""
    kept_without: dict[Edge, float]
    """For the strongest edges, what is kept of those when that one is cut too."""
    accuracy: float
    """The circuit's, alone, on test inputs."""
    whole_accuracy: float
    random_accuracy: float
    """That of as many random edges, over a few draws."""
    inputs: int
    source: str
    heads: heads.Heads | None

    @property
    def metrics(self) -> dict[str, float]:
        own = {
            "circuit_edges": len(self.circuit.edges),
            "circuit_edges_kept": self.patched.kept,
            "circuit_edges_accuracy": self.accuracy,
        }
        return own | (self.heads.metrics if self.heads else {})


@dataclass(frozen=True)
class NoCircuit:
    reason: str
    metrics: dict[str, float] = field(default_factory=dict)


@torch.no_grad()
def measure(run: Run) -> Circuit | NoCircuit:
    """Find the circuit on training inputs, and score it on others.

    Args:
        run: A run with a rule on tokens.
    """
    task, stack = samples.task_of(run), views.stack_of(run)
    if not is_plain_stack(stack):
        return NoCircuit("The model has hooks, which a circuit of its weights would leave out.")
    weights = sum(weight.numel() for weight in stack.blocks.parameters())
    if weights > _MOST_WEIGHTS or len(views.parts_of(run)) > _MOST_HEADS:
        return NoCircuit("The search would take minutes on this model; call `interp.find_edges`.")
    size = max(_FEWEST, min(2 * samples.sample_size(task), _MOST_WORK // weights // task.context))
    pairs, fresh = (task.pairs(min(_PAIRS, size), seed) for seed in (0, 1))
    if not (pairs and fresh):
        return NoCircuit("No two near inputs were found that have different answers.")
    clean, corrupted = views.leads(run, pairs)
    if (told := float(((clean > 0) & (corrupted < 0)).double().mean())) < _LEAST_TOLD_APART:
        return NoCircuit(
            f"Of {len(pairs):,} pairs of near inputs, the model tells only {percent(told)} apart, "
            "so it has little mechanism to trace. Train it further."
        )

    tokens, targets = task.solved(task.splits.survey(size, "training").inputs)
    due = (targets != PAD).sum(1)
    circuit = interp.find_edges(
        run, pairs.clean, pairs.corrupted, pairs.metric, reference=tokens, last=due
    )
    inputs, source, _ = task.splits.survey(max(size, _FEWEST_SCORED), "test", seed=1)

    def accuracy(model: Model) -> float:
        return float(task.check(model, inputs).correct.mean())

    def patched(some: interp.EdgeCircuit) -> Faithfulness:
        return some.test(fresh.clean, fresh.corrupted, fresh.metric)

    return Circuit(
        circuit,
        patched(circuit),
        {edge: patched(circuit.without(edge)).kept for edge in circuit.edges[:_LISTED]},
        accuracy(circuit),
        accuracy(run.model),
        fmean(accuracy(circuit.random(seed)) for seed in range(_CONTROLS)),
        len(inputs),
        source,
        heads.measure(run),
    )


def section(found: Circuit | NoCircuit) -> Section:
    if isinstance(found, NoCircuit):
        return Section(_TITLE, [Prose(f"No circuit was found. {found.reason}")])
    circuit, described = found.circuit, found.heads.heads if found.heads else {}
    count, total = len(circuit.edges), len(circuit.all_edges)
    words = (
        "Each part reads the sum of what all earlier parts wrote, and an **edge** is one term of "
        "that sum. Cutting edges for as long as the model's behaviour survives leaves "
        f"**{count:,} of {total:,}**."
    )
    if count > 0.75 * total:
        words += " That is most of them, so this model has no small circuit."
    words += (
        " When every cut edge carries its mean, that circuit is right on "
        f"**{percent(found.accuracy)}** of {found.inputs:,} inputs ({found.source}). The whole "
        "model is right on "
        f"{percent(found.whole_accuracy)}, and as many random edges on "
        f"{percent(found.random_accuracy)}. When cut edges are patched from a near input with "
        f"another answer, the circuit keeps {percent(max(0, found.patched.kept))} of the "
        "difference that this makes to the **lead**, which is how far the right token's logit is "
        f"above the other answer's. That is over {found.patched.pairs:,} pairs, drawn afresh."
    )
    if joins := _joins(circuit.edges, described):
        words += f"\n\nThe strongest edges between heads: {joins}."
    notes = {name: head.role for name, head in described.items()}
    table = Table(
        ["From", "Into", "Score", "Kept without it"],
        [
            [edge.sender, edge.receiver, f"{edge.score:.2f}", percent(max(0, kept))]
            for edge, kept in found.kept_without.items()
        ],
        "The strongest edges. A score estimates how much of the lead the edge carries, and the "
        "last column is what the circuit really keeps when that edge is patched too.",
    )
    blocks: list[Block] = [Prose(words), circuit.chart(notes), table]
    if found.heads:
        blocks.append(heads.section(found.heads))
    elif circuit.model.stack.attentions():
        blocks.append(Prose(_TOO_LONG))
    return Section(_TITLE, blocks)


def _joins(edges: list[Edge], described: dict[str, heads.Head]) -> str:
    """The edges from one described head to another, in words."""
    joins = []
    for sender, receiver, _ in edges:
        reader, _, port = receiver.rpartition(".")
        if sender in described and reader in described:
            joins.append(
                f"{described[sender].title} writes into the **{_PORTS[port]}** of "
                f"{described[reader].title} (`{sender} → {receiver}`)"
            )
    return "; ".join(joins[:_NAMED])
