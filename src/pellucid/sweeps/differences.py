"""What sets compared runs apart, in sentences. A reader needs this before any figure."""

from collections.abc import Callable, Sequence

from pellucid.core.machines import UNRECORDED
from pellucid.sweeps.groups import DATA_DIGEST, Entry, Group, differing

_MOST_LISTED = 6
_TOLD_APART_ELSEWHERE = ("data", DATA_DIGEST, "stopped at step")


def differences(groups: Sequence[Group]) -> dict[str, str]:
    """A sentence for each way in which the runs were not on equal terms, under that way's name."""
    found = {
        "examples": _extremes(groups, "examples", "was trained on {:,.0f} examples"),
        "hardware": _hardware(groups),
        "parameters": _extremes(groups, "parameters", "has {:,.0f} parameters"),
        "training data": _data(groups),
        "scoring": _scoring(groups),
        "unfinished": _unfinished(groups),
        "settings": _settings(groups),
    }
    return {name: sentence for name, sentence in found.items() if sentence}


def _extremes(groups: Sequence[Group], name: str, has: str) -> str | None:
    """The group with the most of something, beside the one with the least."""
    amounts = {group.label: group.figures[name].mean for group in groups if name in group.figures}
    unknown = [group.label for group in groups if name not in group.figures]
    sentences = []
    if len(set(amounts.values())) > 1:
        most, least = max(amounts, key=amounts.__getitem__), min(amounts, key=amounts.__getitem__)
        ratio = amounts[most] / amounts[least]
        times = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"
        than = "slightly more than" if times == "1" else f"{times} times as many as"
        sentences.append(
            f"{most} {has.format(amounts[most])}, {than} {least} ({amounts[least]:,.0f})."
        )
    if amounts and unknown:
        sentences.append(f"There is no record of {name} for {_listed(unknown)}.")
    return " ".join(sentences) or None


def _hardware(groups: Sequence[Group]) -> str | None:
    users = _sorted_by(groups, lambda entry: entry.hardware)
    if len(users) < 2:
        return None
    each = "; ".join(f"{_listed(names)} on {hardware}" for hardware, names in users.items())
    verb = "do not" if len(users.keys() - {UNRECORDED}) > 1 else "may not"
    return f"Their times {verb} compare, as they were trained as follows: {each}."


def _data(groups: Sequence[Group]) -> str | None:
    """Runs that kept a record of their examples are told apart by that, and others by a path."""
    setups = [group.setup for group in groups]
    name = DATA_DIGEST if all(DATA_DIGEST in setup for setup in setups) else "data"
    if len({setup.get(name) for setup in setups}) < 2:
        return None
    return "They were not all given the same data to train on."


def _scoring(groups: Sequence[Group]) -> str | None:
    if len(_sorted_by(groups, lambda entry: entry.scored)) < 2:
        return None
    return "They were not all scored on the same inputs."


def _unfinished(groups: Sequence[Group]) -> str | None:
    stopped = [group.label for group in groups if not group.entries[0].run.finished]
    return f"Training was stopped before its end for {_listed(stopped)}." if stopped else None


def _settings(groups: Sequence[Group]) -> str | None:
    names = [name for name in differing(groups) if name not in _TOLD_APART_ELSEWHERE]
    return f"They differ in {_listed(names)}." if names else None


def _sorted_by(groups: Sequence[Group], key: Callable[[Entry], str]) -> dict[str, list[str]]:
    """Who has each value: a group whose runs all do, or else the runs."""
    names = dict[str, list[str]]()
    for group in groups:
        values = {entry.name: key(entry) for entry in group.entries}
        if len(set(values.values())) == 1:
            values = {group.label: key(group.entries[0])}
        for name, value in values.items():
            names.setdefault(value, []).append(name)
    return names


def _listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED - 1], f"{len(names) - _MOST_LISTED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
