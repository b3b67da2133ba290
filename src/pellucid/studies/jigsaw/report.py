"""The jigsaw report: the explorer, then what was measured.

Names of files and folders go only in tables' cells, since prose and captions read markup.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pellucid.core.errors import InputError
from pellucid.core.results import Evaluation, percent
from pellucid.core.run import Run
from pellucid.core.task import Batch
from pellucid.layers.patches import shuffle_patches
from pellucid.report import Block, Figures, Prose, Report, Section, Table
from pellucid.report.sections import evaluation_table, run_report
from pellucid.studies.jigsaw import (
    ablation_sections,
    ablations,
    cifar,
    controls,
    findings,
    look_alikes,
    samples,
)
from pellucid.studies.jigsaw.data import ImageSet, read_images
from pellucid.studies.jigsaw.explorer import explorer
from pellucid.studies.jigsaw.models import Plain
from pellucid.studies.jigsaw.opening import TERMS, opening
from pellucid.studies.jigsaw.own_picture import with_own_picture
from pellucid.studies.jigsaw.scoring import Attempts
from pellucid.studies.jigsaw.solver import EncoderSolver, Solver
from pellucid.studies.jigsaw.survey import survey
from pellucid.studies.jigsaw.task import Jigsaw

MAX_IMAGES = 100

_ATTENTION = (
    "Point at a patch to mark it in all three views and to see how much attention it gives each "
    "other patch. **Accumulated** multiplies the layers' patterns, with half of each kept for the "
    "residual connection."
)
_SEAMS = (
    "Point at a patch to mark it in all three views and to see the seam scorer's probability that "
    "each other patch is its neighbour, on the chosen side."
)
_HOW_TO_EXPLORE = (
    "Click to keep a patch marked, or use Tab and the arrow keys; Escape lets go. **Argmax** puts "
    "each patch in its likeliest place; **matching** finds the likeliest way to use every place "
    "once."
)


def explain(
    run: Run, *, input: str | None = None, data: Path | None = None, images: int = 9
) -> Report:
    """Measure on `data`, else on what training held out, else on the bundled photographs."""
    if not 1 <= images <= MAX_IMAGES:
        raise InputError(f"--images must be from 1 to {MAX_IMAGES}, not {images}")
    task = run.task
    assert isinstance(task, Jigsaw)
    size = task.settings.image_size
    asked_for = read_images(Path(input).expanduser(), size) if input else None
    own = _own_images(run, task, data)
    found = own or samples.crops(size)
    measured = survey(task, run.model, found.images)
    pictures = [str(index) for index in range(len(own))] if own else found.names
    scores = measured.attempts.metrics(pictures)
    evaluation = Evaluation.of(len(found), found.source, scores)

    if shown := asked_for or (None if own else samples.photographs(size)):
        puzzles = task.shuffle(shown.images[:images], np.random.default_rng(0))
        names = shown.names[:images]
        chosen = f"These are from {'`--input`' if asked_for else shown.source}."
    else:
        puzzles, names, chosen = _with_some_failures(task, found, measured.attempts, images)

    metrics = dict(evaluation.metrics)
    blocks = _headline(run, evaluation, own is None)
    tested: controls.Controls | ablations.Ablations | None = None
    if isinstance(run.model, Solver | EncoderSolver):
        tested = controls.measure(task, run.model, found.images, measured)
        blocks.append(controls.section(tested))
        metrics |= tested.metrics

    has_attention = not isinstance(run.model, Solver)
    how = Prose(f"{_ATTENTION if has_attention else _SEAMS} {_HOW_TO_EXPLORE}\n\n{chosen}")
    grids = with_own_picture(run, explorer(task, run.model, puzzles, names))
    blocks.append(Section("Explore", [how, *grids]))

    if has_attention:
        heads, head_metrics = findings.neighbour_heads(measured)
        blocks.append(heads)
        metrics |= head_metrics
    if isinstance(run.model, Plain):
        tested = ablations.measure(task, run.model, found.images)
        blocks += ablation_sections.sections(tested)
        metrics |= ablation_sections.metrics(tested)
    validation = history[-1]["puzzle_accuracy"] if (history := run.history()) else None
    alike = look_alikes.measure(measured, pictures, has_attention)
    failures, failure_metrics = findings.failures(measured, task.across, found.names)
    blocks = [
        opening(evaluation, own is None, validation, tested),
        *blocks,
        look_alikes.section(alike),
        failures,
    ]
    metrics |= alike.metrics | failure_metrics
    blocks.append(Section("Scores", [replace(evaluation_table(evaluation), caption="")]))
    report = run_report(
        f"Image jigsaws, solved by {_solver_name(run)}", run, blocks, metrics, TERMS
    )
    if own is None:
        rows = [row[1:] for row in samples.photo_credits()]
        table = Table(
            ["photograph", "by", "terms"], rows, "Scaled down from scikit-image's samples"
        )
        report.blocks.append(Section("Credits", [table]))
    return report


def _solver_name(run: Run) -> str:
    return "fitting edges" if isinstance(run.model, Solver | EncoderSolver) else "a transformer"


def _own_images(run: Run, task: Jigsaw, data: Path | None) -> ImageSet | None:
    if data:
        return task.images_in(data.expanduser())
    trained_on = run.record.data or cifar.cached_archive()
    return task.held_out(trained_on) if trained_on.exists() else None


def _with_some_failures(
    task: Jigsaw, found: ImageSet, attempts: Attempts, count: int
) -> tuple[Batch, list[str], str]:
    """The first failures, for a third of the puzzles, and the first of the other images."""
    failed = (~attempts.solved).nonzero()[: count // 3, 0].tolist()
    others = [index for index in range(len(found)) if index not in failed]
    picked = sorted(others[: count - len(failed)] + failed)
    places = attempts.places[picked]
    patches = shuffle_patches(task.encode(found.images[torch.tensor(picked)]), places)
    note = f"These are {len(picked)} of the {len(found):,} images"
    if failed and len(picked) < len(found):
        note += f", {len(failed)} of them picked because the model fails on them"
    return {"patches": patches, "places": places}, [found.names[i] for i in picked], note + "."


def _headline(run: Run, evaluation: Evaluation, bundled: bool) -> list[Block]:
    labels = {
        "puzzle_accuracy": "puzzles solved",
        "matched_puzzle_accuracy": "solved with matching",
        "patch_accuracy": "patches in place",
    }
    figures = {label: percent(evaluation.metrics[name]) for name, label in labels.items()}
    if bundled:
        figures = {f"bundled crops: {label}": share for label, share in figures.items()}
        for last in run.history()[-1:]:
            figures = {"validation set: puzzles solved": percent(last["puzzle_accuracy"])} | figures
    measured = [[evaluation.examples, evaluation.source]]
    blocks = [Figures(figures), Table(["images", "from"], measured, "Every finding is measured on")]
    if bundled:
        caution = (
            "Crops of one photograph tend to succeed or fail together, so the intervals count "
            "each photograph once, and are wide. Pass `--data` to measure on a test set."
        )
        blocks.append(Prose(caution))
    return blocks
