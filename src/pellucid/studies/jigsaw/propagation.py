"""Passing beliefs about places between likely neighbours, until they agree."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pellucid.core.taps import NO_TAP, Tap
from pellucid.studies.jigsaw.geometry import neighbour_places

BELIEFS = "batch patch place"

DAMPING = 0.4
SINKHORN_STEPS = 2
# These two keep every product far above the subnormal range, where a CPU is many times slower.
LEAST_LOG = -30.0
LEAST_SUPPORT = 1e-9


class Propagation(nn.Module):
    """Loopy belief propagation on the grid, differentiable, with four learned strengths.

    Each place is a variable whose value is a patch. A place favours the patches that fit against
    whatever its four neighbours probably hold, and Sinkhorn steps share the patches out so that
    each is used once. Sites: `N.beliefs`, the log-probabilities after round N.
    """

    beside: Tensor
    on_border: Tensor

    def __init__(self, across: int) -> None:
        super().__init__()
        self.strengths = nn.Parameter(torch.tensor([0.5, 0.5, 0.5, 1.0]))
        beside = F.one_hot(neighbour_places(across)).float().mT
        self.register_buffer("beside", beside[:, :-1].contiguous(), persistent=False)
        self.register_buffer("on_border", beside[:, -1].contiguous(), persistent=False)

    def forward(self, guess: Tensor, neighbours: Tensor, rounds: int, tap: Tap = NO_TAP) -> Tensor:
        """Refine `guess`, `(batch, patch, place)`, given the seam scorer's `neighbours`."""
        of_seams, of_guess, of_borders, of_messages = self.strengths
        seams, borders = neighbours[..., :-1], neighbours[..., -1]
        fit = _exp(of_seams * (seams + _turned(seams).mT))
        prior = of_guess * guess + of_borders * borders.mT @ self.on_border
        # Beyond the border nothing objects to any patch.
        silence = self.on_border[:, None] + LEAST_SUPPORT

        beliefs, messages, crowding = prior, torch.zeros_like(fit), torch.zeros_like(guess[..., :1])
        for index in range(rounds):
            # What a place tells a neighbour leaves out what it heard from that neighbour.
            told = _exp((beliefs[:, None] - _turned(messages)).log_softmax(-2))
            heard = (fit @ told @ self.beside + silence).log()
            messages = heard.lerp(messages, DAMPING) if index else heard
            beliefs = prior + of_messages * messages.sum(1)
            for _ in range(SINKHORN_STEPS):
                crowding = crowding + (beliefs - crowding).log_softmax(-2).logsumexp(-1, True)
            beliefs = tap(f"{index}.beliefs", (beliefs - crowding).log_softmax(-2), BELIEFS)
        return beliefs.log_softmax(-1)


def _turned(by_side: Tensor) -> Tensor:
    return by_side.roll(2, 1)


def _exp(log_probability: Tensor) -> Tensor:
    return log_probability.clamp(min=LEAST_LOG).exp()
