"""How seeds and settings, typed or given in Python, become the points of a sweep."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pellucid import InputError, studies
from pellucid.cli.arguments import parse
from pellucid.sweeps.grid import expand, seed_list

RECIPES = {"default": studies.get("max-2digit").recipe("default")}


def choices(name, given):
    return [point.settings[name] for point in expand(RECIPES, {name: given}, 1)]


@pytest.mark.parametrize(
    ("given", "seeds"),
    [
        (3, [0, 1, 2]),
        ("3", [0, 1, 2]),
        (np.int64(2), [0, 1]),
        ([3], [3]),
        ("3-3", [3]),
        ("5 1, 5", [5, 1]),
        ("0..1,7-9", [0, 1, 7, 8, 9]),
        (range(4, 6), [4, 5]),
    ],
)
def test_seeds(given, seeds):
    assert seed_list(given) == seeds


@given(st.text("0123456789-., x", max_size=30))
def test_any_text_gives_seeds_or_a_message(text):
    try:
        seeds = seed_list(text)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert 0 < len(seeds) == len(set(seeds))


@pytest.mark.parametrize("given", [[1, 2], (1, 2), range(1, 3), np.arange(1, 3), "1,2", ["1", "2"]])
def test_values_of_a_plain_setting(given):
    assert choices("model.layers", given) == [1, 2]


@pytest.mark.parametrize(
    ("given", "mixers"),
    [
        ("mamba,attention", [["mamba", "attention"]]),
        (("mamba", "attention"), [["mamba", "attention"]]),
        (["mamba", "attention"], [["mamba"], ["attention"]]),
        (["Mamba", "mamba,attention"], [["mamba"], ["mamba", "attention"]]),
        ((("mamba",), ("mamba", "attention")), [["mamba"], ["mamba", "attention"]]),
    ],
)
def test_values_of_a_setting_that_is_a_tuple(given, mixers):
    assert choices("model.mixers", given) == mixers


def test_one_value_spelled_twice_is_one_point():
    assert choices("train.lr", ["1e-3", "0.001", 0.001]) == [0.001]


def test_a_command_line_gives_every_combination():
    line = "sweep x --model.heads 1 2 --seeds 3 5 --model.mixers=mamba mamba,attention"
    options = parse([*line.split(), "--model.heads", "4"]).options
    points = expand(RECIPES, options["settings"], options["seeds"])
    held = {(p.recipe.model.heads, p.recipe.model.mixers, p.seed) for p in points}
    assert len(points) == 12
    assert held == {
        (heads, mixers, seed)
        for heads in (1, 2, 4)
        for mixers in (("mamba",), ("mamba", "attention"))
        for seed in (3, 5)
    }


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--model.layrs 1 2", ["did you mean 'model.layers'"]),
        ("--model.layers 2 1 --model.mixers mamba,attention", ["layers=1", "spans 2"]),
        ("--seeds 0", ["no seeds"]),
        ("--seeds 7-3", ["7-3"]),
        ("--seeds 1000000000000", ["at most 10,000"]),
        ("--seeds 5000 --model.heads 1 2 4", ["at most 10,000"]),
        ("--recipe default other", ["unknown recipe"]),
        ("--workers 0", ["--workers"]),
        ("--workers 2 --scheduler 127.0.0.1:1", ["leave out --workers"]),
        ("--probe", ["--probe"]),
        ("--data nowhere", ["does not exist"]),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(cli, tmp_path, line, words):
    assert cli("sweep", "max-1digit", "--out", tmp_path / "out", *line.split()).refused(*words)
    assert not (tmp_path / "out").exists()
