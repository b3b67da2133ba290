"""What each stage of the seam solver is worth: the same puzzles, with that stage taken out."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pellucid.core.results import percent
from pellucid.core.taps import Edit, Tap
from pellucid.report import Prose, Section, Table
from pellucid.studies.jigsaw.models import SEAM_BIAS, Solver
from pellucid.studies.jigsaw.survey import Survey, survey
from pellucid.studies.jigsaw.task import FIRST_GUESS, NEIGHBOURS, Jigsaw


@dataclass(frozen=True)
class Controls:
    """Counts are of puzzles solved. Attention is what the best head gives a true neighbour."""

    puzzles: int
    whole: int
    without_encoder: int
    without_seams: int
    without_propagation: int
    attention: float
    attention_without_bias: float
    even_attention: float

    @property
    def metrics(self) -> dict[str, float]:
        return {
            "puzzle_accuracy_without_encoder": self.without_encoder / self.puzzles,
            "puzzle_accuracy_without_seams": self.without_seams / self.puzzles,
            "first_guess_puzzle_accuracy": self.without_propagation / self.puzzles,
            "attention_without_bias": self.attention_without_bias,
        }


def measure(task: Jigsaw, model: Solver, images: Tensor, whole: Survey) -> Controls:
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

    assert whole.first_guesses is not None
    return Controls(
        puzzles=len(images),
        whole=int(whole.attempts.solved.sum()),
        without_encoder=solved_without(FIRST_GUESS),
        without_seams=solved_without(NEIGHBOURS),
        without_propagation=int(whole.first_guesses.solved.sum()),
        attention=float(whole.by_side.mean(0).max()),
        attention_without_bias=float(survey(task, unbiased, images).by_side.mean(0).max()),
        even_attention=1 / task.count,
    )


def section(controls: Controls) -> Section:
    """The stages in words, and a table of what is solved without each.

    Args:
        controls: What `measure` found.
    """
    counts = {
        "the whole model": controls.whole,
        "with the encoder's guess replaced by a uniform one": controls.without_encoder,
        "with the seam scores replaced by uniform ones": controls.without_seams,
        "without belief propagation": controls.without_propagation,
    }
    rows = [[name, count, percent(count / controls.puzzles)] for name, count in counts.items()]
    text = (
        "This model is not a plain transformer. A **seam scorer** rates how well each two patches "
        "fit side by side. A transformer **encoder**, which is given those ratings, guesses each "
        "patch's place. **Belief propagation**, a fixed algorithm, then passes the guesses between "
        f"likely neighbours until they agree. Of {controls.puzzles:,} puzzles, the whole model "
        f"solves {controls.whole:,}, and **{controls.without_encoder:,} without the encoder**.\n\n"
        "The seam scores are also added to the encoder's attention scores, one side to a head. "
        f"With that bias, the best head gives a true neighbour {percent(controls.attention)} of "
        f"its attention. Without it, the best gives **{percent(controls.attention_without_bias)}**"
        f", where an even share is {percent(controls.even_attention)}."
    )
    table = Table(["model", "puzzles solved", "share"], rows, "Nothing is trained again")
    return Section("Which part does the work", [Prose(text), table])


def _uniform(log_probabilities: Tensor) -> Tensor:
    return torch.zeros_like(log_probabilities).log_softmax(-1)
