"""Tables of tokens in which related tokens share what they learn."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from pellucid.layers.tracing import is_transformed


class _SumOfParts(nn.Module):
    """Maps rows `(part, d_model)` to `(token, d_model)`: a fixed 0/1 matrix, kept sparse."""

    members: Tensor
    starts: Tensor

    def __init__(self, parts: Sequence[Sequence[str]]) -> None:
        super().__init__()
        names = sorted({name for own in parts for name in own})
        self.rows = {name: row for row, name in enumerate(names)}
        members = torch.tensor([self.rows[name] for own in parts for name in own])
        starts = torch.tensor([0, *map(len, parts[:-1])]).cumsum(0)
        self.register_buffer("members", members, persistent=False)
        self.register_buffer("starts", starts, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        if is_transformed():  # `embedding_bag` has no forward-mode derivative.
            places = torch.arange(len(self.members), device=rows.device)
            owners = torch.bucketize(places, self.starts, right=True) - 1
            table = rows.new_zeros(len(self.starts), rows.shape[1])
            return table.index_add(0, owners, rows[self.members])
        return F.embedding_bag(self.members, rows, self.starts, mode="sum")


def compose(table: nn.Embedding | nn.Linear, parts: Sequence[Sequence[str]], std: float) -> Any:
    """Make each token's row of `table.weight` the sum of a learned row for each of its parts.

    `table.weight` still reads as a plain `(token, d_model)` table. What is trained and stored is
    `table.parametrizations.weight.original`, with a row for each part, in the order of their names.

    Args:
        table: An embedding or unembedding, which is changed in place.
        parts: For each token, the names of its parts, such as `["from e2", "to e4"]`.
        std: The initial spread of the row of a token with the average number of parts.

    Returns:
        The module that holds the parts' rows, as `original`.
    """
    total = _SumOfParts(parts)
    parts_per_token = sum(map(len, parts)) / len(parts)
    rows = torch.randn(len(total.rows), table.weight.shape[1]) * std / parts_per_token**0.5
    table.weight = nn.Parameter(rows)
    # `unsafe` only allows the table to have another shape than the rows that it is made from.
    parametrize.register_parametrization(table, "weight", total, unsafe=True)
    return table.get_submodule("parametrizations.weight")
