"""The layers that every model is built from."""

from pellucid.layers.attention import MultiHeadAttention
from pellucid.layers.block import Block, Norm
from pellucid.layers.gru import GRUMixer
from pellucid.layers.linear import Linear
from pellucid.layers.mamba import MambaMixer
from pellucid.layers.memory import Memory
from pellucid.layers.mlp import MLP, Experts

__all__ = [
    "MLP",
    "Block",
    "Experts",
    "GRUMixer",
    "Linear",
    "MambaMixer",
    "Memory",
    "MultiHeadAttention",
    "Norm",
]
