import pytest
import torch
from torch.testing import assert_close

from pellucid import interp

nnsight = pytest.importorskip("nnsight")


def test_a_wrapped_model_is_read_and_edited(model, prompts):
    wrapped = nnsight.NNsight(model)
    with wrapped.trace(prompts):
        stream = wrapped.blocks[0].output.save()
        logits = wrapped.output.save()
    assert_close(stream, interp.cache(model, prompts, "0.resid_post")["0.resid_post"].values)
    assert_close(logits, model(prompts))

    mixer = "ssm" if model.blocks[0].attn is None else "attn"
    with wrapped.trace(prompts):
        getattr(wrapped.blocks[0], mixer).output[:, -1] = 0
        edited = wrapped.output.save()
    assert_close(edited, interp.ablate(model, f"0.{mixer}_out", position=-1)(prompts))
    assert not torch.equal(edited, logits)


def test_every_projection_fires_and_sweeps_still_work(gpt, prompts, others):
    metric = interp.logit(1)
    before = interp.patch(gpt, prompts, "z", metric, source=others, over="head")
    wrapped = nnsight.NNsight(gpt)
    with wrapped.trace(prompts):
        keys = wrapped.blocks[2].attn.W_k.output.save()
        mixed = wrapped.blocks[2].attn.W_o.input.save()
    kept = interp.cache(gpt, prompts, "2.attn.k", "2.attn.z")
    assert_close([keys, mixed], [value.values.flatten(-2) for value in kept.values()])
    after = interp.patch(gpt, prompts, "z", metric, source=others, over="head")
    assert_close(after.values, before.values)
