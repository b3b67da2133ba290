"""What a TransformerLens file leaves open: read from its configuration, settled, or said."""

import json

import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

import pellucid
from pellucid import interp

SAVERS = {"model.safetensors": save_file, "model_final.pth": torch.save}
SIZES = {"n_layers": 2, "d_model": 16, "d_head": 4}


def save(model, path, config=None):
    """As TransformerLens saves a model whose norms have no weights. The model's are reset."""
    state = {name: view.values for name, view in interp.Weights(model).items()}
    for name in [name for name in state if name.endswith((".w", ".b"))]:
        state.pop(name).fill_(name.endswith(".w"))
    SAVERS[path.name]({name: t.contiguous() for name, t in state.items()}, path)
    if config is not None:
        path.with_name("config.json").write_text(json.dumps(config))
    return path


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize(
    "change",
    [
        {"attention_dir": "bidirectional"},
        {"positional_embedding_type": "shortformer"},
        {"shortformer_pos": True},
        {"clip_qkv": 0.5},
        {"d_model": 32},
    ],
    ids=str,
)
def test_the_configuration_counts_beside_weights_of_any_name(build, cli, tmp_path, name, change):
    source = save(build("attention-only").float(), tmp_path / name, SIZES | change)
    for given in (source, tmp_path):
        ran = cli("import", given, "--out", tmp_path / "run")
        assert ran.refused("config.json", *change) and "correct the file" not in ran.err


@pytest.mark.parametrize("key", ["normalization_type", "normalization"])
def test_it_names_the_norm_and_the_activation(build, prompts, tmp_path, key):
    model = build("attention-only", norm="rms", d_mlp=8, activation="silu").float()
    config = SIZES | {key: "RMSPre", "act_fn": "silu", "shortformer_pos": False}
    source = save(model, tmp_path / "model.safetensors", config)
    imported = pellucid.import_run(source, tmp_path / "run")
    assert_close(pellucid.load(imported).model(prompts), model(prompts))
    assert imported.assumptions == []


@pytest.mark.parametrize("config", [None, {"lr": 0.001}])
def test_without_one_every_assumption_is_said(build, cli, tmp_path, config):
    source = save(build("attention-only").float(), tmp_path / "model_final.pth", config)
    ran = cli("import", source, "--out", tmp_path / "run", "--json")
    assert ran.err.splitlines() == ran.json["assumptions"]
    for words in ("--norm none is a guess", "causal", "shortformer", "eps", "d_head", "capped"):
        assert words in ran.err


def imitation(model):
    """A task that this model always gets right: to say what it says."""

    @pellucid.task(inputs=dict.fromkeys("abc", range(11)), answer=range(11), layout="a b c answer")
    def imitate(a, b, c):
        return answers[a][b][c]

    every = torch.cartesian_prod(*[torch.arange(11)] * 3)
    answers = model(every)[:, -1].argmax(-1).view(11, 11, 11).tolist()
    return imitate


@pytest.mark.parametrize(
    ("norm", "activation"), [("none", "silu"), ("layer", "relu"), ("rms", "gelu")]
)
def test_the_task_settles_the_norm_and_the_activation(build, prompts, tmp_path, norm, activation):
    model = build("attention-only", norm=norm, d_mlp=32, activation=activation).float()
    source = save(model, tmp_path / "model_final.pth")
    imported = pellucid.import_run(source, tmp_path / "run", study=imitation(model))
    assert_close(pellucid.load(imported).model(prompts), model(prompts))
    said = " ".join(imported.assumptions)
    assert f"chose --norm {norm}" in said and f"chose --activation {activation}" in said


def test_a_task_that_the_model_fails_settles_nothing(build, tmp_path):
    task = imitation(build("attention-only", layers=1).float())
    source = save(build("attention-only", d_mlp=32).float(), tmp_path / "model_final.pth")
    with pytest.raises(pellucid.InputError, match="does not settle it; add --activation"):
        pellucid.import_run(source, tmp_path / "run", study=task)
    imported = pellucid.import_run(source, tmp_path / "run", study=task, activation="gelu")
    assert "does not settle it, so --norm none is a guess" in imported.assumptions[0]


def test_activations_that_both_solve_the_task_are_not_chosen_between(test_data, tmp_path, request):
    source = test_data / "checkpoints" / "arena" / "cumsum_model.pt"
    task = request.config.rootpath / "examples" / "arena_cumsum.py"
    with pytest.raises(pellucid.InputError, match="add --activation relu or gelu, whichever"):
        pellucid.import_run(source, tmp_path / "run", study=task)


@pytest.mark.parametrize(
    ("name", "format"),
    [("max-1digit", "puzzle"), ("max-1digit", "transformer-lens"), ("modmul", "modchallenge")],
)
def test_a_hooked_model_is_not_exported(tmp_path, name, format):
    run = pellucid.load(f"zoo:{name}")
    hook = next(run.model.children()).register_forward_hook(lambda *call: 0 * call[-1])
    with pytest.raises(pellucid.InputError, match="hooks"):
        pellucid.export(run, format, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    hook.remove()
    assert pellucid.export(run, format, tmp_path / "out").files
