"""Tokens, the split, drawing, mutation and pairs, each against plain Python."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pellucid
from pellucid import InputError, Slot
from pellucid.core.domain import Domain
from pellucid.tasks.hashing import scramble
from pellucid.tasks.mutation import mutate

PARTS = ("training", "validation", "test")


def rising(xs):
    return xs == sorted(xs)


def listing(values, length, rule=max, **options):
    slot = Slot(values, length=length, distinct=options.pop("distinct", False))
    return pellucid.task(inputs={"xs": slot}, answer=values, **options)(rule)


TASKS = {
    "listed": listing(range(6), 4),
    "distinct": listing(range(51), 10, distinct=True),
    "constrained": listing(range(9), 8, constraint=lambda xs: sum(xs) % 7 == 0),
    "rare and small": listing(range(7), 6, constraint=rising),
    "rare and sampled": listing(
        range(100), 12, constraint=rising, sample=lambda r: sorted(r.choices(range(100), k=12))
    ),
    "far past 2^64": listing(range(1000), 60),
    "long numbers": pellucid.task(
        inputs={"a": Slot(range(10**18), digits=18), "b": "xyz"}, answer=range(7)
    )(lambda a, b: a % 7),
}


def labels(task, tokens):
    return [" ".join(task.vocabulary[token] for token in row if token >= 0) for row in tokens]


def test_the_layout_spells_inputs_and_answers(build):
    definition = pellucid.task(
        inputs={"n": Slot(range(3, 30, 2), digits=5, base=2), "op": ["neg", "id"]},
        answer=Slot(range(-40, 40), length=2),
        layout="op ( n ) answer",
    )(lambda op, n: (-n if op == "neg" else n, 0))
    task = build(definition)
    tokens, targets = task.solved(task.layout.from_values([(11, "neg"), (29, "id")]))
    assert labels(task, tokens) == ["neg ( 0 1 0 1 1 ) -11", "id ( 1 1 1 0 1 ) 29"]
    assert [task.output_vocabulary[i] for i in targets.flatten()] == ["-11", "0", "29", "0"]
    assert torch.equal(task.encode([(11, "neg")]), tokens[:1, :-1])
    assert definition("neg", 3) == (-3, 0)


@given(st.integers(1, 6).flatmap(lambda n: st.tuples(st.just(n), st.integers(1, n))))
def test_the_codes_of_a_distinct_slot_are_its_permutations(sizes):
    slot = Slot(range(sizes[0]), length=sizes[1], distinct=True)
    codes = Domain(tuple(slot.choices)).everything()
    places = slot.decode(codes)
    assert list(map(tuple, places)) == list(itertools.permutations(range(sizes[0]), sizes[1]))
    assert (slot.code(places) == codes).all()


@pytest.mark.parametrize("name", TASKS)
def test_draws_and_mutants_are_inputs_of_their_part(build, name):
    task, rng, seen = build(TASKS[name]), np.random.default_rng(0), []
    for part in PARTS:
        drawn = task.splits.draw(200, rng, part)
        inputs = np.vstack([drawn, mutate(task.splits, drawn, rng, part)])
        values = task.layout.values(inputs)
        assert (task.layout.from_values(values) == inputs).all()
        assert all(map(TASKS[name].constraint or bool, values))
        seen.append({str(value) for value in values})
    assert sum(map(len, seen)) == len(set.union(*seen))


def test_mutants_are_neighbours(build):
    task, rng = build(TASKS["distinct"]), np.random.default_rng(0)
    drawn = task.sample_inputs(500, rng)
    changed = (task.layout.places(drawn) != task.layout.places(task.mutate(drawn, rng))).sum(1)
    assert changed.min() >= 1 and np.median(changed) <= 2


def test_draws_are_uniform_over_what_the_constraint_keeps(build):
    task = build(listing(range(50), 5, constraint=lambda xs: xs[0] < xs[1] < 4))
    drawn = task.layout.values(task.sample_inputs(600, np.random.default_rng(0)))
    counts = Counter(tuple(xs[:2]) for xs in drawn)
    assert len(counts) == 6 and all(70 < count < 130 for count in counts.values())


def test_a_small_domain_is_split_exactly_and_a_large_one_nearly(build):
    pool = build(TASKS["listed"], train_share=0.25).splits
    assert [pool.count(part) for part in PARTS] == [324, 486, 486]
    pool = build(TASKS["far past 2^64"], train_share=0.25).splits
    drawn = pool.draw(4000, np.random.default_rng(0))
    shares = [pool.within(part, drawn).mean() for part in PARTS]
    assert shares == pytest.approx([0.25, 0.375, 0.375], abs=0.03)


def test_the_hash_behind_stored_splits_stays_as_it_is():
    def mix(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    assert mix(0) == 0xE220A8397B1DCDAF  # SplitMix64's published first output.
    row = [3, 0, 10**18]
    assert scramble(np.array([row]))[0] == mix(sum(mix(x + mix(i)) for i, x in enumerate(row)))


@pytest.mark.parametrize("length", [3, 12])
def test_training_and_its_search_never_see_a_held_out_input(tiny, tmp_path, monkeypatch, length):
    from pellucid.models.stack import Stack
    from pellucid.studies.own import UserTask

    seen, forward = set(), Stack.forward

    def watched(self, tokens, **options):
        seen.update(map(tuple, tokens[:, 1:-1].tolist()))
        return forward(self, tokens, **options)

    scored = pellucid.core.results.Evaluation(examples=0, source="", metrics={})
    monkeypatch.setattr(Stack, "forward", watched)
    monkeypatch.setattr(UserTask, "monitor", lambda self, model: {})
    monkeypatch.setattr(UserTask, "evaluate", lambda self, model, data: scored)
    tiny |= {"task.train_share": 0.5, "train.hard_share": 0.5, "train.search_every": 1}
    trained = pellucid.train(listing(range(5), length), out=tmp_path / "run", settings=tiny)
    task = pellucid.load(trained).task
    paired = [values for pair in task.pairs(100).inputs for values in pair]
    inputs = task.layout.from_values([*seen, *paired])  # Each value is its own token.
    assert len(seen) > 50 and task.splits.within("training", inputs).all()
    with pytest.raises(InputError, match="is held out"):
        task.batch(task.splits.draw(1, np.random.default_rng(0), "test"))


def test_pairs_end_where_the_answers_first_differ(build):
    slot = Slot(range(8), length=4)
    task = build(pellucid.task(inputs={"xs": slot}, answer=slot, layout="xs > answer")(sorted))
    pairs = task.pairs(50)
    assert len(pairs) == 50
    for row, (clean, corrupted) in enumerate(pairs.inputs):
        assert sum(x != y for x, y in zip(clean, corrupted, strict=True)) == 1
        one, other = sorted(clean), sorted(corrupted)
        agreed = next(i for i in range(4) if one[i] != other[i])
        for tokens, values in ((pairs.clean, clean), (pairs.corrupted, corrupted)):
            assert labels(task, tokens)[row] == " ".join(map(str, [*values, ">", *one[:agreed]]))
        assert (pairs.right[row], pairs.wrong[row]) == (one[agreed], other[agreed])


@pytest.mark.parametrize(
    "typed", ["12 3", "12,3", "[12, 3]", "(12; 3)", '"12"\t"3"', "12.0 003", "12 + 3 =", "12+3="]
)
def test_an_input_is_read_however_it_is_typed(build, typed):
    term = Slot(range(100), digits=2)
    definition = pellucid.task(inputs={"a": term, "b": term}, answer=term, layout="a + b = answer")
    assert build(definition(max)).reader.value(typed) == [12, 3]


def test_punctuation_words_and_booleans_can_be_values(build):
    def parsed(slot, typed):
        task = build(pellucid.task(inputs={"xs": slot}, answer=[0])(lambda xs: 0))
        return task.reader.value(typed)

    assert parsed(Slot("()", length=4), "(())") == parsed(Slot("()", length=4), "( (, ) )")
    assert parsed(Slot(["red", "Red"], length=2), "Red red") == ["Red", "red"]
    assert parsed(Slot([False, True], length=3), "TRUE false 1") == [True, False, True]
    assert parsed(Slot(range(-5, 5), length=2), "-5 +3") == [-5, 3]
