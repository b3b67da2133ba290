"""The table in docs/decompiling.md: each model's program, its agreements, and their controls.

python benchmarks/decompile.py [--keep FOLDER] [NAME ...]

Other people's models are read from PELLUCID_TEST_DATA, and left out without it. The rest are
trained first, with seed 0. `--keep` keeps the runs and programs, and uses any runs that are there.
"""

import argparse
import json
import os
import resource
import tempfile
from pathlib import Path

from timing import command

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"
DATA = os.environ.get("PELLUCID_TEST_DATA")

IMPORTED = {
    "binary-majority": ("rasp/binary-majority", "binary_majority"),
    "majority": ("rasp/majority", "majority"),
    "sort": ("rasp/sort", "sort"),
    "unique-copy": ("rasp/unique-copy", "unique_copy"),
    "addition": ("rasp/addition", "binary_addition"),
    "puzzle": ("puzzle-max-1digit", None),
}
TRAINED = {
    "recall": [EXAMPLES / "recall.py"],
    "modular-addition": [EXAMPLES / "modular_addition.py"],
    "count-unique": [EXAMPLES / "count_unique.py"],
    "untrained": [EXAMPLES / "recall.py", "--steps", 0],
}
TRAINED |= {path.stem: [path] for path in sorted((HERE / "new_tasks").glob("*.py"))}
SHIPPED = ["zoo:max-1digit", "zoo:max-2digit"]


def prepared(name, folder):
    """The words that name this model's run, which is imported or trained if it is not there."""
    run, study = folder / name, []
    if name in SHIPPED:
        return [name]
    if name in TRAINED:
        making, study = ["train", *TRAINED[name]], ["--study", TRAINED[name][0]]
    else:
        checkpoint, task = IMPORTED[name]
        if task:  # On lengths to 20.
            text = (EXAMPLES / f"{task}.py").read_text(encoding="utf-8")
            for longer in ("range(1, 50)", "range(1, 51)"):
                text = text.replace(longer, "range(1, 21)")
            (folder / f"{task}.py").write_text(text, encoding="utf-8")
            study = ["--study", folder / f"{task}.py"]
        making = ["import", Path(DATA) / "checkpoints" / checkpoint, *study]
    if not run.exists():
        command(*making, "--out", run)
    return [run, *study]


def processor_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def shares(agreement, controls):
    if agreement is None:
        return "No swap counts"
    return f"{agreement:.2%} ({controls['rule']:.1%}, {controls['other_input']:.0%})"


def row(name, folder):
    words, out = prepared(name, folder), folder / f"{name.removeprefix('zoo:')}-program.py"
    before = processor_seconds()
    printed = command("decompile", *words, "--out", out, "--json")[1]
    out.with_suffix(".json").write_text(printed, encoding="utf-8")
    found = json.loads(printed)
    cells = [
        name if found["found"] else f"{name}: no short program",
        found["lines"],
        found["numbers"],
        shares(found["agreement"], found["agreement_controls"]),
        f"{'all ' if found['complete'] else ''}{found['inputs']:,}",
        shares(found["interchange_agreement"], found["interchange_controls"]),
        f"{found['mistakes_kept']} of {found['mistakes']}" if found["mistakes"] else "",
        f"{processor_seconds() - before:.0f}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=[*(IMPORTED if DATA else ()), *SHIPPED, *TRAINED])
parser.add_argument("--keep", type=Path)
arguments = parser.parse_args()
print("| Model | Lines | Numbers | Agreement | Inputs | Interchange | Mistakes kept | Seconds |")
print("| --- | ---: | ---: | --- | ---: | --- | ---: | ---: |")
with tempfile.TemporaryDirectory() as scratch:
    (home := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
    for model in arguments.names:
        print(row(model, home), flush=True)
