"""What is known of each architecture: its `config.json`, and its names for a stack's parts.

A subclass has a field for each size, with Transformers' own default.
"""

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, PositiveInt

from pellucid.models.stack import StackSettings

SILU = ("silu", "swish")
ATTENTION = {f"attn.W_{letter}": f"{letter}_proj" for letter in "qkvo"}
GATED_MLP = {"W_in": "gate_proj", "W_up": "up_proj", "W_out": "down_proj"}
_NUMBER = re.compile(r"\b\d+\b")


def under(ours: str, theirs: str, names: Mapping[str, str]) -> dict[str, str]:
    """A table of names, with a prefix on each side."""
    return {ours + one: theirs + other for one, other in names.items()}


class Architecture(BaseModel):
    model_config = ConfigDict(extra="allow", populate_by_name=True)

    model_type: ClassVar[str]
    classes: ClassVar[tuple[str, str]]
    """Transformers' class with the output layer, and that without."""
    body: ClassVar[str]
    """What comes before the name of every weight but the output layer's."""
    names: ClassVar[dict[str, str]]
    """Theirs for each of our parts. A number stands as `{}`."""
    only: ClassVar[dict[str, tuple[Any, ...]]]
    """Options of which a stack can follow only these values. The first is the default."""

    vocab_size: PositiveInt
    tie_word_embeddings: bool = True

    @abstractmethod
    def stack(self) -> dict[str, Any]:
        """The settings of the stack that computes what this model does."""

    @classmethod
    @abstractmethod
    def like(cls, s: StackSettings) -> Self:
        """The reverse of `stack`, for settings that this architecture can have."""

    def unfollowed(self) -> dict[str, Any]:
        """The options that are set to something that no stack computes."""
        given = self.model_dump()
        return {
            x: given[x] for x, usual in self.only.items() if given.get(x, usual[0]) not in usual
        }

    def is_transposed(self, name: str) -> bool:
        """Whether their weight of this name multiplies from the right."""
        return False

    def lacks(self, name: str) -> bool:
        """Whether they have no such bias, where a stack has one. It is then zero."""
        return name == "lm_head.bias"

    def layout(self, ours: Iterable[str]) -> dict[str, list[str]]:
        """Each of their weights, and those of ours that make it up, one under another."""
        layout: dict[str, list[str]] = {}
        for name in ours:
            part = name.removesuffix(".weight").removesuffix(".bias")
            template = self.names[_NUMBER.sub("{}", part)]
            theirs = template.format(*_NUMBER.findall(part)) + name.removeprefix(part)
            layout.setdefault(theirs, []).append(name)
        return layout
