"""The answers to `mha` in answers/, which were written without sight of the judge.

answers/expected.json gives each one's mistake, and diagnoses.json the judge's words for it.
"""

import json
from pathlib import Path

import pytest

from pellucid.api.check import check

HERE = Path(__file__).parent
WRONG, RIGHT = (sorted((HERE / "answers" / kind).glob("*.py")) for kind in ("wrong", "right"))
WORDS = json.loads((HERE / "diagnoses.json").read_text())


def test_the_table_is_whole():
    mistakes = json.loads((HERE / "answers" / "expected.json").read_text())
    assert {path.stem for path in WRONG} == set(mistakes) == set(WORDS)
    assert len(WRONG) >= 25 and len(RIGHT) >= 6


@pytest.mark.parametrize("path", WRONG, ids=lambda path: path.stem)
def test_a_wrong_answer_is_rejected_for_its_own_mistake(path):
    judgement = check("mha", path)
    assert judgement.failed and WORDS[path.stem] in judgement.diagnosis
    assert "Also" not in judgement.diagnosis


@pytest.mark.parametrize("path", RIGHT, ids=lambda path: path.stem)
def test_a_right_answer_is_accepted(path):
    assert check("mha", path).passed
