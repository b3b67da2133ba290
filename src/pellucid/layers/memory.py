"""What lets a causal model go on from where it stopped."""

from dataclasses import dataclass, field

from torch import Tensor, nn


@dataclass
class Memory:
    """Belongs to the caller, who passes it with each new stretch of the same sequences."""

    length: int = 0
    """How many positions a stack has read."""
    kept: dict[nn.Module, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """Attention's keys and values; Mamba's last inputs to its convolution, and its state."""

    def copy(self) -> "Memory":
        """A memory from which to try another continuation. It shares the tensors."""
        return Memory(self.length, dict(self.kept))
