"""An encoder beside an encoder-decoder, at equal training time, scored on CIFAR-10's test batch.

python benchmarks/jigsaw.py CIFAR_FOLDER [--seconds 180]

Time is processor time on one thread. Short trials, taken in turn so that all meet the same
conditions, find how many steps of each recipe fit.
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

import pellucid
from pellucid.api.runs import assemble
from pellucid.core.run import Record
from pellucid.core.seen import Seen
from pellucid.studies.jigsaw import STUDY
from pellucid.studies.jigsaw.data import read_for_training
from pellucid.studies.jigsaw.models import EncoderSettings
from pellucid.training.trainer import Trainer

# The encoder is given the encoder-decoder's depth, pictures and optimiser.
LIKE_THE_OTHER = STUDY.recipe("encoder-decoder")
ROWS = {
    "encoder": ("plain", replace(LIKE_THE_OTHER, model=EncoderSettings(layers=4))),
    "encoder-decoder": ("encoder-decoder", LIKE_THE_OTHER),
}
TRIAL_STEPS, TRIALS = 40, 3


def train(row, steps, images):
    """A trained run, and the processor time that its training took."""
    name, recipe = ROWS[row]
    changes = {"train.steps": steps, "train.logs": 1, "train.snapshots": 0}
    settings = recipe.override(changes).dump()
    with tempfile.TemporaryDirectory() as folder:
        run = assemble(Path(folder), Record(study="jigsaw", recipe=name, settings=settings))
        run.save_record()
        run.task.training, validation = images
        # The last step's validation is not training, so it is cut to one image.
        run.task.validation = replace(validation, images=validation.images[:1])
        began = time.process_time()
        Trainer(run).train()
        return run, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=180)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    images = read_for_training(arguments.data, 32, Seen())

    trials = [{row: train(row, TRIAL_STEPS, images)[1] for row in ROWS} for _ in range(TRIALS)]
    print("| recipe | parameters | steps | seconds | patches | puzzles | with matching |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for row in ROWS:
        per_step = statistics.median(trial[row] for trial in trials) / TRIAL_STEPS
        run, seconds = train(row, round(arguments.seconds / per_step), images)
        shares = pellucid.evaluate(run, arguments.data).metrics.values()
        cells = [row, f"{run.parameters:,}", f"{run.step:,}", f"{seconds:.0f}"]
        print("|", " | ".join(cells + [f"{share:.2%}" for share in shares]), "|", flush=True)


if __name__ == "__main__":
    main()
