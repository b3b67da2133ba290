"""What each part does, over many inputs: what it writes, what it carries, whether it is needed."""

import numpy as np
import torch

from pellucid import interp
from pellucid.analysis.one_input import rivals
from pellucid.analysis.views import stack_of
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.core.task import Model
from pellucid.interp.parts import Part, parts
from pellucid.report import Bars, Prose, Row, Section
from pellucid.tasks.token_task import TokenTask

_SAMPLE = 500
_TOKENS = 20_000
"""Long inputs get a smaller sample."""
_MOST_OUTPUTS = 20


def attribution(run: Run, task: TokenTask, metrics: dict[str, float]) -> Section:
    inputs, source, _ = task.test_inputs(_sample_size(task))
    tokens, targets = task.solved(inputs)
    wrong, span = rivals(run, tokens, targets), targets.shape[1]
    shown = np.unique(np.linspace(0, span - 1, _MOST_OUTPUTS).round().astype(int)).tolist()
    leads = (interp.logit_difference(targets[:, i], wrong[:, i], i - span) for i in shown)
    each = [interp.attribute_logits(run, tokens, lead).mean("batch") for lead in leads]
    direct = interp.Labelled(
        torch.stack([shares.values for shares in each], 1),
        ("part", "token of the answer"),
        {"part": each[0].labels("part"), "token of the answer": [str(i + 1) for i in shown]},
        "Each part's direct share of the lead",
    )
    overall = direct.mean("token of the answer")
    chief = int(overall.values.argmax())
    metrics["mean_lead"] = total = float(overall.sum())
    words = Prose(
        f"The right token's logit leads its best rival's by {total:.3g} on average, over "
        f"{len(inputs):,} inputs ({source}). That lead is a sum of what each part writes straight "
        f"to the logits, and **{overall.labels('part')[chief]}** writes the most: "
        f"{overall.values[chief]:.3g}."
    )
    return Section("Attribution: which parts write the answer", [words, Row([direct.chart()])])


def patching(run: Run, task: TokenTask, metrics: dict[str, float]) -> list[Section]:
    pairs = task.pairs(_sample_size(task))
    if not pairs:
        return []

    def mean_lead(prompts: torch.Tensor) -> float:
        return float(interp.logit_lens(run, prompts, pairs.metric).values[:, -1].mean())

    clean, corrupted = mean_lead(pairs.clean), mean_lead(pairs.corrupted)
    effects: dict[str, float] = {}
    for site in dict.fromkeys(part.site for part in _parts(run)):
        here = [part.name for part in _parts(run) if part.site == site]
        over = "head" if site.endswith(".z") else ""
        swept = interp.patch(
            run, pairs.corrupted, site, pairs.metric, source=pairs.clean, over=over
        )
        effects |= dict(zip(here, swept.effect().values.flatten().tolist(), strict=True))
    metrics |= {f"patching_{_key(name)}": effect for name, effect in effects.items()}
    chief = max(effects, key=effects.__getitem__)
    words = Prose(
        f"Each of {len(pairs):,} {_seen(task)} is paired with a near one that has another "
        "answer. Where the answers first differ, the first's token leads the second's by "
        f"{clean:.3g} on the first input and by {corrupted:.3g} on the second. Giving the second "
        f"one part's output from the first wins back most for **{chief}**: {effects[chief]:.3g} "
        f"of that {clean - corrupted:.3g}."
    )
    bars = _bars(effects, "The lead that each part wins back")
    return [Section("Patching: which parts carry the difference", [words, Row([bars])])]


def ablation(run: Run, task: TokenTask, metrics: dict[str, float]) -> list[Section]:
    """Means and the circuit come from training inputs, so that scoring them is a fair test."""
    reference = task.solved(task.pool.survey(_sample_size(task), "training")[0])[0]
    if (reference == reference[0]).all():  # The mean of one input is no ablation.
        return []
    inputs, source, _ = task.test_inputs(2 * _sample_size(task), seed=1)

    def accuracy(model: Model) -> float:
        return float(task.check(model, inputs).correct.mean())

    whole, without = accuracy(run.model), {}
    for part in _parts(run):
        where = {} if part.head is None else {"head": part.head}
        ablated = interp.ablate(run, part.site, "mean", reference=reference, **where)
        without[part.name] = metrics[f"accuracy_without_{_key(part.name)}"] = accuracy(ablated)
    missed = min(without, key=without.__getitem__)
    circuit = interp.find_circuit(run, reference, last=task.layout.answer.span)
    metrics |= {"circuit_parts": len(circuit.parts), "circuit_accuracy": accuracy(circuit.model)}
    words = Prose(
        f"The model is right on {percent(whole)} of {len(inputs):,} inputs ({source}). With one "
        f"part at a time replaced by its mean, the lowest accuracy is {percent(without[missed])}, "
        f"without **{missed}**.\n\n"
        f"Replacing all that can be spared, on {len(reference):,} {_seen(task)}, a greedy search "
        f"finds that {circuit!r} That circuit alone is right on "
        f"**{percent(metrics['circuit_accuracy'])}** of the {len(inputs):,} inputs."
    )
    bars = _bars({"nothing": whole, **without}, "Accuracy without each part")
    return [Section("Ablation: which parts are needed, and the circuit", [words, Row([bars])])]


def _sample_size(task: TokenTask) -> int:
    return max(16, min(_SAMPLE, _TOKENS // task.context))


def _seen(task: TokenTask) -> str:
    return "training inputs" if task.pool.train_share < 1 else "inputs"


def _parts(run: Run) -> list[Part]:
    return parts(stack_of(run), embeddings=False)


def _key(part: str) -> str:
    return part.replace(" ", "_")


def _bars(values: dict[str, float], title: str) -> Bars:
    size = max(4.8, len(values) / 4), 3
    return Bars(list(values), {title: list(values.values())}, title=title, size=size)
