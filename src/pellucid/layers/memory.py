"""What lets a causal model go on from where it stopped."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.run import same_weights


@dataclass
class Memory:
    """Belongs to the caller, who passes it with each new stretch of the same sequences."""

    length: int = 0
    """How many positions a stack has read."""
    kept: dict[nn.Module, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """Attention's keys and values; Mamba's last inputs to its convolution, and its state.
    A GRU has only the state."""

    def copy(self) -> "Memory":
        """A memory from which to try another continuation. It shares the tensors."""
        return Memory(self.length, dict(self.kept))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Memory":
        """New tensors for the same layers, or for their copies if the model is copied with it."""
        kept = {
            memo.get(id(layer), layer): (first.clone(), second.clone())
            for layer, (first, second) in self.kept.items()
        }
        return Memory(self.length, kept)

    def copy_for(self, layers: Sequence[nn.Module]) -> "Memory":
        """A copy for a model to go on from, even if pickling or copying has parted the two.

        Args:
            layers: The model's mixers, in order.
        """
        if not self.kept or not self.kept.keys().isdisjoint(layers):
            return self.copy()
        ours, theirs = (nn.ModuleList(group).state_dict() for group in (self.kept, layers))
        if not same_weights(ours, theirs):
            raise InputError("another model filled this Memory; give each model its own")
        return Memory(self.length, dict(zip(layers, self.kept.values(), strict=True)))
