"""An Othello run on the published terms: python benchmarks/othello_published.py RUN.

The engine of alxndrTL/othello_mamba ends a game at the first pass. Its figures are averaged within
each game first, over every board, the last included. The probe is the run's own, of its best layer.
"""

import argparse

import numpy as np
import torch

import pellucid
from pellucid.games.othello import MOST_MOVES, random_games
from pellucid.interp.probes import is_right, residuals
from pellucid.studies.board_games.probing import fitted
from pellucid.studies.board_games.scoring import legal_of, pieces_of, tokens_of

SEED = 100  # Training, probing and editing use others.


def before_any_pass(games):
    """`(game, move)`: whether the move was made, with no pass before it."""
    passed = np.pad(games.movers[:, 1:] == games.movers[:, :-1], ((0, 0), (1, 0)))
    return (games.moves >= 0) & (passed.cumsum(1) == 0)


@torch.no_grad()
def rightness(run, games):
    """Three arrays `(game, move)`: the share of cells read, all 64 read, first choice legal."""
    probed, probes = fitted(run)
    best, cells, legal = [probed.best_layer], [], []
    for piece in pieces_of(games):
        tokens = tokens_of(piece)
        logits = probes[best](residuals(run.model, tokens, best).flatten(1, 2))
        labels = torch.from_numpy(piece.cells(relative=True)).flatten(0, 1)
        cells.append(is_right(logits, labels).double().mean(-1).view_as(tokens))
        chosen = run.model(tokens).argmax(-1, keepdim=True)
        legal.append(legal_of(piece, 64).gather(-1, chosen)[..., 0])
    shares = torch.cat(cells).numpy()
    return shares, shares == 1, torch.cat(legal).numpy()


def by_game(right, scored, counted):
    """The mean over games and its standard error. A move that is only `counted` is a miss."""
    means = (right * scored).sum(1) / counted.sum(1)
    return f"{means.mean():.2%} ± {means.std(ddof=1) / len(means) ** 0.5:.2%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--games", type=int, default=1000)
    arguments = parser.parse_args()
    games = random_games(arguments.games, SEED, MOST_MOVES)
    made = before_any_pass(games)
    read = made[:, :-1]  # No model reads move 60.
    cells, boards, legal = rightness(pellucid.load(arguments.run), games[:, :-1])
    print(f"{len(games):,} games, of which {1 - made[:, -1].mean():.1%} end before move 60")
    for name, counted in (("Moves 1 to 59", read), ("Move 60 as a miss", made)):
        figures = (by_game(right, read, counted) for right in (cells, boards))
        print("{}: cells {}, whole boards {}".format(name, *figures))
    print(f"First choice legal: {legal[made[:, 1:]].mean():.2%}")


if __name__ == "__main__":
    main()
