"""What each stage of the seam solver is worth: the same puzzles, with that stage taken out."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pellucid.core.results import percent
from pellucid.core.taps import Edit, Tap
from pellucid.report import Prose, Section, Table
from pellucid.studies.jigsaw.solver import SEAM_BIAS, EncoderSolver, Solver
from pellucid.studies.jigsaw.survey import Survey, survey
from pellucid.studies.jigsaw.task import FIRST_GUESS, NEIGHBOURS, Jigsaw


@dataclass(frozen=True)
class EncoderControls:
    """Attention is the share that the best head gives a true neighbour."""

    solved_without: int
    solved_by_guess: int
    attention: float
    attention_without_bias: float
    even_attention: float


@dataclass(frozen=True)
class Controls:
    """Counts are of puzzles solved."""

    puzzles: int
    whole: int
    without_seams: int
    after_one_round: int
    encoder: EncoderControls | None

    @property
    def metrics(self) -> dict[str, float]:
        counts = {
            "puzzle_accuracy_without_seams": self.without_seams,
            "puzzle_accuracy_after_one_round": self.after_one_round,
        }
        attention = {}
        if self.encoder:
            counts["puzzle_accuracy_without_encoder"] = self.encoder.solved_without
            counts["first_guess_puzzle_accuracy"] = self.encoder.solved_by_guess
            attention["attention_without_bias"] = self.encoder.attention_without_bias
        return {name: count / self.puzzles for name, count in counts.items()} | attention


def measure(task: Jigsaw, model: Solver | EncoderSolver, images: Tensor, whole: Survey) -> Controls:
    """Solve the puzzles again with each stage in turn replaced by one that knows nothing.

    Args:
        task: Cuts and shuffles the images.
        model: The solver.
        images: `(image, 3, row, column)`, from 0 to 255.
        whole: The survey of the unchanged model on those images.
    """

    def solved_without(site: str) -> int:
        return int(task.attempt(partial(model, tap=Edit(site, _uniform)), images).solved.sum())

    def unbiased(patches: Tensor, tap: Tap) -> Tensor:
        return model(patches, tap=Edit(SEAM_BIAS, torch.zeros_like) + tap)

    encoder = None
    if whole.first_guesses:
        encoder = EncoderControls(
            solved_without=solved_without(FIRST_GUESS),
            solved_by_guess=int(whole.first_guesses.solved.sum()),
            attention=float(whole.by_side.mean(0).max()),
            attention_without_bias=float(survey(task, unbiased, images).by_side.mean(0).max()),
            even_attention=1 / task.count,
        )
    assert whole.first_rounds is not None
    return Controls(
        puzzles=len(images),
        whole=int(whole.attempts.solved.sum()),
        without_seams=solved_without(NEIGHBOURS),
        after_one_round=int(whole.first_rounds.solved.sum()),
        encoder=encoder,
    )


def section(controls: Controls) -> Section:
    """The stages in words, and a table of what is solved without each.

    Args:
        controls: What `measure` found.
    """
    counts = {
        "the whole model": controls.whole,
        "with the seam scores replaced by uniform ones": controls.without_seams,
        "after only one round of belief propagation": controls.after_one_round,
    }
    text = (
        "This model is not a plain transformer. A small network, the **seam scorer**, rates how "
        "well each two patches fit side by side. **Belief propagation**, a fixed algorithm, then "
        "passes guesses about places between likely neighbours, round after round, until they "
        f"agree. Of {controls.puzzles:,} puzzles, the whole model solves {controls.whole:,}. It "
        f"solves {controls.without_seams:,} without the seam scores, and "
        f"{controls.after_one_round:,} after only one round."
    )
    if encoder := controls.encoder:
        counts["with the encoder's guess replaced by a uniform one"] = encoder.solved_without
        counts["the encoder's guess, with no propagation"] = encoder.solved_by_guess
        text += (
            "\n\nBetween the two, a transformer **encoder** makes the first guess. The model "
            f"solves **{encoder.solved_without:,} without the encoder**. The seam scores are "
            "added to the encoder's attention scores, one side to a head. With that bias, the best "
            f"head gives a true neighbour {percent(encoder.attention)} of its attention. Without "
            f"it, the best gives **{percent(encoder.attention_without_bias)}**, where an even "
            f"share is {percent(encoder.even_attention)}."
        )
    rows = [[name, count, percent(count / controls.puzzles)] for name, count in counts.items()]
    table = Table(["model", "puzzles solved", "share"], rows, "Nothing is trained again")
    return Section("Which part does the work", [Prose(text), table])


def _uniform(log_probabilities: Tensor) -> Tensor:
    return torch.zeros_like(log_probabilities).log_softmax(-1)
