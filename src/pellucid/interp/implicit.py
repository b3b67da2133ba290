"""Mamba's implicit attention (Ali, Zimerman and Wolf 2024)."""

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.prompts import BUDGET, PromptsLike, rows_at_once
from pellucid.interp.edited import EditedModel, ModelLike, pass_bytes
from pellucid.interp.labelled import Labelled, resolve
from pellucid.interp.parts import blocks


@torch.no_grad()
def implicit_attention(
    model: ModelLike,
    prompts: PromptsLike,
    layer: int,
    channel: int | None = None,
    *,
    budget: float = BUDGET,
) -> Labelled:
    """`(batch, query, key)`: how much of each position's input a Mamba layer's scan passes on.

    A channel's `ssm.y` is exactly its matrix times its `ssm.post_conv`. Without a `channel`,
    this is the mean magnitude over all of them.
    """
    subject = EditedModel.of(model)
    layers = blocks(subject.require_stack("implicit attention"))
    mixers = {index: block.ssm for index, block in enumerate(layers) if block.ssm is not None}
    if layer not in mixers:
        raise InputError(f"layer {layer} is not Mamba; the layers that are: {list(mixers)}")
    A, D, given = mixers[layer].A, mixers[layer].D, subject.prompts(prompts)
    channels = resolve(slice(None) if channel is None else [channel], "channel", len(D))
    known, length = subject.survey(given.longest), given.longest.length
    sites = [f"blocks.{layer}.ssm.{name}" for name in ("delta", "B", "C", "state")]
    reserved = len(given) * length**2 * D.element_size()
    size = rows_at_once(budget, reserved, pass_bytes(known, sites), length)
    result = D.new_full((len(given), length, length), torch.nan)
    for chunk in given.chunks(size):
        values = subject.read(chunk, sites[:3])
        delta, B, C = (values[site] for site in sites[:3])
        weights = _weights(delta[..., channels], B, C, A[channels], D[channels], channel is None)
        result[chunk.rows, : chunk.length, : chunk.length] = weights
    which = "all channels" if channel is None else f"channel {channel}"
    title = f"Implicit attention of layer {layer}, {which}"
    return Labelled(result, ("batch", "query", "key"), subject.names(given), title)


def _weights(delta: Tensor, B: Tensor, C: Tensor, A: Tensor, D: Tensor, unsigned: bool) -> Tensor:
    """The scan, with a state of its own for each key's input."""
    batch, length, _ = delta.shape
    remains = delta[..., None] * B[:, :, None]  # (batch, key, channel, state)
    weights = delta.new_zeros(batch, length, length)
    for query in range(length):
        remains[:, :query] *= (delta[:, query, None, :, None] * A).exp()
        row = torch.einsum("bkcn,bn->bkc", remains[:, : query + 1], C[:, query])
        row[:, query] += D
        weights[:, query, : query + 1] = (row.abs() if unsigned else row).mean(-1)
    return weights
