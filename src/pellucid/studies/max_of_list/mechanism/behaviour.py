"""What a model does, which is all that the rules are ever compared with."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pellucid.core.taps import NO_TAP, Cache
from pellucid.core.task import Inputs
from pellucid.models.stack import Stack
from pellucid.studies.max_of_list.task import MaxTask

_BATCH = 1024


@dataclass(frozen=True)
class Behaviour:
    """What the model did on some prompts, followed by its own answer."""

    tokens: Tensor
    logits: Tensor
    """Centred, since adding the same to every logit changes nothing."""
    patterns: dict[str, Tensor]

    def __getitem__(self, rows: Tensor | slice) -> "Behaviour":
        patterns = {name: pattern[rows] for name, pattern in self.patterns.items()}
        return Behaviour(self.tokens[rows], self.logits[rows], patterns)

    def agrees(self, logits: Tensor) -> Tensor:
        return (logits.argmax(-1) == self.logits.argmax(-1)).all(-1)

    def lead(self, logits: Tensor) -> Tensor:
        """How far these logits put the model's answer ahead of its best rival."""
        answer = self.logits.argmax(-1, keepdim=True)
        return logits.gather(-1, answer)[..., 0] - logits.scatter(-1, answer, -torch.inf).amax(-1)

    def explained(self, logits: Tensor) -> Tensor:
        """The share of the variance of the model's logits, over inputs, that these explain."""
        error = logits - logits.mean(-1, keepdim=True) - self.logits
        return 1 - error.square().mean() / self.logits.var(0, correction=0).mean().clamp(1e-12)


def observe(model: Stack, task: MaxTask, lists: Inputs, attention: bool = False) -> Behaviour:
    """The second digit is asked for after the model's own first, not after the right one."""
    tokens, logits, caches = [], [], []
    for start in range(0, len(lists), _BATCH):
        tokens.append(task.generate(model, lists[start : start + _BATCH], task.digits - 1))
        caches.append(Cache("*.pattern"))
        tap, last = (caches[-1], None) if attention else (NO_TAP, task.digits)
        logits.append(model(tokens[-1], tap=tap, last=last)[:, -task.digits :])
    patterns = {
        f"{layer}.{head}": pattern
        for layer, site in enumerate(caches[0].values)
        for head, pattern in enumerate(torch.cat([cache[site] for cache in caches]).unbind(1))
    }
    joined = torch.cat(logits)
    return Behaviour(torch.cat(tokens), joined - joined.mean(-1, keepdim=True), patterns)
