"""Finding a circuit of edges: score them all, then prune by running what is left."""

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.metrics import MetricLike
from pellucid.core.prompts import BUDGET, PAD, Prompts, PromptsLike
from pellucid.interp.activations import mean_activations
from pellucid.interp.edges.circuit import Edge, EdgeCircuit, listed
from pellucid.interp.edges.gradients import integrated
from pellucid.interp.edges.pruning import prune
from pellucid.interp.edges.trials import Alone, Paired, Trial
from pellucid.interp.edited import EditedModel, ModelLike
from pellucid.models.circuit.graph import Graph
from pellucid.models.circuit.model import CircuitModel
from pellucid.models.guest import evaluating, is_plain_stack
from pellucid.tasks.token_task import TokenTask

_AGREE = 0.99
_MOST_EDGES, _MOST_SHARE = 500, 0.02
"""A large model's last few percent of a metric are spread over nearly all of its edges."""
_TASK_TOKENS, _FEWEST_TASK_INPUTS = 20_000, 64


@torch.no_grad()
def find_edges(
    model: ModelLike,
    clean: PromptsLike,
    corrupted: PromptsLike,
    metric: MetricLike,
    *,
    keep: float = 0.9,
    agree: float | None = None,
    most: int | None = None,
    steps: int = 3,
    reference: PromptsLike = None,
    last: int | Tensor = 1,
    seed: int = 0,
    budget: float = BUDGET,
) -> EdgeCircuit:
    """Few edges that keep the metric when all the others are patched from the corrupted prompts.

    Args:
        model: A residual stack, or its run.
        clean: Prompts on which the model shows the behaviour.
        corrupted: One as long for each of those, or one for all.
        metric: What to keep. It needs a gradient.
        keep: How close each pair's metric must stay to the whole model's, on average: 1 is
            exactly, and 0 is as far as the corrupted prompt's.
        agree: On what share of the `reference` prompts it must give the model's top outputs
            when cut edges carry their means. The default is 0.99, or for a model of text 0,
            which asks nothing.
        most: The most edges that the circuit may have, even if it then falls short. The default
            is 500, or 2% of the model's if that is more.
        steps: How many gradients to integrate for each pair. With 0, scores are those of plain
            attribution patching.
        reference: The prompts for those means. By default they are training inputs of the run's
            task, with their answers, or failing that the clean and corrupted prompts.
        last: How many final positions of each `reference` prompt have outputs that count.
        seed: Fixes the task's inputs, and the order in which a large search reads prompts.
        budget: The bytes that a batch of prompts may use. As much again is kept between batches.
    """
    if not 0 < keep < 1:
        raise InputError(f"keep must be above 0 and below 1, not {keep}; try 0.9 or 0.99")
    if agree is not None and not 0 <= agree < 1:
        raise InputError(f"agree must be at least 0 and below 1, not {agree}; try 0.99 or 0.999")
    if most is not None and (most < 1 or most != int(most)):
        raise InputError(f"most is a number of edges, not {most}; give a whole number from 1")
    subject = EditedModel.of(model)
    graph = _graph_of(subject, steps)
    with evaluating(graph.stack):
        paired = Paired.of(subject, graph, clean, corrupted, metric, budget)
        if not paired.differs:
            raise InputError(
                f"the {paired.metric.name} is the same on the clean and the corrupted prompts, so "
                "no edge carries a difference; corrupt something that the model reads"
            )
        scores = integrated(paired, steps)
        prompts, counts = _reference(subject, paired, reference, last, seed)
        averaged = mean_activations(subject, prompts, graph.sites, budget=budget)
        means = {site: averaged[site].values[None] for site in graph.sites}
        demands: dict[Trial, float] = {paired: 1 - keep}
        if agree is None:
            agree = 0 if subject.tokenize else _AGREE
        if agree:
            demands[Alone(graph, prompts, counts, means, budget)] = 1 - agree
        most = most or max(_MOST_EDGES, int(_MOST_SHARE * graph.every.sum()))
        mask = prune(graph, demands, scores, most, seed)
        found = paired.faithfulness(mask)
    return EdgeCircuit(CircuitModel(graph, mask, means), subject, scores, found)


@torch.no_grad()
def score_edges(
    model: ModelLike,
    clean: PromptsLike,
    corrupted: PromptsLike,
    metric: MetricLike,
    *,
    steps: int = 3,
    budget: float = BUDGET,
) -> list[Edge]:
    """Every edge with its score, strongest first, and no pruning.

    Args:
        model: A residual stack, or its run.
        clean: Prompts on which the model shows the behaviour.
        corrupted: One as long for each of those, or one for all.
        metric: What to attribute. It needs a gradient.
        steps: How many gradients to integrate for each pair. With 0, scores are those of plain
            attribution patching.
        budget: The bytes that a batch of prompts may use. As much again is kept between batches.
    """
    subject = EditedModel.of(model)
    graph = _graph_of(subject, steps)
    with evaluating(graph.stack):
        paired = Paired.of(subject, graph, clean, corrupted, metric, budget)
        return listed(graph, graph.every, integrated(paired, steps))


def _graph_of(subject: EditedModel, steps: int) -> Graph:
    if steps < 0:
        raise InputError(f"steps cannot be {steps}; give 0 for no integration, or more")
    stack = subject.require_stack("finding edges")
    if subject.changes or not is_plain_stack(stack):
        raise InputError(
            "edges are computed from the weights, which would leave out this model's edits or "
            "hooks; give the plain model"
        )
    return Graph(stack)


def _reference(
    subject: EditedModel, paired: Paired, given: PromptsLike, last: int | Tensor, seed: int
) -> tuple[Prompts, Tensor]:
    """The prompts, and for each how many of its final positions have outputs that count."""
    task = subject.origin and subject.origin.task
    if given is None and isinstance(task, TokenTask) and task.has_rule:
        count = max(_FEWEST_TASK_INPUTS, _TASK_TOKENS // task.context)
        tokens, targets = task.solved(task.splits.survey(count, "training", seed).inputs)
        return subject.prompts(tokens), (targets != PAD).sum(1)
    prompts = subject.prompts(paired.both_sides if given is None else given)
    counts = torch.as_tensor(last).flatten().cpu()
    if len(counts) not in (1, len(prompts)) or counts.min() < 0 or counts.max() < 1:
        raise InputError(
            "last counts final positions; give one count from 1, or one for each prompt"
        )
    return prompts, counts.minimum(torch.from_numpy(prompts.lengths))
