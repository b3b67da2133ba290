"""A task without its rule, as plain data for a report: see `report/assets/token_task.js`."""

import string
from typing import Any

import numpy as np

from pellucid.tasks.layout import Layout
from pellucid.tasks.reading import has_letters
from pellucid.tasks.slots import Slot, lengths_of
from pellucid.tasks.token_task import TokenTask

_LENGTHS_SEEN = 2000


def portable_task(task: TokenTask, counts: list[float] | None) -> dict[str, Any]:
    """How an input is read and spelled, and where the answer is among the outputs.

    Args:
        task: Any token task. Its rule is not needed.
        counts: What `answer_lengths` found.
    """
    layout = task.layout
    symbols = {x for slot in layout.inputs.values() for x in slot.symbols if x != slot.separator}
    separators = [slot.separator for slot in layout.inputs.values() if slot.separator]
    markers = [word for word in [*layout.markers, *separators] if word not in symbols]
    signs = {*string.punctuation, "\t", *(word for word in markers if len(word) == 1)}
    places = [place for place, word in enumerate(layout.prompt_words) if word in layout.inputs]
    inner = layout.prompt_words[places[0] : places[-1]]
    return {
        "about": str(layout),
        "slots": [_slot(name, slot) for name, slot in layout.inputs.items()],
        "answer": _slot("answer", layout.answer),
        "signs": sorted(filter(task.reader.separates, signs)),
        "markers": markers,
        "between": [word for word in inner if word in markers and word not in separators],
        "promptWords": layout.prompt_words,
        "working": _working(layout),
        "ending": list(task.ending),
        "perPosition": layout.per_position,
        "counts": counts,
        "vocabulary": list(layout.vocabulary),
        "outputs": list(layout.output_vocabulary),
    }


def portable_value(slot: Slot, value: Any) -> list[str]:
    """The labels of the one value, or of the list of them, that fills a slot."""
    return [str(one) for one in ([value] if slot.length is None else value)]


def portable_input(layout: Layout, value: Any) -> list[list[str]]:
    slots = list(layout.inputs.values())
    parts = value if len(slots) > 1 else [value]
    return [portable_value(slot, part) for slot, part in zip(slots, parts, strict=True)]


def _slot(name: str, slot: Slot) -> dict[str, Any]:
    values = slot.values
    if isinstance(values, range):
        low, high = sorted((values[0], values[-1]))
        holds = {"range": [str(low), str(high), str(abs(values.step))]}
    else:
        holds = {"labels": [str(value) for value in values]}
    return {
        "name": name,
        "about": str(slot),
        **holds,
        "isList": slot.length is not None,
        "varies": slot.varies,
        "lengths": list(slot.lengths),
        "span": slot.span,
        "letters": has_letters(slot),
        **slot.model_dump(include={"distinct", "digits", "base", "reverse", "separator"}),
    }


def _working(layout: Layout) -> dict[str, Any] | None:
    if layout.working is None:
        return None
    stop = layout.preamble[1] if layout.working.varies else None
    return {"span": layout.span(layout.preamble), "stop": stop}


def ends_unmarked(task: TokenTask) -> bool:
    """Whether only the rule knows how long an answer is."""
    return task.layout.answer.varies and not task.ending


def answer_lengths(task: TokenTask) -> list[float] | None:
    """Where only the rule knows an answer's length, how that follows from the slots' lengths.

    Returns:
        A constant, and then a factor for each slot. None if no such sum fits a sample of inputs.
    """
    if not ends_unmarked(task):
        return None
    layout, inputs = task.layout, task.splits.survey(_LENGTHS_SEEN, "any").inputs
    counts = lengths_of(task.definition.targets(inputs)) - len(layout.ending)
    lengths = [lengths_of(codes) for _, _, codes in layout.cut(inputs)]
    terms = np.column_stack([np.ones(len(inputs)), *lengths])
    factors = np.linalg.lstsq(terms, counts, rcond=None)[0]
    return factors.round(9).tolist() if np.allclose(terms @ factors, counts) else None
