"""Set up `.venv` and run the demo, the tests, the linters or the benchmarks, on any system.

python run.py demo | test | quick | lint | bench [NAME ...]

It needs only Python 3.11 or newer, and installs the rest.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
BENCHMARKS = """max_of_list verification proof_speed decompile modmul transformer mamba patching
live_pages importing judge games sweep everything"""
QUICK = """commands/test_saved_files.py commands/test_broken_weights.py core/test_layout.py data
formats/test_hub.py interp/test_any_module.py interp/test_edges.py interp/test_known_circuit.py
interp/test_reading.py jigsaw/test_models.py layers/test_attention_paths.py max_of_list/test_task.py
modmul/test_challenge.py own_task/test_automata.py own_task/test_bad_input.py
own_task/test_inputs.py own_task/test_reading.py own_task/test_trust.py programs/test_language.py
report/test_terms.py sweeps/test_grid.py training/test_optimizer.py training/test_trainer.py"""
"""Tests of most packages that need no browser, and compile little."""


def call(program, *words, **variables):
    command = [PROGRAMS / program, *words]
    if status := subprocess.call(command, cwd=ROOT, env=os.environ | variables):
        sys.exit(status)


def pip(*words):
    call("python", "-m", "pip", "install", *words)


def install(extra="core"):
    """Pellucid with an extra, unless that was done since its requirements last changed."""
    stamp = VENV / f"{extra}.installed"
    changed = max((ROOT / name).stat().st_mtime for name in ("pyproject.toml", "constraints.txt"))
    if stamp.exists() and stamp.stat().st_mtime >= changed:
        return
    if not any(PROGRAMS.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    pip("--constraint", "constraints.txt", "--editable", "." if extra == "core" else f".[{extra}]")
    stamp.touch()


def demo():
    install()
    call("pellucid", "demo")


def test(*options):
    install("dev")
    # Both versions have one name, so this one lies apart, and shares the other's dependencies.
    if not (lens_4 := VENV / "transformer-lens-4").exists():
        pip("--no-deps", "--target", lens_4, "transformer-lens==4.5.*")
    spread = ["--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadfile"]
    call("pytest", *spread, *options, OMP_NUM_THREADS="1")


def quick():
    test(*(f"tests/{name}" for name in QUICK.split()))


def lint():
    install("dev")
    call("ruff", "check", ".")
    call("ruff", "format", "--check", ".")
    call("mypy")
    call("lint-imports")


def bench(*names):
    install("dev")
    install("bench")
    for name in names or BENCHMARKS.split():
        call("python", f"benchmarks/{name}.py")


JOBS = {job.__name__: job for job in (demo, test, quick, lint, bench)}

if __name__ == "__main__":
    if sys.version_info < (3, 11) or len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    JOBS[sys.argv[1]](*sys.argv[2:])
