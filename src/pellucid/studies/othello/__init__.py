"""OthelloGPT: models that see only lists of moves, and come to hold the board."""

from pellucid.studies.board_games import Published, game_study
from pellucid.studies.othello.recipes import RECIPES

_PUBLISHED = [
    Published("Mamba 9M", 0.9877, 0.67, 2.036),
    Published("Mamba 17M", 0.9897, 0.71, 2.033),
    Published("Transformer 11M", 0.9715, 0.57, 2.042),
    Published("Transformer 21M", 0.9710, 0.55, 2.044),
    Published("Jamba 9.5M", 0.9750, 0.50, 2.047),
]
_SOURCE = (
    "The published figures are from alxndrTL/othello_mamba. Each of those models learned on a GPU "
    "from 12.8M games, and only from the move that was played. A run whose `task.target` is "
    "`legal` was told every legal move, which is far more. The published games also end at the "
    "first pass, which cuts a third of them short."
)

STUDY = game_study(
    summary="legal moves in Othello, by a transformer, Mamba or Jamba, with probes for the board",
    recipes=RECIPES,
    published=_PUBLISHED,
    note=_SOURCE,
)
