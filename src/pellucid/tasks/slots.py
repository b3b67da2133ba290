"""A slot: what one input of a task, or its answer, can be, and how it is spelled.

Inside Pellucid a value is known by its *place*: its index among the slot's values. A list that is
shorter than its slot ends in `PAD`, as places, as codes and as tokens.
"""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, ValidationError, model_validator

from pellucid.core.errors import InputError
from pellucid.core.prompts import PAD
from pellucid.core.settings import Settings, first_problem
from pellucid.core.task import Inputs

MAX_TOKENS = 2**16
MAX_POSITIONS = 4096
MAX_NUMBER = 2**62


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


def padded(rows: Sequence[Sequence[int]], width: int | None = None) -> Inputs:
    """Rows of any lengths as one array, as wide as the longest unless `width` is given."""
    counts = np.fromiter(map(len, rows), np.int64, len(rows))
    array = np.full((len(rows), counts.max(initial=0) if width is None else width), PAD)
    array[np.arange(array.shape[1]) < counts[:, None]] = list(itertools.chain.from_iterable(rows))
    return array


def lengths_of(rows: Inputs) -> Inputs:
    return np.count_nonzero(rows != PAD, axis=1)


def _as_range(given: Any) -> Any:
    is_stored = isinstance(given, Mapping) and list(given) == ["range"]
    return range(*given["range"]) if is_stored else given


def _values(given: Any) -> Sequence[Any]:
    values = _as_range(given)
    return values if isinstance(values, range) else listed(values)


def _length(given: Any) -> int | range | None:
    length = _as_range(given)
    if isinstance(length, range):
        if not length or length.step < 0:
            raise ValueError(f"{length} holds no rising lengths; write range(1, 11) for 1 to 10")
        if length[0] < 0 or not 1 <= length[-1] <= MAX_POSITIONS:
            raise ValueError(f"lengths run from 0, to a longest of from 1 to {MAX_POSITIONS:,}")
    elif length is not None and not (hasattr(length, "__index__") and 1 <= length <= MAX_POSITIONS):
        raise ValueError(f"give a number from 1 to {MAX_POSITIONS}, or a range of them")
    return length if isinstance(length, range | None) else int(length)


def _store(value: Any) -> Any:
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    return list(value) if isinstance(value, tuple) else value


class Slot(Settings):
    """What an input or an answer can be: `Slot("()", length=8)`, `Slot(range(5000), digits=4)`.

    Args:
        values: The numbers, booleans or words that it can hold.
        length: It holds a list of this many values, or of any length in this range.
        distinct: No value occurs twice in that list.
        separator: A token that stands between the values of that list.
        digits: A value is this many tokens, padded with zeros, and not one of its own.
        base: The base of those digits.
        reverse: The lowest digit comes first.
    """

    values: Annotated[Any, PlainValidator(_values), PlainSerializer(_store)]
    length: Annotated[Any, PlainValidator(_length), PlainSerializer(_store)] = None
    distinct: bool = False
    digits: int | None = Field(None, ge=1, le=62)
    base: int = Field(10, ge=2, le=MAX_TOKENS)
    separator: str | None = Field(None, pattern=r"^\S+$")
    reverse: bool = False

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
            if self.reverse:
                raise ValueError("reverse is the order of a number's digits; add digits=N")
        elif (limit := self.base**self.digits) > MAX_NUMBER:
            raise ValueError("numbers must stay below 2^62; use a list of digits, with length=N")
        elif stray := [v for v in ends if not (type(v) is int and 0 <= v < limit)]:
            raise ValueError(f"{stray[0]!r} is not from 0 to {limit - 1}; change values or digits")
        if self.distinct and not (self.length and self.width <= len(values)):
            raise ValueError(f"distinct needs a length of at most {len(values):,}; give one")
        if self.separator and (not self.length or self.symbols.count(self.separator) > 1):
            raise ValueError("a separator needs a length, and must not be one of the values")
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
        return f"a list of {span_of(self.lengths)} {kind} {words}"

    @property
    def varies(self) -> bool:
        return isinstance(self.length, range)

    @cached_property
    def lengths(self) -> range:
        """How many values it can hold."""
        return self.length if self.varies else range(self.length or 1, (self.length or 1) + 1)

    @property
    def width(self) -> int:
        """The most values that it holds."""
        return self.lengths[-1]

    @property
    def span(self) -> int:
        """The most tokens that it takes."""
        return self.tokens_for(self.width)

    def tokens_for(self, length: int) -> int:
        separators = max(length - 1, 0) if self.separator else 0
        return length * (self.digits or 1) + separators

    # Values and places

    def places_of(self, value: Any) -> list[int]:
        """Raises `ValueError` for anything that the slot cannot hold."""
        try:
            if self.length is None:
                return [self._place(value)]
            places = list(map(self._place, value))
        except (KeyError, TypeError):
            raise ValueError from None
        repeats = self.distinct and len(set(places)) < len(places)
        if repeats or len(places) not in self.lengths or isinstance(value, Set | Mapping):
            raise ValueError
        return places

    def place_of(self, value: Any) -> int:
        """Of one value, even if the slot holds a list. Raises `ValueError` for any other."""
        try:
            return self._place(value)
        except (KeyError, TypeError):
            raise ValueError from None

    def places_of_each(self, values: Sequence[Any]) -> Inputs:
        """`place_of` for many values."""
        try:
            return np.fromiter(map(self._place, values), np.int64, len(values))
        except (KeyError, TypeError):
            raise ValueError from None

    def places_at(self, numbers: Inputs) -> Inputs:
        """The inverse of `numbers_at`, with `PAD` for a number that is not among the values."""
        values = self.values
        if isinstance(values, range):
            places = np.clip((numbers - values.start) // values.step, 0, len(values) - 1)
        else:
            order = np.argsort(self._table)
            places = order.take(np.searchsorted(self._table, numbers, sorter=order), mode="clip")
        return np.where(self.numbers_at(places) == numbers, places, PAD)

    def values_at(self, places: Inputs) -> list[Any]:
        """One fresh Python value for each row, which a user's function is free to change."""
        return list(self.each_value(places))

    def each_value(self, places: Inputs) -> Iterator[Any]:
        """The same one by one. Many lists that exist at once keep the garbage collector busy."""
        values = self.numbers_at(places).ravel().tolist()
        if self.length is None:
            return iter(values)
        starts = np.arange(len(places)) * places.shape[1]
        stops = starts + lengths_of(places)
        return map(values.__getitem__, map(slice, starts.tolist(), stops.tolist()))

    @cached_property
    def _place(self) -> Any:
        if len(self.values) > MAX_TOKENS:
            return self._place_in_range
        return {value: place for place, value in enumerate(self.values)}.__getitem__

    def _place_in_range(self, value: Any) -> int:
        return self.values.index(operator.index(value))

    def numbers_at(self, places: Inputs) -> Any:
        """The values at these places: integers if the slot has digits, and objects otherwise."""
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

    @cached_property
    def _powers(self) -> Inputs:
        """What each digit is worth, in the order in which they are written."""
        rising = self.base ** np.arange(self.digits or 1)
        return rising if self.reverse else rising[::-1]

    def spell(self, places: Inputs) -> Inputs:
        """`(row, token)`: indices into `symbols`."""
        count, width = places.shape
        spelled = places[..., None]  # (row, value, token)
        if self.digits:
            # NumPy divides fastest by one number at a time, and has no such way for a remainder.
            numbers = self.numbers_at(places.T)
            highs = np.stack([numbers // power for power in self._powers], 1)
            spelled = (highs - highs // self.base * self.base).transpose(2, 0, 1)
        if self.separator:  # One goes before every value, and the first is then cut off.
            spelled = np.dstack([np.full_like(places, len(self.symbols) - 1), spelled])
        if self.varies:
            spelled = np.where(places[..., None] == PAD, PAD, spelled)
        tokens = spelled.reshape(count, width * spelled.shape[2])
        return tokens[:, 1:] if self.separator else tokens

    def read(self, labels: Sequence[str]) -> Any:
        """The value that tokens spell. Raises `ValueError` where they spell none."""
        symbols = np.array([self.symbols.index(label) for label in labels], np.int64)
        if self.separator and len(symbols):
            mark = len(self.symbols) - 1
            groups = np.append(mark, symbols).reshape(-1, 1 + (self.digits or 1))
            symbols = groups[:, 1:].flatten()
            if (groups[:, 0] != mark).any() or (symbols == mark).any():
                raise ValueError
        if self.digits:
            values = (symbols.reshape(-1, self.digits) @ self._powers).tolist()
        else:
            values = [self.values[symbol] for symbol in symbols]
        return values[0] if self.length is None else values

    # Codes

    @cached_property
    def choices(self) -> list[int]:
        """How many codes each of its values can have."""
        used = range(self.width) if self.distinct else [0] * self.width
        return [len(self.values) - count for count in used]

    @cached_property
    def _sizes(self) -> list[int]:
        """How many lists there are of each length."""
        of_length = [1, *itertools.accumulate(self.choices, operator.mul)]
        return [of_length[length] for length in self.lengths]

    @property
    def size(self) -> int:
        return sum(self._sizes)

    def numbered(self, numbers: Inputs) -> Inputs:
        """The codes of the values with these numbers. Shorter lists come first."""
        starts = np.cumsum([0, *self._sizes])
        codes = np.full((len(numbers), self.width), PAD)
        which = np.searchsorted(starts, numbers, side="right") - 1
        for index in np.unique(which):
            rows, choices = which == index, self.choices[: self.lengths[index]]
            strides = [math.prod(choices[column + 1 :]) for column in range(len(choices))]
            codes[rows, : len(choices)] = (numbers[rows, None] - starts[index]) // strides % choices
        return codes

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
        return np.where(codes == PAD, PAD, places)


def span_of(lengths: Sequence[int]) -> str:
    """Such as `5`, `1 to 16` or `2, 4, … 20`."""
    if len(lengths) > 2 and lengths[1] - lengths[0] > 1:
        return f"{lengths[0]}, {lengths[1]}, … {lengths[-1]}"
    joiner = " or " if len(lengths) == 2 else " to "
    return joiner.join(map(str, dict.fromkeys([lengths[0], lengths[-1]])))
