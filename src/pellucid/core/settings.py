"""Validated, frozen settings, and options that arrive as text from the command line."""

import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from pellucid.core.errors import InputError, unknown


class Settings(BaseModel):
    """A small group of named values. State limits with `Field(ge=..., le=...)`.

    A stored run that lacks a field gets the field's default, so a new field's default must
    keep the old behaviour.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Build from outside values. `prefix` goes before a field's name in messages."""
        fields = cls.model_fields
        for name in values:
            if name not in fields:
                raise unknown("setting", prefix + name, (prefix + field for field in fields))
        typed = {name: _split(value, fields[name].annotation) for name, value in values.items()}
        try:
            return cls.model_validate(typed)
        except ValidationError as error:
            raise InputError(first_problem(error, prefix)) from None

    def replace(self, prefix: str = "", /, **changes: Any) -> Self:
        return self.parse({**self.model_dump(), **changes}, prefix)


def first_problem(error: ValidationError, prefix: str = "") -> str:
    """One line for the first thing that validation found."""
    problem = error.errors()[0]
    where = (prefix + ".".join(map(str, problem["loc"]))).rstrip(".")
    message = problem["msg"].removeprefix("Value error, ")
    if problem["loc"] and isinstance(problem["input"], str | int | float):
        message += f", not {str(problem['input'])[:40]}"
    return f"{where}: {message}" if where else message


def typed_options(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Check options against a function's keyword-only parameters, and convert their types.

    This is how a study adds an option to a command: it declares a keyword-only parameter.
    """
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    accepted = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
    typed = {}
    for name, value in options.items():
        if name not in accepted:
            raise unknown("option", _flag(name), map(_flag, accepted))
        try:
            typed[name] = TypeAdapter(accepted[name]).validate_python(_split(value, accepted[name]))
        except ValidationError as error:
            raise InputError(f"{_flag(name)}: {error.errors()[0]['msg']}") from None
    return typed


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _split(value: Any, annotation: Any) -> Any:
    """A tuple is typed as `1,2,3`."""
    if isinstance(value, str) and typing.get_origin(annotation) is tuple:
        return value.strip("[]()").replace(",", " ").split()
    return value
