"""Every exercise, on right and wrong answers that are at hand as a class or a function."""

import dataclasses
import re

import pytest
import torch
import torch.nn.functional as F
from judge.examples import RIGHT, WRONG, edited

from pellucid import InputError
from pellucid.api.check import check
from pellucid.judge import summaries, trial
from pellucid.judge.exercises import EXERCISES
from pellucid.judge.judgement import judge


def defined(exercise, text):
    names = {}
    exec(compile(text, "answer.py", "exec"), names)
    return next(names[name] for name in EXERCISES[exercise].names if name in names)


def test_every_exercise_has_examples_and_a_summary():
    assert set(RIGHT) == set(WRONG) == set(summaries()) == set(EXERCISES)


@pytest.mark.parametrize("style", [0, 1])
@pytest.mark.parametrize("exercise", EXERCISES)
def test_right_answers_pass_and_are_timed(exercise, style):
    judgement = check(exercise, defined(exercise, RIGHT[exercise][style]))
    assert judgement.passed, judgement
    assert judgement.answer_seconds > 0 and judgement.pellucid_seconds > 0
    assert "Pellucid's takes" in str(judgement)


@pytest.mark.parametrize("exercise", EXERCISES)
def test_right_answers_do_not_pass_by_the_luck_of_one_seed(exercise, monkeypatch):
    drawing = trial.drawing
    for shift in (10, 20):
        monkeypatch.setattr(trial, "drawing", lambda seed, shift=shift: drawing(seed + shift))
        assert judge(EXERCISES[exercise], defined(exercise, RIGHT[exercise][1]))


@pytest.mark.parametrize(
    ("exercise", "words", "edits"),
    [
        pytest.param(name, words, edits, id=f"{name}: {words}")
        for name, rows in WRONG.items()
        for words, *edits in rows
    ],
)
def test_wrong_answers_are_diagnosed(exercise, words, edits):
    judgement = check(exercise, defined(exercise, edited(exercise, *edits)))
    assert judgement.failed and not judgement
    assert words in judgement.diagnosis
    assert judgement.hint and judgement.answer_seconds is None


@pytest.mark.parametrize("fill", ["-1e9", "torch.finfo(scores.dtype).min"])
@pytest.mark.parametrize("exercise", ["causal-attention", "kv-cache"])
def test_the_usual_fills_of_a_mask_pass(exercise, fill):
    assert judge(EXERCISES[exercise], defined(exercise, edited(exercise, "-math.inf", fill)))


def test_an_axis_is_not_shrunk_like_a_size():
    text = edited("softmax", "keepdim=True)\n", "keepdim=True) + (dim == 2)\n")
    assert check("softmax", defined("softmax", text)).smallest == "x (1, 1, 1), dim=2"
    assert "dim" not in EXERCISES["softmax"].timed.but(dim=2).sizes()


@pytest.mark.parametrize("name", EXERCISES)
def test_the_piece_that_is_timed_does_the_same_job(name):
    exercise = dataclasses.replace(EXERCISES[name], forbidden={})
    assert judge(exercise, exercise.ours).passed


def test_the_reference_equals_pytorchs_attention():
    peer = torch.nn.MultiheadAttention(12, 3, batch_first=True).double()
    torch.nn.init.normal_(peer.in_proj_bias)
    pairs = zip(peer.in_proj_weight.chunk(3), peer.in_proj_bias.chunk(3), strict=True)
    layers = [lambda x, pair=pair: F.linear(x, *pair) for pair in pairs]
    Q, K, V = (torch.randn(2, n, 12).double() for n in (4, 7, 7))
    ours = EXERCISES["mha"].reference(Q, K, V, 12, 3, *layers, peer.out_proj)
    torch.testing.assert_close(ours, peer(Q, K, V)[0])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda t: t + t.sin(), "values of the output"),
        (lambda t: t[:0], "shape of the output"),
        (lambda t: torch.zeros_like(t).long(), "all zeros"),
        (lambda t: t / 0, "NaN or infinity"),
    ],
)
@pytest.mark.parametrize("name", EXERCISES)
def test_an_unheard_of_mistake_is_taken_for_no_known_one(name, spoil, words):
    right = defined(name, RIGHT[name][0])

    def spoiled(result):
        return (spoil(result[0]), result[1]) if isinstance(result, tuple) else spoil(result)

    if isinstance(right, type):
        answer = type("Spoiled", (right,), {"forward": lambda *a: spoiled(right.forward(*a))})
    else:
        answer = lambda *a: spoiled(right(*a))  # noqa: E731
    assert words in check(name, answer).diagnosis


def test_two_mistakes_together_are_both_named():
    edits = ("self.W_v(V)", "V", "z.transpose(1, 2)", "z")
    diagnosis = check("mha", defined("mha", edited("mha", *edits))).diagnosis
    assert "W_v is skipped" in diagnosis and "merged wrongly" in diagnosis


def test_the_smallest_failing_shape_is_found():
    answer = defined("mha", edited("mha", "(K)", "(K[:, :37])", "(V)", "(V[:, :37])"))
    smallest = check("mha", answer).smallest
    assert smallest == "d_model=1, num_heads=1, Q (1, 1, 1), K (1, 38, 1), V (1, 38, 1)"


def test_starting_weights_of_zero_hide_nothing():
    zeros = "for p in self.parameters(): nn.init.zeros_(p)\n\n    def split"
    text = edited("mha", "\n    def split", f"        {zeros}", "math.sqrt(q.shape[-1])", "1")
    assert "scale is missing" in check("mha", defined("mha", text)).diagnosis


def test_the_callers_settings_neither_matter_nor_change(capsys):
    answer = defined("mha", edited("mha", "    scores = q", "    print(q)\n    scores = q"))
    state = torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            assert check(" MHA", answer).passed
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), state)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("exercise", "answer", "options", "words"),
    [
        ("mah", torch.softmax, {}, "did you mean 'mha'"),
        ("mha", EXERCISES["mha"].ours(4, 2), {}, "without calling it"),
        ("mha", None, {}, "pass MultiHeadAttention itself"),
        ("mha", "answer.py", {"seconds": 0}, "--seconds"),
        ("mha", "answer.py", {"seconds": float("nan")}, "--seconds"),
    ],
)
def test_bad_arguments_are_refused(exercise, answer, options, words):
    with pytest.raises(InputError, match=re.escape(words)):
        check(exercise, answer, **options)
