"""One counterexample, taken apart beside the nearest list that the model gets right."""

import numpy as np

from pellucid import interp
from pellucid.core.run import Run
from pellucid.core.taps import Cache
from pellucid.core.task import Inputs
from pellucid.report import Bars, Block, Heatmap, Prose, Row, Section
from pellucid.studies.max_of_list.task import VOCABULARY, MaxTask


def failure_section(run: Run, task: MaxTask, numbers: list[int]) -> Section:
    answered = task.answered(np.array([numbers]))
    chosen = run.model(answered[:, :-1])[0, -task.digits :].argmax(-1)
    output = int((chosen != answered[0, -task.digits :]).int().argmax())
    end = task.prompt_length + output
    tokens, right, wrong = answered[:, :end], int(answered[0, end]), int(chosen[output])
    lead = interp.logit_difference(right, wrong)

    shares = interp.attribute_logits(run, tokens, lead).sel(batch=0)
    parts, culprit = shares.labels("part"), int(shares.values.argmin())
    what = f"the {task.covers[output]} digit" if task.digits == 2 else "its answer"
    text = (
        f"For {what} the model gives **{VOCABULARY[wrong]}**, not {VOCABULARY[right]}, by "
        f"{-shares.values.sum():.3g} in the logits. The part that pushes hardest that way is "
        f"**{parts[culprit]}**, by {-shares.values[culprit]:.3g}."
    )
    series, maps = {str(numbers): shares.values.numpy()}, [_attention(run, task, numbers, end)]

    if (neighbour := _nearest_success(run, task, numbers)) is not None:
        sound = task.answered(np.array([neighbour]))[:, :end]
        series[str(neighbour)] = interp.attribute_logits(run, sound, lead).values[0].numpy()
        maps.append(_attention(run, task, neighbour, end))
        text += f" With one number changed, to {neighbour}, it is right."
        if all(maps):
            patched = interp.patch(run, tokens, "*.attn.z", lead, source=sound, over="head")
            best = patched.effect().map(lambda gain: gain.clamp(0)).top(1)[0]
            after = best["value"] + patched.baseline
            text += (
                f" Giving one head its output from that list helps most for **head "
                f"{best['layer']}.{best['head']}**, which moves the right digit's lead to "
                f"{after:+.3g}, and so {'mends' if after > 0 else 'does not mend'} the failure."
            )
    bars = Bars(
        parts,
        series,
        title="Each part's push for the right digit over the wrong one",
        size=(8, 2.6),
    )
    return Section(f"One failure: {numbers}", [Prose(text), bars, Row([m for m in maps if m])])


def _nearest_success(run: Run, task: MaxTask, numbers: list[int]) -> list[int] | None:
    """The list with the same answer, and the smallest change to one number, that is got right."""
    largest = max(numbers)
    candidates: Inputs = np.array(
        [
            [*numbers[:i], x, *numbers[i + 1 :]]
            for i in range(len(numbers))
            for x in range(largest + 1)
        ]
    )
    candidates = candidates[candidates.max(1) == largest]
    outcome = task.check(run.model, candidates)
    order = np.lexsort((-outcome.margin, np.abs(candidates - numbers).sum(1)))
    return next((candidates[i].tolist() for i in order if outcome.correct[i]), None)


def _attention(run: Run, task: MaxTask, numbers: list[int], end: int) -> Block | None:
    tokens = task.answered(np.array([numbers]))[:, :end]
    run.model(tokens, tap=(cache := Cache("*.attn.pattern")))
    if not cache.values:
        return None
    rows = {
        f"head {site.split('.')[1]}.{head}": pattern[-1].numpy()
        for site, patterns in cache.values.items()
        for head, pattern in enumerate(patterns[0])
    }
    labels = [VOCABULARY[token] for token in tokens[0]]
    title = f"Where the heads look for that digit, on {numbers}"
    return Heatmap(list(rows.values()), list(rows), labels, 1, title=title, x_label="key")
