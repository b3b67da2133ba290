"""The mechanism: its rules in words and pictures, and how faithful they are."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.report import (
    Banner,
    Block,
    Curve,
    Figures,
    Heatmap,
    Prose,
    Row,
    Section,
    Stepper,
    Table,
)
from pellucid.studies.max_of_list.mechanism import Mechanism, NoMechanism, extract
from pellucid.studies.max_of_list.mechanism.rule_to_text import ROLE_NAMES, Scene, means_by
from pellucid.studies.max_of_list.mechanism.rules import DIGITS, Rule, Trace
from pellucid.studies.max_of_list.task import VOCABULARY, MaxTask

_FAITHFUL = 0.9


@dataclass(frozen=True)
class Found:
    best: Mechanism | None
    obstacle: str = ""
    """Why the report shows no rules."""

    @property
    def faithful(self) -> Mechanism | None:
        return None if self.obstacle else self.best

    @property
    def metrics(self) -> dict[str, float]:
        if self.best is None:
            return {"mechanism_found": 0}
        return {
            "mechanism_found": not self.obstacle,
            "faithfulness": self.best.faithfulness,
            "variance_explained": self.best.variance_explained,
            "reduced_parameters": self.best.reduced.size,
        }


def measure(run: Run) -> Found:
    try:
        best = extract(run, reuse=True)
    except NoMechanism as reason:
        return Found(None, str(reason))
    if best.faithfulness >= _FAITHFUL:
        return Found(best)
    share = percent(best.faithfulness)
    return Found(best, f"the best rules give the model's answer {share} of the time")


def section(run: Run, found: Found) -> Section:
    if (mechanism := found.faithful) is None:
        return _nothing_found(found.obstacle)
    reduced = mechanism.reduced
    assert isinstance(run.task, MaxTask)
    scene, trace = Scene(run.task, mechanism.sample.tokens), reduced.trace(mechanism.sample.tokens)
    overlaps = [_overlap(mechanism, rule, trace) for rule in reduced.rules] or [0]
    figures = {
        "overlap with the heads' attention": f"{min(overlaps):.0%} to {max(overlaps):.0%}",
        f"numbers, against {run.parameters:,}": f"{reduced.size:,}",
        "heads have a rule": f"{len(reduced.rules)} of {len(mechanism.sample.patterns)}",
    }
    origin = "are refitted to the model's logits" if mechanism.refitted else "are from the weights"
    method = Prose(
        "In the **reduced model**, the rules below replace their heads, and all else is replaced "
        f"with its mean. The rules {origin}; the task's answers play no part. They give the "
        f"model's answer on {percent(mechanism.faithfulness)} of {mechanism.scope}, but for a "
        "model that is right so would `max()`. The evidence for them is that they look where the "
        f"heads do. The shares in the rules are for {len(scene.tokens):,} lists."
    )
    columns = [
        "head",
        "at",
        "looks at",
        "score",
        "writes",
        "reduced model's answers changed without it",
    ]
    rows = [
        [s.head, s.at, s.looks_at, s.score, s.writes, percent(s.importance)]
        for s in mechanism.statements
    ]
    words = [Prose(mechanism.in_words()), Table(columns, rows, "Every rule")]
    pictures = {f"Head {r.name}": _pictures(mechanism, r, scene, trace) for r in reduced.rules}
    blocks = [Figures(figures), method, *words]
    return Section("The mechanism", [*blocks, Stepper(pictures)] if pictures else blocks)


def _overlap(mechanism: Mechanism, rule: Rule, trace: Trace) -> float:
    real = mechanism.sample.patterns[rule.name][:, rule.queries]
    return float(torch.minimum(trace.patterns[rule.name], real).sum(-1).mean())


def _nothing_found(reason: str) -> Section:
    banner = Banner("No mechanism was found", [f"{reason[0].upper()}{reason[1:]}."])
    return Section("The mechanism", [banner])


def _pictures(mechanism: Mechanism, rule: Rule, scene: Scene, trace: Trace) -> Row:
    """What the rule scores, where it looks, and what it writes."""
    task, pattern = scene.task, trace.patterns[rule.name]
    role_at = {position: role for role, places in task.roles.items() for position in places}
    labels = [role_at[position] for position in sorted(role_at)]
    overlap = _overlap(mechanism, rule, trace)
    future = torch.arange(len(labels)) > rule.queries[:, None]
    looks = Heatmap(
        pattern.mean(0).masked_fill(future, torch.nan).numpy(),
        [labels[query] for query in rule.queries],
        labels,
        title="Where it looks, on average",
        y_label="query",
        x_label="key",
        caption=f"The rule's attention overlaps the real head's by {overlap:.0%}.",
    )
    return Row(
        [_score_curves(rule, scene, trace, labels), looks, _written(mechanism, rule, scene, trace)]
    )


def _score_curves(rule: Rule, scene: Scene, trace: Trace, labels: list[str]) -> Block:
    """From the rule's last query, or for one that acts inside the list, its last there."""
    inside = rule.queries < scene.task.prompt_length - 1
    row = int(inside.sum()) - 1
    query = int(rule.queries[row])
    scores = rule.scores(trace.features[..., : len(rule.key)])[:, row, : query + 1]
    scores = scores - scores.mean(1, keepdim=True)
    lines = {}
    for role in (*scene.digits, "SEP"):
        keys = torch.tensor(
            [key for key in scene.task.roles[role] if key <= query], dtype=torch.long
        )
        for place, digits in scene.digits.items():
            if len(keys) and (role in (place, "ones") or (role == "SEP" and rule.layer)):
                name = role if role == place else f"{role}, by its {place}"
                values = digits[:, scene.slots(keys)].flatten()
                lines[name] = means_by(values, scores[:, keys].reshape(-1, 1))[:, 0].numpy()
    title = f"Score by the key's value, at {ROLE_NAMES[labels[query]]}"
    return Curve(range(DIGITS), lines, title=title, x_label="digit", size=(3.8, 3.2))


def _written(mechanism: Mechanism, rule: Rule, scene: Scene, trace: Trace) -> Heatmap:
    reduced, digits = mechanism.reduced, list(VOCABULARY[:DIGITS])
    channels = reduced.channels(rule.name)
    written: Tensor = trace.features[:, rule.queries, channels]
    written = written - written.mean(0)
    if rule.layer == reduced.rules[-1].layer:
        output = int(rule.queries[-1]) - reduced.length
        answers = mechanism.sample.logits[:, output].argmax(-1)
        logits = written[:, -1] @ reduced.readout[channels, :DIGITS]
        means = means_by(answers[answers < DIGITS], logits[answers < DIGITS])
        return Heatmap(
            means.numpy(),
            digits,
            digits,
            title="What it adds to the logits",
            y_label="model's digit",
            x_label="logit",
        )
    place, values = next(iter(scene.digits.items()))
    means = means_by(values[:, scene.slots(rule.queries)].flatten(), written.flatten(0, 1))
    columns = [str(channel) for channel in range(means.shape[1])]
    return Heatmap(
        means.numpy(),
        digits,
        columns,
        title="What it writes",
        y_label=f"own {place}",
        x_label="channel",
    )
