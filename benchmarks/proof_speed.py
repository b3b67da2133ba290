"""How long proofs take, beside the plain pass where there can be one.

python benchmarks/proof_speed.py [FOLDER OF THE ADDERS]

Commands are timed whole. The first has an empty cache of kernels, so it compiles them.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from timing import command, race, timed

import pellucid
from pellucid.verification import proof

ADDITION = Path(__file__).parents[1] / "examples" / "ten_digit_addition.py"
SHARE = 64
"""The plain pass is timed on one input in this many."""


@pellucid.task(
    inputs={"xs": pellucid.Slot(range(64), length=4)},
    answer=range(64),
    layout="xs",
    per_position=True,
    automaton=pellucid.Automaton(start=0, step=max),
    settings={
        "model.layers": 1,
        "model.heads": 1,
        "model.d_model": 32,
        "model.d_mlp": 0,
        "model.norm": "none",
        "task.train_share": 1,
    },
)
def max_of_four(xs):
    return max(xs)


def verified(run, *options):
    seconds, printed = command("verify", run, *options, "--json")
    found = json.loads(printed)
    outcome = "refuted" if found["failures"] else "proved" if found["complete"] else "undecided"
    return (
        seconds,
        f"{outcome}, {found['proof']['regions']:,} bounds, margin {found['min_margin']:.3g}",
    )


def adders(source, folder):
    for name in ("456", "512"):
        pellucid.import_run(source / name, folder / name, study=ADDITION)
        os.environ["NUMBA_CACHE_DIR"] = str(folder / f"kernels-{name}")
        (first, _), (later, outcome) = (verified(folder / name, "--study", ADDITION) for _ in "12")
        print(f"{name}-parameter adder: {outcome}; {first:.1f} s at first, then {later:.1f} s")


def max_of_twenty(folder):
    for seed in range(3):
        run = folder / f"twenty-{seed}"
        training, _ = command(
            "train", "max-1digit", "--task.length", 20, "--seed", seed, "--out", run
        )
        proving, outcome = verified(run)
        print(f"max of 20, seed {seed}: {training:.1f} s to train, {proving:.1f} s to be {outcome}")


@torch.no_grad()
def beside_the_plain_pass(name, run):
    task, model = run.task, run.model
    inputs = task.layout.numbered(np.arange(0, task.layout.size, SHARE - 1))[
        : task.layout.size // SHARE
    ]
    batches = torch.from_numpy(inputs).split(8192)
    sides = {
        "the proof": lambda: proof.prove(task, model, grace=60),
        "the plain pass": lambda: task.check(model, inputs),
        "bare forward passes": lambda: [model(batch).shape for batch in batches],
        "those, at the last position only": lambda: [model(x, last=1).shape for x in batches],
    }
    (ours, *others), (verdict, *_) = race(list(sides.values()), 4)
    print(f"max of 4, {name}: {verdict.headline}, in {ours:.3f} s")
    for side, seconds in zip(list(sides)[1:], others, strict=True):
        print(f"  {side}: {seconds * SHARE:.1f} s, {seconds * SHARE / ours:.0f} times as long")


def max_of_4(folder):
    trained = pellucid.train(max_of_four, out=folder / "four")
    repaired = pellucid.repair(trained, folder / "four-repaired")
    fresh = pellucid.task(
        inputs=max_of_four.layout.inputs, answer=range(64), automaton=max_of_four.automaton
    )(max)
    print(f"checking the automaton, once for a task: {timed(lambda: fresh.agreement)[0]:.2f} s")
    for name, made in (("as trained", trained), ("repaired", repaired)):
        beside_the_plain_pass(name, pellucid.load(made.run, study=max_of_four))


with tempfile.TemporaryDirectory() as scratch:
    if sys.argv[1:]:
        adders(Path(sys.argv[1]), Path(scratch))
    max_of_twenty(Path(scratch))
    max_of_4(Path(scratch))
