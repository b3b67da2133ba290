"""Lists of varying length, inputs that are held out, and scratchpads, each against plain Python."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pellucid
from pellucid import InputError, Slot, analysis, interp
from pellucid.models.stack import StackSettings
from pellucid.tasks.token_task import TokenTask

LISTS = Slot(range(4), length=range(1, 5))


def copying(slot=LISTS, **options):
    options = {"answer": slot, "layout": "BOS xs SEP answer EOS", **options}
    return pellucid.task(inputs={"xs": slot}, **options)(lambda xs: xs)


def every_list(values, lengths):
    return [list(xs) for n in lengths for xs in itertools.product(values, repeat=n)]


def greedy(run, prompt, stop, most):
    """What the model writes after some labels, one whole pass at a time."""
    written = []
    while len(written) < most and stop not in written:
        tokens = [run.task.vocabulary.index(str(label)) for label in [*prompt, *written]]
        best = run.model(torch.tensor([tokens]))[0, -1].argmax()
        written.append(run.task.output_vocabulary[best])
    return written


@pytest.fixture
def train(tiny, tmp_path):
    def train_(definition, steps=0, **changes):
        settings = tiny | {name.replace("__", "."): x for name, x in changes.items()}
        out = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
        return pellucid.load(pellucid.train(definition, out=out, steps=steps, settings=settings))

    return train_


def test_there_is_no_padding_between_slots_and_digits_may_come_lowest_first(build):
    definition = pellucid.task(
        inputs={"xs": Slot(range(100), digits=2, length=range(3), separator=","), "k": range(3)},
        answer=Slot(range(1000), digits=3, reverse=True),
        layout="xs * k = answer EOS",
    )(lambda xs, k: sum(xs) * k)
    task = build(definition)
    tokens, targets = task.solved(task.layout.from_values([([12, 50], 2), ([], 1)]))
    read = [" ".join(task.vocabulary[t] for t in row if t >= 0) for row in tokens]
    assert read == ["1 2 , 5 0 * 2 = 4 2 1", "* 1 = 0 0 0"]
    due = [" ".join(task.output_vocabulary[t] if t >= 0 else "_" for t in row) for row in targets]
    assert due == ["_ _ _ _ _ 4 2 1 EOS", "0 0 0 EOS _ _ _ _ _"]


@pytest.mark.parametrize("distinct", [False, True])
def test_the_domain_holds_every_list_of_every_length_once(build, distinct):
    task = build(copying(Slot(range(4), length=range(5), distinct=distinct)))
    expected = [
        xs for xs in every_list(range(4), range(5)) if not distinct or len({*xs}) == len(xs)
    ]
    assert task.layout.values(task.domain.everything()) == expected


@pytest.mark.parametrize(
    "definition",
    [
        copying(Slot(range(3), length=range(3, 7))),
        copying(Slot(range(50), length=range(3, 7), distinct=True)),
        copying(Slot(range(50), length=range(3, 7)), constraint=lambda xs: max(xs) < 35),
    ],
)
def test_training_draws_lengths_evenly(build, definition):
    task, rng = build(definition), np.random.default_rng(0)
    drawn = task.splits.draw(2000, rng, "training")
    counts = Counter(map(len, task.layout.values(drawn)))
    assert sorted(counts) == [3, 4, 5, 6] and all(420 < count < 580 for count in counts.values())
    mutants = task.mutate(drawn, rng)
    assert (task.layout.from_values(task.layout.values(mutants)) == mutants).all()


@given(
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=4), min_size=2, max_size=5),
    st.sampled_from(["learned", "rotary", "none"]),
    st.sampled_from(["attention", "mamba"]),
)
def test_logits_are_the_same_alone_as_in_a_batch_of_other_lengths(lists, positions, mixer):
    task = TokenTask("copy", copying().layout, copying())
    torch.manual_seed(0)
    settings = StackSettings(d_model=16, mixers=[mixer], positions=positions, embed_std=1)
    model, inputs = settings.build(task).eval(), task.layout.from_values(lists)
    batch = task.batch(inputs)
    with torch.no_grad():
        together = model(task.encode(lists)), model(batch["tokens"])
        cached = interp.cache(model, task.encode(lists), "logits")["logits"].values
        for row, xs in enumerate(lists):
            alone = model(task.encode([xs]))[0]
            for logits in (*together, cached):
                torch.testing.assert_close(logits[row, : len(alone)], alone, atol=1e-5, rtol=0)
            assert together[0][row, len(alone) :].isnan().all()
        losses = [task.loss(model, task.batch(one[None])) for one in inputs]
        assert task.loss(model, batch) == pytest.approx(np.mean(losses), rel=1e-5)


def test_verify_covers_every_length_and_the_ending(train):
    run = train(copying(), steps=60)
    lists = every_list(range(4), range(1, 5))
    wrong = [
        xs for xs in lists if greedy(run, ["BOS", *xs, "SEP"], "EOS", 5) != [*map(str, xs), "EOS"]
    ]
    verdict = pellucid.verify(run)
    assert verdict.complete and (verdict.checked, verdict.failures) == (len(lists), len(wrong))
    assert 0 < len(wrong) < len(lists)
    assert all(
        case.input in wrong and case.got != case.expected for case in verdict.counterexamples
    )
    right = next(xs for xs in lists if xs not in wrong)
    assert pellucid.predict(run.folder, right).output == right
    assert pellucid.explain(run).metrics["failures"] == len(wrong)


def test_other_lengths_are_scored_where_the_model_has_room(train, cli, tmp_path):
    largest = pellucid.task(inputs={"xs": LISTS}, answer=range(4))(lambda xs: max(xs))
    run = train(largest, steps=20, model__positions="rotary", task__plot_length=6)
    lists = every_list(range(4), [5])
    right = sum(greedy(run, ["BOS", *xs, "ANS"], None, 1) == [str(max(xs))] for xs in lists)
    scored = pellucid.evaluate(run, length=5)
    assert (scored.examples, scored.metrics["accuracy"]) == (1024, right / 1024)
    assert pellucid.evaluate(run, length=4).source.endswith("of length 4, never trained on")
    assert pellucid.predict(run, "0 1 2 3 2 1 0").expected == 3
    assert list(analysis.lengths.measure(run).accuracy) == [1, 2, 3, 4, 5, 6]
    page = pellucid.compare(run, train(largest), out=tmp_path / "both.html").report.read_text()
    assert "Accuracy against length" in page and "length 5 takes 7 positions" in page


def test_a_length_past_the_models_positions_is_refused(train, cli):
    run = train(copying())
    for ask in (lambda: pellucid.evaluate(run, length=5), lambda: pellucid.predict(run, [0] * 5)):
        with pytest.raises(InputError, match="length 5 takes 12 positions, and this model has 10"):
            ask()
    assert cli("predict", run.folder, *[0] * 9).refused("11 tokens", "10 positions")


def test_a_fixed_list_can_be_scored_at_another_length():
    assert pellucid.evaluate("zoo:max-1digit", length=3).examples == 1000


@pytest.mark.parametrize("values", [range(4), range(40)])
def test_held_out_inputs_are_never_drawn_and_are_scored_apart(train, values):
    definition = copying(Slot(values, length=range(1, 5)), hold_out=lambda xs: 2 in xs)
    run, rng = train(definition), np.random.default_rng(0)
    task = run.task
    for split in ("training", "validation", "test"):
        assert not any(2 in xs for xs in task.layout.values(task.splits.draw(500, rng, split)))
    assert not any(2 in xs for pair in task.pairs(100).inputs for xs in pair)
    assert all(2 in xs for xs in task.layout.values(task.splits.survey(99, "hold_out").inputs))
    assert "hold_out_accuracy" in pellucid.evaluate(run, examples=50).metrics
    with pytest.raises(InputError, match="is held out"):
        task.batch(task.layout.from_values([[1, 2]]))
    with pytest.raises(InputError, match="its hold_out treats"):
        pellucid.load(run.folder, copying(Slot(values, length=range(1, 5))))


@pytest.mark.parametrize("varies", [False, True])
def test_the_answer_is_scored_after_the_models_own_working(train, varies):
    def work(xs):
        return sorted({*xs}) if varies else sorted(xs)

    definition = pellucid.task(
        inputs={"xs": Slot(range(5), length=3)},
        working=Slot(range(5), length=range(1, 4) if varies else 3),
        work=work,
        answer=range(5),
    )(lambda xs: max(xs))
    run, wrong, worked = train(definition, steps=40, task__train_share=1), 0, 0
    for xs in every_list(range(5), [3]):
        working = greedy(run, ["BOS", *xs, "THINK"], "ANS" if varies else None, 4)
        answer = greedy(run, ["BOS", *xs, "THINK", *working], None, 1)
        wrong += answer != [str(max(xs))] or (varies and "ANS" not in working)
        worked += working == [*map(str, work(xs)), "ANS"]
    assert 0 < pellucid.verify(run).failures == wrong < 125 - worked
    assert pellucid.evaluate(run).metrics["working_accuracy"] == worked / 125
    assert pellucid.predict(run, [4, 4, 4]).working == " ".join(working)
    assert pellucid.explain(run).metrics["failures"] == wrong


TWO = {"a": Slot([0, 1], length=range(5)), "b": Slot([0, 1], length=range(1, 5))}


@pytest.mark.parametrize(
    "typed",
    [
        ["1 0 1", "1 1"],
        ["101+11"],
        ["[1, 0, 1], [1, 1]"],
        ["1", "0", "1", "+", "1", "1"],
        ["101,11"],
    ],
)
def test_two_lists_are_told_apart_however_they_are_typed(build, typed):
    reader = build(pellucid.task(inputs=TWO, answer=[0], layout="a + b = answer")(lambda a, b: 0))
    assert reader.reader.value(*typed) == [[1, 0, 1], [1, 1]]
    assert reader.reader.value("[] [1]") == [[], [1]]
    with pytest.raises(InputError, match="where each list ends"):
        reader.reader.value("1 0 1 1 1")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Slot(range(4), length=range(3, 3)), "holds no rising lengths"),
        (lambda: Slot(range(4), reverse=True), "add digits"),
        (lambda: copying(answer=Slot(range(4), length=range(1, 4))), "not a list of 1 to 3 values"),
        (lambda: copying(hold_out=lambda xs: True), "hold_out keeps all"),
        (lambda: copying(Slot(range(99), length=9), hold_out=bool), "hold_out keeps all"),
        (lambda: copying(working=LISTS), "both working="),
    ],
)
def test_a_faulty_task_is_named(train, make, words):
    with pytest.raises(InputError, match=words):
        train(make(), steps=1)


def test_shifted_positions_are_trained_and_only_in_training(train):
    before, after = (
        train(copying(), steps=n, model__context=20, model__shift_positions=True) for n in (0, 8)
    )
    plain = train(copying(), steps=8, model__context=20)
    start = before.model.pos_embed.weight[15]
    assert torch.cosine_similarity(plain.model.pos_embed.weight[15], start, 0) > 0.999999
    assert torch.cosine_similarity(after.model.pos_embed.weight[15], start, 0) < 0.9999
    tokens = after.task.encode([[1, 2]])
    assert torch.equal(after.model(tokens), after.model(tokens))


@pytest.mark.parametrize(
    ("split", "values", "hold_out"),
    [
        ("test", [0, 1], None),
        ("training", range(10), lambda xs: 7 in xs),
        ("hold_out", range(10), lambda xs: 7 in xs),
    ],
)
def test_every_split_is_even_over_the_lengths_that_it_has(build, split, values, hold_out):
    task = build(copying(Slot(values, length=range(1, 19)), hold_out=hold_out))
    counts = Counter(map(len, task.layout.values(task.splits.survey(6000, split).inputs)))
    assert len(counts) > 12 and max(counts.values()) < 1.6 * min(counts.values())


def test_lengths_that_are_held_out_are_not_shown_as_trained(train):
    run = train(copying(hold_out=lambda xs: len(xs) > 2), task__train_share=1)
    assert analysis.lengths.measure(run).trained == [1, 2]
    assert "that hold_out picks of length 3" in pellucid.evaluate(run, length=3).source
    scored = pellucid.evaluate(run)
    assert scored.examples == 4 + 16 and "inputs that hold_out leaves" in scored.source


@pytest.mark.parametrize("longest", [6, 18])
def test_no_answer_is_trained_on_as_the_beginning_of_a_longer_input(build, longest):
    bits = Slot([0, 1], length=range(1, longest + 1))
    definition = pellucid.task(
        inputs={"xs": bits}, answer=bits, per_position=True, hold_out=lambda xs: xs[-2:] == [1, 1]
    )
    task = build(definition(lambda xs: list(itertools.accumulate(xs, max))))
    batch = task.sample(3000, np.random.default_rng(0), 0)
    taught = {
        tuple(batch["tokens"][row, 1 : end + 1].tolist())  # Each value is its own token.
        for row, end in (batch["targets"] >= 0).nonzero().tolist()
    }
    assert (1, 1, 0) in taught
    for split in ("validation", "test", "hold_out"):
        unseen = task.layout.values(task.splits.survey(300, split).inputs)
        assert not taught & set(map(tuple, unseen))
    assert "never trained on" not in task.at_length(5, 10)[1].source


def test_lists_that_a_model_could_not_tell_apart_are_refused(build):
    def lengths(slot, **options):
        return pellucid.task(inputs={"a": slot, "b": slot}, answer=range(5), **options)(
            lambda a, b: len(a)
        )

    for unclear in (lengths(LISTS, layout="a b = answer"), lengths(LISTS.replace(separator="SEP"))):
        with pytest.raises(InputError, match="are the same tokens"):
            build(unclear)
    build(lengths(LISTS, layout="a b = answer", constraint=lambda a, b: len(a) == len(b)))


def test_another_length_has_the_same_tokens(train):
    size = pellucid.task(inputs={"xs": Slot(range(3), length=2)}, answer=Slot("ab", length=1))
    run = train(size(lambda xs: "a"), steps=30, model__positions="none")
    assert pellucid.evaluate(run, length=4).metrics["accuracy"] == 1


def test_answers_with_no_end_and_no_output_are_told_as_such(train):
    some = Slot(range(3), length=range(3))
    definition = pellucid.task(inputs={"xs": some}, answer=some, layout="BOS xs SEP answer")
    run = train(definition(lambda xs: [x for x in xs if x == 2]))
    assert "not where it ends" in str(pellucid.verify(run))
    assert analysis.one_input.section(analysis.one_input.measure(run, [0, 1])).blocks
    assert analysis.attribution.measure(train(definition(lambda xs: []))) is None


def test_a_working_that_never_ends_is_followed_by_no_answer():
    definition = pellucid.task(inputs={"xs": LISTS}, working=LISTS, work=sorted, answer=range(4))

    def always_zero(tokens):
        return torch.eye(5)[torch.zeros_like(tokens)]

    predicted = pellucid.predict(always_zero, [0], study=definition(max))
    assert (predicted.output, predicted.expected) == ("nothing", 0)
