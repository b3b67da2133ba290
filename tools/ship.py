"""Copy a finished run into the package as `zoo:NAME`: python tools/ship.py RUN NAME."""

import argparse
import shutil
from pathlib import Path

import pellucid
from pellucid import studies
from pellucid.core import files
from pellucid.core.run import METRICS, RECORD, RESULTS, SEEN, SNAPSHOTS, WEIGHTS, ZOO

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run")
parser.add_argument("name")
parser.add_argument("--snapshots", action="store_true", help="also ship the kept snapshots")
parser.add_argument("--probes", action="store_true", help="also ship probes, in half precision")
arguments = parser.parse_args()

run, target = pellucid.load(arguments.run), ZOO / arguments.name
shutil.rmtree(target, ignore_errors=True)
target.mkdir(parents=True)
# The data's path and the log's ID belong to whoever trained it.
record = run.record.model_copy(update={"data": None, "wandb_run": None})
(target / RECORD).write_text(record.model_dump_json(indent=2) + "\n")
for name in (WEIGHTS, METRICS):
    shutil.copy(run.folder / name, target)
run.task.seen.write(target / SEEN)
if arguments.snapshots:
    shutil.copytree(run.folder / SNAPSHOTS, target / SNAPSHOTS)
results = run.results_folder()
verdict = "verdict-complete" if run.result_file("verdict-complete.json") else "verdict-search"
kept = [verdict, *studies.get(record.study).shipped_results]
paths = [results / f"{name}.json" for name in kept]
for path in filter(Path.exists, paths):
    (target / RESULTS / results.name).mkdir(parents=True, exist_ok=True)
    shutil.copy(path, target / RESULTS / results.name)
if arguments.probes:
    for path in results.glob("*.safetensors"):
        tensors, notes = files.read_tensors(path)
        halved = {name: tensor.half() for name, tensor in tensors.items()}
        files.write_tensors(target / RESULTS / results.name / path.name, halved, **notes)
