"""What every format's reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class ForeignModel:
    """Someone else's model, in Pellucid's terms."""

    study: str
    settings: Mapping[str, Mapping[str, Any]]
    weights: Mapping[str, Tensor]
