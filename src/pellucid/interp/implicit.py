"""Mamba's implicit attention (Ali, Zimerman and Wolf 2024)."""

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.prompts import BUDGET, PromptsLike, rows_at_once
from pellucid.interp.edited import EditedModel, ModelLike, pass_bytes
from pellucid.interp.labelled import Labelled, resolve
from pellucid.interp.parts import blocks
from pellucid.layers import MambaMixer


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

    A channel's `ssm.y` is exactly its matrix times its `ssm.post_conv`, or in a GRU its
    `ssm.value`. Without a `channel`, this is the mean magnitude over all of them.

    Args:
        model: A run, a stack or an edited stack.
        prompts: What the model reads.
        layer: The number of a Mamba or GRU layer.
        channel: One of its channels, or None for all.
        budget: The bytes that it may use. Prompts are run in chunks that fit.
    """
    subject = EditedModel.of(model)
    layers = blocks(subject.require_stack("implicit attention"))
    mixers = {index: block.ssm for index, block in enumerate(layers) if block.ssm is not None}
    if layer not in mixers:
        raise InputError(
            f"layer {layer} is not Mamba or a GRU; the layers that are: {list(mixers)}"
        )
    mixer, given = mixers[layer], subject.prompts(prompts)
    W_out = mixer.W_out.weight
    channels = resolve(slice(None) if channel is None else [channel], "channel", W_out.shape[1])
    known, length = subject.survey(given.longest), given.longest.length
    # The last site is not read, but is as large as what is worked on.
    names = ("delta", "B", "C", "state") if isinstance(mixer, MambaMixer) else ("update", "y")
    sites = [f"blocks.{layer}.ssm.{name}" for name in names]
    reserved = len(given) * length**2 * W_out.element_size()
    size = rows_at_once(budget, reserved, pass_bytes(known, sites), length)
    result = W_out.new_full((len(given), length, length), torch.nan)
    for chunk in given.chunks(size):
        values = subject.read(chunk, sites[:-1])
        if isinstance(mixer, MambaMixer):
            delta, B, C = (values[site] for site in sites[:-1])
            A, D = mixer.A[channels], mixer.D[channels]
            weights = _weights(delta[..., channels], B, C, A, D, channel is None)
        else:
            weights = _gru_weights(values[sites[0]][..., channels])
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


def _gru_weights(update: Tensor) -> Tensor:
    """The share of each key's value that is still held, as a mean over the channels."""
    batch, length, _ = update.shape
    remains = update.clone()  # (batch, key, channel)
    weights = update.new_zeros(batch, length, length)
    for query in range(length):
        remains[:, :query] *= 1 - update[:, query, None]
        weights[:, query, : query + 1] = remains[:, : query + 1].mean(-1)
    return weights
