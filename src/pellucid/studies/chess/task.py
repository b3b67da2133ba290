"""Chess as a task, with the parts that its moves have in common."""

from pydantic import Field

from pellucid.games.game import SQUARES
from pellucid.studies.board_games.task import GameSettings, GameTask


class ChessSettings(GameSettings):
    context: int = Field(80, ge=1, le=1024)
    """How many moves of a game the model reads, counting each side's apart."""

    def build(self) -> GameTask:
        from pellucid.games.chess import CHESS  # Listing the study must not need its extra.

        return ChessTask(CHESS, self)


class ChessTask(GameTask):
    def parts_of(self, token: str) -> list[str]:
        """The parts of a move such as `e2e4` or `a7a8q`.

        They follow from its name alone. None says which piece moves, or whether it captures.
        """
        start, end, promotion = token[:2], token[2:4], token[4:]
        first, last = SQUARES.index(start), SQUARES.index(end)
        across, up = last % 8 - first % 8, last // 8 - first // 8
        if abs(across * up) == 2:
            line, length = "a knight's jump", 1
        else:
            line = "a diagonal" if across and up else "a file" if up else "a rank"
            length = max(abs(across), abs(up))
        stride = (last - first) // length
        return [
            f"from {start}",
            f"to {end}",
            f"by {across} across and {up} up",
            f"from {start} by {'one step' if length == 1 else 'several steps'} of {line}",
            *(f"over {SQUARES[square]}" for square in range(first + stride, last, stride)),
            *([f"promoting to {promotion}"] if promotion else []),
        ]
