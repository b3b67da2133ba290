"""Playing whole games of chess on bitboards, which python-chess does too slowly to train on.

A set of squares is one signed 64-bit number, and `pieces` has one for each `(side, kind)`.
`unmoved` is the squares that no move has left or reached, and `passed` any that a pawn just leapt.
"""

from itertools import product
from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers
from numpy.typing import NDArray

from pellucid.games.chess.rules import MOVES, chess
from pellucid.games.game import Games
from pellucid.kernels.compilation import kernel

PAWN, KNIGHT, BISHOP, ROOK, QUEEN, KING = range(6)

_lowest: Any = numbers.trailing_zeros


def _sets(squares: Any, *shape: int) -> Any:
    return np.fromiter(squares, np.uint64).view(np.int64).reshape(shape)


def _attacks_on_an_empty_board(colour: bool, kind: int, square: int) -> int:
    board = chess.BaseBoard(None)
    board.set_piece_at(square, chess.Piece(kind, colour))
    return board.attacks_mask(square)


def _pushes(colour: bool, square: int) -> int:
    step, home = (8, 1) if colour == chess.WHITE else (-8, 6)
    ends = [square + step, square + 2 * step][: 1 + (square // 8 == home)]
    return sum(1 << end for end in ends if 0 <= end < 64)


_COLOURS = chess.WHITE, chess.BLACK
_PLACED = list(product(_COLOURS, chess.PIECE_TYPES, chess.SQUARES))
_ATTACKS = _sets((_attacks_on_an_empty_board(*placed) for placed in _PLACED), 2, 6, 64)
_PUSHES = _sets((_pushes(*pawn) for pawn in product(_COLOURS, chess.SQUARES)), 2, 64)
_BETWEEN = _sets((chess.between(*ends) for ends in product(chess.SQUARES, repeat=2)), 64, 64)
_OPENING = _sets((chess.Board().pieces_mask(k, c) for c, k, _ in _PLACED[::64]), 2, 6)
_MOVES = np.array([(m.from_square, m.to_square, (m.promotion or 0) - 1) for m in MOVES])
"""`(token, 3)`: its start, its end, and the kind that it promotes to or -1."""
_TOKENS = np.zeros((64, 64), np.int16)
"""`(start, end)`: the move with no promotion. Any with one are the next four."""
_PLAIN = np.flatnonzero(_MOVES[:, 2] < 0)
_TOKENS[_MOVES[_PLAIN, 0], _MOVES[_PLAIN, 1]] = _PLAIN


@kernel
def _attacked(pieces: Any, side: int, square: int, occupied: int, taken: int) -> bool:
    """Whether the other side attacks the square, with any piece but one that is `taken`."""
    for kind in range(6):
        attackers = _ATTACKS[side, kind, square] & pieces[1 - side, kind] & ~taken
        while attackers:
            start = _lowest(attackers)
            if not _BETWEEN[start, square] & occupied:
                return True
            attackers ^= 1 << start
    return False


@kernel
def _taken(kind: int, start: int, end: int, passed: int) -> int:
    """The square that a move captures on, which en passant is not the one that it ends on."""
    return 1 << (start & 56 | end & 7 if kind == PAWN and passed == 1 << end else end)


@kernel
def _castlings(pieces: Any, side: int, king: int, occupied: int, unmoved: int) -> int:
    """Where the king may castle to, if it would not be in check there."""
    ends = 0
    for rook, step in ((king - 4, -1), (king + 3, 1)):
        if (
            unmoved >> king & 1
            and unmoved >> rook & 1
            and not _BETWEEN[king, rook] & occupied
            and not _attacked(pieces, side, king, occupied, 1 << king)
            and not _attacked(pieces, side, king + step, occupied, 1 << king)
        ):
            ends |= 1 << king + 2 * step
    return ends


@kernel
def _mark_legal(pieces: Any, side: int, unmoved: int, passed: int, legal: Any) -> int:
    """Set the bit of each legal move's token, and return how many there are."""
    mine = yours = count = 0
    for kind in range(6):
        mine, yours = mine | pieces[side, kind], yours | pieces[1 - side, kind]
    occupied, king = mine | yours, _lowest(pieces[side, KING])
    for kind in range(6):
        starts = pieces[side, kind]
        while starts:
            start = _lowest(starts)
            starts ^= 1 << start
            ends = _ATTACKS[side, kind, start] & ~mine
            if kind == PAWN:
                ends = ends & (yours | passed) | _PUSHES[side, start] & ~occupied
            elif kind == KING:
                ends |= _castlings(pieces, side, king, occupied, unmoved)
            while ends:
                end = _lowest(ends)
                ends ^= 1 << end
                if _BETWEEN[start, end] & occupied:
                    continue
                taken = _taken(kind, start, end, passed)
                after = occupied & ~(1 << start | taken) | 1 << end
                if not _attacked(pieces, side, end if kind == KING else king, after, taken):
                    plain, promotes = _TOKENS[start, end], kind == PAWN and not 8 <= end < 56
                    for token in range(plain + promotes, plain + 4 * promotes + 1):
                        legal[token >> 6] |= 1 << (token & 63)
                        count += 1
    return count


@kernel
def _play(pieces: Any, side: int, token: int, unmoved: int, passed: int) -> tuple[int, int]:
    """Move the pieces, and return the new `unmoved` and `passed`."""
    start, end, promotion = _MOVES[token, 0], _MOVES[token, 1], _MOVES[token, 2]
    kind = 0
    while not pieces[side, kind] >> start & 1:
        kind += 1
    for other in range(6):
        pieces[1 - side, other] &= ~_taken(kind, start, end, passed)
    pieces[side, kind] ^= 1 << start
    pieces[side, kind if promotion < 0 else promotion] |= 1 << end
    if kind == KING and abs(end - start) == 2:
        pieces[side, ROOK] ^= 1 << (start + 3 if end > start else start - 4) | _BETWEEN[start, end]
    return unmoved & ~(1 << start | 1 << end), _BETWEEN[start, end] if kind == PAWN else 0


@kernel
def _nth(legal: Any, skip: int) -> int:
    """The token that has this many legal ones below it, or -1."""
    for index in range(len(legal)):
        word = legal[index]
        while word:
            if not skip:
                return 64 * index + _lowest(word)
            word, skip = word ^ 1 << _lowest(word), skip - 1
    return -1


def play_out(games: Games, draws: NDArray[np.float64] | None = None) -> None:
    """Fill in blank games: by `(game, move)` draws from 0 to 1, or else by the moves they have.

    A given game is labelled up to its first illegal move, whose mover stays -1.
    """
    legal_next, boards = games.legal_next.view(np.int64), games.boards.view(np.int64)
    opening, first = _OPENING.copy(), np.zeros(legal_next.shape[-1], np.int64)
    draws = np.zeros((0, 0)) if draws is None else draws
    _play_out(opening, first, draws, games.moves, games.movers, legal_next, boards)


@kernel
def _play_out(
    opening: Any, first: Any, draws: Any, moves: Any, movers: Any, legal_next: Any, boards: Any
) -> None:
    for game in range(len(moves)):
        before, legal, unmoved, passed = opening, first, np.int64(-1), np.int64(0)
        count = _mark_legal(before, np.int64(0), unmoved, passed, legal)
        for place in range(moves.shape[1]):
            if len(draws):
                moves[game, place] = _nth(legal, int(draws[game, place] * count))
            token, side, pieces = np.int64(moves[game, place]), place % 2, boards[game, place]
            if not (0 <= token < len(_MOVES) and legal[token >> 6] >> (token & 63) & 1):
                break
            for kind in range(6):
                pieces[0, kind], pieces[1, kind] = before[0, kind], before[1, kind]
            unmoved, passed = _play(pieces, side, token, unmoved, passed)
            before, legal, movers[game, place] = pieces, legal_next[game, place], side
            count = _mark_legal(pieces, 1 - side, unmoved, passed, legal)
