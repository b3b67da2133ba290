"""An automaton's tables give what a plain rule gives, and one that does not is refused."""

import itertools

import numpy as np
import pytest

import pellucid
from pellucid import Automaton, InputError, Slot
from pellucid.studies import own
from pellucid.tasks import stepped

CARRY = Automaton(
    start=0,
    step=lambda carry, a, b: (carry + a + b) // 10,
    write=lambda carry, a, b: (carry + a + b) % 10,
)
DIGITS = Slot(range(5), length=4)
ANY_LENGTH = Slot(range(4), length=range(6))


def number(stop, digits, **options):
    return Slot(range(stop), digits=digits, **options)


def widest_gap(state, value):
    last, gap = state
    return value, gap if last is None else max(gap, value - last)


# Each: the inputs, the answer, the automaton and the plain rule.
RULES = {
    "sum": ({"a": number(100, 2), "b": number(50, 2)}, number(150, 3), CARRY, lambda a, b: a + b),
    "sum of unlike numbers": (
        {"a": Slot(range(7, 234), digits=3), "b": Slot([3, 41, 17], digits=2)},
        number(1000, 3, reverse=True),
        CARRY,
        lambda a, b: a + b,
    ),
    "sum with its carry dropped": (
        dict.fromkeys("ab", number(100, 2)),
        number(100, 2),
        CARRY,
        lambda a, b: (a + b) % 100,
    ),
    "long division": (
        {"a": number(1000, 3)},
        number(1000, 3),
        Automaton(
            0, lambda r, d: (10 * r + d) % 7, lambda r, d: (10 * r + d) // 7, None, "backward"
        ),
        lambda a: a // 7,
    ),
    "max": ({"xs": DIGITS}, range(5), Automaton(0, max), max),
    "distinct letters": (
        {"xs": Slot("abc", length=range(1, 6))},
        range(1, 4),
        Automaton(frozenset(), lambda seen, x: seen | {x}, end=len),
        lambda xs: len(set(xs)),
    ),
    "running parity": (
        {"xs": ANY_LENGTH},
        Slot([0, 1], length=range(6)),
        Automaton(0, lambda odd, x: (odd + x) % 2, lambda odd, x: (odd + x) % 2),
        lambda xs: [total % 2 for total in itertools.accumulate(xs)],
    ),
    "largest from here on": (
        {"xs": ANY_LENGTH},
        ANY_LENGTH,
        Automaton(0, max, max, order="backward"),
        lambda xs: [max(xs[i:]) for i in range(len(xs))],
    ),
    "the odd ones": (
        {"xs": ANY_LENGTH},
        ANY_LENGTH,
        Automaton((), lambda kept, x: (*kept, x) if x % 2 else kept, end=list),
        lambda xs: [x for x in xs if x % 2],
    ),
    "a list and a value": (
        {"xs": DIGITS, "k": range(5)},
        range(5),
        Automaton(
            (None, 0),
            lambda s, x, k: (k, int(x == k)) if k is not None else (s[0], s[1] + (x == s[0])),
            end=lambda s: s[1],
        ),
        lambda xs, k: xs.count(k),
    ),
    "sort": (
        {"xs": ANY_LENGTH},
        ANY_LENGTH,
        Automaton(write=lambda _, x: x, order="rising"),
        sorted,
    ),
    "widest gap": (
        {"xs": Slot(range(8), length=3, distinct=True)},
        range(1, 7),
        Automaton((None, 0), widest_gap, end=lambda s: s[1], order="rising"),
        lambda xs: max(np.diff(sorted(xs))),
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_tables_and_steps_give_the_plain_rules_answer_to_every_input(name):
    inputs, answer, automaton, rule = RULES[name]
    alone = pellucid.task(inputs=inputs, answer=answer)(automaton)
    layout = alone.layout
    codes = layout.numbered(np.arange(layout.size))
    calls = list(zip(*layout.arguments(codes).values(), strict=True))
    due = [rule(*call) for call in calls]
    assert layout.answer.values_at(alone.stepped.answers(codes)) == due
    assert [alone(*call) for call in calls] == due
    assert "its only rule" in str(alone.agreement)
    both = pellucid.task(inputs=inputs, answer=answer, automaton=automaton)(rule)
    assert f"on all {layout.size:,} inputs" in str(both.agreement)


def adder(rule):
    inputs = dict.fromkeys("ab", number(10**10, 10))
    return pellucid.task(inputs=inputs, answer=number(10**11, 11), automaton=CARRY)(rule)


def test_many_answers_come_from_the_tables_once_they_are_checked(monkeypatch):
    monkeypatch.setattr(stepped, "SAMPLE", 3000)
    calls = []
    task = adder(lambda a, b: calls.append(a) or a + b)
    inputs = np.random.default_rng(1).integers(10**10, size=(50_000, 2))
    assert np.array_equal(task.answers(inputs)[:, 0], inputs.sum(1))
    assert len(calls) == task.agreement.inputs < 3100
    assert f"a sample of {len(calls):,} inputs" in str(task.agreement)


def test_the_sample_has_inputs_that_uniform_draws_never_give(monkeypatch):
    monkeypatch.setattr(stepped, "SAMPLE", 12_000)
    long_carry = adder(lambda a, b: 0 if a + b == 10**10 else a + b)
    with pytest.raises(InputError, match="gives 10000000000 and its rule gives 0; make them agree"):
        long_carry.agreement  # noqa: B018
    digits = {"xs": Slot(range(10), length=20)}
    low = pellucid.task(inputs=digits, answer=range(10), automaton=Automaton(1, max))(max)
    with pytest.raises(InputError, match=r"for xs=\[0, 0, .* gives 1 and its rule gives 0"):
        low.agreement  # noqa: B018


def test_a_disagreement_is_refused_before_training():
    wrong = pellucid.task(inputs={"xs": DIGITS}, answer=range(5), automaton=Automaton(0, max))(min)
    with pytest.raises(InputError, match=r"for xs=\[0, 0, 0, 1\], the automaton of min gives 1"):
        own.study_of(wrong)


def test_the_digest_follows_what_the_automaton_does_and_not_how_it_is_written():
    def digest(automaton):
        return pellucid.task(inputs={"xs": DIGITS}, answer=range(5))(automaton).stepped.digest

    assert digest(Automaton(0, max)) == digest(Automaton(0, lambda a, b: a if a > b else b))
    assert digest(Automaton(0, max)) != digest(Automaton(1, max))
    assert digest(Automaton(0, max)) != digest(Automaton(0, max, end=lambda top: 4 - top))


def test_an_automaton_with_too_many_states_leaves_the_plain_rule_to_serve():
    keeps_all = Automaton((), lambda kept, x: (*kept, x), end=max)
    inputs = {"xs": Slot(range(10), length=6)}
    task = pellucid.task(inputs=inputs, answer=range(10))(keeps_all)
    assert task.stepped.startswith("the automaton has 10,000 states after step 4")
    codes = np.random.default_rng(0).integers(10, size=(5000, 6))
    assert np.array_equal(task.answers(codes)[:, 0], codes.max(1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Automaton(0, 3), "are functions"),
        (lambda: Automaton(0, max, order="rizing"), "did you mean 'rising'"),
        (lambda: Automaton(set(), lambda seen, x: seen | {x}, end=len), "a frozenset"),
        (lambda: Automaton(0, lambda s, x: s // x), "state 0, reading 0, .*step raised ZeroDiv"),
        (lambda: Automaton(0, lambda s: s), "step raised TypeError"),
        (lambda: Automaton(0, max, write=max), "use end"),
        (lambda: Automaton(0, lambda s, x: s + x), r"for xs=\[0, 0, 1, 4\], .* widen answer="),
        (lambda: max, "automaton= is not one"),
    ],
)
def test_a_faulty_automaton_gets_a_line_that_says_why(make, message):
    with pytest.raises(InputError, match=message):
        own.study_of(pellucid.task(inputs={"xs": DIGITS}, answer=range(5), automaton=make())(max))
