"""Verifying, scoring and training models that are not Pellucid's."""

import copy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pellucid
from pellucid import InputError, Slot, interp
from pellucid.core.run import weights_hash
from pellucid.models.stack import StackSettings

SHAPE = {"inputs": {"xs": Slot(range(4), length=3)}, "answer": Slot(range(4), length=3)}
TOKENS = [*range(4), "SEP"]


@pellucid.task(**SHAPE, layout="xs SEP answer", tokens=TOKENS)
def echo(xs):
    return xs


@pellucid.task(inputs={"xs": Slot(range(5), length=4)}, answer=range(5))
def largest(xs):
    return max(xs)


class Recurrent(nn.Module):
    def __init__(self, tokens=5, outputs=5, both_ways=False):
        super().__init__()
        self.embed = nn.Embedding(tokens + 2, 16)
        self.lstm = nn.LSTM(16, 16, batch_first=True, bidirectional=both_ways)
        self.unembed = nn.Linear(32 if both_ways else 16, outputs)

    def forward(self, tokens):
        return self.unembed(self.lstm(self.embed(tokens))[0])


def echoing(tokens, width=5):
    """Right by construction: each output is the token from three places back."""
    return F.one_hot(tokens.roll(3, 1), width)


def trained(task, module, folder, steps, **settings):
    settings = {"train.batch_size": 64, "train.logs": 1, "train.lr": 0.02} | settings
    return pellucid.train(task, model=module, out=folder, steps=steps, settings=settings)


def test_an_lstm_is_trained_verified_and_patched(tmp_path):
    torch.manual_seed(0)
    lstm = Recurrent()
    assert pellucid.verify(lstm, study=largest).failures > 200
    made = trained(largest, lstm, tmp_path, 200)
    for verdict in pellucid.verify(made), pellucid.verify(lstm, study=largest):
        assert (verdict.complete, verdict.checked, verdict.failures) == (True, 625, 0)
        assert verdict.weights == weights_hash(lstm)
    assert lstm.training and not (tmp_path / "results").exists()

    run = pellucid.load(made)
    clean, corrupted = run.task.encode([[1, 4, 0, 2]]), run.task.encode([[1, 0, 0, 2]])
    metric = interp.logit_difference(4, 2)
    swept = interp.patch(run, corrupted, "embed", metric, source=clean, over="position")
    assert swept.baseline < 0
    assert (swept.values > 0).tolist() == (clean != corrupted)[0].tolist()
    assert pellucid.verify(interp.ablate(run, "lstm")).failures > 200


def test_a_later_process_gives_the_module_again(cli, tmp_path):
    first = Recurrent()
    second = copy.deepcopy(first)
    whole = trained(largest, first, tmp_path / "whole", 8, **{"train.schedule": "constant"})
    trained(largest, second, folder := tmp_path / "part", 4, **{"train.schedule": "constant"})
    assert cli("predict", folder, 1, 2, 3, 4).refused("Recurrent", "model=")
    with pytest.raises(InputError, match="does not fit"):
        pellucid.load(folder, model=Recurrent(outputs=6))
    pellucid.resume(folder, study=largest, model=(third := Recurrent()), steps=8)
    run = pellucid.load(folder, largest, model=Recurrent())
    assert weights_hash(run.model) == weights_hash(third) == weights_hash(first)
    assert weights_hash(run.snapshot(4)) == weights_hash(second)
    assert pellucid.evaluate(run).metrics == whole.metrics

    first.unembed.weight.data.zero_()  # The user's own change, which nothing may undo.
    assert pellucid.resume(whole, steps=9).steps == 9
    assert not first.unembed.weight.any()
    with pytest.raises(InputError, match="module of yours"):
        pellucid.explain(run)
    assert "accuracy" in str(pellucid.compare(whole, run, out=tmp_path / "both.html"))


def test_a_module_that_looks_ahead_is_not_trained_to_copy_its_answer(tmp_path):
    torch.manual_seed(0)
    made = trained(echo, Recurrent(both_ways=True), tmp_path, 120, **{"task.train_share": 1})
    assert not pellucid.load(made).recipe.model.causal
    assert pellucid.verify(made).failures == 0


@pytest.mark.parametrize("both_ways", [False, True])
def test_training_scores_what_evaluation_will(tmp_path, both_ways):
    """Batches of varying length hold filler, which a module that looks ahead must not see."""
    lists = Slot(range(3), length=range(1, 5))
    task = pellucid.task(inputs={"xs": lists}, answer=lists, per_position=True)(lambda xs: xs)
    run = pellucid.load(trained(task, Recurrent(both_ways=both_ways), tmp_path, 1))
    assert run.recipe.model.causal != both_ways
    guest = pellucid.tasks.guests.as_guest(run.model, run.task, run.recipe.model.causal)
    inputs = run.task.splits.draw(9, np.random.default_rng(0), "training")
    alone = [run.task.solved(one[None]) for one in inputs]
    losses = [
        F.cross_entropy(run.model(x[x >= 0][None])[0, -len(y[y >= 0]) :], y[y >= 0])
        for x, y in alone
    ]
    loss = run.task.loss(guest, run.task.batch(inputs))
    assert loss.item() == pytest.approx(torch.stack(losses).mean().item(), abs=2e-3)


def test_a_stack_that_is_given_makes_an_ordinary_run(cli, tmp_path):
    stack = StackSettings(d_model=8, dropout=0.5).build(pellucid.load("zoo:max-1digit").task)
    first = weights_hash(stack)
    trained("max-1digit", stack, tmp_path, 2)
    run = pellucid.load(tmp_path)
    assert (run.record.started_from, weights_hash(run.model)) == (first, weights_hash(stack))
    scores = [pellucid.evaluate(one, study="max-1digit", examples=99) for one in (run, stack)]
    assert scores[0].metrics == scores[1].metrics and stack.training


@pytest.mark.parametrize(
    "model",
    [
        echoing,
        lambda tokens: echoing(tokens).double() * 1e-60,
        lambda tokens: echoing(tokens).bfloat16(),
        lambda tokens: echoing(tokens).numpy(),
        lambda tokens: SimpleNamespace(logits=echoing(tokens, 9)),
        lambda tokens: {"logits": echoing(tokens)},
        lambda tokens: (echoing(tokens), None),
        lambda tokens, drop=nn.Dropout(0.9): drop(echoing(tokens).float()),  # noqa: B008
    ],
)
def test_a_right_callable_is_verified_whatever_it_returns(model):
    verdict = pellucid.verify(model, study=echo)
    assert (verdict.complete, verdict.checked, verdict.failures) == (True, 64, 0)
    assert verdict.weights == ""
    assert pellucid.predict(model, [3, 0, 1], study=echo).output == [3, 0, 1]


def test_reading_the_answer_that_is_fed_back_verifies_nothing():
    def peeking(tokens):
        ahead = F.one_hot(tokens.roll(-1, 1), 5)
        ahead[:, -1] = echoing(tokens)[:, -1] if tokens.shape[1] == 6 else 0
        return ahead

    assert pellucid.verify(peeking, study=echo).failures == 64
    assert pellucid.evaluate(peeking, study=echo).metrics["accuracy"] == 0

    def next_move(moves):
        return F.one_hot(moves.roll(-1, 1), 64)

    scored = pellucid.evaluate(next_move, study="othello", games=4)
    assert scored.metrics["legal_move_accuracy"] < 0.2


def test_an_output_that_the_task_lacks_is_a_wrong_answer():
    def straying(tokens):
        return echoing(tokens, 7) + 2 * F.one_hot(torch.tensor(6)) * (tokens[:, :1, None] == 3)

    verdict = pellucid.verify(straying, study=echo)
    assert verdict.failures == 16
    assert "(not an output)" in verdict.counterexamples[0].got


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda tokens: echoing(tokens)[:, -1], r"shape \(64, 5\), .* needs \(64, 4, 5\)"),
        (lambda tokens: echoing(tokens)[..., :3], r"shape \(64, 4, 3\), .* needs \(64, 4, 5\)"),
        (lambda tokens: None, "returned a NoneType"),
        (nn.Embedding(3, 5), "numbered up to 4"),
        (7, "not a model"),
    ],
)
def test_a_model_that_does_not_fit_is_told_how(model, words):
    for command in (pellucid.verify, pellucid.evaluate):
        with pytest.raises(InputError, match=words):
            command(model, study=echo)
    with pytest.raises(InputError):
        pellucid.train(echo, model=model, out="never")
    assert not Path("never").exists()


def test_an_edited_model_is_scored_on_what_it_writes_and_stores_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("PELLUCID_CACHE", str(tmp_path))
    run, lists = (
        pellucid.load("zoo:max-1digit"),
        np.random.default_rng(0).integers(10, size=(50, 5)),
    )
    edits = [
        interp.ablate(run, "z", position=-1),
        interp.ablate(run, "z", position=11),
        interp.ablate(run, "z", "resample", reference=run.task.solved(lists)[0], head=[0, 1]),
        interp.replace(run, "0.resid_post", lambda stream: stream.flip(1)),
    ]
    for edited in edits:
        written = edited(run.task.encode(lists))[:, -1].argmax(-1).numpy()
        assert (run.task.check(edited, lists).correct == (written == lists.max(1))).all()
    verdict = pellucid.verify(edits[1], fraction=0.01)
    assert (verdict.failures, verdict.weights) == (0, "")
    assert not any(tmp_path.iterdir())
    with pytest.raises(InputError, match="no task"):
        pellucid.verify(interp.ablate(run.model, "z"))
    with pytest.raises(InputError, match="only in memory"):
        pellucid.verify(edits[0], workers=2)


def test_a_circuit_found_on_bare_prompts_can_be_verified():
    run = pellucid.load("zoo:max-1digit")
    lists = np.random.default_rng(0).integers(10, size=(200, 5))
    circuit = interp.find_circuit(run, run.task.encode(lists))
    verdict = pellucid.verify(circuit, fraction=0.02)
    assert circuit.dropped and verdict.failures < verdict.checked / 100
    solved = run.task.solved(lists)[0]
    means = [interp.ablate(run, "z", "mean", reference=x, head=1) for x in (solved, solved[:, :-1])]
    torch.testing.assert_close(means[0](solved), means[1](solved))


def test_a_study_that_is_not_on_tokens_checks_shapes_too():
    with pytest.raises(InputError, match=r"shape \(3,\), and the task needs \(\d+, \d+\)"):
        pellucid.verify(lambda bits: torch.zeros(3), study="modmul", tries=30)
