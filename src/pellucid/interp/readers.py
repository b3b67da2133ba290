"""The directions of a stack's residual stream that anything after it reads."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pellucid.interp.edited import EditedModel
from pellucid.interp.naming import split
from pellucid.interp.parts import blocks
from pellucid.layers.block import Norm
from pellucid.models.guest import is_plain_stack
from pellucid.models.stack import Stack

STREAMS = ("resid_pre", "resid_mid", "resid_post")
_READ_AFTER = {"resid_pre": 0, "resid_mid": 1, "attn_out": 1, "ssm_out": 1}
_READ_AFTER |= {"resid_post": 2, "mlp_out": 2}
"""How many halves of its own block come before what reads each site."""
_WRITERS = ("W_o", "W_out")
_FAINTEST = 1e-4


@torch.no_grad()
def read_directions(subject: EditedModel, site: str, like: Tensor) -> Tensor:
    """An orthonormal basis `(feature, direction)`. Where the weights do not say, it is complete.

    Args:
        subject: The model.
        site: The site's whole name.
        like: One of its activations.
    """
    everything = torch.eye(like.shape[-1], device=like.device)
    layer, kind = split(site)
    stack = subject.stack
    if not (stack and is_plain_stack(stack)) or layer is None or kind not in _READ_AFTER:
        return everything
    gram = torch.zeros(everything.shape, dtype=torch.float64)  # On the CPU: a Mac's GPU has none.
    for matrix in _readers(stack, 2 * layer + _READ_AFTER[kind]):
        # Each row counts alike, so that large weights do not hide small ones.
        rows = nn.functional.normalize(matrix.cpu().double(), dim=1)
        gram += rows.T @ rows
    strengths, directions = torch.linalg.eigh(gram)
    is_read = strengths > _FAINTEST**2 * strengths.max()
    return directions[:, is_read].to(everything) if is_read.any() else everything


def _readers(stack: Stack, first_half: int) -> Iterator[Tensor]:
    """The matrices `(output, d_model)` that read the stream from this half of a block on."""
    halves: list[tuple[Norm, nn.Module | None]] = []
    for block in blocks(stack):
        halves += [(block.ln1, block.attn or block.ssm), (block.ln2, block.mlp)]
    for norm, part in [*halves[first_half:], (stack.ln_final, stack.unembed)]:
        for name, layer in part.named_modules() if part else ():
            is_reader = isinstance(layer, nn.Linear) and not name.endswith(_WRITERS)
            if is_reader and layer.in_features == stack.settings.d_model:
                matrix = layer.weight if norm.weight is None else layer.weight * norm.weight
                yield matrix - matrix.mean(1, keepdim=True) if norm.kind == "layer" else matrix
