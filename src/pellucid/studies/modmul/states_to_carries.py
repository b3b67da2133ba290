"""What each state of a cell's automaton means, and a drawing of it."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pellucid.report.drawing import COLOURS, SERIES, Chart
from pellucid.studies.modmul.automaton import SYMBOLS, Automaton
from pellucid.studies.modmul.proof import Exploration

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RADIUS = 15
"""A state's, in points."""
_MOST_LABELLED = 16


class Sum(NamedTuple):
    """`factor * x + gate * y - wraps * p`, one of the sums that the specification keeps."""

    factor: int
    gate: int
    wraps: int

    def __str__(self) -> str:
        added = ["x" if self.factor == 1 else f"{self.factor}x", *(["y"] if self.gate else [])]
        return " + ".join(added) + ("", " − p", " − 2p")[self.wraps]

    def digit(self, symbol: int) -> int:
        x, y, p = symbol & 1, symbol >> 1 & 1, symbol >> 2
        return self.factor * x + self.gate * y - self.wraps * p


class Meaning(NamedTuple):
    """The carries that the specification can have while the cell is in a state."""

    sums: tuple[Sum, ...] = ()
    """Those that the state keeps track of. Empty if that differs by input, or if it is unused."""
    carries: tuple[tuple[int, ...], ...] = ()
    """Each possibility has a carry for each of the sums."""
    used: bool = True

    @property
    def labels(self) -> list[str]:
        return [", ".join(map(signed, carries)) for carries in self.carries]

    @property
    def title(self) -> str:
        return " and ".join(map(str, self.sums))

    def __str__(self) -> str:
        if not self.sums:
            return "matches no one sum" if self.used else "never used while x and y are below p"
        noun = "carry" if len(self.sums) == 1 else "carries"
        return f"{noun} {' or '.join(self.labels)} in {self.title}"


def signed(number: int) -> str:
    return str(number).replace("-", "−")


def state_name(state: int) -> str:
    letters = "ABCDEFGHJKLMNPQRSTUVWXYZ"  # Beside bits, I and O would be taken for 1 and 0.
    return letters[state] if state < len(letters) else f"S{state}"


def find_meanings(machine: Automaton, factor: int) -> list[Meaning]:
    """Pair each state with what the specification holds beside it, over all inputs."""
    search = Exploration(machine, factor)
    answers = defaultdict(set)
    for end, _ in search.endings():
        answers[end.gate, end.guess].add(Sum(factor, end.gate, end.wraps))
    beside = defaultdict(set)
    for joint in search.seen:
        # The first pass has to compare with 2p only if the sum can reach it.
        multiples = (1, 2) if factor + joint.gate == 3 else (1,)
        compared = tuple(Sum(factor, joint.gate, k) for k in multiples)
        beside[joint.reader].add((compared, tuple(joint.carries[k] for k in multiples)))
        for answer in answers[joint.gate, joint.guess]:
            beside[joint.writer].add(((answer,), (joint.carries[answer.wraps],)))
    meanings = []
    for state in range(len(machine.move)):
        tracked = {sums for sums, _ in beside[state]}
        if len(tracked) == 1:
            meanings.append(Meaning(tracked.pop(), tuple(sorted(c for _, c in beside[state]))))
        else:
            meanings.append(Meaning(used=bool(tracked)))
    return meanings


def arrange(machine: Automaton, factor: int) -> tuple[Automaton, list[Meaning]]:
    """Renumber the states by pass, then sum, then carry."""
    meanings = find_meanings(machine, factor)

    def place(state: int) -> tuple:
        sums, carries, _ = meanings[state]
        return machine.writing[state], (-sums[0].gate, sums[0].wraps) if sums else (1, 0), carries

    order = sorted(range(len(meanings)), key=place)
    number = np.argsort(order)
    start, move, output, turn = machine
    arranged = Automaton(number[start], number[move[order]], output[order], number[turn[order]])
    return arranged, [meanings[state] for state in order]


@dataclass(repr=False)
class AutomatonChart(Chart):
    """An arranged automaton: the first pass above, the second below, grouped by sum."""

    machine: Automaton
    meanings: list[Meaning]

    def narrowed(self) -> None:
        """Its states would lie on top of each other."""

    def draw(self, axes: "Axes") -> None:
        axes.set(xlim=(-0.04, 1), ylim=(0, 1))
        axes.axis("off")
        places = {**self._draw_pass(axes, False, 0.76), **self._draw_pass(axes, True, 0.22)}
        for state, here in places.items():
            if (turned := int(self.machine.turn[state])) in places.keys() - {state}:
                _arrow(axes, here, places[turned], 0, SERIES[1], "--")
            for target in (places.keys() - {state}) & set(self.machine.move[state].tolist()):
                self._draw_move(axes, state, target, places)

    def _draw_pass(self, axes: "Axes", writing: bool, y: float) -> dict[int, np.ndarray]:
        in_pass = np.flatnonzero(self.machine.writing == writing).tolist()
        states = [state for state in in_pass if self.meanings[state].used]
        groups = [list(group) for _, group in groupby(states, lambda s: self.meanings[s].sums)]
        spacing, places = 1 / len(states), {}
        axes.text(-0.04, y, "second pass" if writing else "first pass", rotation=90, va="center")
        for index, group in enumerate(groups):
            colour = SERIES[(0, 2, 3)[index % 3]]
            for state in group:
                x = (states.index(state) + 0.5) * spacing
                places[state] = np.array([x, y])
                edge = 3 if state in self.machine.start else 1.2
                axes.plot(x, y, "o", ms=2 * _RADIUS, mfc="none", mec=colour, mew=edge)
                carries = "/".join(self.meanings[state].labels).replace(" ", "")
                label = f"{state_name(state)}\n{carries}".strip()
                axes.text(x, y, label, ha="center", va="center", size=8)
            middle = np.mean([places[state][0] for state in group])
            title = self.meanings[group[0]].title or "mixed"
            axes.text(middle, 0.0 if writing else 0.98, title, ha="center", color=colour)
        return places

    def _draw_move(self, axes: "Axes", state: int, target: int, places: dict) -> None:
        here, there = places[state], places[target]
        length = there[0] - here[0]
        # A neighbour's arc is lower than a longer one's, whatever the number of states.
        height = -np.sign(length) * (0.05 if abs(target - state) == 1 else 0.14)
        bend = -2 * height * self.size[1] / (length * self.size[0])
        _arrow(axes, here, there, bend, COLOURS["muted"], "-")
        sums, moves = self.meanings[state].sums, self.machine.move[state]
        if len(sums) == 1 and len(places) <= _MOST_LABELLED:
            digits = sorted({sums[0].digit(s) for s in range(SYMBOLS) if moves[s] == target})
            axes.text(
                here[0] + length / 2,
                here[1] + height + 0.022 * np.sign(height),
                ", ".join(map(signed, digits)),
                ha="center",
                va="center",
                size=8,
                color=COLOURS["muted"],
            )


def _arrow(
    axes: "Axes", start: np.ndarray, end: np.ndarray, bend: float, colour: str, line: str
) -> None:
    style = {"arrowstyle": "-|>", "connectionstyle": f"arc3,rad={bend}", "linestyle": line}
    gaps = {"shrinkA": _RADIUS + 2, "shrinkB": _RADIUS + 2}
    axes.annotate("", tuple(end), tuple(start), arrowprops={**style, **gaps, "color": colour})
