"""Which place, and which patch, lies beside which. Places are numbered row by row."""

import torch
import torch.nn.functional as F
from torch import Tensor

SIDES = ("right", "lower", "left", "upper")
"""Opposite sides are two apart, so rolling this axis by two turns each side around."""


def neighbour_places(across: int) -> Tensor:
    """`(side, place)`: the place on that side, or `across**2` beyond the border."""
    count = across**2
    framed = F.pad(torch.arange(count).view(across, across), (1, 1, 1, 1), value=count)
    shifted = framed[1:-1, 2:], framed[2:, 1:-1], framed[1:-1, :-2], framed[:-2, 1:-1]
    return torch.stack(shifted).flatten(1)


def neighbour_patches(places: Tensor, across: int) -> Tensor:
    """`(batch, side, patch)`: the patch on that side, or `across**2` beyond the border.

    `places` is `(batch, patch)`, a permutation for each puzzle.
    """
    occupants = F.pad(places.argsort(-1), (0, 1), value=across**2)
    wanted = neighbour_places(across).to(places.device)[:, places].transpose(0, 1)
    return occupants.gather(1, wanted.flatten(1)).view_as(wanted)


def place_name(place: int, across: int) -> str:
    return f"row {place // across + 1}, column {place % across + 1}"
