"""Chess's tokens, and single positions on python-chess. A move's token is its place in `MOVES`.

A game ends only when no move is legal: a draw by repetition or by the count of moves does not.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

import numpy as np

from pellucid.core.errors import missing_extra
from pellucid.games.game import Words

try:
    import chess
except ImportError:
    raise missing_extra("chess", "chess") from None


def _possible_moves() -> Iterator[chess.Move]:
    """The moves of a queen or a knight on an empty board, and the promotions."""
    for start, end in product(chess.SQUARES, repeat=2):
        (rank, file), (end_rank, end_file) = divmod(start, 8), divmod(end, 8)
        up, across = abs(end_rank - rank), abs(end_file - file)
        if start != end and (up == across or up * across in (0, 2)):
            yield chess.Move(start, end)
        if (rank, end_rank) in ((6, 7), (1, 0)) and across <= 1:
            for piece in (chess.KNIGHT, chess.BISHOP, chess.ROOK, chess.QUEEN):
                yield chess.Move(start, end, piece)


MOVES = tuple(_possible_moves())
_TOKENS = {(m.from_square, m.to_square, m.promotion): token for token, m in enumerate(MOVES)}
_WORDS = -(-len(MOVES) // 64)


def token_of(move: chess.Move) -> int:
    return _TOKENS[move.from_square, move.to_square, move.promotion]


def legal_words(board: chess.Board) -> Words:
    members = np.zeros(64 * _WORDS, np.bool_)
    members[list(map(token_of, board.legal_moves))] = True
    return np.packbits(members, bitorder="little").view("<u8")


@lru_cache(maxsize=1)  # One position is rearranged in many ways.
def _after(*tokens: int) -> chess.Board:
    board = chess.Board()
    for token in tokens:
        board.push(MOVES[token])
    return board


def rearranged(tokens: list[int], pieces: Words) -> chess.Board | str:
    """The position after some moves, with other pieces on the board, or why that is not valid."""
    board = _after(*tokens).copy(stack=False)
    placed = {
        square: chess.Piece(chess.PIECE_TYPES[kind], side == 0)
        for (side, kind), squares in np.ndenumerate(pieces)
        for square in chess.SquareSet(int(squares))
    }
    board.set_piece_map(placed)
    # A right to castle, or to take en passant, goes with the piece that it rests on.
    board.castling_rights = board.clean_castling_rights()
    if board.status() & chess.STATUS_INVALID_EP_SQUARE:
        board.ep_square = None
    if len(placed) != np.bitwise_count(pieces).sum():
        return "two pieces would share a square"
    return board if board.is_valid() else _fault(board)


def _fault(board: chess.Board) -> str:
    if not all(board.pieces(chess.KING, colour) for colour in chess.COLORS):
        return "a side would have no king"
    for colour in chess.COLORS:
        side = chess.COLOR_NAMES[colour]
        if chess.popcount(board.occupied_co[colour]) > 16:
            return f"{side} still has all 16 of its pieces, and no game of chess gives it 17"
        if len(board.pieces(chess.PAWN, colour)) > 8:
            return f"{side} still has all 8 of its pawns, and no game of chess gives it 9"
    if board.was_into_check():
        return "the side that has just moved would be in check"
    return "no game of chess could lead to that position"
