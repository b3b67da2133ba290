"""Othello on bitboards. `mine` is the discs of the side to play, and `yours` the other side's.

Nothing in a game's step branches, so the compiler can play several games in one instruction.
"""

from typing import Any

import numpy as np
from numpy import uint64

from pellucid.games.game import Games
from pellucid.kernels.compilation import kernel
from pellucid.kernels.threads import on_threads, parallel_kernel, share, thread_count

MOST_MOVES = 60
BLACK, WHITE = uint64(1 << 28 | 1 << 35), uint64(1 << 27 | 1 << 36)

_NONE, _ONE = uint64(0), uint64(1)
_INNER_FILES = uint64(0x7E7E7E7E7E7E7E7E)
_TOGETHER = 32


@kernel(inline=True)
def _runs(seeds: Any, discs: Any, step: Any) -> tuple[Any, Any]:
    """The unbroken runs of discs that start beside a seed, going up and going down a line."""
    up, down = discs & (seeds << step), discs & (seeds >> step)
    up, down = up | discs & (up << step), down | discs & (down >> step)
    # A run is at most six long, and two at a time is quicker.
    pairs, leap = discs & (discs << step), step + step
    up, down = up | pairs & (up << leap), down | (pairs >> step) & (down >> leap)
    return up | pairs & (up << leap), down | (pairs >> step) & (down >> leap)


@kernel(inline=True)
def _ends(mine: Any, discs: Any, step: Any) -> Any:
    up, down = _runs(mine, discs, step)
    return up << step | down >> step


@kernel(inline=True)
def _enclosed(move: Any, mine: Any, discs: Any, step: Any) -> Any:
    up, down = _runs(move, discs, step)
    return (up if up << step & mine else _NONE) | (down if down >> step & mine else _NONE)


@kernel(inline=True)
def legal_moves(mine: Any, yours: Any) -> Any:
    inner = yours & _INNER_FILES  # So that no run wraps round the board's edge.
    return ~(mine | yours) & (
        _ends(mine, inner, uint64(1))
        | _ends(mine, inner, uint64(7))
        | _ends(mine, yours, uint64(8))
        | _ends(mine, inner, uint64(9))
    )


def must_pass(board: Any, mover: Any) -> bool:
    """Whether the other side has no move on the board that the mover left."""
    return not legal_moves(board[1 - mover, 0], board[mover, 0])


@kernel(inline=True)
def play(mine: Any, yours: Any, move: Any) -> tuple[Any, Any]:
    """Both sets of discs after a move, which is given as a set of one square."""
    inner = yours & _INNER_FILES
    flipped = (
        _enclosed(move, mine, inner, uint64(1))
        | _enclosed(move, mine, inner, uint64(7))
        | _enclosed(move, mine, yours, uint64(8))
        | _enclosed(move, mine, inner, uint64(9))
    )
    return mine | move | flipped, yours ^ flipped


@kernel(inline=True)
def _count(squares: Any) -> Any:
    squares -= squares >> _ONE & uint64(0x5555555555555555)
    pairs = uint64(0x3333333333333333)
    squares = (squares & pairs) + (squares >> uint64(2) & pairs)
    squares = (squares + (squares >> uint64(4))) & uint64(0x0F0F0F0F0F0F0F0F)
    return squares * uint64(0x0101010101010101) >> uint64(56)


@kernel(inline=True)
def _mix(x: Any) -> Any:
    """The output function of SplitMix64 (Steele et al. 2014)."""
    x = (x ^ x >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> uint64(27)) * uint64(0x94D049BB133111EB)
    return x ^ x >> uint64(31)


@kernel(inline=True)
def _draw(squares: Any, key: Any, place: int) -> Any:
    """One of the squares, each as likely, as a function of the key and the place; -1 if none."""
    random = _mix(key + uint64(place) * uint64(0x9E3779B97F4A7C15)) >> uint64(32)
    skip, square = random * _count(squares) >> uint64(32), _NONE
    for half in (uint64(32), uint64(16), uint64(8), uint64(4), uint64(2), _ONE):
        below = _count(squares >> square & (_ONE << half) - _ONE)
        square, skip = (square + half, skip - below) if skip >= below else (square, skip)
    return np.int64(square) if squares else -1


def play_out(games: Games, key: np.uint64 | None = None) -> None:
    """Fill in blank games: random ones that the key decides, or else by the moves they have.

    A given game is labelled up to its first illegal move, whose mover stays -1.
    """
    arrays = games.moves, games.movers, games.legal_next, games.boards
    _play_all(thread_count(), key or _NONE, key is None, arrays)


@parallel_kernel
def _play_all(threads: int, key: Any, given: bool, arrays: Any) -> None:
    on_threads(threads, _play_share, (key, given, arrays))


@kernel
def _play_share(thread: int, threads: int, key: Any, given: bool, arrays: Any) -> None:
    moves, movers, legal_next, boards = arrays
    count, length = moves.shape
    mine, yours = np.empty(_TOGETHER, uint64), np.empty(_TOGETHER, uint64)
    legal, chosen = np.empty(_TOGETHER, uint64), np.empty(_TOGETHER, uint64)
    side = np.empty(_TOGETHER, np.int8)
    for group in range(*share(-(-count // _TOGETHER), thread, threads)):
        first = group * _TOGETHER
        size = min(_TOGETHER, count - first)
        for i in range(_TOGETHER):
            mine[i], yours[i] = BLACK, WHITE
            legal[i] = legal_moves(BLACK, WHITE)
            chosen[i] = side[i] = 0
        for t in range(length):
            for i in range(size):
                if not given:
                    moves[first + i, t] = _draw(legal[i], key, (first + i) * 64 + t)
                square = moves[first + i, t]
                chosen[i] = legal[i] & _ONE << uint64(square) if 0 <= square < 64 else _NONE
            for i in range(_TOGETHER):
                yours[i], mine[i] = play(mine[i], yours[i], chosen[i])
                legal[i] = legal_moves(mine[i], yours[i]) if chosen[i] else _NONE
            for i in range(size):
                if chosen[i]:
                    g, mover = first + i, side[i]
                    movers[g, t] = mover
                    boards[g, t, mover, 0], boards[g, t, 1 - mover, 0] = yours[i], mine[i]
                    if legal[i]:
                        side[i] = 1 - mover
                    else:  # A pass.
                        mine[i], yours[i] = yours[i], mine[i]
                        legal[i] = legal_moves(mine[i], yours[i])
                    legal_next[g, t, 0] = legal[i]


@kernel
def perft(depth: int) -> int:
    """How many ways the first plies can go. A pass is a ply, and a finished game counts once."""
    leaves, pending = 0, [(BLACK, WHITE, depth)]
    while pending:
        mine, yours, left = pending.pop()
        legal = legal_moves(mine, yours)
        if left <= 1 or not (legal or legal_moves(yours, mine)):
            leaves += int(np.int64(_count(legal))) if legal and left else 1
        elif not legal:
            pending.append((yours, mine, left - 1))
        else:
            while legal:
                played, other = play(mine, yours, legal & ~(legal - _ONE))
                pending.append((other, played, left - 1))
                legal &= legal - _ONE
    return leaves
