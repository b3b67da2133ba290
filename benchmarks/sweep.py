"""A sweep beside the same commands in a row.

python benchmarks/sweep.py [STUDY] [--seeds N]

Every time is of whole commands, start-up included.
"""

import argparse
import tempfile
from pathlib import Path

from timing import command


def seconds(*words):
    return command(*words)[0]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("study", nargs="?", default="max-1digit")
parser.add_argument("--seeds", type=int, default=16)
options = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    home, study, seeds = Path(folder), options.study, range(options.seeds)
    swept, again = (seconds("sweep", study, "--seeds", len(seeds), "--out", home) for _ in range(2))
    in_a_row = sum(seconds("train", study, "--seed", n, "--out", home / str(n)) for n in seeds)
    print(f"{len(seeds)} commands in a row: {in_a_row:.1f} s")
    print(f"one sweep: {swept:.1f} s, {in_a_row / swept:.2f} times as fast")
    print(f"the same sweep again: {again:.1f} s", flush=True)
