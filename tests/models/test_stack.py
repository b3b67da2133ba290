import copy
import pickle

import pytest
import torch
import torch.nn.functional as F

from pellucid.core.errors import InputError
from pellucid.core.taps import Cache, Edit
from pellucid.layers import Memory
from pellucid.layers.mlp import balance_loss
from pellucid.models.stack import Stack, StackSettings

GPT = {"d_mlp": 40, "norm": "layer", "bias": True}
MAMBA = {"mixers": "mamba", "norm": "rms", "positions": "none", "tied": True}
JAMBA = {
    **{"mixers": "mamba,attention", "norm": "rms", "inner_norms": True, "kv_heads": 2},
    **{"d_mlp": 16, "activation": "swiglu", "experts": 4, "expert_period": 2},
}
GRU = {"mixers": "gru,attention", "norm": "layer", "d_mlp": 16}
KINDS = {"attention-only": {}, "gpt": GPT, "mamba": MAMBA, "jamba": JAMBA, "gru": GRU}


def build(**settings):
    torch.manual_seed(0)
    chosen = StackSettings.parse({"layers": 3, "d_model": 24, "embed_std": 1.0, **settings})
    return Stack(chosen, vocabulary=11, context=45).eval()


@pytest.fixture(params=KINDS)
def model(request):
    return build(**KINDS[request.param])


@pytest.fixture
def tokens():
    return torch.randint(11, (3, 41), generator=torch.Generator().manual_seed(1))


def close(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=2e-5)


def test_the_fast_and_the_tapped_path_agree(model, tokens):
    cache = Cache()
    fast, tapped = model(tokens), model(tokens, tap=cache)
    close(fast, tapped)
    gradients = (torch.autograd.grad(y.sin().mean(), model.parameters()) for y in (fast, tapped))
    close(*gradients)
    for name, value in cache.values.items():
        assert value.ndim == len(cache.axes[name]), name


def test_an_edit_at_any_site_reaches_the_logits(model, tokens):
    cache = Cache("blocks.[01].*")
    with torch.no_grad():
        plain = model(tokens, tap=cache)
        for name in cache.values:
            assert not torch.allclose(model(tokens, tap=Edit(name, lambda x: x * 3)), plain), name


def test_no_position_sees_a_later_one(model, tokens):
    changed = torch.cat([tokens[:, :35], (tokens[:, 35:] + 1) % 11], dim=1)
    close(model(tokens)[:, :35], model(changed)[:, :35])


def test_last_gives_the_final_positions(model, tokens):
    close(model(tokens, last=2), model(tokens)[:, -2:])


@pytest.mark.parametrize("pieces", [1, [2, 1, 35, 3]])
def test_reading_in_pieces_equals_reading_at_once(model, tokens, pieces):
    memory = Memory()
    with torch.no_grad():
        logits = [model(piece, memory=memory) for piece in tokens.split(pieces, dim=1)]
        close(torch.cat(logits, dim=1), model(tokens))


def test_gradients_pass_through_memory(model, tokens):
    memory = Memory()
    model(tokens[:, :30], memory=memory)
    ends = (model(tokens[:, 30:], memory=memory), model(tokens)[:, 30:])
    close(*(torch.autograd.grad(y.sin().mean(), model.parameters()) for y in ends))


COPIES = {
    "the memory": lambda model, memory: (model, copy.deepcopy(memory)),
    "the model": lambda model, memory: (copy.deepcopy(model), memory),
    "both": lambda model, memory: copy.deepcopy((model, memory)),
    "both, memory first": lambda model, memory: copy.deepcopy((memory, model))[::-1],
    "a pickle": lambda model, memory: (model, pickle.loads(pickle.dumps(memory))),
}


@pytest.mark.parametrize("copied", COPIES)
def test_a_deep_copy_remembers_the_prompt(model, tokens, copied):
    memory = Memory()
    with torch.no_grad():
        model(tokens[:, :5], memory=memory)
        twin, remembered = COPIES[copied](model, memory)
        close(twin(tokens[:, 5:], memory=remembered), model(tokens)[:, 5:])


def test_another_models_memory_is_refused(model, tokens):
    memory, other = Memory(), copy.deepcopy(model)
    model(tokens[:, :5], memory=memory)
    for weight in other.parameters():
        weight.data *= 2
    with pytest.raises(InputError, match="another model"):
        other(tokens[:, 5:], memory=copy.deepcopy(memory))


def test_a_copy_of_a_memory_is_independent(model, tokens):
    memory = Memory()
    with torch.no_grad():
        model(tokens[:, :5], memory=memory)
        model(tokens[:, 20:], memory=memory.copy())
        close(model(tokens[:, 5:], memory=memory), model(tokens)[:, 5:])


def test_generation_continues_with_the_likeliest_tokens(model, tokens):
    generated = model.generate(tokens[:, :4], 10)
    assert torch.equal(generated[:, :4], tokens[:, :4])
    assert torch.equal(generated[:, 4:], model(generated)[:, 3:-1].argmax(-1))


def test_only_learned_positions_limit_the_length(tokens):
    assert build(**MAMBA).generate(tokens, 6).shape == (3, 47)
    with pytest.raises(InputError, match="46 tokens"):
        build().generate(tokens, 6)


def test_training_under_bfloat16_stays_close_to_float32(model, tokens):
    with torch.autocast("cpu", torch.bfloat16):
        rough = model(tokens)
    gradients = (
        torch.cat([g.flatten() for g in torch.autograd.grad(y.square().mean(), model.parameters())])
        for y in (rough, model(tokens))
    )
    assert F.cosine_similarity(*gradients, dim=0) > 0.995


def test_dropout_acts_in_training_only(tokens):
    model = build(**MAMBA, dropout=0.5)
    assert torch.equal(model(tokens), model(tokens))
    assert not torch.equal(model.train()(tokens), model(tokens))


def test_patterns_repeat_through_the_layers():
    model = build(**JAMBA | {"mixers": "Mamba, mamba, ATTENTION", "layers": 4})
    assert [block.ssm is not None for block in model.blocks] == [True, True, False, True]
    assert [hasattr(block.mlp, "router") for block in model.blocks] == [False, True, False, True]


def test_the_balance_loss_is_added_for_training(tokens):
    model, cache = build(**JAMBA, balance_weight=0.5), Cache("*.router")
    plain = model(tokens, tap=cache).mean()
    expected = plain + 0.5 * balance_loss(cache["blocks.1.mlp.router"], 2)
    close(model.regularized(lambda m: m(tokens).mean()), expected)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"mixers": "lstm"}, "'mamba' or 'gru'"),
        ({"mixers": "mamba,attention", "layers": 1}, "2 layers"),
        ({"experts": 4}, "d_mlp"),
        ({"experts": 2, "d_mlp": 8, "experts_per_token": 3}, "experts_per_token"),
        ({"kv_heads": 3}, "key heads"),
        ({"mixers": "mamba", "d_model": 16_384}, "parameters"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        build(**settings)


@pytest.mark.parametrize("site", ["blocks.1.resid_pre", "blocks.2.resid_post"])
@torch.no_grad()
def test_a_call_that_raises_leaves_the_memory_as_it_was(model, tokens, site):
    memory = Memory()
    model(tokens[:, :3], memory=memory)
    with pytest.raises(ZeroDivisionError):
        model(tokens[:, 3:4], memory=memory, tap=Edit(site, lambda x: 1 / 0))
    close(model(tokens[:, 3:5], memory=memory), model(tokens[:, :5])[:, 3:])


def test_a_saturating_model_shares_evenly_among_its_sure_answers(tokens):
    plain, saturating = build(**GPT), build(**GPT, saturating=True)
    chances = plain(tokens).double().sigmoid()
    close(saturating(tokens).double().softmax(-1), chances / chances.sum(-1, keepdim=True))


@pytest.mark.parametrize("kind", KINDS)
def test_a_quiet_start_adds_nothing_to_the_stream_but_biases(kind, tokens):
    cache = Cache("blocks.0.resid_pre", "blocks.2.resid_post")
    build(**KINDS[kind], quiet_start=True)(tokens, tap=cache)
    added = cache["blocks.2.resid_post"] - cache["blocks.0.resid_pre"]
    close(added, added[0, 0].expand_as(added) if kind == "gpt" else torch.zeros_like(added))


def test_step_scale_multiplies_mambas_first_steps():
    steps = (F.softplus(build(**MAMBA, step_scale=s).blocks[0].ssm.W_step.bias) for s in (1, 5))
    close(5 * next(steps), next(steps))
