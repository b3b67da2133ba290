"""Finding an automaton's states along rows of chunks, without going through them one by one.

Exported entries hold a copy of this file, so it needs NumPy 1.26 and nothing else.

Reading a chunk maps each state to another: call that map an effect. Effects compose, so a tree
finds the effect of a whole row, and then the state at each chunk, in a few look-ups for each chunk.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pellucid.studies.modmul.automaton import SYMBOLS, Array
from pellucid.studies.modmul.chunks import index_by_state, tabulate

# An effect's number is a byte, so that two neighbours can be read as one 16-bit index.
_BYTE = 256
_PAIR = np.dtype("<u2")
_TOP_CHUNKS = 4
_UNSETTLED = _BYTE - 1


class Effects(NamedTuple):
    """What runs of symbols can do to the states that one start leads to. Number 0 does nothing."""

    states: list[int]
    """The start comes first."""
    targets: Array
    """By effect, where each of those states goes."""
    then: Array
    """By effect and symbol, the effect of the one followed by the other."""
    origins: list[tuple[int, int]]
    """For each effect but the first, an earlier effect and a symbol that make it."""


def list_effects(move: Array, start: int) -> Effects | None:
    """None if there are too many to number with a byte."""
    states = [start]
    for state in states:
        states += set(move[state].tolist()) - set(states)
    targets, origins = [tuple(states)], []
    numbers = {targets[0]: 0}
    then = np.zeros((_BYTE, SYMBOLS), np.intp)
    for number, effect in enumerate(targets):
        if len(targets) > _BYTE:
            return None
        for symbol, longer in enumerate(map(tuple, move[list(effect)].T.tolist())):
            if longer not in numbers:
                numbers[longer] = len(targets)
                targets.append(longer)
                origins.append((number, symbol))
            then[number, symbol] = numbers[longer]
    return Effects(states, np.array(targets), then, origins)


class EffectTree:
    """Tables for one pass. A row is `(row, chunk)`, and its length is a power of two.

    A start leads to few states, and so to few effects, where the whole automaton has thousands.
    So each start gets a range of effect numbers to itself, for as long as they fit in a byte.
    """

    def __init__(self, move: Array, starts: Iterable[int]) -> None:
        self.covers = np.zeros(len(move), bool)
        """Which starts have tables."""
        self.of_word = np.zeros((len(move), 1 << 16), np.uint8)
        """By start and word, the effect."""
        self.composed = np.zeros((_BYTE, _BYTE), np.uint8)
        """By later effect and earlier effect, the two together."""
        self.split = np.zeros((_BYTE, _BYTE), _PAIR)
        """By state and effect, that state in the low byte, and the one after it in the high."""
        self.settled = np.full(_BYTE, _UNSETTLED, np.uint8)
        """By effect, the state after it, if that is the same whatever came before."""
        found = [effects for start in set(starts) if (effects := list_effects(move, start))]
        first = 0
        for effects in sorted(found, key=lambda effects: len(effects.targets)):
            if first + len(effects.targets) <= _BYTE:
                self._enter(effects, first)
                first += len(effects.targets)

    def ending(self, words: Array, start: Array) -> Array:
        """The state after each row."""
        if words.shape[1] > _TOP_CHUNKS:
            # The last chunks nearly always settle it, and the others then need no look-up.
            settled = self.settled.take(self._levels(words[:, -_TOP_CHUNKS:], start)[-1][:, 0])
            if settled.max() < _UNSETTLED:
                return settled
        return self.split[start, self._levels(words, start)[-1][:, 0]] >> 8

    def states(self, words: Array, start: Array) -> Array:
        """The state before each chunk."""
        states = start[:, None]
        # Down the tree, a pair's state is its first half's, and gives its second half's too.
        for effects in reversed(self._levels(words, start)[:-1]):
            effects[:, 1::2] = states  # A pair's later effect is no longer needed.
            states = self.split.take(effects.view(_PAIR)).view(np.uint8)
        return states

    def _levels(self, words: Array, start: Array) -> list[Array]:
        """Up the tree: the effects of the chunks, then of their pairs, and so on to one."""
        effects = self.of_word.take(index_by_state(words, start[:, None]))
        levels = [effects]
        while effects.shape[1] > 1:
            effects = self.composed.take(effects.view(_PAIR))
            levels.append(effects)
        return levels

    def _enter(self, effects: Effects, first: int) -> None:
        """Fill in one start's part of each table, numbering its effects from `first`."""
        states, targets, then, origins = effects
        own = slice(first, first + len(targets))
        self.covers[states[0]] = True
        # `then` is itself an automaton, whose state after a word is that word's effect.
        (of_word,), _ = tabulate(then, np.zeros_like(then), np.array([0]))
        self.of_word[states[0], : len(of_word)] = first + of_word
        composed = [np.arange(len(targets))]
        for shorter, symbol in origins:
            composed.append(then[composed[shorter], symbol])
        self.composed[own, own] = first + np.array(composed)
        self.split[states, own] = (targets << 8 | states).T
        forgets = (targets == targets[:, :1]).all(1)
        self.settled[own] = np.where(forgets, targets[:, 0], _UNSETTLED)
