"""Times the modmul study: python benchmarks/modmul.py [FOLDER OF THE PUBLIC BENCHMARK]."""

import argparse
import random
import tempfile
from functools import partial
from pathlib import Path

from timing import command, timed

import pellucid
from pellucid.core.taps import NO_TAP
from pellucid.studies.modmul import challenge


def shown(label, action):
    seconds, result = timed(action)
    print(f"{label:<52}{seconds:8.3f} s", flush=True)
    return result


def inference(name, data):
    print(name)
    run = pellucid.load(name)
    evaluation = shown("eval, in Python", partial(pellucid.evaluate, run, data))
    print(f"  {evaluation.metrics['correct']:.0f} of {evaluation.examples} right")
    given = ["--data", data] if data else []
    shown("eval, as a command", partial(command, "eval", name, *given))
    shown("proof", partial(run.task.prove, run.model))

    tier = challenge.generate(4)
    fast = shown("tier 4, by the runner", partial(run.task.multiply, run.model, tier))
    network = partial(run.model, tap=NO_TAP)
    assert fast == shown("tier 4, by the network", partial(run.task.multiply, network, tier))

    draw = random.Random(0)
    for width in (64, 2048, 16_384):
        numbers = [draw.getrandbits(width) | 1 << width - 1 for _ in "abp"]
        label = f"predict, three numbers of {width:,} bits"
        prediction = shown(label, partial(pellucid.predict, run, *numbers))
        assert prediction.output == prediction.expected


def training(recipe, seeds):
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(seeds):
            trained = pellucid.train("modmul", recipe, out=Path(folder, str(seed)), seed=seed)
            verdict = pellucid.verify(trained)
            print(
                f"{recipe}, seed {seed}: {trained.steps:,} steps, {trained.seconds:.1f} s, "
                f"{verdict.headline}, margin {verdict.min_margin:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="without it, tiers 1 to 10 are generated")
    parser.add_argument("--seeds", type=int, default=3, help="cells to train for each recipe")
    arguments = parser.parse_args()
    for name in ("zoo:modmul", "zoo:modmul-addition"):
        inference(name, arguments.data)
    for recipe in ("addition", "default"):
        training(recipe, arguments.seeds)
