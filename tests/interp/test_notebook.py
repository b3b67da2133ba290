"""The manual's examples, and how results look."""

import re
from pathlib import Path

import pytest
import torch

import pellucid
from pellucid import interp
from pellucid.report import Report

MANUAL = Path(__file__).parents[2] / "docs" / "interp.md"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interp") / "run"
    return pellucid.load(pellucid.train("max-1digit", out=folder, steps=20))


def test_the_manual_runs(run):
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.S)
    code = "\n".join(
        block for block in examples if not re.search("_lens import|nnsight|hf:", block)
    )
    names = {}
    exec(code.replace('"zoo:max-1digit"', repr(str(run.folder))), names)
    assert names["looks"].labels("key")[-2:] == ["9:1", "10:ANS"]
    assert names["circuit"].kept >= 0.99
    assert Path("attention.svg").read_text().startswith("<?xml")


def test_every_result_shows_in_a_notebook(run):
    tokens = run.task.encode([[3, 7, 2, 5, 1], [3, 7, 2, 5, 1], [0, 0, 9, 1, 1]])
    top = interp.top_inputs(run, tokens, "logits", token="7", position=-1)
    assert sorted(top.rows) == [0, 2]
    shown = [
        (top, "BOS 0 SEP 0 SEP 9 SEP 1 SEP 1 [ANS]"),
        (interp.sites(run), "batch head query key"),
        (interp.cache(run, tokens), "blocks.0.attn.z"),
        (interp.Weights(run), "head 4, d_model 64, d_head 16"),
        (interp.find_circuit(run, tokens), "of 4 parts keep"),
        (interp.attribute_logits(run, tokens[0], interp.logit(7)), "head 0.3"),
        (interp.Labelled(torch.tensor(0.25), ()), "0.25"),
        (interp.Labelled(torch.zeros(400, 400), ("a", "b")), "too large to draw"),
    ]
    for result, words in shown:
        assert words in result._repr_html_()


@pytest.mark.browser
def test_a_sweep_draws_its_effects_with_blanks_for_missing_heads(
    build, prompts, others, tmp_path, open_page
):
    swept = interp.patch(build("jamba"), prompts, "z", interp.logit(1), source=others, over="head")
    page = open_page(Report("", blocks=[swept.chart()]).save(tmp_path / "sweep.html"))
    tips = [cell.get_attribute("data-tip") for cell in page.locator(".cells i").all()]
    assert tips[:4] == [None] * 4
    place, value = tips[6].split(": ")
    assert place == "layer 1, head 2"
    assert float(value) == pytest.approx(float(swept.effect().sel(layer=1, head=2)), rel=1e-3)
