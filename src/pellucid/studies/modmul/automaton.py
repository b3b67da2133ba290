"""The finite automaton that a cell's weights compute.

Exported entries hold a copy of this file, so it needs NumPy 1.26 and nothing else.

A symbol is one bit position of the three numbers: `x + 2 * y + 4 * p`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Weights = Mapping[str, Array]

SYMBOLS = 8
PASSES = ("read", "write")


class Automaton(NamedTuple):
    """Scans the symbols twice from the low bit: silently, and then writing a bit at each."""

    start: Array
    """The first state, by the value of the gate."""
    move: Array
    """The next state, by state and symbol."""
    output: Array
    """The bit written, by state and symbol."""
    turn: Array
    """By state, where the second pass begins if the first ends there. Else the state itself."""

    @property
    def writing(self) -> Array:
        """Which states belong to the second pass."""
        return self.turn == np.arange(len(self.turn))


def signs(width: int) -> Array:
    """Every row of `width` values of -1 or 1, in counting order with the low bit first."""
    return 2.0 * (np.arange(1 << width)[:, None] >> np.arange(width) & 1) - 1


def every_input(state_bits: int) -> Array:
    """All that the network can be given, as (gate, state, symbol, features)."""
    rows = signs(3 + state_bits + 1).reshape(2, 1 << state_bits, SYMBOLS, -1)
    # The features are x, y, p, the gate, and then the state.
    return rows[..., [0, 1, 2, -1, *range(3, 3 + state_bits)]]


def layers(weights: Weights, name: str) -> list[tuple[Array, Array]]:
    """One pass's weights and biases. A ReLU comes between each layer and the next."""
    return [(weights[f"{name}.{i}.weight"], weights[f"{name}.{i}.bias"]) for i in (0, 2, 4)]


def preactivations(weights: Weights, inputs: Array) -> Array:
    """Both passes' networks, in float64: the next state's bits, then the output bit."""
    results = []
    for name in PASSES:
        hidden = inputs
        for weight, bias in layers(weights, name):
            values = hidden @ weight.T + bias
            hidden = np.maximum(values, 0)
        results.append(values)
    silent = np.full((*inputs.shape[:-1], 1), -np.inf)
    return np.stack([np.concatenate([results[0], silent], axis=-1), results[1]])


def count_state_bits(weights: Weights) -> int:
    return len(weights["read.4.bias"])


def extract(weights: Weights) -> Automaton:
    """Run the network once on every input. A state is (pass, gate, the network's state)."""
    state_bits = count_state_bits(weights)
    size = 1 << state_bits
    bits = preactivations(weights, every_input(state_bits)) > 0
    following = bits[..., :-1] @ (1 << np.arange(state_bits))
    move = following + size * np.arange(4).reshape(2, 2, 1, 1)
    return Automaton(
        start=np.array([0, size]),
        move=move.reshape(-1, SYMBOLS),
        output=bits[..., -1].reshape(-1, SYMBOLS).astype(np.intp),
        turn=np.tile(np.arange(2 * size, 4 * size), 2),
    )


def reachable(automaton: Automaton) -> Array:
    """The states that some input leads to, in the order in which they are met."""
    found = list(dict.fromkeys(automaton.start.tolist()))
    for state in found:
        neighbours = [*automaton.move[state].tolist(), int(automaton.turn[state])]
        found += [other for other in dict.fromkeys(neighbours) if other not in found]
    return np.array(found)


def minimise(automaton: Automaton) -> Automaton:
    """Drop unreachable states, and merge those that no input tells apart (Moore's method)."""
    start, move, output, turn = automaton
    kept = reachable(automaton)
    group = np.zeros(len(move), np.intp)
    while True:
        behaviour = np.column_stack([automaton.writing, output, group[move], group[turn]])
        _, members, refined = np.unique(
            behaviour[kept], axis=0, return_index=True, return_inverse=True
        )
        settled = len(members) == group.max() + 1
        group[kept] = refined.ravel()
        if settled:
            chosen = kept[members]
            return Automaton(group[start], group[move[chosen]], output[chosen], group[turn[chosen]])
