"""TransformerLens's files, and its values as an independent reference."""

import json
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pellucid
from pellucid import interp
from pellucid.core.errors import InputError
from pellucid.formats import transformer_lens

SHAPES = {
    "attention only": ("attention-only", {}),
    "gpt": ("gpt", {"d_head": 5, "activation": "gelu_new"}),
    "llama": (
        "attention-only",
        {"norm": "rms", "d_mlp": 8, "activation": "swiglu", "kv_heads": 2, "positions": "none"},
    ),
}


@pytest.fixture(params=SHAPES)
def transformer(request, build):
    architecture, changes = SHAPES[request.param]
    return build(architecture, **changes).float()


@pytest.fixture
def exported(tmp_path):
    def write(model):
        (folder := tmp_path / "exported").mkdir()
        transformer_lens.write(SimpleNamespace(model=model), folder)
        return folder

    return write


@pytest.fixture
def hooked(exported):
    """TransformerLens's own model, from an export."""
    peer = pytest.importorskip("transformer_lens")
    warnings.filterwarnings("ignore", "HookedTransformer is deprecated")

    def load(model):
        folder = exported(model)
        config = json.loads((folder / "config.json").read_text())
        twin = peer.HookedTransformer(peer.HookedTransformerConfig(**config, device="cpu"))
        twin.load_state_dict(torch.load(folder / "model.pt"))
        return twin.requires_grad_(False)

    return load


def imported(source, tmp_path, **options):
    return pellucid.load(pellucid.import_run(source, tmp_path / "run", **options))


def close(ours, theirs):
    assert_close(ours, theirs, atol=2e-4, rtol=2e-4)


def test_export_then_import_keeps_the_logits(transformer, exported, prompts, tmp_path):
    close(imported(exported(transformer), tmp_path).model(prompts), transformer(prompts))


def test_transformer_lens_loads_an_export(transformer, hooked, prompts):
    close(transformer(prompts), hooked(transformer)(prompts))


@pytest.mark.parametrize("norm", ["LN", "LNPre"])
def test_a_file_from_transformer_lens_is_imported(build, hooked, prompts, tmp_path, norm):
    twin = hooked(build("gpt", d_mlp=0).float())
    if norm == "LNPre":
        twin.process_weights_(center_unembed=False)
    torch.save(twin.state_dict(), tmp_path / "theirs.pt")
    assert ("ln_final.w" in twin.state_dict()) == (norm == "LN")
    close(imported(tmp_path / "theirs.pt", tmp_path).model(prompts), twin(prompts))


def test_their_gated_bias_is_added_after_the_product(build, hooked, prompts, tmp_path):
    twin = hooked(build("attention-only", **SHAPES["llama"][1]).float())
    twin.blocks[0].mlp.b_in.normal_()
    torch.save(twin.state_dict(), tmp_path / "theirs.pt")
    run = imported(tmp_path / "theirs.pt", tmp_path, activation="SiLU")
    close(run.model(prompts), twin(prompts))


@pytest.mark.parametrize(
    ("site", "over", "name"),
    [
        ("resid_pre", "position", "resid_pre"),
        ("mlp_out", "position", "mlp_out"),
        ("z", "head", "attn_head_out_all_pos"),
        ("k", "position head", "attn_head_k_by_pos"),
        ("pattern", "head query", "attn_head_pattern_by_pos"),
    ],
)
def test_sweeps_give_their_values(gpt, hooked, prompts, others, site, over, name):
    twin, metric = hooked(gpt.float()), interp.logit_difference([0, 1, 2, 3, 4], 7)
    sweep = getattr(pytest.importorskip("transformer_lens.patching"), f"get_act_patch_{name}")
    theirs = sweep(twin, prompts, twin.run_with_cache(others)[1], lambda x: metric(x).mean())
    close(interp.patch(gpt, prompts, site, metric, source=others, over=over).values, theirs)


def test_composition_gives_their_scores(gpt, hooked):
    twin = hooked(gpt.float())
    twin.process_weights_()
    for into in "QKV":
        theirs = twin.all_composition_scores(into)[:-1, :, 1:].reshape(8, 8)
        close(interp.composition(gpt, into).values.nan_to_num(0), theirs)


def sums(rng):
    a, b = rng.integers(5000, size=(2, 2000))
    rows = [f"{x:04}+{y:04}={x + y:04}" for x, y in zip(a, b, strict=True)]
    tokens = torch.tensor([["0123456789+=".index(letter) for letter in row] for row in rows])
    return tokens[:, :-1], tokens[:, -4:]


def sorted_lists(rng):
    values = np.array([rng.permutation(51)[:10] for _ in range(2000)])
    tokens = torch.tensor(np.column_stack([values, np.full(2000, 51), np.sort(values)]))
    return tokens[:, :-1], tokens[:, -10:]


def running_sums(rng):
    values = torch.tensor(rng.integers(-5, 6, size=(2000, 20)))
    return values % 11, values.cumsum(1).sign() + 1


@pytest.mark.parametrize(
    ("name", "draw", "listed"),
    [("sum", sums, 1.0), ("sorted_list", sorted_lists, 0.999), ("cumsum", running_sums, 1.0)],
)
def test_arena_checkpoints_reach_their_accuracy(test_data, tmp_path, name, draw, listed):
    source = test_data / "checkpoints" / "arena" / f"{name}_model.pt"
    inputs, targets = draw(np.random.default_rng(0))
    with torch.no_grad():
        logits = imported(source, tmp_path, activation="relu").model(inputs, last=targets.shape[1])
    assert round((logits.argmax(-1) == targets).double().mean().item(), 3) >= listed


def test_a_model_without_a_task_is_run_and_explained(gpt, exported, cli, tmp_path):
    run = tmp_path / "run"
    assert cli("import", exported(gpt.float()), "--out", run, "--json").json["study"] == "imported"
    logits = gpt(torch.tensor([[3, 10, 0]]))[0]
    for words in (["3", "10", "0"], ["[3, 10, 0]"]):
        assert cli("predict", run, *words, "--json").json["output"] == logits.argmax(-1).tolist()
    first, second = logits[-1].topk(2).values.tolist()
    metrics = cli("explain", run, "--input", 3, 10, 0, "--json").json["metrics"]
    assert metrics["margin"] == pytest.approx(first - second, abs=1e-4)
    assert cli("predict", run, 11).refused("from 0 to 10")
    assert cli("predict", run, *[1] * 10).refused("from 1 to 9 tokens")
    assert cli("eval", run).refused("--study")
    assert cli("train", "imported", "--out", tmp_path / "trained").refused("import")
    assert not (tmp_path / "trained").exists()


def test_a_study_gives_an_import_its_task(cli, tmp_path):
    trained = pellucid.load(pellucid.train("max-2digit", out=tmp_path / "trained", steps=2))
    assert cli(
        "export", trained.folder, "--format", "transformer-lens", "--out", tmp_path / "x"
    ).out
    run = imported(tmp_path / "x", tmp_path, study="max-2digit")
    assert_close(run.model.state_dict(), trained.model.state_dict(), atol=0, rtol=0)
    assert pellucid.predict(run, [42, 17, 85, 3, 61]).expected == 85


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({}, [], "--activation relu"),
        ({}, ["--activation", "rellu"], "did you mean 'relu'"),
        ({}, ["--activation", "gelu", "--study", "max-1digit"], "needs 14"),
        ({"blocks.1.attn.W_K": None}, ["--activation", "gelu"], "lacks blocks.1.attn.W_K"),
        ({"unembed.b_U": torch.ones(1)}, ["--activation", "gelu"], "unembed.b_U in the shape"),
        ({"blocks.0.attn.q_norm.w": torch.ones(4)}, ["--activation", "gelu"], "no place"),
        ({"unembed.b_U": torch.full([11], torch.nan)}, ["--activation", "gelu"], "NaN or inf"),
        ({"unembed.b_U": torch.full([11], torch.inf)}, ["--activation", "gelu"], "NaN or inf"),
        ({}, ["--norm", "rms"], "leave out --norm"),
        ({}, ["--norm", "layers"], "did you mean 'layer'"),
        ({"pos_embed.W_pos": None}, [], "learned positions"),
        ({"blocks.0.attn.mask": torch.eye(9).bool()}, [], "local attention"),
        ({"embed.W_E": None}, [], "not a TransformerLens state dict"),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused(
    gpt, exported, cli, tmp_path, change, options, words
):
    state = torch.load(exported(gpt.float()) / "model.pt") | change
    torch.save({name: t for name, t in state.items() if t is not None}, tmp_path / "bare.pt")
    assert cli("import", tmp_path / "bare.pt", "--out", tmp_path / "run", *options).refused(words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("norm", ["none", "layer", "rms"])
def test_a_norm_without_weights_is_named_or_openly_guessed(build, prompts, cli, tmp_path, norm):
    model, source = build("attention-only", norm=norm).float(), tmp_path / "bare.pt"
    state = {name: view.values for name, view in interp.Weights(model).items()}
    for name in [name for name in state if name.endswith((".w", ".b"))]:
        state.pop(name).fill_(name.endswith(".w"))
    torch.save(state, source)
    guessed = cli("import", source, "--out", tmp_path / "guessed")
    assert guessed.status == 0 and "--norm none is a guess" in guessed.err
    assert cli("import", source, "--out", tmp_path / "guessed").refused("guessed")
    named = cli("import", source, "--out", tmp_path / "named", "--norm", norm.upper())
    assert named.status == 0 and "guess" not in named.err
    close(pellucid.load(tmp_path / "named").model(prompts), model(prompts))


def test_an_export_leaves_nothing_to_guess(transformer, exported, cli, tmp_path):
    ran = cli("import", exported(transformer), "--out", tmp_path / "run")
    assert (ran.status, ran.err) == (0, "")


@pytest.mark.parametrize(
    ("key", "usual", "unusual"),
    [
        ("attn_scale", 2.0, 1.0),
        ("attn_scale", -1.0, 4.0),
        ("attn_scores_soft_cap", -1.0, 5.0),
        ("output_logits_soft_cap", -1.0, 5.0),
        ("final_rms", False, True),
        ("positional_embedding_type", "standard", "shortformer"),
    ],
)
def test_a_configuration_that_cannot_be_followed_is_refused(
    gpt, exported, cli, tmp_path, key, usual, unusual
):
    config = exported(gpt.float()) / "config.json"

    def importing(value):
        config.write_text(json.dumps(json.loads(config.read_text()) | {key: value}))
        return cli("import", config.parent, "--out", tmp_path / "run")

    assert importing(unusual).refused(key)
    assert importing(usual).status == 0


def test_mamba_is_not_exported(build, exported):
    with pytest.raises(InputError, match="no Mamba layer"):
        exported(build("jamba"))
