"""A stack's weights in TransformerLens's names and orientation."""

from collections.abc import Iterator, Mapping

from torch import Tensor

from pellucid.interp.activations import shape_table
from pellucid.interp.edited import EditedModel, ModelLike
from pellucid.interp.labelled import Labelled
from pellucid.interp.naming import find, split, stacked
from pellucid.interp.parts import blocks
from pellucid.layers import MLP, Block, GRUMixer, MambaMixer, MultiHeadAttention, Norm
from pellucid.models.stack import Stack

_View = tuple[str, Tensor | None, str]


class Weights(Mapping[str, Labelled]):
    """Weights that multiply from the right, such as `blocks.0.attn.W_Q`: `(head, d_model, d_head)`.

    Each look-up is a fresh view of the parameter, so none goes stale, and writing to it changes
    the model. A short name such as `W_Q` gives a copy of all its layers, stacked.
    """

    def __init__(self, model: ModelLike) -> None:
        self._subject = EditedModel.of(model)
        self._stack = self._subject.require_stack("viewing weights")

    def __getitem__(self, name: str) -> Labelled:
        if name in (nearby := self._views(split(name)[0])):
            return nearby[name]
        views = self._views()
        found = {whole: views[whole] for whole in find(name, views, "weight")}
        if len(found) == 1 and any(map(str.isdecimal, name.split("."))):
            return next(iter(found.values()))
        return stacked(found, name, name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._views(split(name)[0])

    def __iter__(self) -> Iterator[str]:
        return iter(self._views())

    def __len__(self) -> int:
        return len(self._views())

    def __repr__(self) -> str:
        return "\n".join(map(repr, self._views().values()))

    def _repr_html_(self) -> str:
        return shape_table({name: view.shape for name, view in self._views().items()})._repr_html_()

    def _views(self, only: int | None = None) -> dict[str, Labelled]:
        """`only` leaves out the other layers, so that a look-up takes no longer in a deep model."""
        names = {"token": self._subject.vocabulary, "output": self._subject.output_vocabulary}
        return {
            name: Labelled(tensor.detach(), tuple(axes.split()), names, name)
            for name, tensor, axes in _stack_views(self._stack, only)
            if tensor is not None
        }


def _stack_views(stack: Stack, only: int | None) -> Iterator[_View]:
    yield "embed.W_E", stack.embed.weight, "token d_model"
    if stack.pos_embed is not None:
        yield "pos_embed.W_pos", stack.pos_embed.weight, "position d_model"
    for layer, block in enumerate(blocks(stack)):
        if only in (None, layer):
            for name, tensor, axes in _block_views(block):
                yield f"blocks.{layer}.{name}", tensor, axes
    yield from _norm_views("ln_final", stack.ln_final)
    yield "unembed.W_U", stack.unembed.weight.T, "d_model output"
    yield "unembed.b_U", stack.unembed.bias, "output"


def _block_views(block: Block) -> Iterator[_View]:
    yield from _norm_views("ln1", block.ln1)
    if block.attn is not None:
        yield from _attention_views(block.attn)
    if isinstance(gru := block.ssm, GRUMixer):
        for name, layer in (("update", gru.W_update), ("in", gru.W_in), ("gate", gru.W_gate)):
            yield f"ssm.W_{name}", layer.weight.T, "d_model channel"
            yield f"ssm.b_{name}", layer.bias, "channel"
        yield "ssm.W_out", gru.W_out.weight.T, "channel d_model"
    if isinstance(block.ssm, MambaMixer):
        yield "ssm.W_in", block.ssm.W_in.weight.T, "d_model channel"
        yield "ssm.W_gate", block.ssm.W_gate.weight.T, "d_model channel"
        yield "ssm.conv", block.ssm.conv.weight[:, 0], "channel offset"
        yield "ssm.A_log", block.ssm.A_log, "channel state"
        yield "ssm.D", block.ssm.D, "channel"
        yield "ssm.W_out", block.ssm.W_out.weight.T, "channel d_model"
    yield from _norm_views("ln2", block.ln2)
    if isinstance(mlp := block.mlp, MLP):
        # In a gated MLP, TransformerLens's W_gate feeds the activation, and W_in multiplies it.
        gate, inner = (None, mlp.W_in) if mlp.W_up is None else (mlp.W_in, mlp.W_up)
        if gate is not None:
            yield "mlp.W_gate", gate.weight.T, "d_model neuron"
            yield "mlp.b_gate", gate.bias, "neuron"
        yield "mlp.W_in", inner.weight.T, "d_model neuron"
        yield "mlp.b_in", inner.bias, "neuron"
        yield "mlp.W_out", mlp.W_out.weight.T, "neuron d_model"
        yield "mlp.b_out", mlp.W_out.bias, "d_model"


def _attention_views(attn: MultiHeadAttention) -> Iterator[_View]:
    by_head = (-1, attn.d_head)
    for kind, layer in {"Q": attn.W_q, "K": attn.W_k, "V": attn.W_v}.items():
        yield f"attn.W_{kind}", layer.weight.unflatten(0, by_head).mT, "head d_model d_head"
        if layer.bias is not None:
            yield f"attn.b_{kind}", layer.bias.view(by_head), "head d_head"
    yield "attn.W_O", attn.W_o.weight.T.unflatten(0, by_head), "head d_head d_model"
    yield "attn.b_O", attn.W_o.bias, "d_model"


def _norm_views(name: str, norm: Norm) -> Iterator[_View]:
    yield f"{name}.w", norm.weight, "d_model"
    yield f"{name}.b", norm.bias, "d_model"
