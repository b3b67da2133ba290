"""Importing language models from the hub, beside loading them with Transformers.

python benchmarks/importing.py [OWNER/REPO ...]

Each figure is of a whole process, start-up included, after the files have been downloaded.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TEXT = "When Mary and John went to the store, John gave a drink to"
THEIRS = """
import sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
torch.set_grad_enabled(False)
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model(**tokenizer(sys.argv[2], return_tensors="pt"))
"""
COMPARED = (
    THEIRS
    + """
import pellucid, this
run = pellucid.load(sys.argv[3])
text = "".join(this.d.get(letter, letter) for letter in this.s) * 3  # Some 600 tokens of prose.
tokens = run.task.encode(text)
assert tokens[0].tolist() == tokenizer.encode(text)
gap = (run.model(tokens) - model(tokens).logits).abs().max()
print(f"{4 * run.parameters / 1e6:.0f} MB | {gap:.0e} on {tokens.shape[1]} tokens")
"""
)


def cost(*arguments):
    """The seconds that a Python process takes, and the most memory that it holds."""
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, *map(str, arguments)], **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"python {' '.join(map(str, arguments))} failed")
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss * 1024 / 1e6:,.0f} MB"


def row(name, folder):
    importing = ("-m", "pellucid", "import", f"hf:{name}", "--out")
    cost(*importing, folder / "downloads")
    costs = [
        cost(*importing, folder / "run"),
        cost("-m", "pellucid", "predict", folder / "run", TEXT),
        cost("-c", THEIRS, name, TEXT),
    ]
    command = [sys.executable, "-c", COMPARED, name, TEXT, folder / "run"]
    compared = subprocess.run(command, capture_output=True, text=True, check=True)
    return f"| {name} | {compared.stdout.splitlines()[-1]} | {' | '.join(costs)} |"


def main():
    print(f"Importing PyTorch alone: {cost('-c', 'import torch')}\n")
    print("| model | in float32 | logits differ by | import | predict | Transformers predicts |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            print(row(name, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
