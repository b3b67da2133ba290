"""The exhaustive pass beside a plain batched forward pass, on the same cores.

python benchmarks/verification.py [--runs FOLDER] [NAME ...]

Each model is trained by the default recipe, or kept from an earlier time in FOLDER. `sum` is
ARENA's, and needs PELLUCID_TEST_DATA. A pass is timed from its first part to its last, with the
rule, the counting and the saving; the plain rates are of the model alone, at its best batch size.
"""

import argparse
import os
import resource
import tempfile
from pathlib import Path

import numpy as np
import torch
from timing import timed

import pellucid
from pellucid import Slot
from pellucid.core.allocator import keep_freed_memory
from pellucid.parallel.threads import pytorch_threads
from pellucid.verification.planning import pick_checker

EXAMPLES = Path(__file__).parents[1] / "examples"
NUMBERS = {"a": Slot(range(10_000), digits=4), "b": Slot(range(1000), digits=3)}
SECONDS_EACH = 6


@pellucid.task(inputs=NUMBERS, answer=range(4))
def shared_digits(a, b):
    return len(set(f"{a:04}") & set(f"{b:03}"))


@pellucid.task(inputs={"xs": Slot(range(25), length=5)}, answer=range(25))
def spread(xs):
    return max(xs) - min(xs)


@pellucid.task(inputs=NUMBERS, answer=Slot(range(10_000), digits=4))
def distance(a, b):
    return abs(a - b)


CASES = {
    "sum": (EXAMPLES / "arena_sum.py", {}),
    "shared": (shared_digits, {}),
    "spread": (spread, {}),
    "distance": (distance, {}),
    "mamba": (shared_digits, {"model.mixers": "mamba"}),
    "count": (EXAMPLES / "count_unique.py", {}),
    "max": (None, {}),
}


def opened(name, folder):
    study, settings = CASES[name]
    if study is None:
        return pellucid.load("zoo:max-2digit")
    if not folder.exists() and name == "sum":
        source = Path(os.environ["PELLUCID_TEST_DATA"], "checkpoints", "arena", "sum_model.pt")
        pellucid.import_run(source, folder, study=study)
    elif not folder.exists():
        pellucid.train(study, out=folder, settings=settings)
    return pellucid.load(folder, study)


def plain_rate(run, only_outputs):
    task = run.task
    tokens, targets = task.solved(
        np.random.default_rng(0).integers(task.slots, size=(16_384, len(task.slots)))
    )
    tokens, last = tokens[:, : task.context], targets.shape[1] if only_outputs else None

    def seconds(size):
        return timed(lambda: [run.model(batch, last=last) for batch in tokens.split(size)])[0]

    return len(tokens) / min(map(seconds, (256, 512, 1024, 2048, 4096)))


def stretch_rate(run, threads):
    """Of a stretch of a whole pass, from three quarters of the way through."""
    domain = run.task.domain
    with pytorch_threads(threads):
        checker = pick_checker(run.task, run.model, domain.size)
        numbers = checker.order(np.arange(domain.prefix_count))[domain.prefix_count * 3 // 4 :]
        count = 160_000 // len(domain.suffixes)
        checker.tally(domain.prefixes(numbers[:count]))  # Loads the kernel, and makes any tables.
        seconds = timed(checker.tally, domain.prefixes(numbers[:count]))[0]
        count *= 2 * max(1, int(SECONDS_EACH / seconds / 2))
        seconds, tally = timed(checker.tally, domain.prefixes(numbers[:count]))
    return tally.checked / seconds


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=list(CASES), metavar="NAME")
parser.add_argument("--runs", type=Path)
options = parser.parse_args()
keep_freed_memory()  # As the command does.

with tempfile.TemporaryDirectory() as scratch:
    for name in options.names:
        run = opened(name, (options.runs or Path(scratch)) / name)
        with torch.no_grad():
            plain, whole = plain_rate(run, True), plain_rate(run, False)
            one, every = stretch_rate(run, 1), stretch_rate(run, torch.get_num_threads())
        rate, said = every, "a stretch"
        if run.task.domain.size <= 10**8:
            verdict = pellucid.verify(run, method="exhaustive")
            rate, said = (
                verdict.checked / verdict.seconds,
                f"{verdict.headline}. {verdict.notes[0]}",
            )
        print(
            f"{name}: {rate:,.0f} inputs a second ({said})\n"
            f"  {rate / plain:.1f} times the plain pass ({plain:,.0f}), "
            f"{rate / whole:.1f} times a whole forward pass ({whole:,.0f})\n"
            f"  all threads give {every / one:.2f} times one; "
            f"peak so far {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB",
            flush=True,
        )
