import pytest

from pellucid.core.verdict import Counterexample, Verdict
from pellucid.report import Heatmap, Prose, Section
from pellucid.report.sections import is_it_right
from pellucid.report.terms import TERMS, Definitions, with_definitions


def outline(blocks):
    """For each block in reading order, the terms that it defines."""
    leaves = (part for top in blocks for part in top.walk() if not part.children())
    return [[term.name for term in b.terms] if isinstance(b, Definitions) else None for b in leaves]


def test_a_term_is_defined_once_after_its_first_use_even_in_a_chart():
    chart = Heatmap([[1]], ["0:ANS"], ["a"], title="QK")
    blocks = [Prose("Two logits."), Section("Margins", [Prose("A logit."), chart]), Prose("QK")]
    assert outline(with_definitions(blocks, TERMS)) == [
        *(None, ["logit"], None, ["margin"], None),
        ["QK", "ANS", "token", "head", "query and key", "attention"],
        None,
    ]


def test_prose_that_defines_a_term_is_not_repeated():
    blocks = [Prose("The **margin** is the lead."), Prose("An answer's margin, and OVERHEAD.")]
    assert outline(with_definitions(blocks, TERMS)) == [None, None]


WRONG = [Counterexample(input=1, expected=1, got=2)]


@pytest.mark.parametrize(
    ("method", "checked", "found", "start"),
    [
        ("exhaustive", 9, {}, "Yes"),
        ("exhaustive", 9, {"disputed": 1}, "Nearly"),
        ("exhaustive", 9, {"failures": 2, "counterexamples": WRONG}, "No: it is wrong on 2 of"),
        ("exhaustive", 8, {}, "That is not certain"),
        ("search", 9, {}, "That is not certain"),
        ("proof", 8, {}, "That is not certain"),
        ("proof", 3, {"failures": 1, "counterexamples": WRONG}, "Not always"),
    ],
)
def test_the_opening_claims_no_more_than_the_verdict(method, checked, found, start):
    fields = {"failures": 0, "min_margin": None, "domain": 9} | found
    assert is_it_right(Verdict(method=method, checked=checked, **fields)).startswith(start)
