"""Making a run of someone else's model."""

from pathlib import Path

import numpy as np
import torch

from pellucid import studies
from pellucid.api.evaluate import evaluate
from pellucid.api.runs import Made
from pellucid.core.progress import say
from pellucid.core.results import percent
from pellucid.core.run import RECORD, Record, Run, require_finite, require_fit
from pellucid.core.task import Searchable
from pellucid.formats.foreign import ForeignModel
from pellucid.formats.transformer_lens import Named
from pellucid.studies.choosing import StudyLike, choose, joined
from pellucid.studies.importing import read_checkpoint

_SETTLING_SAMPLE = 2000


class Imported(Made):
    study: str
    parameters: int
    assumptions: list[str]
    """A sentence for each thing about the model that its files did not say."""

    def __str__(self) -> str:
        return f"Imported {self.run}: {self.study}, {self.parameters:,} parameters."


def import_run(
    source: str | Path,
    out: str | Path,
    *,
    study: StudyLike | None = None,
    activation: str | None = None,
    norm: str | None = None,
    heads: int | None = None,
) -> Imported:
    """Make a run of someone else's checkpoint.

    Args:
        source: A checkpoint's file or folder, or `hf:OWNER/REPO`.
        out: The new run's folder.
        study: The model's task: a study's name, a task file or a task.
        activation: Of a TransformerLens file's MLPs, if nothing else settles it.
        norm: Of such a file with no norm weights: `none`, `layer` or `rms`.
        heads: In each layer of a TransformerLens 4 file, whose shapes do not show it.
    """
    chosen = choose(study) if study else None
    definition = chosen.definition if chosen else None

    folder, source = Path(out).expanduser(), str(source)

    def blank(model: ForeignModel) -> Run:
        """The model's run, once its weights are known to fit. They are not yet in it."""
        record = _record(model, source)
        kind = studies.get(record.study).recipe(record.recipe)
        run = Run.assemble(folder, record, kind, attachments=model.attachments)
        require_fit(run.model, model.weights, source)
        require_finite(model.weights, source, "import an earlier checkpoint")
        return joined(run, definition) if definition else run

    def filled(model: ForeignModel) -> Run:
        run = blank(model)
        run.model.load_state_dict(model.weights)
        return run

    named = Named(activation and activation.lower(), norm and norm.lower(), heads)
    model, assumptions = read_checkpoint(source, chosen, named, lambda one: _accuracy(filled(one)))
    # Without a task to score it on, the model never has to be in memory.
    run = filled(model) if definition else blank(model)
    if definition:
        _warn_of_a_wrong_layout(run)
    run.create()
    try:
        run.import_weights(model.weights)
    except BaseException:  # A full disk, or Ctrl-C, must not leave the folder claimed.
        (folder / RECORD).unlink()
        raise
    for assumption in assumptions:
        say(assumption)
    name = chosen.label if chosen else run.record.study
    imported = Imported(
        run=run.name, study=name, parameters=run.parameters, assumptions=assumptions
    )
    return imported.knowing(run)


def _record(checkpoint: ForeignModel, source: str) -> Record:
    recipe = studies.get(checkpoint.study).recipe("default").restore(checkpoint.settings)
    return Record(
        study=checkpoint.study,
        recipe="default",
        settings=recipe.dump(),
        # Only the last name of a path: reports show it, and reports get shared.
        imported_from=source if source.startswith("hf:") else Path(source).resolve().name,
    )


@torch.no_grad()
def _accuracy(run: Run) -> float:
    """The share that the model gets right of one sample, the same for every model."""
    if not isinstance(task := run.task, Searchable):
        return next(iter(task.monitor(run.model).values()))  # A task's chief metric comes first.
    inputs = task.sample_inputs(_SETTLING_SAMPLE, np.random.default_rng(0))
    return float(task.check(run.model, inputs).correct.mean())


def _warn_of_a_wrong_layout(run: Run) -> None:
    """Tokens in another order fit the weights' shapes just as well, and only the answers tell."""
    scored = evaluate(run, examples=200)
    if (accuracy := scored.metrics["accuracy"]) < 0.9:
        say(
            f"The model is right on {percent(accuracy)} of {scored.examples} inputs. If it should "
            "do better, check the task's layout, tokens and outputs, and import it again."
        )
