"""A self-contained entry for the challenge: one Python file, the weights and a manifest."""

import json
import re
from pathlib import Path

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.run import Run
from pellucid.studies.modmul import proof
from pellucid.studies.modmul.cell import Cell
from pellucid.studies.modmul.cell_task import CellTask

_SOURCES = ("digits.py", "automaton.py", "chunks.py", "effects.py", "runner.py", "entry.py")


def write(run: Run, folder: Path) -> None:
    if not isinstance(run.model, Cell) or not isinstance(run.task, CellTask):
        raise InputError(
            f"{run.name} is a {run.record.recipe} model, and only the cell is exported; "
            "use zoo:modmul, or train the default recipe"
        )
    # In one file, the entry imports the same way however the harness loads it.
    source = "\n\n".join(files.read_text(Path(__file__).with_name(name)) for name in _SOURCES)
    source = re.sub(r"(?m)^from pellucid\.\S+ import (\([^)]*\)|.*)\n", "", source)
    source += f"\n\nEntry.whole_step = {run.task.settings.whole_step}\n"
    files.write_text(folder / "model.py", source)
    files.write_tensors(folder / "weights.safetensors", run.model.state_dict())
    manifest = {
        "entry_class": "model.Entry",
        "output_base": 2,
        "framework": "numpy",
        "model_description": _describe_model(run, run.model, run.task),
        "training_description": _describe_training(run, run.task),
    }
    files.write_text(folder / "manifest.json", json.dumps(manifest, indent=2) + "\n")


def _describe_model(run: Run, cell: Cell, task: CellTask) -> str:
    calls = "t = cell(t, y, bit)"
    if not task.settings.whole_step:
        calls = f"t = cell(t, t, 1) and then {calls}"
    verdict = proof.prove(cell.arrays(), task.factor)
    return (
        f"A recurrent cell of {run.parameters:,} parameters, the same for every width: two MLPs "
        f"that scan bit positions in turn with a hard state of {cell.state_bits} bits. It is "
        f"trained to map the bits of x, y, p and a gate to the bits of {task.formula}. "
        "Preprocessing only converts each argument to base 2. A fixed, hand-written loop feeds the "
        f"cell the operands' raw bits in Horner's order, {calls}: "
        "over b with y = 1, then over a with y set to that result. So the "
        "cell does the reduction, the gating, the carries and the comparison with p. "
        "CACHING: load() runs the network once on each of its possible (state, input bits) and "
        "caches those transitions, minimised and composed over four positions; inference looks "
        "them up. The tables come from the weights alone and are not indexed by the problem. "
        f"Pellucid's check of these weights says: {verdict.headline}."
    )


def _describe_training(run: Run, task: CellTask) -> str:
    train, settings = run.recipe.train, task.settings
    return (
        f"Trained by gradient descent ({train.optimizer}) from random weights with Pellucid "
        f"{run.record.pellucid}, recipe {run.record.recipe}, seed {run.record.seed}: {run.step:,} "
        f"steps of {train.batch_size} synthetic examples of 2 to {settings.max_bits} bits, over "
        "all attempts. One that learns too slowly, or fails a proof of exactness, is dropped for "
        "fresh random weights. The labels are the output bits alone, with none for carries, "
        "comparisons or states. The loss is their likelihood summed over all paths of hidden "
        "states, with penalties that first keep pre-activations small and then push them from "
        "zero. No weight was set by hand, and no benchmark problem was used."
    )
