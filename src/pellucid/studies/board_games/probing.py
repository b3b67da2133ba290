"""Reading the board from every layer, beside the contrasts and controls that give it meaning."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import torch
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.progress import progress_bar
from pellucid.core.run import Run
from pellucid.games.game import Games
from pellucid.interp.probes import LinearProbes, Probes, Sample, fit_linear
from pellucid.models.guest import device_of
from pellucid.models.stack import Stack
from pellucid.studies.board_games.colours import ColourProbes
from pellucid.studies.board_games.positions import (
    Purpose,
    RandomGames,
    Tally,
    classes_of,
    sample_of,
    square_counts,
    task_of,
)
from pellucid.studies.board_games.probed import (
    THROUGH_TRAINING,
    Layer,
    Probed,
    Stage,
    Training,
    stored_probes,
)
from pellucid.studies.board_games.task import GameTask

LEAST_GAMES, MOST_GAMES, MOST_PASSES = 20, 10**6, 100
PASSES = 2
_GAMES, _LEAST_POSITIONS = 1000, 35_000
_CORE_MICROSECONDS = 55e6
_BEST_TIMES = 4
"""The best layer is fitted again, on this many times the games."""
_MOST_SCORED, _MOST_CHOSEN_ON = 5000, 100
_MOST_KEPT_BLOCKS = 40
"""Of the best layer's activations, for the contrasts."""


def probe(run: Run, *, games: int = 0, passes: int = PASSES) -> Probed:
    """Fit and score probes, and store them unless a larger fit is stored already.

    Args:
        run: A run of a board game.
        games: How many games each layer is fitted on; 0 to choose by the model's size.
        passes: How many times the fit goes over them.
    """
    probed, probes = _fit(run, games, passes)
    earlier = Probed.stored(run)
    if earlier and earlier.size > probed.size:
        probed.larger_fit_kept = True
    else:
        probed.store(run, probes)
    return probed


def fitted(run: Run) -> tuple[Probed, LinearProbes]:
    """The run's stored probes, which are first fitted if there are none."""
    probed, probes = Probed.stored(run), stored_probes(run)
    if probed is None or probes is None:
        # A shipped model may come with the figures alone, and then gets a fit of the same size.
        games, passes = probed.size if probed else (0, PASSES)
        probed, probes = _fit(run, games, passes)
        probed.store(run, probes)
    return probed, probes


def score(
    task: GameTask, model: nn.Module, probes: Probes, layers: Sequence[int], blocks: Iterable[Games]
) -> Tally:
    tally = Tally(len(layers), task.context)
    for games in blocks:
        tally.add(games, probes, sample_of(model, games, layers))
    return tally


@torch.no_grad()
def _fit(run: Run, games: int, passes: int) -> tuple[Probed, LinearProbes]:
    task, model, began = task_of(run), run.model, time.perf_counter()
    assert isinstance(model, Stack)
    if games and not LEAST_GAMES <= games <= MOST_GAMES:
        raise InputError(f"--games must be from {LEAST_GAMES} to {MOST_GAMES:,}, not {games}")
    if not 1 <= passes <= MOST_PASSES:
        raise InputError(f"--passes must be from 1 to {MOST_PASSES}, not {passes}")
    games = games or _default_games(run)
    plan, layers = _Plan(task, games, passes, device_of(model)), range(len(model.blocks))
    with progress_bar("Probing", 10) as show:
        probes = plan.fit(model, layers, games)
        transfer = plan.transfer(model, probes)
        best = int(transfer.diagonal().argmax())
        show(3)
        refitted, colours = plan.fit_again(model, best)
        probes.put(best, refitted)
        show(7)
        frequencies = square_counts(plan.games_to("fit", games), classes_of(task.game))
        frequencies /= frequencies.sum(0)
        tally, prior = plan.score_all(model, probes, best, colours, frequencies)
        show(9)
        few = sorted({0, best // 2, best})
        # After a quiet start, no layer would hold more than the embedding: too easy a control.
        random = replace(run.recipe, model=run.recipe.model.replace(quiet_start=False))
        untrained = plan.best_of(random.new_model(task, run.record.seed), few)
    fitted_on = [games * (_BEST_TIMES if layer == best else 1) for layer in layers]
    probed = Probed(
        layers=[_layer(tally, layer, layer, fitted_on[layer]) for layer in layers],
        best_layer=best,
        scored_games=plan.scored,
        passes=passes,
        contrasts={kind: _layer(t, 0, best, plan.kept) for kind, t in colours.tallies.items()},
        side_accuracy=colours.side_accuracy,
        untrained=untrained,
        prior=prior.accuracy(),
        by_move=tally.by_move(best),
        by_square=tally.by_square(best),
        transfer=transfer.numpy().round(4).tolist(),
        transfer_games=plan.chosen_on,
        frequencies=frequencies.double().numpy().round(4).tolist(),
        training=_through_training(run, plan, few),
    )
    probed.seconds = time.perf_counter() - began
    return probed, probes


def _default_games(run: Run) -> int:
    """Fewer for a large model or a rich board, so that two cores take well under a minute."""
    task = task_of(run)
    microseconds = run.parameters / 1700 + 60 * classes_of(task.game)  # For each position.
    positions = max(_LEAST_POSITIONS, _CORE_MICROSECONDS / microseconds)
    return min(_GAMES, int(positions / task.context))


def _layer(tally: Tally, index: int, layer: int, games: int) -> Layer:
    return Layer(**tally.accuracy(index).model_dump(), layer=layer, games=games)


def _through_training(run: Run, plan: "_Plan", layers: list[int]) -> list[Stage]:
    """A shipped model has no snapshots, but may come with what they showed."""
    if not (steps := [step for step in run.snapshot_steps() if 0 < step < run.step]):
        stored = run.result(THROUGH_TRAINING, Training)
        return stored.stages if stored else []
    initial = plan.best_of(run.recipe.new_model(run.task, run.record.seed), layers)
    stages = [Stage(**initial.model_dump(), step=0)]
    with progress_bar("Probing snapshots", len(steps) + 1) as show:
        for step in [*steps, run.step]:
            model = run.model if step == run.step else run.snapshot(step)
            stages.append(Stage(**plan.best_of(model, layers).model_dump(), step=step))
            show(len(stages) - 1)
    return stages


@dataclass
class _Plan:
    task: GameTask
    games: int
    passes: int
    device: torch.device

    def __post_init__(self) -> None:
        self.classes = classes_of(self.task.game)
        self.scored = min(self.games, _MOST_SCORED)
        self.chosen_on = min(self.games // 20, _MOST_CHOSEN_ON) + 10
        kept = islice(self.games_to("fit", self.games * _BEST_TIMES), _MOST_KEPT_BLOCKS)
        self.kept = sum(map(len, kept))

    def games_to(self, purpose: Purpose, count: int) -> RandomGames:
        return RandomGames(self.task, purpose, count)

    def fit(self, model: nn.Module, layers: Sequence[int], games: int) -> LinearProbes:
        blocks = self.games_to("fit", games)
        samples = (sample_of(model, block, layers) for block in blocks)
        return fit_linear(samples, len(blocks), self.classes, self.passes)

    def transfer(self, model: nn.Module, probes: LinearProbes) -> Tensor:
        """`(fitted on, applied to)`. Its diagonal also chooses the best layer."""
        layers = range(len(probes.weight))
        tallies = [Tally(len(layers), self.task.context) for _ in layers]
        for games in self.games_to("choose", self.chosen_on):
            activations, labels = sample_of(model, games, layers)
            for tally, one in zip(tallies, activations, strict=True):
                tally.add(games, probes, Sample(one.expand_as(activations), labels))
        return torch.stack([t.cells.sum(1) / t.positions.sum() for t in tallies], 1)

    def fit_again(self, model: nn.Module, layer: int) -> tuple[LinearProbes, ColourProbes]:
        """One layer's probe on more games, and the probes for colours that it is set against."""
        blocks = self.games_to("fit", self.games * _BEST_TIMES)
        samples = (sample_of(model, block, [layer]) for block in blocks)
        kept = list(islice(samples, _MOST_KEPT_BLOCKS))
        refitted = fit_linear(chain(kept, samples), len(blocks), self.classes, 2 * self.passes)
        activations = [sample.activations for sample in kept]
        return refitted, ColourProbes(self.task, activations, blocks, self.passes)

    def score_all(
        self,
        model: nn.Module,
        probes: LinearProbes,
        best: int,
        colours: ColourProbes,
        frequencies: Tensor,
    ) -> tuple[Tally, Tally]:
        """Every layer's probe, the contrasts and the prior, in one pass through the model."""
        layers, context = range(len(probes.weight)), self.task.context
        tally, prior = Tally(len(layers), context), Tally(1, context)
        commonest = (torch.arange(self.classes)[:, None] == frequencies.argmax(0)).float()
        for games in self.games_to("score", self.scored):
            sample = sample_of(model, games, layers)
            tally.add(games, probes, sample)
            one = sample.activations[best, None]
            prior.add(
                games, lambda x: commonest.expand(*x.shape[:2], -1, -1), Sample(one, sample.labels)
            )
            colours.score(one, games)
        return tally, prior

    def best_of(self, model: nn.Module, layers: list[int]) -> Layer:
        """For a control or snapshot: the best of a few layers, on a quarter of the scored games."""
        model = model.to(self.device)
        probes = self.fit(model, layers, self.games)
        blocks = self.games_to("score", self.scored // 4)
        tally = score(self.task, model, probes, layers, blocks)
        return _layer(tally, tally.best(), layers[tally.best()], self.games)
