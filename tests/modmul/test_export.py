"""The exported entry, run by a stand-in for the challenge's harness."""

import ast
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import pellucid
from pellucid.studies.modmul import challenge
from pellucid.studies.modmul.task import decimal

HARNESS = """
import importlib.util, json, sys, types
sys.modules.update(dict.fromkeys(["pellucid", "numba", "torch", "gmpy2", "scipy"]))
base = sys.modules["modchallenge.interface.base_model"] = types.ModuleType("base_model")
base.ModularMultiplicationModel = type("ModularMultiplicationModel", (), {})
spec = importlib.util.spec_from_file_location("model", sys.argv[1] + "/model.py")
module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
entry = module.Entry()
entry.load(sys.argv[1])
inputs = [
    (entry.preprocess_a(a), entry.preprocess_b(b), entry.preprocess_p(p))
    for a, b, p in json.load(sys.stdin)
]
digits = entry.predict_digits_batch(inputs)
assert digits[0] == entry.predict_digits(*inputs[0])
assert all(type(digit) is int for row in digits for digit in row)
print(json.dumps(digits))
"""


def accuracy(folder, problems):
    """PELLUCID_SANDBOX_PYTHON can name an interpreter that has the sandbox's NumPy."""
    python = os.environ.get("PELLUCID_SANDBOX_PYTHON", sys.executable)
    text = json.dumps([list(map(decimal, problem[:3])) for problem in problems])
    printed = subprocess.check_output([python, "-B", "-c", HARNESS, folder], input=text, text=True)
    answers = [int("".join(map(str, digits)), 2) for digits in json.loads(printed)]
    return challenge.score(problems, answers)["accuracy"]


@pytest.fixture
def entry(shipped, tmp_path):
    return pellucid.export(shipped, "modchallenge", tmp_path / "entry").out


def test_it_is_right_without_pellucid(entry):
    problems = [problem for tier in (1, 2, 6) for problem in challenge.generate(tier)]
    assert accuracy(entry, [*problems, challenge.Problem(3, 5, 2**16384 - 1)]) == 1


def test_a_cell_that_only_adds_is_exported_with_its_own_loop(tmp_path):
    entry = pellucid.export("zoo:modmul-addition", "modchallenge", tmp_path / "entry").out
    assert accuracy(entry, challenge.generate(3)) == 1
    assert "t = cell(t, t, 1)" in (entry / "manifest.json").read_text()


def test_random_weights_score_at_the_floor(entry):
    rng, path = np.random.default_rng(0), entry / "weights.safetensors"
    save_file({k: rng.normal(size=w.shape).astype("f") for k, w in load_file(path).items()}, path)
    assert accuracy(entry, challenge.generate(3)) <= 0.02


def test_it_keeps_to_the_rules(entry):
    nodes = list(ast.walk(ast.parse((entry / "model.py").read_text(encoding="utf-8"))))
    imported = {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    imported |= {n.module for n in nodes if isinstance(n, ast.ImportFrom)}
    allowed = {"collections", "modchallenge", "numpy", "pathlib", "safetensors", "typing"}
    assert {name.split(".")[0] for name in imported} <= allowed
    names = {n.id for n in nodes if isinstance(n, ast.Name)}
    assert not names & {"eval", "exec", "compile", "__import__", "pow", "divmod"}
    assert not any(isinstance(n, ast.Mod) for n in nodes)
    manifest = json.loads((entry / "manifest.json").read_text())
    assert (manifest["entry_class"], manifest["output_base"]) == ("model.Entry", 2)
    words = ("8,531", "(2x + gate", "caches", "Proved")
    assert all(word in manifest["model_description"] for word in words)
    assert "random weights" in manifest["training_description"]
