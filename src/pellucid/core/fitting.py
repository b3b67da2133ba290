"""The one small loop that fits probes, subspaces and programs. Models go through `training`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

Data = TypeVar("Data")


@torch.no_grad()
def fit(
    weights: Sequence[Tensor],
    loss_of: Callable[[Data], Tensor],
    batches: Iterable[tuple[Data, float]],
    rate: float,
    betas: tuple[float, float] = (0.9, 0.99),
    epsilon: float = 1e-8,
) -> None:
    """Adam, in place. It is written out, as importing PyTorch's takes longer than a small fit.

    Args:
        weights: The tensors to change.
        loss_of: Gives a batch's loss.
        batches: Each batch, with the share of the whole fit that came before it.
        rate: The first learning rate, which falls to zero.
        betas: How slowly the means of the gradient and of its square move.
        epsilon: Gradients smaller than this move a weight by less than the rate.
    """
    moments = [(torch.zeros_like(weight), torch.zeros_like(weight)) for weight in weights]
    for weight in weights:
        weight.requires_grad_()
    for step, (batch, done) in enumerate(batches, 1):
        with torch.enable_grad():
            gradients = torch.autograd.grad(loss_of(batch), weights, materialize_grads=True)
        # The first mean starts from zero and is not corrected for that, which is a warm-up.
        size = rate * (1 - done) * (1 - betas[1] ** step) ** 0.5
        for weight, gradient, (mean, square) in zip(weights, gradients, moments, strict=True):
            mean.lerp_(gradient, 1 - betas[0])
            square.mul_(betas[1]).addcmul_(gradient, gradient, value=1 - betas[1])
            weight.addcdiv_(mean, square.sqrt().add_(epsilon), value=-size)
    for weight in weights:
        weight.requires_grad_(False)
