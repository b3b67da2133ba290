"""A circuit as a model of its own, in which every cut edge carries its mean."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.prompts import PAD
from pellucid.models.circuit.graph import Graph, Mask
from pellucid.models.circuit.passes import Baseline, Pass
from pellucid.models.guest import Derived, device_of, evaluating, is_plain_stack
from pellucid.models.stack import room_of


class CircuitModel(nn.Module, Derived):
    """Maps tokens to logits as its stack does, whose weights it shares.

    Args:
        graph: The stack.
        mask: The edges that are kept.
        means: What the others carry, at each position.
    """

    def __init__(self, graph: Graph, mask: Mask, means: Baseline) -> None:
        super().__init__()
        self.training = False
        self.stack = graph.stack
        self.graph = graph
        self.mask = mask
        # Buffers follow the module to another precision or device, and count in its hash.
        self.register_buffer("kept", torch.from_numpy(mask))
        for site, mean in means.items():
            self.register_buffer(_buffer_name(site), mean)

    @property
    def causal(self) -> bool:
        return is_plain_stack(self.stack)

    @property
    def means(self) -> dict[str, Tensor]:
        """Each site's mean, `(1, position, ...)`."""
        return {site: self.get_buffer(_buffer_name(site)) for site in self.graph.sites}

    def fixed_part(self, stream: str, senders: Sequence[int], length: int) -> Tensor:
        """`(position, d_model)`: a receiver's input is this, plus what its `senders` write."""
        means = means_for(self.graph, self.means, length)
        fixed = means[stream][0]
        for node in (self.graph.nodes[sender] for sender in senders):
            mean, attn = means[node.site][0], self.graph.blocks[node.layer].attn
            if node.kind == "head" and attn is not None:
                mean = mean[:, node.head] @ attn.W_o.weight.split(attn.d_head, 1)[node.head].T
            fixed = fixed - mean
        return fixed

    def forward(self, tokens: Tensor, *, last: int | None = None) -> Tensor:
        """With `last`, the logits cover only that many final positions."""
        length = tokens.shape[1]
        if (tokens == PAD).any():
            raise InputError("a circuit reads no padding; give it prompts of one length at a time")
        if length > room_of(self.stack):
            raise InputError(
                f"{length} tokens are more than this model's {self.stack.context} positions; "
                "give fewer"
            )
        means = means_for(self.graph, self.means, length)
        with evaluating(self.stack):
            embedded = self.stack.embed(tokens.to(device_of(self.stack)))
            walk = Pass(self.graph, self.mask, embedded, means, last or length)
            return self.stack.read_out(walk.final_stream())


def means_for(graph: Graph, means: Baseline, length: int) -> Baseline:
    """Means for this many positions. Past those that were measured, the last one goes on."""
    known, device = means["embed"].shape[1], means["embed"].device
    if length <= known:
        return {site: mean[:, :length] for site, mean in means.items()}
    positions = torch.arange(length, device=device).clamp(max=known - 1)
    longer = {site: mean[:, positions] for site, mean in means.items()}
    if table := graph.stack.pos_embed:  # No edge carries a position, so each keeps its own.
        shift = (table.weight[:length] - table.weight[positions]).detach()
        longer |= {node.stream: longer[node.stream] + shift for node in graph.nodes[1:]}
    return longer


def _buffer_name(site: str) -> str:
    return "mean_" + site.replace(".", "_")
