"""The layers that every model is built from."""

from pellucid.layers.attention import MultiHeadAttention
from pellucid.layers.block import MLP, Block, Norm

__all__ = ["MLP", "Block", "MultiHeadAttention", "Norm"]
