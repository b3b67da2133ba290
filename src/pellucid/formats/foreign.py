"""What every format's reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from pellucid.models.stack import StackSettings

NO_STUDY = "imported"


@dataclass(frozen=True)
class ForeignModel:
    """Someone else's model, in Pellucid's terms."""

    study: str
    settings: Mapping[str, Mapping[str, Any]]
    weights: Mapping[str, Tensor]
    attachments: Mapping[str, str] = field(default_factory=dict)
    """The text of each file that its task needs, by name."""

    @classmethod
    def bare(cls, settings: StackSettings, weights: Mapping[str, Tensor]) -> Self:
        """A stack with no task."""
        task = {
            "tokens": len(weights["embed.weight"]),
            "outputs": len(weights["unembed.weight"]),
            "context": settings.context,
        }
        return cls(NO_STUDY, {"task": task, "model": settings.model_dump()}, weights)
