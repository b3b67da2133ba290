"""The parts of a stack: whatever writes to the residual stream."""

from dataclasses import dataclass

from torch import Tensor

from pellucid.interp.naming import split
from pellucid.layers.block import Block
from pellucid.layers.linear import linear
from pellucid.models.stack import Stack


@dataclass(frozen=True)
class Part:
    name: str
    """Such as `embed`, `head 0.2`, `ssm 1` or `mlp 1`."""
    site: str
    head: int | None = None

    def write(self, stack: Stack, value: Tensor) -> Tensor:
        """What the part adds to the stream, given its site's activation."""
        if self.head is None:
            return value
        attn = blocks(stack)[split(self.site)[0] or 0].attn
        assert attn is not None
        weight = attn.W_o.weight.unflatten(1, (attn.num_heads, -1))[:, self.head]
        return linear(value[..., self.head, :], weight)


def parts(stack: Stack, embeddings: bool = True) -> list[Part]:
    """In the order in which they write."""
    tables = ["embed"] if stack.pos_embed is None else ["embed", "pos_embed"]
    found = [Part(name, name) for name in tables if embeddings]
    for layer, block in enumerate(blocks(stack)):
        if block.attn is None:
            found.append(Part(f"ssm {layer}", f"blocks.{layer}.ssm_out"))
        else:
            site = f"blocks.{layer}.attn.z"
            found += [Part(f"head {layer}.{h}", site, h) for h in range(block.attn.num_heads)]
        if block.mlp is not None:
            found.append(Part(f"mlp {layer}", f"blocks.{layer}.mlp_out"))
    return found


def blocks(stack: Stack) -> list[Block]:
    return [block for block in stack.blocks if isinstance(block, Block)]
