"""How faithful and how small the extracted rules are, and how long `explain` takes.

python benchmarks/mechanism.py [RUN ...]
"""

import json
import subprocess
import sys
import tempfile
import time

for run in sys.argv[1:] or ["zoo:max-1digit", "zoo:max-2digit"]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pellucid", "explain", run, "--out", f"{folder}/r.html"]
        began = time.perf_counter()
        metrics = json.loads(subprocess.check_output([*command, "--json"]))["metrics"]
    print(
        f"{run}: faithfulness {metrics['faithfulness']:.3%}, "
        f"variance {metrics['variance_explained']:.1%}, "
        f"{metrics['reduced_parameters']:,.0f} numbers, {time.perf_counter() - began:.1f} s",
        flush=True,
    )
