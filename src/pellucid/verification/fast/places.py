"""The first layer, from tables. It sees only *places*: pairs of a position and a token."""

from collections.abc import Callable
from typing import TypeAlias

import torch.nn.functional as F
from torch import Tensor

from pellucid.kernels.traces.recording import Value
from pellucid.models.stack import Stack
from pellucid.verification.fast.rounded import UNIT, Affine, Rounded, eps_of, exactly

Read: TypeAlias = Callable[[Affine, int, Value | None], Rounded]
"""How a mixer reads its input: through a map, at so many last positions, into any given value."""


class Places:
    """The residual stream before the first layer, at every place, in float64."""

    def __init__(self, model: Stack, context: int) -> None:
        self.context = context
        stream = model.embed.weight.expand(context, -1, -1)
        if model.pos_embed is not None:
            stream = stream + model.pos_embed.weight[:context, None]
        self.stream = stream.flatten(0, 1)
        """`(place, d_model)`, where a place is `position × tokens + token`."""
        if model.ln_final.kind == "layer":
            self.stream = self.stream - self.stream.mean(1, keepdim=True)
        self.normalized = self.stream
        if (eps := eps_of(model.ln_final)) is not None:
            self.normalized = F.rms_norm(self.stream, self.stream.shape[1:], eps=eps)
        self._tables: dict[Tensor, Tensor] = {}

    def embedded(self, places: Value) -> Rounded:
        return self._looked_up(places, self.stream, 1, None)

    def reader(self, places: Value) -> Read:
        def read(affine: Affine, count: int, out: Value | None) -> Rounded:
            if affine.weights not in self._tables:
                self._tables[affine.weights] = exactly(affine.weights, self.normalized)
            table = self._tables[affine.weights]
            return self._looked_up(places[-count:], table, len(affine.gain), out)

        return read

    def _looked_up(self, places: Value, table: Tensor, groups: int, out: Value | None) -> Rounded:
        """The only error is that of storing the table in the machine's precision."""
        exact = places.recorder.constant(0.0).expand((len(places), groups))
        return Rounded(places.look_up(table, out), exact).and_rounded(UNIT)
