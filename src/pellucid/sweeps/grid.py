"""The points of a sweep: every combination of some recipes, settings and seeds."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pellucid.core.errors import InputError
from pellucid.core.recipe import Recipe

MAX_RUNS = 10_000
_TOO_MANY = f"a sweep has at most {MAX_RUNS:,} runs; give fewer seeds or values"

Seeds = int | str | Iterable[int]


@dataclass(frozen=True)
class Point:
    recipe_name: str
    recipe: Recipe
    settings: Mapping[str, Any]
    """The values that were asked for, as the recipe holds them."""
    seed: int


def expand(recipes: Mapping[str, Recipe], settings: Mapping[str, Any], seeds: Seeds) -> list[Point]:
    """Every point, checked. Seeds vary slowest, so a sweep that is cut short is still even."""
    numbers, variants = seed_list(seeds), {}
    for name, base in recipes.items():
        present = flatten(base.dump())
        axes = [_choices(key, given, present.get(key)) for key, given in settings.items()]
        if math.prod(map(len, [recipes, numbers, *axes])) > MAX_RUNS:
            raise InputError(_TOO_MANY)
        for values in itertools.product(*axes):
            changes = dict(zip(settings, values, strict=True))
            try:
                recipe = base.override(changes)
            except InputError as error:
                where = f"with {spell(changes)}: " if len(changes) > 1 else ""
                raise InputError(f"{where}{error}") from None
            held = flatten(recipe.dump())
            chosen = {key: held[key] for key in settings}
            variants[name, repr(chosen)] = name, recipe, chosen  # 1e-3 and 0.001 are one point.
    return [Point(*variant, seed) for seed in numbers for variant in variants.values()]


def seed_list(seeds: Seeds) -> list[int]:
    """A lone number is a count of seeds from 0. Several, or a range such as `4-7`, are seeds."""
    if isinstance(seeds, str):
        spans = [_span(word) for word in seeds.replace(",", " ").split()]
        lone = re.fullmatch(r"\s*\d+\s*", seeds)
        seeds = spans[0].start if lone else itertools.chain(*spans)
    every = seeds if isinstance(seeds, Iterable) else range(seeds)
    numbers = [int(seed) for seed in itertools.islice(every, MAX_RUNS + 1)]
    if len(numbers) > MAX_RUNS:
        raise InputError(_TOO_MANY)
    if not numbers:
        raise InputError("--seeds gives no seeds; write 8 for eight of them, or 0-0 for seed 0")
    if not all(0 <= seed < 2**63 for seed in numbers):
        raise InputError("every seed must be from 0 to 2^63 - 1")
    return list(dict.fromkeys(numbers))


def flatten(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Each setting under its full name, such as `model.layers`."""
    return {
        f"{section}.{name}": value
        for section, values in settings.items()
        for name, value in values.items()
    }


def typed(value: Any) -> Any:
    """A tuple as it is typed. Any other value is left as it is."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def spell(settings: Mapping[str, Any]) -> str:
    """Such as `layers=2 lr=0.01`. A name keeps its section only if another shares it."""
    short = [name.rpartition(".")[2] for name in settings]
    names = short if len(set(short)) == len(short) else settings
    return " ".join(f"{name}={typed(v)}" for name, v in zip(names, settings.values(), strict=True))


def _span(word: str) -> range:
    match = re.fullmatch(r"(\d{1,19})(?:(?:-|\.\.)(\d{1,19}))?", word)
    if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise InputError(f"--seeds {word[:20]} is not understood; write 8, or 0 1 2, or 4-7")
    return span


def _choices(name: str, given: Any, present: Any) -> list[Any]:
    """A list is of choices. So are commas and tuples, unless the setting is itself a tuple."""
    given = given.tolist() if hasattr(given, "tolist") else given
    holds_tuple = isinstance(present, list)
    if isinstance(given, tuple) and holds_tuple:
        several = any(isinstance(item, list | tuple) for item in given)
    else:
        several = isinstance(given, Iterable) and not isinstance(given, str)
    choices = []
    for item in itertools.islice(given, MAX_RUNS + 1) if several else [given]:
        split = isinstance(item, str) and "," in item and not holds_tuple
        choices += [word.strip() for word in item.split(",") if word.strip()] if split else [item]
    if not choices:
        raise InputError(f"{name} has no values; give it at least one")
    return choices
