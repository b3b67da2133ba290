"""AdamW, optionally with Muon on the hidden matrices, and the learning-rate schedule.

The state is a flat dict of tensors, so that it goes straight into a safetensors file.
"""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from pellucid.core.recipe import TrainSettings


def schedule(settings: TrainSettings, step: int) -> float:
    """The share of the peak learning rate at a step of an attempt, counted from 0."""
    start, stop = settings.cycle_at(step)
    step, steps = step - start, stop - start
    rise = min(1.0, (step + 1) / max(1.0, settings.warmup * steps))
    fallen = max(0.0, (step / steps - settings.hold) / (1 - settings.hold))
    falls = {"constant": 1.0, "linear": 1 - fallen, "cosine": (1 + math.cos(math.pi * fallen)) / 2}
    return rise * falls[settings.schedule]


def orthogonalize(matrices: Tensor) -> Tensor:
    """Push each matrix's singular values towards 1, by Muon's five Newton-Schulz steps."""
    a, b, c = 3.4445, -4.7750, 2.0315
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)
    if x.is_cuda:  # On many CPUs, bfloat16 products are several times slower than float32.
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).to(matrices.dtype)


def hidden_matrices(model: nn.Module) -> set[str]:
    """The weights of linear and full convolution layers, but for those with `embed` in the name."""
    return {
        f"{name}.weight"
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)
        and getattr(layer, "groups", 1) == 1
        and "embed" not in name
    }


class Optimizer:
    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        self.settings = settings
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.muon = hidden_matrices(model) if settings.optimizer == "muon" else set()
        # Decay is for the weights of layers, not for gains, biases or a layer's own constants.
        self.decayed = {
            name
            for name, p in self.parameters.items()
            if p.ndim > 1 and name.endswith(("weight", "weight.original"))
        }
        self.state: dict[str, Tensor] = {}
        for name, parameter in self.parameters.items():
            self.state[f"mean.{name}"] = torch.zeros_like(parameter)
            if name not in self.muon:
                self.state[f"square.{name}"] = torch.zeros_like(parameter)
                self.state[f"count.{name}"] = torch.zeros((), device=parameter.device)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients at `rate` times the peak learning rates, and clear them."""
        gradients = {name: p.grad for name, p in self.parameters.items() if p.grad is not None}
        same_shape: dict[torch.Size, dict[str, Tensor]] = defaultdict(dict)
        same_decay: dict[float, dict[str, Tensor]] = defaultdict(dict)
        for name, gradient in gradients.items():
            if name in self.muon:
                same_shape[gradient.shape][name] = gradient
            else:
                same_decay[self.settings.weight_decay * (name in self.decayed)][name] = gradient
            self.parameters[name].grad = None
        for group in same_shape.values():
            self._muon(group, rate * self.settings.muon_lr)
        for decay, group in same_decay.items():
            self._adamw(group, rate * self.settings.lr, decay)

    def _muon(self, gradients: dict[str, Tensor], lr: float) -> None:
        """Matrices of one shape are orthogonalised together, which matters when they are small."""
        momentum = self.settings.momentum
        means = [self.state[f"mean.{name}"] for name in gradients]
        torch._foreach_lerp_(means, list(gradients.values()), 1 - momentum)
        nesterov = torch._foreach_lerp(list(gradients.values()), means, momentum)
        updates = orthogonalize(torch.stack(nesterov).flatten(2))
        scale = max(1.0, updates.shape[1] / updates.shape[2]) ** 0.5
        weights: list[Tensor] = [self.parameters[name] for name in gradients]
        torch._foreach_mul_(weights, 1 - lr * self.settings.weight_decay)
        steps = updates.reshape(-1, *weights[0].shape).contiguous().unbind()
        torch._foreach_add_(weights, steps, alpha=-lr * scale)

    def _adamw(self, gradients: dict[str, Tensor], lr: float, decay: float) -> None:
        # The functional form, because constructing `torch.optim.AdamW` imports the compiler: 1 s.
        adamw(
            [self.parameters[name] for name in gradients],
            list(gradients.values()),
            [self.state[f"mean.{name}"] for name in gradients],
            [self.state[f"square.{name}"] for name in gradients],
            [],
            [self.state[f"count.{name}"] for name in gradients],
            fused=True,
            amsgrad=False,
            beta1=self.settings.beta1,
            beta2=self.settings.beta2,
            lr=lr,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )
