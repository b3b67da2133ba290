import pytest
import torch

from pellucid.models.stack import Stack, StackSettings

TOKENS, CONTEXT = 11, 9
ARCHITECTURES = {
    "attention-only": {"layers": 2},
    "gpt": {"layers": 3, "d_mlp": 24, "norm": "layer", "bias": True},
    "mamba": {"layers": 2, "mixers": ("mamba",), "norm": "rms", "positions": "none"},
    "gru": {"layers": 2, "mixers": ("gru", "attention"), "norm": "layer"},
    "jamba": {
        "layers": 3,
        "mixers": ("mamba", "attention"),
        "norm": "rms",
        "positions": "none",
        "kv_heads": 2,
        "d_mlp": 12,
        "activation": "swiglu",
        "experts": 3,
        "expert_period": 2,
        "inner_norms": True,
        "saturating": True,
    },
}


def random_stack(architecture, **changes):
    """In float64, with no weight at a value, such as a gain of one, that could hide a fault."""
    torch.manual_seed(0)
    settings = {"d_model": 16, "d_state": 3, "embed_std": 1} | ARCHITECTURES[architecture] | changes
    model = Stack(StackSettings(**settings), TOKENS, CONTEXT).double().eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model


@pytest.fixture
def build():
    return random_stack


@pytest.fixture(params=ARCHITECTURES)
def model(request):
    return random_stack(request.param)


@pytest.fixture
def gpt():
    return random_stack("gpt")


@pytest.fixture
def prompts():
    return torch.randint(TOKENS, (5, 6), generator=torch.Generator().manual_seed(1))


@pytest.fixture
def others(prompts):
    """The same first token, and then others."""
    return torch.cat([prompts[:, :1], (prompts[:, 1:] + 3) % TOKENS], 1)
