"""The language against plain Python, and the fitting code's tensors against the language."""

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from pellucid.programs import language as steps
from pellucid.programs.decompiling import compiled
from pellucid.programs.naming import Names
from pellucid.programs.program import Program
from pellucid.programs.terms import Term, size, step
from pellucid.programs.tracing import Batch
from pellucid.programs.tuning import Problem
from pellucid.programs.vocabulary import Vocabulary, comparable, shapes
from pellucid.programs.vocabulary import tests as amounts_of
from pellucid.programs.writing import write

LENGTH, TOKENS = 6, 7
NAMES = Names([*"01234", "BOS", "'''\n\"\"\"\nimport os"], [*"01234", "BOS", "END"])


def copy(tokens, swap=None):
    token, position, output, select = steps.read(tokens, swap, 10)
    before = steps.gather(select(0, 0, 50 * steps.previous(position)), token)
    after_match = steps.gather(select(1, 0, 50 * steps.same(token, before)), token)
    return steps.choose(steps.same(after_match, output))


def test_two_selections_copy_and_a_swap_takes_one_heads_value_from_elsewhere():
    assert copy([0, 4, 7, 2, 9, 7])[-1] == 2
    assert copy([0, 4, 7, 2, 9, 7], {"0.0": [0, 7, 4, 2, 9, 4]})[-1] == 7
    assert copy([0, 4, 7, 2, 9, 7], {"1.0": [0, 4, 7, 2, 9, 2]})[-1] == 9
    assert copy([0, 4, 7, 2, 9, 7], {"1.3": [0, 4, 7, 2, 9, 2]})[-1] == 2
    with pytest.raises(ValueError, match="as many"):
        copy([1, 2], {"0.0": [1]})


def test_named_steps_do_what_their_names_say():
    rng = np.random.default_rng(0)
    for tokens in rng.integers(10, size=(30, 8)).tolist():
        token, _, output, select = steps.read(tokens, None, 19)

        def sought(score, token=token, output=output, select=select):
            return steps.choose(steps.same(steps.gather(select(0, 0, 99 * score), token), output))

        assert sought(steps.largest(token))[-1] == max(tokens)
        assert sought(steps.smallest(token))[-1] == min(tokens)
        if higher := [x for x in tokens if x > tokens[-1]]:
            assert sought(steps.smallest_above(token, token, 10))[-1] == min(higher)
        if lower := [x for x in tokens if x < tokens[-1]]:
            assert sought(steps.largest_below(token, token, 10))[-1] == max(lower)
        threes = steps.count(steps.is_(steps.gather(select(0, 0), token), 3))
        assert steps.choose(steps.same(threes, output))[-1] == tokens.count(3)
        total = steps.plus(token, steps.gather(select(0, 0, 99 * steps.largest(token)), token))
        waves = sum(steps.wave(total, output, turns, 19) for turns in (1, 4, 7))
        assert steps.choose(waves)[-1] == tokens[-1] + max(tokens)


def random_draft(rng):
    """Terms of every kind, with many that differ only in a value and so make tables."""
    inputs = step("token", TOKENS), step("position", LENGTH), step("output", TOKENS)
    vocabulary = Vocabulary(*inputs, layers=2, has_mlps=True, markers=[5], waves=[(2, TOKENS)])
    share = step("is_", step("gather", (0, 0), vocabulary.token), 1)
    vocabulary.bends = [step("threshold", share, 0.2), step("count", share, LENGTH)]

    def pick(options):
        return options[rng.integers(len(options))]

    draft = {}
    for site in [(0, 0), (0, 1), (1, 0), vocabulary.last]:
        own = vocabulary.variables(draft, site[0])
        keys = [vocabulary.output] if site == vocabulary.last else own
        sums = vocabulary.sums(draft) if site == vocabulary.last else []
        terms = []
        for _ in range(6):
            row, column = pick(own), pick(keys)
            shared = tuple(pick(amounts_of(pick(own))) for _ in range(rng.integers(2)))
            is_diagonal = rng.random() < 0.3
            for _ in range(rng.integers(1, 6)):
                gate, key = pick(amounts_of(row)), pick(amounts_of(column))
                if is_diagonal and gate.name == "is_" and gate.args[1] < size(column) > 1:
                    key = step("is_", column, gate.args[1])
                terms.append(Term((*shared, gate)[: 1 + len(shared) - (rng.random() < 0.2)], key))
            if comparable(row := pick(own + sums), column):
                plain = [step("offset", row, column, -1), step("mirror", row, column, 4)]
                terms.append(Term(shared, pick(shapes(row, column, vocabulary.waves) + plain)))
        draft[site] = {term: round(rng.normal(), 2) for term in terms}
    return draft, vocabulary


@pytest.mark.parametrize("seed", range(12))
def test_a_written_program_computes_what_was_fitted(seed):
    rng = np.random.default_rng(seed)
    draft, vocabulary = random_draft(rng)
    program = write(draft, vocabulary, NAMES)
    program = Program.model_validate_json(program.model_dump_json())
    tokens, other = rng.integers(TOKENS, size=(2, 20, LENGTH))
    target, weight = torch.zeros(20, LENGTH, TOKENS), torch.ones(20, LENGTH)
    batch = Batch(torch.tensor(tokens), target, weight, ((0, 1), torch.tensor(other)))
    problem = Problem(draft, vocabulary.last, vocabulary.output, [batch], rng)
    ((_, _, fitted),) = problem.scores([batch])

    values = program.values(tokens, {"0.1": other})
    scores = sum(values[line.name] for line in program.lines if line.holds == "scores")
    np.testing.assert_allclose(scores[0], fitted, atol=1e-8)
    run = compiled(program)
    assert [run(x, {"0.1": y}) for x, y in zip(tokens, other, strict=True)] == values["answer"]
    source = program.source(NAMES.legend())
    assert max(map(len, source.splitlines())) <= 100
    assert all(row.lstrip().startswith("#") for row in source.splitlines() if "import os" in row)


def test_a_program_with_no_terms_still_answers_at_each_position():
    draft, vocabulary = random_draft(np.random.default_rng(0))
    draft[vocabulary.last] = {Term((), step("is_", vocabulary.output, 3)): 2.0}
    assert compiled(write(draft, vocabulary, NAMES))([1, 2]) == [3, 3]
    assert compiled(write({vocabulary.last: {}}, vocabulary, NAMES))([1, 2]) == [0, 0]


@pytest.mark.parametrize(
    "change",
    [
        {"value": ["exec", "token"]},
        {"value": "__import__('os')"},
        {"value": {"1) or print(1": 2}},
        {"name": "x = print(1); y"},
        {"name": "gather"},
    ],
)
def test_a_stored_program_can_hold_nothing_but_the_language(change):
    line = {"name": "x", "value": ["mean", "token"], "holds": "amount", "comment": ""}
    Program(outputs=2, lines=[line])
    with pytest.raises(ValidationError):
        Program(outputs=2, lines=[line | change])
