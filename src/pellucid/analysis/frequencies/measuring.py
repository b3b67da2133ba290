"""Finding the key frequencies, and testing them by keeping only those and by removing only those.

Frequency k is a wave that goes round k times as a token goes through its n numbers.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pellucid.analysis import formation, samples, views
from pellucid.analysis.forcing import Solved, as_many, neuron_layers, setting
from pellucid.core.run import Run
from pellucid.core.taps import Edit
from pellucid.models.stack import Stack
from pellucid.tasks.layout import Layout

_FEWEST_NUMBERS = 8
_KEY_SHARE, _MOST_STANDING_OUT = 0.5, 1 / 3
"""Those above the mean must hold this share of the variance, and be at most this share of all."""
_KEPT, _LEFT = 0.9, 0.5
"""Of the accuracy above chance: the least that keys give alone, and the most that they leave."""
_NEARLY_ALL, _NEARLY_NONE, _COUNTS_TRIED = 0.99, 0.002, 16
_TUNED = 0.5
_MOST_SNAPSHOTS, _MOST_LISTED = 40, 12
MOST_FOLLOWED = 40
"""How many key frequencies are named, looked for in neurons, and followed through training."""


@dataclass(frozen=True)
class Numbers:
    """Tokens that stand for consecutive numbers."""

    first: int
    tokens: Tensor

    @classmethod
    def of(cls, layout: Layout) -> Self | None:
        """The longest such run among the input slots' tokens."""
        found = []
        for name, slot in layout.inputs.items():
            if all(symbol.removeprefix("-").isdecimal() for symbol in slot.symbols):
                values = np.array([int(symbol) for symbol in slot.symbols])
                if len(values) >= _FEWEST_NUMBERS and (np.diff(np.sort(values)) == 1).all():
                    tokens = layout.tokens_of(name)[values.argsort()]
                    found.append(cls(int(values.min()), torch.from_numpy(tokens)))
        return max(found, key=len, default=None)

    def __len__(self) -> int:
        return len(self.tokens)

    def shares(self, stack: Stack) -> Tensor:
        """Each frequency's share of the variance of their embeddings, from frequency 1 on."""
        power = torch.fft.rfft(stack.embed.weight[self.tokens], dim=0)[1:].abs().square().sum(1)
        if len(self) % 2 == 0:
            power[-1] /= 2  # Each of the others also stands for its mirror image.
        return (power / power.sum()).nan_to_num().detach()

    def accuracy(self, stack: Stack, solved: Solved, kept: Tensor) -> float:
        """With only the mean and the `kept` frequencies left in their embeddings."""
        table = stack.embed.weight.detach().clone()
        waves = torch.fft.rfft(table[self.tokens], dim=0)
        waves[1:] *= kept[:, None]
        table[self.tokens] = torch.fft.irfft(waves, len(self), dim=0)
        return solved.accuracy(stack, Edit("embed", lambda _: table[solved.tokens]))


@dataclass(frozen=True)
class Test:
    """The accuracy with only some things kept, and with only those removed."""

    only: float
    without: float


@dataclass(frozen=True)
class TunedNeurons:
    layer: int
    neurons: int
    by_frequency: dict[int, int]
    """How many follow each key frequency, at the position of the first output."""
    test: Test


@dataclass(frozen=True)
class Frequencies:
    numbers: range
    shares: list[float]
    """Of the embedding's variance, from frequency 1 on."""
    accuracy: float
    chance: float
    inputs: int
    source: str
    keys: list[int]
    """The frequencies that stand out, strongest first. Empty if a few do not."""
    test: Test | None = None
    control: Test | None = None
    """The same test of as many other frequencies."""
    without_each: dict[int, float] | None = None
    with_strongest: dict[int, float] | None = None
    """The accuracy with only each key frequency and those that are stronger."""
    neurons: list[TunedNeurons] | None = None
    forming: formation.Formation | None = None

    @property
    def confirmed(self) -> bool:
        lead = self.accuracy - self.chance
        if not self.test or lead < 0.1:
            return False
        kept, left = ((x - self.chance) / lead for x in (self.test.only, self.test.without))
        return kept >= _KEPT and left <= _LEFT

    @property
    def metrics(self) -> dict[str, float]:
        if not self.test:
            return {"key_frequencies": 0}
        return {
            "key_frequencies": len(self.keys) if self.confirmed else 0,
            "accuracy_with_only_key_frequencies": self.test.only,
            "accuracy_without_key_frequencies": self.test.without,
        }


@torch.no_grad()
def measure(run: Run) -> Frequencies | None:
    """None unless at least eight input tokens are consecutive numbers.

    The key frequencies are chosen on validation inputs, and tested on test inputs.
    """
    if (numbers := Numbers.of(samples.task_of(run).layout)) is None:
        return None
    stack, solved = views.stack_of(run), Solved.of(run, "test", times=2, seed=1)
    shares = numbers.shares(stack)
    span = range(numbers.first, numbers.first + len(numbers))
    scores = solved.accuracy(stack), solved.chance, len(solved), solved.source
    found = Frequencies(span, shares.tolist(), *scores, keys=[])
    above = shares[shares > shares.mean()]
    if above.sum() < _KEY_SHARE or len(above) > max(2, _MOST_STANDING_OUT * len(shares)):
        return found

    def tested(chosen: Tensor) -> Test:
        return Test(*(numbers.accuracy(stack, solved, kept) for kept in (chosen, ~chosen)))

    order = shares.argsort(descending=True)
    choosing = Solved.of(run, "validation", times=2)
    count = _count_keys(stack, numbers, order.argsort(), len(above), choosing)
    keys, is_key = (1 + order[:count]).tolist(), order.argsort() < count
    found = replace(found, keys=keys, test=tested(is_key), control=tested(as_many(is_key, ~is_key)))
    if not found.confirmed:
        return found
    frequency, listed = torch.arange(1, len(shares) + 1), keys[:_MOST_LISTED]
    alone = {key: numbers.accuracy(stack, solved, frequency != key) for key in listed}
    growing = {
        key: numbers.accuracy(stack, solved, order.argsort() <= place)
        for place, key in enumerate(listed)
    }
    fitting = Solved.of(run, "training", times=4)
    followed = keys[:MOST_FOLLOWED]
    tuned = [_tuned(stack, x, numbers, followed, fitting, solved) for x in neuron_layers(stack)]
    return replace(found, without_each=alone, with_strongest=growing, neurons=tuned)


def _count_keys(stack: Stack, numbers: Numbers, ranks: Tensor, least: int, solved: Solved) -> int:
    """How many of the strongest it takes to give nearly all of the accuracy, and leave nearly none.

    A model may also use weaker frequencies as spares. If half of all do not do, this is `least`.
    """
    lead = solved.accuracy(stack) - solved.chance
    counts = np.linspace(least, max(least, len(ranks) // 2), _COUNTS_TRIED).round().astype(int)
    for count in dict.fromkeys(counts.tolist()):
        left = numbers.accuracy(stack, solved, ranks >= count) - solved.chance
        if left > _NEARLY_NONE * lead:
            continue
        if numbers.accuracy(stack, solved, ranks < count) - solved.chance >= _NEARLY_ALL * lead:
            return int(count)
    return least


def _tuned(
    stack: Stack, layer: int, numbers: Numbers, keys: list[int], fitting: Solved, solved: Solved
) -> TunedNeurons:
    """A neuron follows a frequency if its waves, in the numbers read, give half of its variance."""
    position = fitting.tokens.shape[1] - fitting.targets.shape[1]
    activations = fitting.neurons(stack, layer, position).double()  # (input, neuron)
    mean = activations.mean(0)
    number_of = torch.full((stack.embed.num_embeddings,), torch.nan, dtype=torch.float64)
    number_of[numbers.tokens] = torch.arange(len(numbers), dtype=torch.float64)
    read = number_of[fitting.tokens[:, : position + 1]]
    read = read[:, ~read.isnan().any(0)]  # (input, position that always holds a number)
    if read.shape[1] == 2:  # A product of two waves is a wave in their sum and in their difference.
        read = torch.cat([read, read.sum(1, keepdim=True), read.diff()], 1)
    explained = torch.zeros(len(keys), len(mean), dtype=torch.float64)
    for row, key in zip(explained, keys, strict=True):
        if 8 * read.shape[1] <= len(read):  # With fewer inputs, waves would fit anything.
            angles = 2 * torch.pi * key * read / len(numbers)
            waves = torch.cat([angles.cos(), angles.sin()], 1)
            waves = waves - waves.mean(0)
            fitted = waves @ (torch.linalg.pinv(waves) @ (activations - mean))
            row += (fitted.var(0) / activations.var(0)).nan_to_num(0, 0)
    share, best = explained.max(0)
    is_tuned = share >= _TUNED
    counts = {key: int((is_tuned & (best == index)).sum()) for index, key in enumerate(keys)}
    taps = (setting(layer, position, gone, mean.float()) for gone in (~is_tuned, is_tuned))
    return TunedNeurons(layer, len(mean), counts, Test(*(solved.accuracy(stack, x) for x in taps)))


def with_formation(run: Run, found: Frequencies) -> Frequencies:
    """Add how the final key frequencies stood at each snapshot, if there are any of both."""
    steps, numbers = formation.steps_of(run), Numbers.of(samples.task_of(run).layout)
    if not (found.confirmed and numbers and len(steps) > 2):
        return found
    is_key = torch.isin(torch.arange(1, len(found.shares) + 1), torch.tensor(found.keys))
    seen, unseen = Solved.of(run, "training"), Solved.of(run, "test", seed=1)

    def scores(earlier: Run) -> dict[str, float]:
        stack = views.stack_of(earlier)
        shares = numbers.shares(stack)
        return {
            "training inputs": seen.accuracy(stack),
            "training, without the keys": numbers.accuracy(stack, seen, ~is_key),
            "test inputs": unseen.accuracy(stack),
            "test, with only the keys": numbers.accuracy(stack, unseen, is_key),
            "all keys": float(shares[is_key].sum()),
            **{f"frequency {key}": float(shares[key - 1]) for key in found.keys[:MOST_FOLLOWED]},
        }

    places = np.linspace(0, len(steps) - 1, min(len(steps), _MOST_SNAPSHOTS)).round()
    return replace(found, forming=formation.measure(run, scores, [steps[int(x)] for x in places]))
