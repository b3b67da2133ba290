"""Changes to a stack that keep its logits, so that it fits another library's architecture."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from pellucid.core.errors import InputError
from pellucid.core.large_weights import Uninitialised
from pellucid.core.run import Run
from pellucid.models.guest import is_plain_stack
from pellucid.models.stack import Stack, StackSettings

_SURE = 32.0
"""So large that its SiLU is itself, in float32."""


@dataclass(frozen=True)
class Draft:
    """A stack on its way out. Each change returns a new one, and leaves the run's model alone."""

    settings: StackSettings
    weights: Mapping[str, Tensor]
    notes: tuple[str, ...] = ()
    """A sentence for each way in which it is no longer the run's model."""

    @classmethod
    def of(cls, run: Run, library: str) -> Self:
        if not isinstance(model := run.model, Stack):
            raise InputError(
                f"{library} holds models of token sequences; this model's weights are in its "
                "run's weights.safetensors"
            )
        if not is_plain_stack(model):
            raise InputError(
                f"the model has a part of yours, which {library} cannot build; make its change in "
                "the weights"
            )
        if "gru" in model.settings.mixers:
            raise InputError(
                f"{library} has no layer like this model's GRU; its weights are in its run's "
                "weights.safetensors"
            )
        # By attribute, as a table that is built from parts is stored as those parts.
        weights = {x: t for x, t in model.state_dict().items() if ".parametrizations." not in x}
        weights["embed.weight"] = model.embed.weight
        weights["unembed.weight"] = model.unembed.weight
        if model.pos_embed is not None:
            weights["pos_embed.weight"] = model.pos_embed.weight
        plain = {name: tensor.detach().cpu().float() for name, tensor in weights.items()}
        ordinary = {"saturating": False, "composed": False, "position_period": 0, "output_bias": 0}
        draft = cls(model.settings.replace(context=model.context, **ordinary), plain)
        if not model.settings.saturating:
            return draft
        return draft.noting(
            f"{library} has no saturating logits, so the export gives the scores before that last "
            "step. It ranks the outputs alike, and its log-sigmoid is the run's logits."
        )

    def noting(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def changed(self, weights: Mapping[str, Tensor], **settings: Any) -> Self:
        merged = {**self.weights, **weights}
        return replace(self, settings=self.settings.replace(**settings), weights=merged)

    def has(self, *endings: str) -> bool:
        """Whether any weight whose name ends so is not zero."""
        return any(name.endswith(endings) and t.any() for name, t in self.weights.items())

    def blank(self) -> Stack:
        """A stack of these settings, with no weights yet."""
        tokens, outputs = (len(self.weights[f"{end}.weight"]) for end in ("embed", "unembed"))
        with Uninitialised(), torch.random.fork_rng(devices=[]):
            return Stack(self.settings, tokens, self.settings.context, outputs)

    def padded(self, **settings: Any) -> Self:
        """With more biases, positions, heads or neurons, all of them zero."""
        larger, weights = self.changed({}, **settings), {}
        for name, room in larger.blank().state_dict().items():
            weights[name] = torch.zeros(room.shape)
            if (old := self.weights.get(name)) is not None:
                weights[name][tuple(map(slice, old.shape))] = old
        return replace(larger, weights=weights)

    def ungrouped(self) -> Self:
        """With a copy of its keys and values for each head."""
        s = self.settings
        group = s.heads // (s.kv_heads or s.heads)
        copies = {
            name: tensor.unflatten(0, (-1, s.head_size)).repeat_interleave(group, 0).flatten(0, 1)
            for name, tensor in self.weights.items()
            if ".W_k." in name or ".W_v." in name
        }
        return self.changed(copies, kv_heads=0)

    def without_biases(self, norm: str, *readers: str) -> Self:
        """With the biases of the layers that read a LayerNorm moved into their weights.

        A normalised vector sums to zero, so its mean is free to carry a constant. The norm gets
        the bias 1/d, and each weight's row is made to sum to d times the bias that it had.
        """
        gain, shift = self.weights[f"{norm}.weight"], self.weights[f"{norm}.bias"]
        new = {f"{norm}.weight": torch.ones_like(gain)}
        new[f"{norm}.bias"] = torch.full_like(shift, 1 / len(shift))
        for reader in readers:
            weight, bias = self.weights[f"{reader}.weight"], self.weights[f"{reader}.bias"]
            scaled = weight * gain  # (output, d_model)
            constant = weight @ shift + bias  # (output)
            new[f"{reader}.weight"] = scaled - scaled.mean(1, keepdim=True) + constant[:, None]
            new[f"{reader}.bias"] = torch.zeros_like(bias)
        return self.changed(new, tied=self.settings.tied and "unembed" not in readers)

    def with_a_bias_neuron(self) -> Self:
        """With each gated MLP's output bias written by one more neuron, which is always 1."""
        wider = self.padded(d_mlp=self.settings.d_mlp + 1)
        for layer in range(self.settings.layers):
            mlp = f"blocks.{layer}.mlp"
            wider.weights[f"{mlp}.W_in.bias"][-1] = _SURE
            wider.weights[f"{mlp}.W_up.bias"][-1] = 1 / _SURE
            wider.weights[f"{mlp}.W_out.weight"][:, -1] = wider.weights[f"{mlp}.W_out.bias"]
            wider.weights[f"{mlp}.W_out.bias"].zero_()
        return wider

    def mirrored(self) -> Self:
        """With LayerNorms for RMSNorms. The stream `[x, -x]` has no mean, and there they agree."""
        s = self.settings
        wider = self.padded(d_model=2 * s.d_model, d_head=s.head_size, norm="layer", tied=False)
        for name, tensor in wider.weights.items():
            if name in ("embed.weight", "pos_embed.weight"):
                tensor[:, s.d_model :] = -tensor[:, : s.d_model]
            elif ".W_o." in name or ".W_out." in name:
                tensor[s.d_model :] = -tensor[: s.d_model]
        return wider
