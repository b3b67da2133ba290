"""For a one-layer model on digits: what each weight matrix does, tested by simplifying it."""

import copy
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pellucid import interp
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.models.stack import StackSettings
from pellucid.report import Heatmap, Prose, Section, Table
from pellucid.studies.max_of_list.task import ANS, VOCABULARY, MaxTask

_KEPT = 0.999
_DIGITS, _SAMPLE = 10, 2048


def sections(run: Run, task: MaxTask) -> list[Section]:
    settings = run.model.settings
    if not (isinstance(settings, StackSettings) and settings.attention_only) or settings.layers > 1:
        return []
    weights, ans = interp.Weights(run), task.roles["ANS"][0]
    prompts = task.generate(run.model, task.lists.mixed(_SAMPLE, np.random.default_rng(0)), 0)
    answers = run.model(prompts, last=1).argmax(-1)

    def kept(name: str, change: Callable[[Tensor], Tensor]) -> float:
        """The share of the model's answers that survive a change to one matrix."""
        model = copy.deepcopy(run.model)
        matrix = interp.Weights(model)[name].values
        matrix.copy_(change(matrix.clone()))
        return float((model(prompts, last=1).argmax(-1) == answers).float().mean())

    def lowest_rank(name: str) -> tuple[str, float]:
        full = min(weights[name].values.shape[-2:])
        for rank in range(1, full + 1):
            if (share := kept(name, partial(_truncated, rank=rank))) >= _KEPT:
                break
        return f"Cut to rank {rank} of {full}", share

    def same_for_all_slots(table: Tensor) -> Tensor:
        table[task.roles["digit"], :] = table[task.roles["digit"], :].mean(0)
        return table

    stream = interp.cache(run, prompts[:1], "resid_pre")["0.resid_pre"].values[0, ans]
    queries = stream @ weights["0.attn.W_Q"].values
    facts = {
        "embed.W_E": (
            "Gives each digit the vector that keys and values are read from.",
            *lowest_rank("embed.W_E"),
        ),
        "0.attn.W_Q": (
            "Meets only one input that matters, ANS, so it makes one fixed query for each head.",
            "Cut to that one direction",
            kept("0.attn.W_Q", lambda x: _projector(stream) @ x),
        ),
        "0.attn.W_K": (
            "Counts only along that query, where it gives each token the score shown below.",
            "Cut to that one direction",
            kept("0.attn.W_K", lambda x: x @ _projector(queries)),
        ),
        "0.attn.W_V": ("Reads which token a head is looking at.", *lowest_rank("0.attn.W_V")),
        "0.attn.W_O": ("Writes that to the stream at ANS.", *lowest_rank("0.attn.W_O")),
        "unembed.W_U": (
            "Turns the heads' sum into logits, as shown below.",
            *lowest_rank("unembed.W_U"),
        ),
    }
    if "pos_embed.W_pos" in weights:
        facts["pos_embed.W_pos"] = (
            "Could tell the list's slots apart, though the answer does not depend on their order.",
            "Made the same for every slot",
            kept("pos_embed.W_pos", same_for_all_slots),
        )
    rows = [[name.split(".")[-1], job, test, percent(x)] for name, (job, test, x) in facts.items()]
    scores = _scores_from_ans(run, task)
    heads = [f"head 0.{head}" for head in range(len(scores))]
    tokens = VOCABULARY[: ANS + 1]
    writes = interp.ov_circuit(run, 0).sel(source=slice(_DIGITS), output=slice(_DIGITS))
    blocks = [
        Prose(
            "Each matrix is simplified alone, head by head where it has heads, and the answers are "
            f"compared with the whole model's on {len(prompts):,} lists."
        ),
        Table(["matrix", "its job", "the test", "answers unchanged"], rows),
        Heatmap(
            scores.numpy(),
            heads,
            tokens,
            title="QK: each token's score from ANS",
            caption="With its position's part, averaged over the places where it can stand.",
            x_label="key",
        ),
        writes.chart(),
    ]
    return [Section("Every weight matrix", blocks)]


def _scores_from_ans(run: Run, task: MaxTask) -> Tensor:
    """`(head, token)`, from the lists that repeat one digit: a score needs only its key."""
    tokens = task.encode(torch.arange(_DIGITS)[:, None].expand(-1, task.length).numpy())
    scores = interp.cache(run, tokens, "0.attn.attn_scores")["0.attn.attn_scores"].values[:, :, -1]
    return torch.stack([scores.mT[tokens == token].mean(0) for token in range(ANS + 1)], 1)


def _truncated(matrices: Tensor, rank: int) -> Tensor:
    u, strengths, vt = torch.linalg.svd(matrices, full_matrices=False)
    return u[..., :rank] * strengths[..., None, :rank] @ vt[..., :rank, :]


def _projector(vectors: Tensor) -> Tensor:
    unit = torch.nn.functional.normalize(vectors, dim=-1)
    return unit[..., :, None] * unit[..., None, :]
