"""A slot: what one input of a user's task, or its answer, can be, and how it is spelled.

Inside Pellucid a value is known by its *place*: its index among the slot's values.
"""

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, ValidationError, model_validator

from pellucid.core.errors import InputError
from pellucid.core.settings import Settings, first_problem
from pellucid.core.task import Inputs

MAX_TOKENS = 2**16
MAX_POSITIONS = 4096
_MAX_NUMBER = 2**62


def listed(values: Any) -> tuple[Any, ...]:
    """Plain values that each make a different token."""
    if not isinstance(values, Iterable):
        raise ValueError("give a range, a list or a string of letters")
    if isinstance(values, Set):  # A set's order changes from one process to the next.
        values = sorted(values, key=lambda value: (str(type(value)), value))
    some = itertools.islice(values, MAX_TOKENS + 1)
    plain = tuple(value.item() if isinstance(value, np.generic) else value for value in some)
    if len(plain) > MAX_TOKENS:
        raise ValueError(f"list at most {MAX_TOKENS:,}; for more, use Slot(range(...), digits=N)")
    seen = set[Any]()
    for value in plain:
        if not isinstance(value, int | float | str):
            raise ValueError(
                f"{value!r} is not a number or a word; for a list, use Slot(values, length=N)"
            )
        if str(value).split() != [str(value)] or value in (np.inf, -np.inf) or value != value:
            raise ValueError(f"{value!r} cannot be a token; use finite numbers, and no spaces")
        if {value, str(value)} & seen:
            raise ValueError(f"{value!r} is there twice; list each value once")
        seen |= {value, str(value)}
    return plain


def _restore(values: Any) -> Sequence[Any]:
    if isinstance(values, Mapping) and list(values) == ["range"]:
        values = range(*values["range"])
    return values if isinstance(values, range) else listed(values)


def _store(values: Sequence[Any]) -> Any:
    if isinstance(values, range):
        return {"range": [values.start, values.stop, values.step]}
    return list(values)


class Slot(Settings):
    """`Slot(range(51), length=10, distinct=True)`, `Slot(range(5000), digits=4)`, `Slot("()")`."""

    values: Annotated[Any, PlainValidator(_restore), PlainSerializer(_store)]
    length: int | None = Field(None, ge=1, le=MAX_POSITIONS)
    """The slot holds a list of this many values, and not a single one."""
    distinct: bool = False
    """No value occurs twice in that list."""
    digits: int | None = Field(None, ge=1, le=62)
    """A value is this many tokens, padded with zeros, and not one of its own."""
    base: int = Field(10, ge=2, le=MAX_TOKENS)
    separator: str | None = Field(None, pattern=r"^\S+$")
    """A token that stands between the values of the list."""

    def __init__(self, values: Iterable[Any] = (), **options: Any) -> None:
        try:
            super().__init__(**options | {"values": values})
        except ValidationError as error:
            raise InputError(first_problem(error)) from None

    @model_validator(mode="after")
    def _can_be_spelled(self) -> Self:
        values = self.values
        if not values:
            raise ValueError("there are no values; give at least one")
        ends = (values[0], values[-1]) if isinstance(values, range) else values
        if self.digits is None:
            if values[MAX_TOKENS:]:
                raise ValueError(f"over {MAX_TOKENS:,} values are too many tokens; add digits=N")
        elif (limit := self.base**self.digits) > _MAX_NUMBER:
            raise ValueError("numbers must stay below 2^62; use a list of digits, with length=N")
        elif stray := [v for v in ends if not (type(v) is int and 0 <= v < limit)]:
            raise ValueError(f"{stray[0]!r} is not from 0 to {limit - 1}; change values or digits")
        if self.distinct and not (self.length and self.length <= len(values)):
            raise ValueError(f"distinct needs a length of at most {len(values):,}; give one")
        return self

    def __str__(self) -> str:
        values = self.values
        if isinstance(values, range) and values.step == 1:
            words = f"from {values[0]} to {values[-1]}"
        else:
            shown = values if len(values) <= 12 else [*values[:3], "...", values[-1]]
            words = "among " + " ".join(map(str, shown))
        if self.length is None:
            return f"a value {words}"
        kind = "distinct values" if self.distinct else "values"
        return f"a list of {self.length} {kind} {words}"

    @property
    def width(self) -> int:
        """How many values it holds."""
        return self.length or 1

    @property
    def span(self) -> int:
        """How many tokens it takes."""
        separators = self.width - 1 if self.separator else 0
        return self.width * (self.digits or 1) + separators

    # Values and places

    def places_of(self, value: Any) -> list[int]:
        """Raises `ValueError` for anything that the slot cannot hold."""
        try:
            if self.length is None:
                return [self._place(value)]
            places = [] if isinstance(value, Set | Mapping) else list(map(self._place, value))
        except (KeyError, TypeError):
            raise ValueError from None
        if len(set(places) if self.distinct else places) != self.length or places[self.length :]:
            raise ValueError
        return places

    def values_at(self, places: Inputs) -> list[Any]:
        """One fresh Python value for each row, which a user's function is free to change."""
        return self._look_up(places[:, 0] if self.length is None else places).tolist()

    @cached_property
    def _place(self) -> Any:
        if len(self.values) > MAX_TOKENS:
            return self._place_in_range
        return {value: place for place, value in enumerate(self.values)}.__getitem__

    def _place_in_range(self, value: Any) -> int:
        return self.values.index(operator.index(value))

    def _look_up(self, places: Inputs) -> Any:
        if len(self.values) > MAX_TOKENS:
            return self.values.start + self.values.step * places
        return self._table[places]

    @cached_property
    def _table(self) -> Any:
        return np.array(self.values, np.int64 if self.digits else object)

    # Tokens

    @cached_property
    def symbols(self) -> list[str]:
        """The labels of the tokens that spell its values."""
        labels = [str(symbol) for symbol in (range(self.base) if self.digits else self.values)]
        return [*labels, self.separator] if self.separator else labels

    def spell(self, places: Inputs) -> Inputs:
        """`(row, span)` indices into `symbols`, most significant digit first."""
        spelled = places[..., None]  # (row, value, token)
        if self.digits:
            powers = self.base ** np.arange(self.digits)[::-1]
            spelled = self._look_up(spelled) // powers % self.base
        if self.separator:
            spelled = np.dstack([spelled, np.full_like(places, len(self.symbols) - 1)])
        return spelled.reshape(len(places), self.width * spelled.shape[2])[:, : self.span]

    def read(self, labels: Sequence[str]) -> Any:
        """The value that tokens spell, or their labels where they spell none."""
        if not set(labels) <= set(self.symbols):
            return " ".join(labels)
        if self.digits:
            powers = self.base ** np.arange(self.digits)[::-1]
            values = (np.array(labels, np.int64).reshape(-1, self.digits) @ powers).tolist()
        else:
            values = [self.values[self.symbols.index(label)] for label in labels]
        return values[0] if self.length is None else values

    # Codes

    @property
    def choices(self) -> list[int]:
        """How many codes each of its values can have."""
        return [len(self.values) - column * self.distinct for column in range(self.width)]

    def code(self, places: Inputs) -> Inputs:
        """A distinct list is coded by each value's place among those not yet used (its Lehmer
        code). Then every code is a list, so none is drawn or enumerated in vain."""
        if not self.distinct:
            return places
        codes = places.copy()
        for column in range(self.width - 1):
            codes[:, column + 1 :] -= places[:, column + 1 :] > places[:, column, None]
        return codes

    def decode(self, codes: Inputs) -> Inputs:
        if not self.distinct:
            return codes
        places = codes.copy()
        for column in reversed(range(self.width - 1)):
            places[:, column + 1 :] += places[:, column + 1 :] >= places[:, column, None]
        return places
