"""The prover beside the complete pass, on models that are only just right or only just wrong.

python benchmarks/proof_soundness.py

A trained model is damaged along a random line, and the first failure is found by bisection. One
copy stops short of that, and one goes past it. The prover must prove the first, and count the
failures of the second exactly: a bound that hid even one would make the count too low.
"""

import copy
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import pellucid
from pellucid import Automaton, Slot
from pellucid.verification import proof

PAIRS, LONG_PAIRS = 12, 4
"""How many pairs are made from a model, and from one whose pass is of a million inputs."""
SAMPLE, WATCHED, SECONDS = 10_000, 3000, 300

CARRY = Automaton(0, lambda c, a, b: (c + a + b) // 10, lambda c, a, b: (c + a + b) % 10)
DIGITS = Slot(range(10), length=5)
SHORT = Slot(range(6), length=range(1, 7))
TASKS = {
    "three-digit addition": pellucid.task(
        inputs=dict.fromkeys("ab", Slot(range(1000), digits=3)),
        answer=Slot(range(2000), digits=4, reverse=True),
        layout="a + b = answer",
    )(CARRY),
    "max": pellucid.task(inputs={"xs": DIGITS}, answer=range(10))(Automaton(0, max)),
    "ragged max": pellucid.task(inputs={"xs": SHORT}, answer=range(6))(Automaton(0, max)),
    "sort": pellucid.task(
        inputs={"xs": Slot(range(18), length=4, distinct=True)}, answer=Slot(range(18), length=4)
    )(Automaton(write=lambda _, x: x, order="rising")),
}
MODELS = [  # The task, the steps of training, and the model's settings.
    ("three-digit addition", 3000, {"heads": 2, "d_mlp": 32, "norm": "rms"}),
    ("max", 400, {"heads": 1, "d_mlp": 0, "norm": "none"}),
    ("max", 400, {"heads": 4, "d_mlp": 0, "norm": "none"}),
    ("max", 400, {"heads": 1, "d_mlp": 16, "norm": "layer", "bias": True, "activation": "relu"}),
    ("max", 400, {"heads": 4, "kv_heads": 2, "d_mlp": 16, "activation": "swiglu"}),
    ("ragged max", 400, {"heads": 2, "d_mlp": 16, "positions": "rotary", "activation": "silu"}),
    ("ragged max", 400, {"heads": 1, "d_mlp": 0, "norm": "layer", "bias": True}),
    ("sort", 1500, {"heads": 1, "d_mlp": 0, "norm": "none", "d_model": 24}),
    ("sort", 1500, {"heads": 2, "d_mlp": 0, "norm": "rms", "d_model": 24}),
]


def right_model(name, steps, model, folder):
    settings = {f"model.{key}": value for key, value in ({"d_model": 16} | model).items()}
    settings |= {"model.layers": 1, "task.train_share": 1}
    trained = pellucid.train(TASKS[name], out=folder / "trained", steps=steps, settings=settings)
    return pellucid.load(pellucid.repair(trained, folder / "right").run, study=TASKS[name])


def pair(run, inputs, rng):
    """Each copy, with the margins that the complete pass gives it."""
    weights = list(run.model.parameters())
    noise = [w.abs().mean() * torch.from_numpy(rng.normal(size=w.shape)).float() for w in weights]

    def damaged(scale):
        model = copy.deepcopy(run.model)
        for weight, change in zip(model.parameters(), noise, strict=True):
            weight += scale * change
        return model

    def edge(watched, allowed):
        """The scales on either side of more than `allowed` failures among the `watched`."""
        below, above = 0.0, 4.0
        for _ in range(20):
            middle = (below + above) / 2
            wrong = np.count_nonzero(~run.task.check(damaged(middle), watched).correct)
            below, above = (middle, above) if wrong <= allowed else (below, middle)
        return below, above

    watched = rng.choice(inputs, WATCHED)
    allowed = rng.integers(len(inputs) // 20_000)
    for _ in range(4):
        wrong = damaged(edge(watched, allowed)[1])
        margins = run.task.check(wrong, inputs).margin
        watched = inputs[np.argsort(margins)[:WATCHED]]
        if 0 < np.count_nonzero(margins <= 0) < len(inputs) / 10_000:
            break
    else:  # Along this line, many inputs fail at once.
        return pair(run, inputs, rng)
    right = damaged(0.97 * edge(watched, 0)[0])
    return [(wrong, margins), (right, run.task.check(right, inputs).margin)]


def compared(task, model, margins, rng):
    verdict = proof.prove(task, model, SECONDS, grace=SECONDS)
    failures = np.count_nonzero(margins <= 0)
    if not failures:
        if verdict.failed or (verdict.complete and verdict.min_margin > margins.min()):
            return ["DISAGREES"]
        return ["right", "right, and proved" if verdict.complete else "right, and undecided"]
    if not verdict.failed or (verdict.complete and verdict.failures != failures):
        return ["DISAGREES"]
    found = ["wrong", "wrong, with the same count" if verdict.complete else "wrong, and refuted"]
    if failures < len(margins) / 10_000:
        found.append("wrong on under 1 in 10,000")
    if rng.choice(margins, SAMPLE).min() > 0:
        found.append(f"wrong, but right on a sample of {SAMPLE:,}")
    return found


total = Counter()
for index, (name, steps, model) in enumerate(MODELS, 1):
    with tempfile.TemporaryDirectory() as scratch:
        run = right_model(name, steps, model, Path(scratch))
    rng, counts = np.random.default_rng(index), Counter()
    inputs = run.task.layout.numbered(np.arange(run.task.layout.size))
    with torch.no_grad():
        assert run.task.check(run.model, inputs).correct.all(), "training did not get it right"
        for _ in range(PAIRS if len(inputs) < 10**6 else LONG_PAIRS):
            for copied, margins in pair(run, inputs, rng):
                counts.update(compared(run.task, copied, margins, rng))
    print(f"{name}, {len(inputs):,} inputs, {model}: {dict(counts)}", flush=True)
    total += counts
print(f"In all: {dict(total)}")
sys.exit(total["DISAGREES"] > 0)
