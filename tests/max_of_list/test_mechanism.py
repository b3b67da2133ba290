import numpy as np
import pytest
import torch

import pellucid
from pellucid import interp
from pellucid.studies.max_of_list import mechanism
from pellucid.studies.max_of_list.mechanism.behaviour import observe
from pellucid.studies.max_of_list.mechanism.rewrite import rewrite
from pellucid.studies.max_of_list.mechanism.rules import Piece


@pytest.fixture(scope="module")
def rewritten():
    run = pellucid.load("zoo:max-2digit")
    with torch.no_grad():
        seen = observe(run.model, run.task, run.task.lists.mixed(1024, np.random.default_rng(0)))
        return run, seen, rewrite(run.model, seen.tokens, 2)


def test_before_shrinking_the_rules_compute_what_the_model_does(rewritten):
    _, seen, reduced = rewritten
    torch.testing.assert_close(reduced(seen.tokens), seen.logits, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("part", "where"),
    [
        (Piece("0.1", "rule"), {}),
        (Piece("1.2", "rule"), {}),
        (Piece("0.3", "queries", (2, 5)), {"position": [2, 5]}),
    ],
)
def test_taking_a_part_out_is_mean_ablating_it_in_the_model(rewritten, part, where):
    run, seen, reduced = rewritten
    smaller = reduced.without(part, reduced.trace(seen.tokens).features.mean(0))
    layer, head = map(int, part.rule.split("."))
    ablated = interp.ablate(
        run, f"{layer}.attn.z", "mean", reference=seen.tokens, head=head, **where
    )
    logits = ablated(seen.tokens)[:, -2:]
    centred = logits - logits.mean(-1, keepdim=True)
    torch.testing.assert_close(smaller(seen.tokens), centred, atol=0.1, rtol=0)
    assert smaller.size < reduced.size


def test_the_rules_for_digits_never_consult_the_answer(monkeypatch):
    run = pellucid.load("zoo:max-1digit")
    monkeypatch.setattr(type(run.task.definition), "answers", None)
    found = mechanism.extract(run)
    assert found.scope == "100,000 lists (every possible list)"
    assert found.faithfulness >= 0.999
    assert found.variance_explained > 0.95
    assert found.reduced.size <= run.parameters / 10
    assert "looks at the digit of the largest number" in found.in_words()


@pytest.mark.parametrize("zeroed", [slice(0), slice(16), slice(48, 64)])
def test_someone_elses_model_has_a_mechanism_even_without_a_head(test_data, tmp_path, zeroed):
    source = test_data / "checkpoints" / "puzzle-max-1digit"
    run = pellucid.load(pellucid.import_run(source, tmp_path))
    run.model.blocks[0].attn.W_o.weight.data[:, zeroed] = 0
    found = mechanism.extract(run)
    assert found.faithfulness >= 0.999
    assert found.reduced.size <= 1894


def test_the_rules_of_a_damaged_model_make_its_mistakes():
    run, noise = pellucid.load("zoo:max-1digit"), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in run.model.blocks[0].parameters():
            weight += 2.2 * weight.std() * torch.randn(weight.shape, generator=noise)
        lists = run.task.test_inputs().inputs
        answers = observe(run.model, run.task, lists).logits.argmax(-1)[:, 0].numpy()
    wrong = answers != lists.max(1)
    assert wrong.mean() > 0.05
    reduced = mechanism.extract(run).reduced
    assert (
        reduced(run.task.encode(lists[wrong])).argmax(-1)[:, 0].numpy() == answers[wrong]
    ).mean() >= 0.9
    assert reduced.size <= 1894


def test_stored_rules_are_reused_until_the_weights_change(monkeypatch, tmp_path):
    settings = {"task.length": 2, "model.heads": 1}
    run = pellucid.load(pellucid.train("max-1digit", steps=60, settings=settings, out=tmp_path))
    fits = []
    monkeypatch.setattr(mechanism, "shrink", lambda whole, *_: fits.append(whole) or (whole, False))
    first, second = (mechanism.extract(run, reuse=True) for _ in range(2))
    assert len(fits) == 1
    torch.testing.assert_close(second.reduced(first.sample.tokens), fits[0](first.sample.tokens))
    assert (second.faithfulness, second.in_words()) == (first.faithfulness, first.in_words())
    with torch.no_grad():
        run.model.unembed.weight.mul_(2)
    mechanism.extract(run, reuse=True)
    assert len(fits) == 2
