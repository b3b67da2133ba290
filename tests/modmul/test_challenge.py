"""The generator, the scoring, and problems as users give them."""

import gmpy2
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pellucid
from pellucid.studies.modmul import challenge, digits, reading
from pellucid.studies.modmul.challenge import Problem


@pytest.mark.parametrize("tier", challenge.TIERS)
def test_the_generator_reproduces_the_public_benchmark(test_data, tier):
    published = reading.read_problems(test_data / "modmul-public-benchmark" / f"tier_{tier}.jsonl")
    assert challenge.generate(tier) == published


def test_another_seed_gives_other_problems_of_the_same_shape():
    problems = challenge.generate(4, "7")
    assert problems != challenge.generate(4)
    assert len(problems) == 100 and len({problem.p for problem in problems}) == 5
    assert all(gmpy2.is_prime(p) and 2**17 < p < 2**32 > max(a, b) >> 64 for a, b, p, _ in problems)


def test_scoring_weighs_all_ten_tiers_equally_and_leaves_out_tier_0():
    problems = [Problem(2, 3, 5, tier) for tier in [0] + [1] * 2 + [3] * 10]
    metrics = challenge.score(problems, [0] + [1, None] + [1] * 9 + [4])
    assert metrics["overall_accuracy"] == pytest.approx((0.5 + 0.9) / 10)
    assert (metrics["highest_tier_above_90"], metrics["tier_0"], metrics["correct"]) == (3, 0, 10)


@given(st.integers(0, 30_000), st.randoms(use_true_random=True))
def test_conversions_agree_with_gmp_past_pythons_limit(width, random):
    number = random.getrandbits(width)
    assert digits.from_decimal(gmpy2.digits(number)) == number
    assert digits.from_bits(digits.to_bits(number)) == number


@pytest.mark.parametrize(
    "words",
    [
        ["6", "17", "11"],
        ["6,17,11"],
        ["[6,", "17,", "11]"],
        ["6 * 17 mod 11"],
        ["(6 * 17) mod 11"],
        ["6x17%11"],
        ["+06", "2^4+1", "1_1"],
        ["6*2**4+1 mod 11"],
    ],
)
def test_ways_to_type_a_problem(words):
    assert reading.parse_words(words) == Problem(6, 17, 11)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["3", "4", "1"], ["modulus p is 1"]),
        (["3", "4", "0"], ["modulus p is 0"]),
        (["3", "-4", "7"], ["b is '-4'", "negative"]),
        (["3.5", "4", "7"], ["a is '3.5'", "whole number"]),
        (["3", "4", "seven"], ["p is 'seven'"]),
        (["1,000", "7"], ["three numbers"]),
        (["9" * 100_000, "4", "7"], ["a is wider than 32,768 bits"]),
        (["3", "4", "2^32768"], ["p is wider than 32,768 bits"]),
        (["3", "2^999999999", "7"], ["b is wider"]),
    ],
)
def test_bad_arguments_are_named(cli, words, told):
    assert cli("predict", "zoo:modmul", *words).refused(*told)


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ('{"a": "1", "b": "2", "p": "1"}', "modulus"),
        ('{"a": -1, "b": "2", "p": "5"}', "negative"),
        ('{"a": 1e30, "b": "2", "p": "5"}', "whole number"),
        ('{"a": true, "b": "2", "p": "5"}', "whole number"),
        ('{"a": "1", "p": "5"}', "b is missing"),
        ('{"a": "1", "b": "2", "p": "5", "expected": "3"}', "expected is not"),
        ('{"a": "1", "b": "2", "p": "5", "tier_id": 11}', "tier_id"),
        ('{"a": "1", "b": "2", "p"', "not a JSON object"),
        ("[1, 2, 5]", "not a JSON object"),
    ],
)
def test_bad_lines_are_named(cli, small_file, line, told):
    small_file.write_text(small_file.read_text() + line)
    assert cli("eval", "zoo:modmul", "--data", small_file).refused("few.jsonl, line 3", told)


def test_a_file_as_people_save_it(tmp_path):
    wide = "7" * 5000
    text = f'\ufeff\r\n{{"P": 11, "A": " 6", "B": {wide}}}\r\n\r\n'
    (tmp_path / "Mine.JSONL").write_bytes(text.encode())
    (tmp_path / "._Mine.jsonl").write_bytes(b"\x00\x05\xff")
    assert reading.read_problems(tmp_path) == [Problem(6, int(gmpy2.mpz(wide)), 11)]


def test_no_problems_or_two_sources_are_refused(cli, tmp_path):
    assert cli("eval", "zoo:modmul", "--data", tmp_path).refused("holds no problems")
    assert cli("eval", "zoo:modmul", "--data", tmp_path, "--seed", 1).refused("only one")


def test_eval_generates_from_a_seed(shipped, monkeypatch):
    monkeypatch.setattr(challenge, "TIERS", {tier: challenge.TIERS[tier] for tier in (1, 2, 5)})
    evaluation = pellucid.evaluate(shipped, seed=7)
    assert (evaluation.examples, evaluation.metrics["overall_accuracy"]) == (300, 1)
    assert "seed 7" in evaluation.source


@pytest.mark.parametrize("number", ["2^(4-1)", "(2^4-1)^2", "2(3)", "2^4-(1+1)"])
def test_brackets_never_change_a_number(cli, number):
    assert cli("predict", "zoo:modmul", number, 1, 1000).refused("brackets")


def test_eval_can_stop_at_a_tier(cli):
    scored = cli("eval", "zoo:modmul", "--tiers", 2, "--json").json
    assert (scored["examples"], scored["metrics"]["highest_tier_above_90"]) == (200, 2)
    assert scored["metrics"]["overall_accuracy"] == 0.2  # Not 1, which would claim all ten.
    assert "counts 0 for 8 absent tiers" in scored["source"]
