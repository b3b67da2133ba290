import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from max_oracle import prompt
from scipy.stats import binomtest

import pellucid
from pellucid.core.results import Share, percent
from pellucid.studies.max_of_list.lists import Lists
from pellucid.studies.max_of_list.task import MaxSettings
from pellucid.tasks.input_files import read_inputs

TASKS = st.builds(MaxSettings, digits=st.integers(1, 2), length=st.integers(2, 9)).map(
    MaxSettings.build
)


@given(TASKS, st.integers(0, 2**32))
def test_drawn_and_mutated_lists_encode_as_the_puzzle_does(task, seed):
    rng = np.random.default_rng(seed)
    lists = task.mutate(task.lists.mixed(20, rng), rng)
    assert task.encode(lists).tolist() == [prompt(numbers, task.digits) for numbers in lists]
    answers = [[*map(int, str(max(numbers)).zfill(task.digits)), 13] for numbers in lists]
    assert task.sequences(lists)[:, task.prompt_length :].tolist() == answers
    np.testing.assert_array_equal(np.stack(task.locate(lists), 1), np.sort(lists)[:, :-3:-1])


@pytest.mark.parametrize(("study", "count"), [("max-1digit", 18_944), ("max-2digit", 35_712)])
def test_the_architecture_is_the_puzzles(study, count):
    assert pellucid.load(f"zoo:{study}").parameters == count


@pytest.mark.parametrize(
    ("limit", "sizes", "held_out"), [(10, (55_000, 200), 4400), (100, (100_000, 100), 10_000)]
)
def test_no_held_out_list_is_trained_on(limit, sizes, held_out):
    train, test = Lists(5, limit).fixed_split(*sizes)
    assert len(test) == pytest.approx(held_out, rel=0.02)
    assert not set(map(tuple, train.tolist())) & set(map(tuple, test.tolist()))


@pytest.mark.parametrize(
    "typed",
    [
        ["3", "7", "2", "5", "1"],
        ["3,7,2,5,1"],
        ["[3, 7, 2, 5, 1]"],
        ["[3,", "7,", "2,", "5,", "1]"],
        ["3;07;2;5;1"],
    ],
)
def test_numbers_as_people_type_them(cli, typed):
    assert cli("predict", "zoo:max-1digit", *typed, "--json").json["output"] == 7


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("3 7 2 5 10", "cannot be 10"),
        ("3 7 -2 5 1", "cannot be -2"),
        ("3 7 2.5 5 1", "cannot be 2.5"),
        ("3 7", "not 2"),
    ],
)
def test_numbers_that_do_not_fit(cli, typed, cause):
    assert cli("predict", "zoo:max-1digit", *typed.split()).refused(cause)


@pytest.mark.parametrize(
    "lists", [[[1, 2, 3]], [[1, 2, 3, 4, 100]], [[1, 2, 3, 4, 5.5]], [1, 2, 3, 4, 5]]
)
def test_encode_refuses_what_is_not_a_list_of_the_task(lists):
    with pytest.raises(pellucid.InputError):
        MaxSettings(digits=2).build().encode(lists)


@pytest.mark.parametrize(
    "text",
    [
        "42 17 85 3 61\n1 2 3 4 5\n",
        "Lists 2026 10 01\n4.2e+01 1.7e+01 8.5e+01 3.0e+00 6.1e+01\n1,2,3,4,5,,\n",
        "\ufeffMy lists, 2027\r\nn1;n2;n3;n4;n5\r\n42;17;85;03;61\r\n;;;;\r\n\r\n1;2;3;4;5",
        '"42"\t"17"\t"85"\t"3"\t"61"\n1.0\t2.0\t3.0\t4.0\t5.0\n',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "my lists é.csv").write_text(text, encoding="utf-8", newline="")
    for path in (tmp_path, tmp_path / "my lists é.csv"):
        rows = read_inputs(MaxSettings(digits=2).build().reader, path).values()
        assert list(rows) == [[42, 17, 85, 3, 61], [1, 2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 2 3 4 x", "cannot be x"),
        ("#N/A,1,2,3,4", "cannot be #N/A"),
        ("3.0,7.0,nan,5.0,1.0", "cannot be nan"),
        ("3,,2,5,1,5", "missing between"),
        ("0,1,2,3,4", "columns' numbers"),
    ],
)
def test_a_bad_or_ambiguous_first_row_is_named_not_skipped(tmp_path, cli, row, cause):
    (path := tmp_path / "lists.txt").write_text(f"{row}\n1 2 3 4 5\n")
    assert cli("eval", "zoo:max-1digit", "--data", path).refused("line 1", cause)


def test_a_sampled_metric_has_its_size_and_interval_and_an_exact_one_has_none():
    sampled = pellucid.evaluate("zoo:max-2digit", examples=500)
    assert sampled.metrics.keys() == {"accuracy", "tens_accuracy", "ones_accuracy"}
    assert all(span.n == 500 and 0.99 < span.low < 1 for span in sampled.intervals.values())
    exact = pellucid.evaluate("zoo:max-1digit")
    assert (exact.examples, exact.intervals) == (100_000, {})
    assert [exact.metrics[f"accuracy_max_{digit}"] for digit in range(10)] == [1] * 10


@given(st.integers(1, 10**6), st.floats(0, 1))
def test_the_interval_is_wilsons(n, share):
    ours = Share(int(n * share), n).interval()
    theirs = binomtest(int(n * share), n).proportion_ci(method="wilson")
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs), abs=1e-6)


def test_a_near_miss_is_never_printed_as_perfect():
    shares = [1, 0.99999, 0.5, 0.1234, 1e-7, 0]
    assert list(map(percent, shares)) == ["100%", "99.999%", "50%", "12.3%", "0.00001%", "0%"]
