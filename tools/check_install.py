"""Install Pellucid as a user would, and use it all: python tools/check_install.py.

It installs a wheel of the working tree, and then the last commit by its git URL, into an
environment of its own. Each command runs with no network, an empty home folder and the package's
folder mounted read-only, which takes Linux's `unshare`.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
INPUTS = {
    "max-1digit": "3 1 4 1 5",
    "max-2digit": "42 17 85 3 61",
    "modmul": "6 7 11",
    "jigsaw": "photo.jpg",
    "othello": "f5 d6",
    "chess": "e4 e5",
}
TASK = """import pellucid

@pellucid.task(inputs={"xs": pellucid.Slot(range(8), length=5)}, answer=range(8))
def smallest(xs):
    return pellucid.variable("least", min(xs))
"""
TINY = "--model.layers 1 --model.heads 1 --model.d_model 32 --model.d_mlp 0"
# A user's own task from start to end: each command, and an entry that its JSON must fill.
JOURNEY = {
    f"train task.py --out own --steps 300 {TINY}": "metrics",
    "resume own --study task.py --steps 400": "metrics",
    "repair own --study task.py --out right": "run",
    "verify right --study task.py": "complete",
    "probe right --study task.py": "variables",
    "decompile right --study task.py --out program.py": "found",
    "explain right --study task.py --figures figures": "figures",
    "compare own right --study task.py": "report",
    "export right --study task.py --format transformer-lens --out lens": "files",
    "import lens --study task.py --out back": "run",
    "eval back --study task.py": "metrics",
    "verify zoo:max-1digit --method proof": "complete",
    "eval zoo:modmul --tiers 9": "metrics",
    "sweep max-1digit --steps 20 --seeds 2": "csv",
    "starter softmax": "notebook",
}
# For each extra, a command that needs it and the module that it brings.
EXTRAS = {
    "train chess --steps 1": "chess",
    "verify zoo:max-1digit --scheduler inproc://unused": "distributed",
    "train max-1digit --steps 1 --wandb": "wandb",
}
MEND = re.compile(r"needs the extra \S+; run `(.+)`")
READ_ONLY = 'mount --bind -o ro "$0" "$0" && test ! -w "$0" && exec "$@"'


def output(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


class Environment:
    def __init__(self, folder: Path) -> None:
        self.bin, self.failures = folder / "bin", 0
        if not self.bin.exists():
            output(sys.executable, "-m", "venv", folder)
        self.package = next(folder.glob("lib/python*/site-packages")) / "pellucid"

    def pip(self, *words: object) -> str:
        return output(self.bin / "python", "-m", "pip", *words)

    def names(self) -> set[str]:
        return {entry["name"] for entry in json.loads(self.pip("list", "--format=json"))}

    def install(self, source: object) -> None:
        if self.package.exists():
            self.pip("uninstall", "--yes", "pellucid")
        self.pip("install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", source)

    def contents(self) -> dict[Path, bytes]:
        files = (path for path in self.package.rglob("*") if path.is_file())
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}

    def confined(self, home: Path, program: str, *words: str) -> subprocess.CompletedProcess[str]:
        kept = {name: value for name, value in os.environ.items() if name.endswith("_NUM_THREADS")}
        jail = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", READ_ONLY]
        return subprocess.run(
            [*jail, self.package, self.bin / program, *words],
            cwd=home,
            env=kept | {"HOME": str(home), "PATH": os.defpath, "LANG": "C.UTF-8"},
            capture_output=True,
            text=True,
        )

    def note(self, passed: bool, what: str, why: str = "") -> None:
        print("ok    " if passed else "FAILED", what, flush=True)
        if not passed:
            self.failures += 1
            print(why[-2000:], flush=True)

    def use(self, home: Path, command: str, may_wait: bool = False) -> bool:
        """Check a command. One that may wait and asks for an extra is left, and gives False."""
        began = time.perf_counter()
        done = self.confined(home, "pellucid", *command.split(), "--json")
        if may_wait and MEND.search(done.stderr):
            return False
        result = json.loads(done.stdout or "{}")
        if command in JOURNEY:
            made = bool(result.get(JOURNEY[command]))
        elif report := result.get("explain", result).get("report"):
            made = (home / report).is_file()
        else:
            made = result.get("output") is not None
        passed = done.returncode == 0 and made and "Warning" not in done.stderr
        self.note(passed, f"{command} ({time.perf_counter() - began:.0f} s)", done.stderr)
        return True

    def add_extra(self, home: Path, command: str, module: str) -> None:
        """Run the very line that the refusal gives, far from any clone."""
        refusal = self.confined(home, "pellucid", *command.split())
        mend = MEND.search(refusal.stderr)
        if not (mend and refusal.returncode == 2 and refusal.stderr.count("\n") == 1):
            self.note(False, f"{command} names its extra", refusal.stderr)
            return
        variables = os.environ | {"PIP_NO_COMPILE": "0"}  # To pip, 0 here means "do not compile".
        subprocess.run(mend[1], shell=True, cwd=home, env=variables, stdout=subprocess.DEVNULL)
        done = self.confined(home, "python", "-c", f"import {module}")
        self.note(done.returncode == 0, f"{command} is mended by: {mend[1]}", done.stderr)

    def check(self, home: Path) -> None:
        before, bare = self.contents(), self.names()
        shutil.copy(self.package / "studies/jigsaw/photographs/cat.jpg", home / INPUTS["jigsaw"])
        (home / "task.py").write_text(TASK)
        commands = ["demo", *JOURNEY]
        for record in sorted(CHECKOUT.glob("src/pellucid/zoo/*/run.json")):
            name, study = f"zoo:{record.parent.name}", json.loads(record.read_bytes())["study"]
            commands += [f"predict {name} {INPUTS[study]}", f"explain {name}"]
        waiting = [command for command in commands if not self.use(home, command, may_wait=True)]
        try:
            for command, module in EXTRAS.items():
                self.add_extra(home, command, module)
            for command in waiting:
                self.use(home, command)
        finally:
            if added := self.names() - bare:
                self.pip("uninstall", "--yes", *added)
        self.note(self.contents() == before, f"the package's {len(before)} files are unchanged")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", type=Path, help="keep the environment here, and use it again")
    parser.add_argument("--only", choices=["wheel", "git"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        environment = Environment((arguments.env or Path(scratch, "env")).resolve())
        for kind in [arguments.only] if arguments.only else ["wheel", "git"]:
            source: object = f"git+{CHECKOUT.as_uri()}"
            if kind == "wheel":
                environment.pip("wheel", "--no-deps", "--wheel-dir", scratch, CHECKOUT)
                (source,) = Path(scratch).glob("*.whl")
            print(f"Installing {source}", flush=True)
            environment.install(source)
            (home := Path(scratch, f"Zoë's {kind}")).mkdir()
            environment.check(home)
    print(f"{environment.failures} failed")
    return int(environment.failures > 0)


if __name__ == "__main__":
    sys.exit(main())
