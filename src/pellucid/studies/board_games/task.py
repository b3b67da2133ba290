"""Learning which moves are legal from lists of moves. The board never enters the loss."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.recipe import TaskSettings
from pellucid.core.results import Evaluation, Prediction
from pellucid.core.splitting import Selection
from pellucid.core.task import Batch, Model, Task
from pellucid.games.game import Game, Games, Reading
from pellucid.studies.board_games import data as sources
from pellucid.studies.board_games.scoring import Score, legal_of, tokens_of

MOST_TEST_GAMES = 10**6
_MONITORED_GAMES = 128
_AT_ONCE = 10_000
_TINY = 1e-12
"""Keeps a logarithm finite where a game is over, and no move is legal."""


class GameSettings(TaskSettings):
    target: Literal["legal", "next", "each"] = "legal"
    """What to predict: every legal move equally, the move that was played next, or of each move
    whether it is legal. That last is the `yes_no` loss alone, which is quicker among many moves."""
    yes_no: float = Field(0.0, ge=0, le=1000)
    """With the `legal` target, the weight of a further loss: is each move legal, or not?

    It reads a logit as the logarithm of that chance, which is what a saturating model's are.
    """
    first_choice: float = Field(0.0, ge=0, le=1000)
    """With the `each` target, the weight of a further loss, which is low when the highest scores
    are of legal moves. Without it, little decides the order of moves that all seem sure."""
    context: int = Field(59, ge=1, le=1024)
    """How many moves of a game the model reads."""
    test_games: int = Field(2000, ge=1, le=MOST_TEST_GAMES)
    """How many random games `eval` scores."""


class NextMove(Prediction):
    """`output` is the model's first choice."""

    legal: list[str]
    likeliest: dict[str, float]
    """The probability of its first choices, as many as there are legal moves."""

    def __str__(self) -> str:
        ranked = ", ".join(
            f"{move} {share:.0%}{'' if move in self.legal else ' (illegal)'}"
            for move, share in self.likeliest.items()
        )
        verdict = "" if self.output in self.legal else " (wrong: it is illegal)"
        return f"{self.output}{verdict}\nLikeliest: {ranked}\nLegal: {' '.join(self.legal)}"


class GameTask(Task):
    def __init__(self, game: Game, settings: GameSettings) -> None:
        self.game, self.settings, self.context = game, settings, settings.context
        self.vocabulary = self.output_vocabulary = game.move_names
        self._length = self.context + 1  # The last move is guessed but not read.
        self._own_moves: NDArray[Any] | None = None

    def encode(self, games: Sequence[str | Sequence[Any]]) -> Tensor:
        """The tokens of games of one length: each is text, or a list of moves or their numbers."""
        rows = [tokens_of(self.parse(game))[0] for game in games]
        if len({len(row) for row in rows}) != 1:
            raise InputError("give one or more games, all with the same number of moves")
        return torch.stack(rows)

    def parse(self, game: str | Sequence[Any]) -> Games:
        if isinstance(game, str) and re.fullmatch(r"\s*(-?\d{1,9}(\s+|$))+", game):
            game = [int(number) for number in game.split()]
        if not isinstance(game, str):
            names: dict[object, str] = dict(enumerate(self.vocabulary))
            moves = game.tolist() if hasattr(game, "tolist") else game
            game = " ".join(names.get(move, str(move)) for move in moves if move != -1)
        return self.game.parse(game)

    def games_in(self, data: Path) -> sources.GameFiles:
        return sources.GameFiles(self.game, data, self._length, self.seen)

    def prepare(self, data: Path | None) -> None:
        if data is not None:
            self._own_moves = self.games_in(data).training_moves()

    def sample(self, n: int, rng: np.random.Generator, progress: float) -> Batch:
        if self._own_moves is None:
            seed = int(rng.integers(*sources.TRAINING_SEEDS))
            games = self.game.random_games(n, seed, self._length)
        else:
            games = self.game.replay(rng.choice(self._own_moves, n))
        return {
            "tokens": tokens_of(games[:, :-1]),
            "legal": legal_of(games[:, :-1], len(self.vocabulary)),
            "next": torch.from_numpy(games.moves[:, 1:].astype(np.int64)),
        }

    def loss(self, model: Model, batch: Batch) -> Tensor:
        if self.settings.target == "each":
            return self._loss_on_each(
                model(batch["tokens"], saturate=False).float(), batch["legal"]
            )
        logits = model(batch["tokens"]).float()
        legal = batch["legal"].float()
        counts = legal.sum(-1)
        if self.settings.target == "next":
            chosen = logits.gather(-1, batch["next"].clamp(0)[..., None])[..., 0]
            scored = batch["next"] >= 0
        else:
            chosen, scored = (logits * legal).sum(-1) / counts.clamp(1), counts > 0
        losses = (logits.logsumexp(-1) - chosen) * scored
        if self.settings.target == "legal" and (weight := self.settings.yes_no):
            log_no = (-logits.clamp(max=-1e-6).expm1()).log()
            each = -torch.where(batch["legal"], logits.clamp(max=0), log_no)
            losses = losses + weight * each.sum(-1) * (counts > 0)
        return losses.mean()

    def _loss_on_each(self, scores: Tensor, legal: Tensor) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(scores, legal.float(), reduction="none").sum(-1)
        if weight := self.settings.first_choice:
            share_on_legal = (scores.softmax(-1) * legal).sum(-1)
            losses = losses - weight * (share_on_legal + _TINY).log()
        return (losses * legal.any(-1)).mean()

    def monitor(self, model: Model) -> dict[str, float]:
        metrics = self._score(model, [self._monitored], str, random=True).metrics
        return {name: value for name, value in metrics.items() if name != "loss_floor"}

    @cached_property
    def _monitored(self) -> Reading:
        return self._random(_MONITORED_GAMES, sources.MONITOR_SEED)

    def evaluate(self, model: Model, data: Path | None = None, *, games: int = 0) -> Evaluation:
        """`games` says how many random games to score."""
        if not 0 <= games <= MOST_TEST_GAMES or (games and data):
            raise InputError(f"--games goes up to {MOST_TEST_GAMES:,}, and not with --data")
        if data:
            files = self.games_in(data)
            return self._score_own(model, files, files.splitter.asked_for())
        # A run whose games have gone, or has seen all that are there, is scored on random ones.
        if not games and self.trained_on and self.trained_on.exists():
            files = self.games_in(self.trained_on)
            if held_out := files.splitter.held_out():
                return self._score_own(model, files, held_out)
        count, most = games or self.settings.test_games, min(self.settings.test_games, _AT_ONCE)
        parts = (
            self._random(min(most, count - start), sources.TEST_SEED + (start << 8))
            for start in range(0, count, most)
        )
        return self._score(model, parts, lambda: "a sample of random games", random=True)

    def _score_own(
        self, model: Model, files: sources.GameFiles, games: Selection[Reading]
    ) -> Evaluation:
        return self._score(model, games, lambda: files.describe(games), random=False)

    def _random(self, n: int, seed: int) -> Reading:
        games = self.game.random_games(n, seed, self._length)
        return Reading(games, cut_short=games.live[:, -1])

    def _score(
        self, model: Model, readings: Iterable[Reading], describe: Callable[[], str], random: bool
    ) -> Evaluation:
        """`describe` says where the games are from, which takes having read them."""
        score, cut_short, passed_over = Score(), 0, Counter[str]()
        for reading in readings:
            score.add(model, reading.games)
            cut_short += int(reading.cut_short.sum())
            passed_over.update(reading.passed_over)
        source = describe()
        left_out = "".join(f"; passed over {n:,} {why}" for why, n in passed_over.items())
        if not (score.totals["games"] or passed_over):
            raise InputError(f"there is nothing to score in {source}; give other games")
        if idle := score.totals["games"] - score.totals["scored_games"]:
            left_out += f"; {idle:,} have no position to score"
        if cut_short:
            source += f"; {cut_short:,} ran past move {self._length}, and are scored up to there"
        counts = {"games_cut_short": cut_short, "games_passed_over": passed_over.total()}
        metrics = score.metrics(random) | {name: n for name, n in counts.items() if n}
        return Evaluation.of(score.totals["games"], source + left_out, metrics)

    def predict(self, model: Model, words: Sequence[str]) -> NextMove:
        """The next move of a game."""
        games = self.parse(" ".join(words))
        if not games.live[0, -1]:
            raise InputError("this game is over, so no move follows; leave out its last moves")
        if (length := games.moves.shape[1]) > self.context:
            raise InputError(f"this model reads up to {self.context} moves, not {length}")
        shares = model(tokens_of(games))[0, -1].softmax(-1)
        legal = legal_of(games, len(shares))[0, -1].nonzero()[:, 0].tolist()
        best = shares.topk(len(legal)).indices.tolist()
        return NextMove(
            output=self.vocabulary[best[0]],
            legal=[self.vocabulary[move] for move in legal],
            likeliest={self.vocabulary[move]: float(shares[move]) for move in best},
        )
