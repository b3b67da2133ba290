"""The proof that a cell's automaton gives `(factor * x + gate * y) mod p` at every width.

The factor is 2 for a cell that has learned a whole Horner step, and 1 for one that only adds.

The specification is an automaton too, so both can be run side by side on every input at once:
their product has finitely many states, and a breadth-first search visits them all.
"""

from collections.abc import Iterator
from itertools import accumulate, islice, product
from typing import NamedTuple

import gmpy2
import numpy as np

from pellucid.core.verdict import Counterexample, Verdict
from pellucid.studies.modmul import automaton
from pellucid.studies.modmul.automaton import SYMBOLS, Array, Automaton, Weights
from pellucid.studies.modmul.challenge import Problem
from pellucid.studies.modmul.digits import from_bits, to_bits
from pellucid.studies.modmul.runner import Runner

SAFETY_FACTOR = 100
"""How many times the bound on rounding error the smallest margin must be."""
_FLOAT32_ROUNDING = 2.0**-24
_FAULTS_TO_TRY = 200
_SHOWN = 10


class Addition(NamedTuple):
    x: int
    y: int
    p: int
    gate: int
    factor: int

    @property
    def answer(self) -> int:
        return (self.factor * self.x + self.gate * self.y) % self.p

    def __str__(self) -> str:
        first = self.x if self.factor == 1 else f"{self.factor} × {self.x}"
        return f"({first} + {self.gate} × {self.y}) mod {self.p}"


class Trace(NamedTuple):
    """Each pass's state before the first position and after every one, and the number written."""

    reading: list[int]
    writing: list[int]
    result: int


class Joint(NamedTuple):
    """The cell and the specification, after the same low bits."""

    gate: int
    guess: int
    """Where the first pass will end. Guessing lets both passes run at once."""
    reader: int
    writer: int
    carries: tuple[int, ...]
    """Of `factor * x + gate * y - k * p`, for each `k` from 0 to the factor."""
    agrees: tuple[bool, ...]
    """For each of those sums, whether every bit written was one of its bits."""
    below: tuple[bool, bool] = (False, False)
    """Whether `x < p`, and whether `y < p`."""
    width: int = 0
    """The positions read, counted up to two: a modulus has at least two bits."""

    @property
    def wraps(self) -> int:
        """At an ending, the `k` whose sum is the answer: the largest that leaves no borrow."""
        return sum(carry >= 0 for carry in self.carries[1:])


class Exploration:
    """A breadth-first search of the product. `seen` has a shortest input for each state."""

    def __init__(self, machine: Automaton, factor: int) -> None:
        self.factor = factor
        self.move, self.output = machine.move.tolist(), machine.output.tolist()
        endings = [int(s) for s in automaton.reachable(machine) if not machine.writing[s]]
        carries, agrees = (0,) * (factor + 1), (True,) * (factor + 1)
        self.seen: dict[Joint, Addition] = {}
        for (gate, start), guess in product(enumerate(machine.start.tolist()), endings):
            first = Joint(gate, guess, start, int(machine.turn[guess]), carries, agrees)
            self.seen[first] = Addition(0, 0, 0, gate, factor)

    def endings(self) -> Iterator[tuple[Joint, Addition]]:
        """Every way that a valid addition can end, narrowest first, each with an example."""
        frontier, position = list(self.seen), 0
        while frontier:
            reached = []
            for state, symbol in product(frontier, range(SYMBOLS)):
                x, y, p = symbol & 1, symbol >> 1 & 1, symbol >> 2
                after = self._step(state, symbol, x, y, p)
                low = self.seen[state]
                example = low._replace(
                    x=low.x | x << position, y=low.y | y << position, p=low.p | p << position
                )
                if after not in self.seen:
                    self.seen[after] = example
                    reached.append(after)
                if p and after.width == 2 and all(after.below) and after.reader == after.guess:
                    yield after, example
            frontier, position = reached, position + 1

    def faults(self) -> Iterator[Addition]:
        """Additions that the automaton gets wrong, narrowest first. None exists if it is exact."""
        return (case for end, case in self.endings() if not end.agrees[end.wraps])

    def _step(self, state: Joint, symbol: int, x: int, y: int, p: int) -> Joint:
        digit = self.factor * x + state.gate * y
        sums = [carry + digit - k * p for k, carry in enumerate(state.carries)]
        bit = self.output[state.writer][symbol]
        return Joint(
            state.gate,
            state.guess,
            self.move[state.reader][symbol],
            self.move[state.writer][symbol],
            tuple(total >> 1 for total in sums),
            tuple(ok and bit == total & 1 for ok, total in zip(state.agrees, sums, strict=True)),
            (state.below[0] if x == p else x < p, state.below[1] if y == p else y < p),
            min(state.width + 1, 2),
        )


def margin_and_rounding(weights: Weights) -> tuple[float, float]:
    """The smallest pre-activation in any reachable state, and a bound on its float32 error."""
    inputs = automaton.every_input(automaton.count_state_bits(weights))
    states = automaton.reachable(automaton.extract(weights))
    values = automaton.preactivations(weights, inputs)
    margin = np.abs(values).reshape(-1, *values.shape[-2:])[states].min()
    rounding = np.max([_rounding(weights, name, inputs) for name in automaton.PASSES])
    return float(margin), float(rounding)


def _rounding(weights: Weights, name: str, inputs: Array) -> float:
    """In any order, a sum of n products errs by at most n roundings of their total magnitude."""
    hidden, error = inputs, np.zeros_like(inputs)
    for weight, bias in automaton.layers(weights, name):
        magnitude = (np.abs(hidden) + error) @ np.abs(weight.T) + np.abs(bias)
        roundings = (weight.shape[1] + 1) * _FLOAT32_ROUNDING
        error = error @ np.abs(weight.T) + roundings / (1 - roundings) * magnitude
        hidden = np.maximum(hidden @ weight.T + bias, 0)  # ReLU enlarges no error.
    return error.max()


def prove(weights: Weights, factor: int) -> Verdict:
    """Prove a cell exact at every width, or find products that it gets wrong.

    Args:
        weights: The cell's, by name.
        factor: The cell is to give `(factor * x + gate * y) mod p`.
    """
    machine = automaton.extract(weights)
    search = Exploration(machine, factor)
    faults = list(islice(search.faults(), _FAULTS_TO_TRY))
    margin, rounding = margin_and_rounding(weights)
    verdict = Verdict(
        method="proof",
        claim="exact at every width",
        checked=len(search.seen),
        failures=0,
        min_margin=margin if np.isfinite(margin) else None,
        notes=[f"Rounding in float32 moves a pre-activation by at most {rounding:.2g}."],
    )
    if faults:
        shortest = faults[0]
        given = {name: getattr(shortest, name) for name in ("x", "y", "p", "gate")}
        got = trace(machine, shortest).result
        wrong = Counterexample(input=given, expected=shortest.answer, got=got)
        verdict.counterexamples = _wrong_products(machine, faults)[:_SHOWN] or [wrong]
        verdict.failures = len(verdict.counterexamples)
        verdict.notes.append(
            f"A shortest wrong step: {shortest} is {shortest.answer}, but the cell gives {got}."
        )
    elif not margin > SAFETY_FACTOR * rounding:
        verdict.failures = 1
        verdict.notes.append(
            f"The automaton is exact, but a margin is under {SAFETY_FACTOR} times that."
        )
    else:
        verdict.notes.append(
            f"Cell and specification agree in all {verdict.checked:,} joint states."
        )
    return verdict


def trace(machine: Automaton, addition: Addition) -> Trace:
    """The automaton at work, one position at a time."""
    x, y, p, gate, _ = addition
    symbols = [x >> i & 1 | (y >> i & 1) << 1 | (p >> i & 1) << 2 for i in range(p.bit_length())]

    def walk(start: int) -> list[int]:
        return [*accumulate(symbols, lambda s, symbol: int(machine.move[s, symbol]), initial=start)]

    reading = walk(int(machine.start[gate]))
    writing = walk(int(machine.turn[reading[-1]]))
    bits = machine.output[writing[:-1], symbols].tolist()
    return Trace(reading, writing, sum(bit << position for position, bit in enumerate(bits)))


def _wrong_products(machine: Automaton, faults: list[Addition]) -> list[Counterexample]:
    """Multiplications that pass through a wrong addition, and are seen to end wrong."""
    problems = sorted(
        {problem for fault in faults for problem in _products_through(fault)},
        key=lambda problem: (problem.p, problem.a + problem.b, problem.a),
    )
    answers = Runner(machine, whole_step=faults[0].factor == 2).multiply(
        [(to_bits(a), to_bits(b), to_bits(p)) for a, b, p, _ in problems]
    )
    return [
        Counterexample(input=list(problem[:3]), expected=problem.answer, got=got)
        for problem, got in zip(problems, map(from_bits, answers), strict=True)
        if got != problem.answer
    ]


def _products_through(fault: Addition) -> Iterator[Problem]:
    x, y, p, gate, factor = fault
    if factor == 1 and x == y and gate:  # The loop's doubling.
        yield Problem(2 * x, 1, p)
    # The last call for a = 2k + gate and b = y has x = ky mod p, or twice that if it only adds.
    stride = 2 * y // factor
    if y and x % gmpy2.gcd(stride, p) == 0:
        yield Problem(2 * int(gmpy2.divm(x, stride, p)) + gate, y, p)
    if x == y == 0:
        yield Problem(gate, 0, p)
