"""The task: cut an image into square patches, shuffle them, and name each patch's place."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.progress import say
from pellucid.core.recipe import TaskSettings
from pellucid.core.results import Evaluation
from pellucid.core.taps import Cache
from pellucid.core.task import Batch, Model, Task
from pellucid.layers.patches import cut_patches, shuffle_patches
from pellucid.studies.jigsaw import augment, cifar
from pellucid.studies.jigsaw.data import (
    MAX_VALIDATION,
    ImageSet,
    read_for_training,
    read_held_out,
    read_images,
)
from pellucid.studies.jigsaw.geometry import neighbour_patches
from pellucid.studies.jigsaw.predict import Solution, solve_picture
from pellucid.studies.jigsaw.scoring import Attempts, match

MAX_ACROSS = 10

# Sites that have a loss of their own, in a model that has them.
NEIGHBOURS = "neighbours"
FIRST_GUESS = "first_guess"

POINTER = "pointer"
"""The site of a decoder's log-probabilities, of which its logits keep only the order."""

LUMA = (0.299, 0.587, 0.114)
# Small enough for the features of every pair of patches to stay in the processor's cache.
_PAIRS_AT_ONCE = 2**14


class JigsawSettings(TaskSettings):
    image_size: int = Field(32, ge=2, le=256)
    patch_size: int = Field(8, ge=1, le=64)
    grey: bool = False
    mirror: bool = True
    """Flip half of the training images left to right."""
    retake: float = Field(0.0, ge=0, le=1)
    """The share of the training images that are zoomed, sharpened and recoloured."""
    disguise_until: float = Field(0.0, ge=0, le=1)
    """The share of the steps for which images are also turned, negated and swapped in colour."""
    neighbour_weight: float = Field(1.0, ge=0)
    """The weight of the seam scorer's own loss, in a model that has one."""
    first_guess_weight: float = Field(0.3, ge=0)
    """The weight of the loss on the places guessed before propagation."""
    split_by_content: bool = False
    """Hold out CIFAR-10 images by a hash of their pixels, and not by their place in the folder."""

    @model_validator(mode="after")
    def _patches_tile_the_image(self) -> Self:
        across, left_over = divmod(self.image_size, self.patch_size)
        sizes = f"task.patch_size {self.patch_size}", f"task.image_size {self.image_size}"
        if left_over:
            raise ValueError("{} does not divide {}; change either".format(*sizes))
        if not 2 <= across <= MAX_ACROSS:
            raise ValueError(
                f"{' and '.join(sizes)} give a grid {across} across; keep it from 2 to {MAX_ACROSS}"
            )
        return self

    def build(self) -> "Jigsaw":
        return Jigsaw(self)


class Jigsaw(Task):
    needs_data = True

    training: ImageSet
    validation: ImageSet

    def __init__(self, settings: JigsawSettings) -> None:
        self.settings = settings
        self.across = settings.image_size // settings.patch_size
        self.count = self.across**2
        self.channels = 1 if settings.grey else 3

    def encode(self, images: Tensor) -> Tensor:
        """RGB images `(batch, 3, row, column)`, from 0 to 255, to their patches in order."""
        images = augment.scale(torch.as_tensor(images).float(), self.settings.image_size)
        if self.settings.grey:
            images = torch.einsum("c,bcyx->byx", torch.tensor(LUMA), images)[:, None].round()
        return cut_patches(images / 255, self.settings.patch_size)

    def shuffle(self, images: Tensor, rng: np.random.Generator) -> Batch:
        """A puzzle of each image: its shuffled `patches`, and their true `places`."""
        in_order = np.tile(np.arange(self.count), (len(images), 1))
        places = torch.from_numpy(rng.permuted(in_order, axis=1))
        return {"patches": shuffle_patches(self.encode(images), places), "places": places}

    def puzzles(self, images: Tensor) -> Iterator[Batch]:
        """Every image once, a few at a time, and shuffled the same way on every call."""
        rng = np.random.default_rng(0)
        for some in images.split(max(1, _PAIRS_AT_ONCE // self.count**2)):
            yield self.shuffle(some, rng)

    def attempt(self, model: Model, images: Tensor) -> Attempts:
        answers = [(model(batch["patches"]), batch["places"]) for batch in self.puzzles(images)]
        return Attempts(*map(torch.cat, zip(*answers, strict=True)))

    def prepare(self, data: Path | None) -> None:
        settings = self.settings
        self.training, validation = read_for_training(
            data or cifar.download(), settings.image_size, self.seen, settings.split_by_content
        )
        self.validation = validation or self.training
        held = len(validation) if validation else 0
        say(
            f"Read {len(self.training) + held:,} images, {held:,} held out to validate on: "
            f"{self.training.source}."
        )

    def sample(self, n: int, rng: np.random.Generator, progress: float) -> Batch:
        images = self.training.images[rng.integers(len(self.training), size=n)].float()
        if self.settings.mirror:
            images = augment.mirror(images, rng)
        if progress < self.settings.disguise_until:
            images = augment.disguise(images, rng)
        if (retaken := torch.from_numpy(rng.random(n) < self.settings.retake)).any():
            images[retaken] = augment.retake(images[retaken], rng)
        return self.shuffle(images, rng)

    def loss(self, model: Model, batch: Batch) -> Tensor:
        """Cross-entropy. A decoder needs the places as its `teacher`; an encoder ignores them."""
        places, inner = batch["places"], Cache(NEIGHBOURS, FIRST_GUESS)
        loss = _surprise(model(batch["patches"], teacher=places, tap=inner), places)
        if NEIGHBOURS in inner.values:
            neighbours = neighbour_patches(places, self.across)
            loss = loss + self.settings.neighbour_weight * _surprise(inner[NEIGHBOURS], neighbours)
        if FIRST_GUESS in inner.values:
            loss = loss + self.settings.first_guess_weight * _surprise(inner[FIRST_GUESS], places)
        return loss

    def monitor(self, model: Model) -> dict[str, float]:
        metrics = self.attempt(model, self.validation.images[:MAX_VALIDATION]).metrics()
        return {name: share.value for name, share in metrics.items()}

    def held_out(self, trained_on: Path | None) -> ImageSet:
        settings, data = self.settings, trained_on or cifar.download()
        return read_held_out(data, settings.image_size, self.seen, settings.split_by_content)

    def images_in(self, data: Path) -> ImageSet:
        """Those that `eval --data` scores."""
        return read_images(data, self.settings.image_size, self.seen)

    def evaluate(self, model: Model, data: Path | None = None) -> Evaluation:
        found = self.images_in(data) if data else self.held_out(self.trained_on)
        return Evaluation.of(len(found), found.source, self.attempt(model, found.images).metrics())

    def predict(
        self,
        model: Model,
        words: Sequence[str],
        *,
        out: Path | None = None,
        shuffled: bool = False,
        seed: int = 0,
    ) -> Solution:
        """Solve a picture, shuffling it first unless it is `shuffled` already."""
        if seed < 0:
            raise InputError(f"--seed must be at least 0, not {seed}")
        path = Path(" ".join(words)).expanduser()
        if len(words) > 1 and not os.path.isfile(path):  # noqa: PTH113 (many names are too long)
            raise InputError(f"predict takes one picture, not {len(words)}; run it once for each")
        return solve_picture(
            path,
            lambda small: match(model(self.encode(small[None])))[0],
            self.across,
            self.settings.patch_size,
            None if shuffled else np.random.default_rng(seed),
            out,
        )


def _surprise(log_probabilities: Tensor, answers: Tensor) -> Tensor:
    return F.nll_loss(log_probabilities.flatten(0, -2), answers.flatten())
