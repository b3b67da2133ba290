import json

import pytest
import torch

import pellucid
from pellucid.core.run import Record, Run
from pellucid.studies import imported


def _shaken(model):
    """With no gain at one and no bias at zero, where either could hide a fault."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model.eval().requires_grad_(False)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def shaken():
    return _shaken


@pytest.fixture
def tokens():
    return torch.randint(13, (3, 12), generator=torch.Generator().manual_seed(1))


@pytest.fixture
def stack_run(tmp_path):
    """A run in memory, with 13 tokens and no task, from a stack's settings."""

    def make(**settings):
        task = {"tokens": 13, "outputs": 13, "context": 12}
        model = {"layers": 2, "d_model": 16, "embed_std": 1} | settings
        record = Record(study="imported", recipe="default", settings={"task": task, "model": model})
        run = Run.assemble(tmp_path / "unsaved", record, imported.default())
        _shaken(run.model)
        return run

    return make


@pytest.fixture
def opened(tmp_path_factory):
    """Imports a checkpoint, and opens its run."""

    def open_(source, **options):
        out = tmp_path_factory.mktemp("run")
        return pellucid.load(pellucid.import_run(source, out, **options))

    return open_


@pytest.fixture
def saved(tmp_path):
    """A tiny model from Transformers, and the folder that it saved itself in."""
    library = pytest.importorskip("transformers")
    shared = {"vocab_size": 13, "hidden_size": 16, "num_hidden_layers": 2}
    shared |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))
    attention = {"intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2}
    sizes = {
        "gpt2": {"n_head": 2, "n_positions": 20},
        "llama": attention,
        "mamba": {"use_associative_scan": False},
        "jamba": attention
        | {"num_hidden_layers": 4, "attn_layer_period": 3, "attn_layer_offset": 1}
        | {"num_experts": 4, "use_mamba_kernels": False, "use_associative_scan": False},
    }

    def save(kind, shard="1GB", **changes):
        config = library.AutoConfig.for_model(kind, **shared | sizes[kind] | changes)
        model = _shaken(library.AutoModelForCausalLM.from_config(config))
        model.save_pretrained(tmp_path / kind, max_shard_size=shard)
        return model, tmp_path / kind

    return save


@pytest.fixture
def reconfigure():
    def change(folder, **options):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | options))

    return change
