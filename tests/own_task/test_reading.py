"""Typed inputs and files of them are read rightly, or refused by their cause."""

import pytest

import pellucid
from pellucid import InputError, Slot
from pellucid.api.predict import as_typed
from pellucid.tasks.input_files import read_inputs
from pellucid.tasks.reading import Reader

SOME, ANY = Slot(range(20), length=range(1, 6)), Slot(range(20), length=range(4))
PAIR = Slot(range(20), length=2)


def reader(layout=None, **inputs):
    return Reader(pellucid.task(inputs=inputs, answer=[0], layout=layout)(lambda *_: 0).layout)


LIST, MAYBE = reader(xs=SOME), reader(xs=ANY)
SCALED = reader("k * xs = answer", k=range(5), xs=SOME)
TWO = reader("a + b = answer", a=ANY, b=ANY)
FIXED = reader("xs * k = answer", xs=PAIR, k=range(20))


@pytest.fixture
def rows(tmp_path):
    def rows_(reader, text):
        (tmp_path / "rows.csv").write_text(text)
        return list(read_inputs(reader, tmp_path / "rows.csv").values())

    return rows_


@pytest.mark.parametrize(
    ("task", "text", "expected"),
    [
        (LIST, 'xs,answer\n"3,1,4",4\n5,5', [[3, 1, 4], [5]]),
        (LIST, ',xs\n0,"[3, 1, 4]"\n1,[5]', [[3, 1, 4], [5]]),
        (LIST, "id;xs_0;xs_1;xs_2\n1;3;1;4\n2;5;;", [[3, 1, 4], [5]]),
        (LIST, "x1,x2,x3\n3,1,4\n5,,", [[3, 1, 4], [5]]),
        (LIST, "Lists, by hand\nxs\n3,1,4\n'5'", [[3, 1, 4], [5]]),
        (MAYBE, 'xs\n""\n[ ]\n\n1 2', [[], [], [1, 2]]),
        (SCALED, "xs,k\n3 1 4,2\n3,1,4,2", [[2, [3, 1, 4]]] * 2),
        (SCALED, "xs0,xs1,k\n3,,2", [[2, [3]]]),
        (TWO, 'b,a\n"1,0",\n,2', [[[], [1, 0]], [[2], []]]),
        (FIXED, 'k,xs\n3,"1,2"\n3 1 2', [[[1, 2], 3]] * 2),
        (FIXED, "k xs_1 xs_0\n3 2 1", [[[1, 2], 3]]),
        (FIXED, "xs0,xs1,k,answer\n1,2,3,9", [[[1, 2], 3]]),
        (FIXED, "Values of k and xs\n1,2,3", [[[1, 2], 3]]),
    ],
)
def test_only_the_columns_that_hold_inputs_are_read(rows, task, text, expected):
    assert rows(task, text) == expected


@pytest.mark.parametrize(
    ("task", "text", "cause"),
    [
        (LIST, "list,answer\n5,5", "line 1: it is not clear which"),
        (LIST, "x0,x1,label\n3,1,3", "line 1: it is not clear which"),
        (LIST, "xs,answer\n3,1,4,4", "line 2: this row has 4 columns"),
        (LIST, '"3,1,4",4', "is not one list"),
        (LIST, "3 1 4\t4", "is not one list"),
        (LIST, "[5],5", "is not one list"),
        (LIST, ",0,1\n0,3,4", "line 1: a value is missing"),
        (LIST, "0,1,2\n3,4,\n5,6,7", "the columns' numbers"),
        (SCALED, "k,xs\n,3 1 4", "line 2: k cannot be empty"),
        (SCALED, "k,xs\n2,", "line 2: xs cannot be empty"),
        (SCALED, "1 2 * 3 4", "is not one list"),
        (SCALED, "[1, 2], 3", "is not one list"),
        (TWO, "[1, 0]", "where each list ends"),
        (FIXED, "1 * 2 3", "xs cannot be 1"),
        (FIXED, "[1], [2, 3]", "xs cannot be 1"),
        (FIXED, "k,xs\n3 1,2", "xs cannot be 2"),
        (FIXED, "k,values\n3,1 2", "has k in another column"),
    ],
)
def test_no_value_goes_to_another_slot_in_silence(rows, task, text, cause):
    with pytest.raises(InputError, match=cause):
        rows(task, text)


@pytest.mark.parametrize("value", [[[], []], [[], [1, 0]], [[1, 0], []]])
def test_an_empty_list_keeps_its_place(value):
    a, b = (" ".join(map(str, part)) for part in value)
    for texts in ([as_typed(value)], [a, b], [str(value)], f"{a} + {b} =".split()):
        assert TWO.value(*texts) == value


def test_arguments_in_another_order_are_refused():
    with pytest.raises(InputError, match=r"k cannot be \[1, 2\]"):
        SCALED.value("1 2", "3")
    with pytest.raises(InputError, match="xs cannot be 3"):
        FIXED.value("3", "1 2")


def test_a_value_is_not_taken_for_a_word_of_the_layout():
    letters = reader("Q xs A answer", xs=Slot("abc", length=range(1, 5)))
    assert letters.value("a b c") == letters.value("Q a b c A") == ["a", "b", "c"]
    with pytest.raises(InputError, match="cannot be B"):
        letters.value("A B C")
