"""Every command and its Python call, on an input and on ten times that: docs/performance.md.

python benchmarks/everything.py [WORDS ...] [--folder DIR]

Given words, such as chess or "cold cache", it times only the rows that hold any of them. The folder
keeps the inputs and earlier timings. Once it has every row, the table in the docs is rewritten.
For Linux.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    command: str
    """As it is typed, with N for the size."""
    small: int = 0
    unit: str = ""
    beside: str = ""
    cold: bool = False

    @property
    def name(self):
        return f"`{self.command}`, cold cache" if self.cold else f"`{self.command}`"

    @property
    def sizes(self):
        return (self.small, 10 * self.small) if self.small else (0,)


PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
STEP = "[training step](models.md#a-training-step)"
GAMES = "[engines](game-files.md#speed)"
FITS = "[scikit-learn](probes.md#speed-and-fit)"
ROWS = [
    Row("python -c 'import torch'", beside="the baseline"),
    Row("python -c 'import pellucid; pellucid.load(\"zoo:max-2digit\")'"),
    Row("--help"),
    Row("list"),
    Row("demo"),
    Row("verify zoo:max-2digit --fraction 0.0003", cold=True),
    Row("verify zoo:max-2digit --fraction 0.003", cold=True),
    Row("verify zoo:max-1digit --method proof", cold=True),
    Row("predict zoo:othello-mamba f5 d6 c3", cold=True),
    Row("train othello --recipe mamba --steps 2", cold=True),
    Row("eval zoo:chess --games 30", cold=True),
    Row("eval zoo:modmul", cold=True),
    Row("repair runs/mamba --out out", cold=True),
    Row("train max-1digit --steps N", 60, "steps", "[recipes](max-of-list.md#recipes)"),
    Row("eval zoo:max-1digit --examples N", 10_000, "lists"),
    Row("predict zoo:max-1digit 3 9 0 4 4"),
    Row("verify runs/max-N", 100_000, "inputs"),
    Row("explain zoo:max-1digit"),
    Row("explain runs/max-N", 100_000, "inputs"),
    Row("train max-2digit --steps N", 20, "steps", "[recipes](max-of-list.md#recipes)"),
    Row("eval zoo:max-2digit --examples N", 10_000, "lists"),
    Row("predict zoo:max-2digit 42 17 85 3 61"),
    Row(
        "verify zoo:max-2digit --fraction Ne-10",
        3_000_000,
        "inputs",
        "[plain pass](verification.md#the-fast-pass)",
    ),
    Row("verify zoo:max-2digit --tries N", 10_000, "tries"),
    Row("explain zoo:max-2digit"),
    Row("explain zoo:max-2digit-one-layer"),
    Row("train modmul --steps N", 30, "steps", "[baselines](modmul.md#baselines)"),
    Row("eval zoo:modmul"),
    Row("eval zoo:modmul --data data/N.jsonl", 50, "products", "[network](modmul.md#results)"),
    Row("predict zoo:modmul 2^N-3 2^N-5 2^127-1", 700, "bits"),
    Row("verify zoo:modmul"),
    Row("explain zoo:modmul"),
    Row("explain zoo:modmul-addition"),
    Row("train jigsaw --data data/200 --steps N", 3, "steps", "[recipes](jigsaw.md#results)"),
    Row("eval zoo:jigsaw --data data/N", 200, "pictures"),
    Row("predict zoo:jigsaw data/N.jpg", 1_000_000, "pixels"),
    Row("explain zoo:jigsaw"),
    Row("explain zoo:jigsaw-plain"),
    Row("explain zoo:jigsaw --data data/N", 200, "pictures"),
    Row("train othello --steps N", 2, "steps", STEP),
    Row("train othello --recipe mamba --steps N", 2, "steps", STEP),
    Row("train othello --recipe jamba --steps N", 2, "steps"),
    Row("eval zoo:othello-transformer --games N", 150, "games", GAMES),
    Row("eval zoo:othello-mamba --games N", 150, "games", "[mixer](models.md#one-mixer)"),
    Row("predict zoo:othello-mamba f5 d6 c3"),
    Row("probe zoo:othello-transformer --games N", 20, "games", FITS),
    Row("probe zoo:othello-mamba", beside=FITS),
    Row("explain zoo:othello-transformer"),
    Row("explain zoo:othello-jamba"),
    Row("explain zoo:othello-mamba-small"),
    Row("explain zoo:othello-mamba-next"),
    Row("explain zoo:othello-mamba"),
    Row("explain zoo:othello-mamba --cases N", 50, "edits"),
    Row("train chess --steps N", 2, "steps"),
    Row("eval zoo:chess --games N", 30, "games", GAMES),
    Row("predict zoo:chess e4 e5 Nf3"),
    Row("probe zoo:chess --games N", 20, "games"),
    Row("explain zoo:chess"),
    Row("explain zoo:chess --cases N", 50, "edits"),
    Row("train data/20000.py --steps N", 20, "steps"),
    Row("eval runs/own-N --study data/N.py", 20_000, "inputs"),
    Row("predict runs/own-20000 3 1 4 1 largest"),
    Row("verify runs/own-N --study data/N.py", 20_000, "inputs"),
    Row("explain runs/own-N --study data/N.py", 20_000, "inputs"),
    Row("repair runs/own-N --study data/N.py --out out", 20_000, "inputs"),
    Row("probe runs/own-N --study data/N.py", 20_000, "inputs"),
    Row("decompile runs/max-N --out program.py", 100_000, "inputs"),
    Row("verify runs/long-N --method proof", 6, "digits", "[plain pass](proofs.md#results)"),
    Row("repair runs/mamba --out out"),
    Row("resume runs/unstarted --steps N", 60, "steps"),
    Row("compare runs/seeds-N/*", 2, "runs"),
    Row("sweep max-1digit --steps 30 --seeds N", 2, "runs", "[in a row](sweeps.md#workers)"),
    Row("export runs/layers-N --format transformer-lens --out out", 2, "layers"),
    Row("import data/layers-N --out out", 2, "layers"),
    Row("export zoo:modmul --format modchallenge --out out"),
    Row("check softmax data/softmax.py"),
    Row("starter mha"),
]

TASK = """import pellucid

inputs = {{"digits": pellucid.Slot(range(10), length={}), "which": ["smallest", "largest"]}}

@pellucid.task(inputs=inputs, answer=range(10))
def extreme(digits, which):
    largest = pellucid.variable("largest", max(digits))
    return largest if which == "largest" else min(digits)
"""
SOFTMAX = """def softmax(x, dim=-1):
    powers = (x - x.amax(dim, keepdim=True)).exp()
    return powers / powers.sum(dim, keepdim=True)
"""
# The command itself, with a clock around the one function that it calls.
CLOCKED = """
import pathlib, sys, time
import pellucid, pellucid.cli

def clocked(name, find=pellucid.__getattr__, wanted=pellucid.cli.parse(sys.argv[1:]).function):
    function = find(name)
    def call(*arguments, **options):
        began = time.perf_counter()
        result = function(*arguments, **options)
        pathlib.Path("seconds").write_text(str(time.perf_counter() - began))
        return result
    return call if name == wanted else function

pellucid.__getattr__ = clocked
sys.exit(pellucid.cli.main())
"""


def make_data(data):
    from PIL import Image

    rng = random.Random(0)

    def picture(side):
        return Image.frombytes("RGB", (8, 8), rng.randbytes(192)).resize((side, side))

    for count in (200, 2000):
        (data / str(count)).mkdir(parents=True)
        for index in range(count):
            picture(128).save(data / str(count) / f"{index}.jpg")
    for pixels in (10**6, 10**7):
        picture(round(pixels**0.5)).save(data / f"{pixels}.jpg")
    for count in (50, 500):
        problems = ({name: str(rng.getrandbits(256)) for name in "abp"} for _ in range(count))
        (data / f"{count}.jsonl").write_text("\n".join(map(json.dumps, problems)))
    for length in (4, 5):
        (data / f"{2 * 10**length}.py").write_text(TASK.format(length))
    (data / "softmax.py").write_text(SOFTMAX)


def make_inputs(folder):
    import pellucid

    def train(study, out, settings=(), **options):
        settings = {"train.logs": 3, **dict(settings)}
        return pellucid.train(study, out=folder / "runs" / out, settings=settings, **options)

    make_data(data := folder / "data")
    for length in (5, 6):
        train("max-1digit", f"max-{10**length}", {"task.length": length}, seed=7)
    for length in (6, 60):
        train("max-1digit", f"long-{length}", {"task.length": length})
    for size in (20_000, 200_000):
        train(data / f"{size}.py", f"own-{size}", steps=60)
    for layers in (2, 20):
        run = train("max-1digit", f"layers-{layers}", {"model.layers": layers}, steps=1)
        pellucid.export(run, "transformer-lens", data / f"layers-{layers}")
    train("max-1digit", "unstarted", steps=0)
    train("max-1digit", "mamba", {"model.mixers": "mamba"}, steps=60)
    for seed in range(20):
        run = train("max-1digit", f"seeds-20/{seed}", steps=3, seed=seed)
        if seed < 2:
            shutil.copytree(run, folder / "runs/seeds-2" / str(seed))
    (folder / "made").touch()


def arguments_of(row, size, scratch):
    words = shlex.split(row.command.replace("N", str(size)) if size else row.command)
    if words[0] == "python":
        return words[1:]
    if words[-1].endswith("*"):
        words[-1:] = sorted(scratch.glob(words[-1]))
    if words[0] == "train":  # So that scoring does not outweigh a few steps.
        words += ["--train.logs", "1"]
        words += ["--task.test_games", "100"] * (words[1] in ("othello", "chess"))
    return ["-c", CLOCKED, *words]


def measure(row, size, folder, kernels):
    """Seconds for the process and for the call, and the largest process's peak in GB."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as log:
        scratch = Path(name)
        shutil.copytree(folder / "runs", scratch / "runs")
        (scratch / "data").symlink_to(folder / "data")
        caches = {"NUMBA_CACHE_DIR": str(kernels), "PELLUCID_CACHE": str(scratch / "cache")}
        command = [sys.executable, *arguments_of(row, size, scratch)]
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=scratch, env=os.environ | caches, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        whole, clock = time.perf_counter() - began, scratch / "seconds"
        call = float(clock.read_text()) if clock.exists() else None
        if status and not (call and "verify" in command):  # A counterexample is no fault here.
            log.seek(0)
            raise ChildProcessError(log.read()[-1000:])
        return [whole, call, usage.ru_maxrss * 1024 / 1e9]


def time_row(row, size, folder):
    kernels = folder / "kernels"
    if row.cold:
        with tempfile.TemporaryDirectory() as empty:
            timing = measure(row, size, folder, empty)
            shutil.copytree(empty, kernels, dirs_exist_ok=True)
        return timing

    def compiled():
        return {path: path.stat().st_mtime for path in kernels.rglob("*.nbc")}

    before, timing = compiled(), measure(row, size, folder, kernels)
    return timing if compiled() == before else measure(row, size, folder, kernels)


def line(row, timings):
    cells = [row.name, f"{row.small:,} {row.unit}" if row.small else ""]
    for whole, call, peak in timings:
        cells += [f"{whole:.1f}", f"{call:.2f}" if call else "", f"{peak:.2f}"]
    cells += [""] * (8 - len(cells))
    return f"| {' | '.join([*cells, row.beside])} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--folder", type=Path, default=Path("runs/everything"))
    options = parser.parse_args()
    folder, faults = options.folder.resolve(), []
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")
    if not (folder / "made").exists():
        # In a process of its own, since a child's peak memory starts from its parent's.
        maker = multiprocessing.Process(target=make_inputs, args=[folder])
        maker.start()
        maker.join()
        if maker.exitcode:
            sys.exit(f"The inputs were not made; remove {folder} and try again.")
    kept = folder / "timings.json"
    timings = json.loads(kept.read_text()) if kept.exists() else {}
    for row in ROWS:
        if any(word in row.name for word in options.words):
            try:
                timings[row.name] = [time_row(row, size, folder) for size in row.sizes]
            except ChildProcessError as error:
                timings.pop(row.name, None)
                faults.append(f"{row.name} failed: {error}")
            else:
                print(line(row, timings[row.name]), file=sys.stderr)
            kept.write_text(json.dumps(timings))
    if all(row.name in timings for row in ROWS):
        table = "".join(f"{line(row, timings[row.name])}\n" for row in ROWS)
        rows = re.compile(r"^\| `python -c 'import torch'`.*\n(\|.*\n)*", re.M)
        PAGE.write_text(rows.sub(lambda _: table, PAGE.read_text("utf-8")), "utf-8")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
