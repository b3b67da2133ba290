"""Times the modmul study: python benchmarks/modmul.py [FOLDER OF THE PUBLIC BENCHMARK]."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pellucid
from pellucid.core.taps import NO_TAP
from pellucid.studies.modmul import challenge


def timed(label, action):
    began = time.perf_counter()
    result = action()
    print(f"{label:<52}{time.perf_counter() - began:8.3f} s", flush=True)
    return result


def inference(data):
    run = pellucid.load("zoo:modmul")
    evaluation = timed("eval, in Python", partial(pellucid.evaluate, run, data))
    print(f"  {evaluation.metrics['correct']:.0f} of {evaluation.examples} right")
    command = [sys.executable, "-m", "pellucid", "eval", "zoo:modmul"]
    command += ["--data", data] if data else []
    timed("eval, as a command", partial(subprocess.check_output, command))
    timed("proof", partial(run.task.prove, run.model))

    tier = challenge.generate(4)
    fast = timed("tier 4, by the runner", partial(run.task.multiply, run.model, tier))
    network = partial(run.model, tap=NO_TAP)
    assert fast == timed("tier 4, by the network", partial(run.task.multiply, network, tier))

    draw = random.Random(0)
    for width in (64, 2048, 16_384):
        numbers = [draw.getrandbits(width) | 1 << width - 1 for _ in "abp"]
        label = f"predict, three numbers of {width:,} bits"
        prediction = timed(label, partial(pellucid.predict, run, *numbers))
        assert prediction.output == prediction.expected


def training(seeds):
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(seeds):
            trained = pellucid.train("modmul", out=Path(folder, str(seed)), seed=seed)
            verdict = pellucid.verify(trained)
            print(
                f"seed {seed}: {trained.steps:,} steps, {trained.seconds:.1f} s, "
                f"{verdict.headline}, margin {verdict.min_margin:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="without it, tiers 1 to 10 are generated")
    parser.add_argument("--seeds", type=int, default=5, help="how many cells to train")
    arguments = parser.parse_args()
    inference(arguments.data)
    training(arguments.seeds)
