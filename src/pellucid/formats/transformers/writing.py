"""From a stack to a folder that `AutoModelForCausalLM.from_pretrained` loads."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.large_weights import stream_tensors
from pellucid.core.run import Run
from pellucid.core.task import Tokenized
from pellucid.formats.checkpoint import CONFIG
from pellucid.formats.rewriting import Draft
from pellucid.formats.transformers.architecture import Architecture
from pellucid.formats.transformers.gpt2 import GPT2
from pellucid.formats.transformers.llama import Llama
from pellucid.formats.transformers.mamba import Jamba, Mamba
from pellucid.formats.transformers.reading import HEAD, WEIGHTS
from pellucid.tasks.bare import BareTask
from pellucid.tasks.tokenizer import TOKENIZER, of_words

_TRY_LENS = "try --format transformer-lens-4"
_NO_FORMAT = "its weights are in its run's weights.safetensors"
_NEVER = -1e4
"""The logit of a token that is not among the model's outputs."""


def write(run: Run, folder: Path) -> list[str]:
    """Write the model as the one of Transformers' architectures that can hold it."""
    draft, task = Draft.of(run, "Transformers"), run.task
    assert isinstance(task, Tokenized)
    labels = list(dict.fromkeys([*task.vocabulary, *task.output_vocabulary]))
    if labels != list(task.vocabulary) or labels != list(task.output_vocabulary):
        draft = _with_one_vocabulary(draft, labels, task.output_vocabulary)
    if "mamba" in draft.settings.mixers or draft.settings.experts:
        draft, config = _as_mamba(draft)
    elif draft.settings.positions == "rotary":
        draft, config = _as_llama(draft)
    else:
        draft, config = _as_gpt2(draft)
    config.vocab_size = len(labels)
    config.tie_word_embeddings = draft.settings.tied
    _save(draft, config, folder)

    # A model that was imported without a tokenizer has only numbers, and gets none.
    if TOKENIZER in task.attachments or not isinstance(task, BareTask):
        files.write_text(folder / TOKENIZER, task.attachments.get(TOKENIZER) or of_words(labels))
        kind = {"tokenizer_class": "PreTrainedTokenizerFast"}
        files.write_text(folder / "tokenizer_config.json", json.dumps(kind) + "\n")
    return list(draft.notes)


def _with_one_vocabulary(draft: Draft, labels: Sequence[str], outputs: Sequence[str]) -> Draft:
    """Their models read what they write, so each output moves to the row of its token."""
    number = {label: row for row, label in enumerate(labels)}
    rows, old = [number[label] for label in outputs], draft.weights
    embed, unembed = torch.zeros(2, len(labels), draft.settings.d_model)
    bias = torch.full([len(labels)], _NEVER)
    embed[: len(old["embed.weight"])] = old["embed.weight"]
    unembed[rows] = old["unembed.weight"]
    bias[rows] = old.get("unembed.bias", 0)
    draft = draft.changed({"embed.weight": embed, "unembed.weight": unembed, "unembed.bias": bias})
    return draft.noting(
        "Transformers has one vocabulary for inputs and outputs, so each output's logit is at the "
        f"number of its token, and a token that is no output has the logit {_NEVER:,.0f}."
    )


def _as_gpt2(draft: Draft) -> tuple[Draft, Architecture]:
    s = draft.settings
    _refuse(
        "GPT-2, the only one without rotary positions or Mamba",
        {"no norms": s.norm == "none", "a gated MLP": s.d_mlp > 0 and s.activation == "swiglu"},
    )
    # An MLP of one silent neuron stands for none.
    activation = s.activation if s.d_mlp else "gelu"
    draft = draft.ungrouped().padded(
        bias=True, positions="learned", d_mlp=s.d_mlp or 1, activation=activation
    )
    if s.norm == "rms":
        draft = draft.mirrored().noting(
            "GPT-2 has LayerNorms, so its stream is twice as wide: the run's, and then the "
            "negative of that. Heads after the run's own are zero."
        )
    heads, spare = divmod(draft.settings.d_model, s.head_size)
    _refuse("GPT-2", {"heads that do not fit its width": spare > 0 or heads < s.heads})
    draft = draft.padded(heads=heads, d_head=0)
    if draft.has("unembed.bias"):
        draft = draft.without_biases("ln_final", "unembed").noting(
            "GPT-2 has no output bias, so that is folded into ln_f and lm_head."
        )
    return draft, GPT2.like(draft.settings)


def _as_llama(draft: Draft) -> tuple[Draft, Architecture]:
    s = draft.settings
    lacking = _lacks_of_llama(draft) | {
        "rotary positions on only a share of each head": s.rotary_share < 1 or s.head_size % 2 > 0,
        "a width that its heads do not divide": s.d_model % s.heads > 0,
    }
    _refuse("Llama, the only one with rotary positions", lacking)
    draft = draft.padded(d_mlp=s.d_mlp or 1, activation="swiglu")
    return draft, Llama.like(draft.settings)


def _as_mamba(draft: Draft) -> tuple[Draft, Architecture]:
    s = draft.settings
    lacking = _lacks_of_llama(draft) | {f"{s.positions} positions": s.positions != "none"}
    lacking["biases"] = s.bias
    if set(s.mixers) == {"mamba"} and not (s.d_mlp or s.inner_norms):
        _refuse("Mamba", lacking, _NO_FORMAT)
        return draft, Mamba.like(s)
    lacking |= {
        "no inner_norms": "mamba" in s.mixers and not s.inner_norms,
        "mixers with other than one attention": s.mixers.count("attention") != 1,
        "heads that do not fill its width": s.heads * s.head_size != s.d_model,
        "a single expert": s.experts == 1,
    }
    _refuse("Jamba, the only one with experts, or with Mamba and more", lacking, _NO_FORMAT)
    draft = draft.padded(d_mlp=s.d_mlp or 1, activation="swiglu")
    return draft, Jamba.like(draft.settings)


def _lacks_of_llama(draft: Draft) -> dict[str, bool]:
    """What Llama, Mamba and Jamba all cannot have, and whether the model has it."""
    s = draft.settings
    return {
        f"the norm {s.norm!r}": s.norm != "rms",
        "an MLP with no gate": s.d_mlp > 0 and s.activation != "swiglu",
        "an output bias, or tokens that are not outputs": draft.has("unembed.bias"),
    }


def _refuse(architecture: str, has: dict[str, bool], mend: str = _TRY_LENS) -> None:
    if found := [feature for feature, present in has.items() if present]:
        raise InputError(
            f"this model has {' and '.join(found)}, unlike Transformers' {architecture}; {mend}"
        )


def _save(draft: Draft, config: Architecture, folder: Path) -> None:
    theirs = {}
    for name, pieces in config.layout(draft.weights).items():
        if not (config.lacks(name) or (name == HEAD and config.tie_word_embeddings)):
            whole = torch.cat([draft.weights[piece] for piece in pieces])
            key = name if name == HEAD else config.body + name
            theirs[key] = whole.T if config.is_transposed(name) else whole
    stream_tensors(folder / WEIGHTS[0], theirs, format="pt")
    described = {
        "model_type": config.model_type,
        "architectures": [config.classes[0]],
        **config.model_dump(exclude_none=True),
        # Their defaults are numbers from other vocabularies.
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
    }
    files.write_text(folder / CONFIG, json.dumps(described, indent=2) + "\n")
