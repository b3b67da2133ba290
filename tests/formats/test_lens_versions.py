"""Both versions of TransformerLens, in both directions, with each as the reference."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import pellucid
from pellucid.core.errors import InputError

SIZES = {"n_layers": 2, "d_model": 16, "d_head": 4, "n_ctx": 12, "d_vocab": 13, "act_fn": "relu"}
ROTARY = {"positional_embedding_type": "rotary"}
THEIRS = {
    "plain": {},
    "odd heads": {"n_heads": 3, "d_head": 6, "d_vocab_out": 5, "eps": 0.1, "act_fn": "gelu_new"},
    "bare": {"attn_only": True, "normalization_type": None},
    "folded": {"normalization_type": "LNPre"},
    "llama": ROTARY
    | {"normalization_type": "RMS", "gated_mlp": True, "act_fn": "silu", "n_key_value_heads": 2},
    "partly turned": ROTARY | {"d_head": 8, "rotary_dim": 6, "rotary_base": 500},
    "neighbours": ROTARY | {"d_head": 8, "rotary_dim": 4, "rotary_adjacent_pairs": True},
}
GATED = {"d_mlp": 8, "activation": "swiglu"}
OURS = {
    "gpt": {"d_mlp": 8, "norm": "layer", "bias": True, "d_head": 5, "eps": 0.1, "tied": True},
    "no positions": {"positions": "none", "kv_heads": 1},
    "llama": GATED | {"norm": "rms", "positions": "rotary", "kv_heads": 2, "rotary_base": 50},
    "partly turned": {"positions": "rotary", "rotary_share": 0.75, "d_head": 8, "bias": True},
    "gated biases": GATED | {"norm": "layer", "bias": True, "saturating": True},
}
SHIPPED = ["othello-transformer"]


def close(ours, theirs):
    assert_close(ours, theirs, atol=1e-4, rtol=1e-5)


def as_run_gives(run, logits):
    return F.logsigmoid(logits) if run.model.settings.saturating else logits


@pytest.fixture
def hooked():
    peer = pytest.importorskip("transformer_lens")
    warnings.filterwarnings("ignore", "HookedTransformer is deprecated")
    return lambda config: peer.HookedTransformer(
        peer.HookedTransformerConfig(**config, device="cpu")
    )


@pytest.mark.parametrize("name", THEIRS)
def test_version_3_is_imported(hooked, shaken, opened, tokens, tmp_path, name):
    theirs = shaken(hooked(config := SIZES | THEIRS[name]))
    torch.save({"model": theirs.state_dict(), "config": config, "epoch": 7}, tmp_path / "last.pt")
    close(opened(tmp_path).model(tokens), theirs(tokens))


@pytest.mark.parametrize("name", ["partly turned", "neighbours"])
def test_its_rotary_tables_need_no_configuration(hooked, shaken, opened, tokens, tmp_path, name):
    theirs = shaken(hooked(SIZES | THEIRS[name]))
    torch.save(theirs.state_dict(), tmp_path / "model.pt")
    close(opened(tmp_path, activation="relu").model(tokens), theirs(tokens))


def test_scaled_rotary_positions_are_refused(hooked, opened, tmp_path):
    theirs = hooked(SIZES | ROTARY | {"rotary_scaling_factor": 2.0})
    torch.save(theirs.state_dict(), tmp_path / "model.pt")
    with pytest.raises(InputError, match="rotary positions that are scaled"):
        opened(tmp_path, activation="relu")


def test_norms_of_two_kinds_are_refused_even_with_no_biases(hooked, opened, tmp_path):
    theirs = hooked(SIZES | {"final_rms": True})
    torch.save(theirs.state_dict(), tmp_path / "model.pt")
    with pytest.raises(InputError, match=r"lacks ln_final\.b"):
        opened(tmp_path, activation="relu")


def test_two_state_dicts_in_a_file_are_not_chosen_between(opened, tmp_path):
    state = {"embed.W_E": torch.ones(2, 2)}
    torch.save({"student": state, "teacher": state}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="both 'student' and 'teacher'"):
        opened(tmp_path)


@pytest.mark.parametrize("name", [*OURS, *SHIPPED])
def test_version_3_loads_an_export(hooked, stack_run, tokens, tmp_path, name):
    run = stack_run(**OURS[name]) if name in OURS else pellucid.load(f"zoo:{name}")
    exported = pellucid.export(run, "transformer-lens", tmp_path / "out")
    theirs = hooked(json.loads((exported.out / "config.json").read_text()))
    theirs.load_state_dict(torch.load(exported.out / "model.pt"))
    close(as_run_gives(run, theirs(tokens)), run.model(tokens))
    assert run.model.settings.saturating == ("log-sigmoid" in " ".join(exported.notes))


def test_version_4_is_imported_and_loads_an_export(stack_run, opened, tokens, tmp_path, request):
    """One test, as starting that version takes seconds."""
    usual = request.config.rootpath / ".venv" / "transformer-lens-4"
    if not (installed := Path(os.environ.get("PELLUCID_TRANSFORMER_LENS_4", usual))).exists():
        pytest.skip("TransformerLens 4 is not installed; `python run.py test` installs it")
    runs = {name: stack_run(**settings) for name, settings in OURS.items()}
    runs |= {name: pellucid.load(f"zoo:{name}") for name in SHIPPED}
    for name, run in runs.items():
        pellucid.export(run, "transformer-lens-4", tmp_path / f"our {name}")
    for name, changes in THEIRS.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(SIZES | changes))
    torch.save(tokens, tmp_path / "tokens.pt")
    command = [sys.executable, Path(__file__).with_name("lens_4_peer.py"), tmp_path]
    environment = os.environ | {"PYTHONPATH": str(installed)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    for name, run in runs.items():
        theirs = torch.load(tmp_path / f"our {name}" / "logits.out")
        close(as_run_gives(run, theirs), run.model(tokens))
    for name in THEIRS:
        close(opened(tmp_path / name).model(tokens), torch.load(tmp_path / name / "logits.out"))


@pytest.fixture
def unconfigured(stack_run, tmp_path):
    """A model, and its state dict for version 4 with no configuration beside it."""

    def save(**settings):
        run = stack_run(norm="layer", **settings)
        folder = pellucid.export(run, "transformer-lens-4", tmp_path / "out").out
        (folder / "config.json").unlink()
        return run.model, folder

    return save


def test_its_heads_are_named_or_settled_but_never_guessed(unconfigured, opened, cli, tokens):
    model, folder = unconfigured()
    out = folder / "run"
    assert cli("import", folder, "--out", out).refused("add --heads 1 or 2 or 4 or 8 or 16")
    assert cli("import", folder, "--out", out, "--heads", 3).refused("cannot have 3 heads")
    close(opened(folder, heads=4).model(tokens), model(tokens))

    answers = (
        model(torch.cartesian_prod(*[torch.arange(13)] * 3))[:, -1].argmax(-1).view(13, 13, 13)
    )
    slots = {"inputs": dict.fromkeys("abc", range(13)), "answer": range(13)}
    task = pellucid.task(**slots, layout="a b c answer")(lambda a, b, c: int(answers[a, b, c]))
    close(opened(folder, study=task).model(tokens), model(tokens))


def test_its_rotary_positions_need_the_configuration(unconfigured, opened):
    with pytest.raises(InputError, match="does not record its rotary ones"):
        opened(unconfigured(positions="rotary")[1], heads=4)


def test_a_bridge_around_another_model_is_refused(unconfigured, opened):
    folder = unconfigured(d_mlp=8)[1]
    (folder / "config.json").write_text(json.dumps({"architecture": "GPTNeoXForCausalLM"}))
    with pytest.raises(InputError, match="bridge around a GPTNeoXForCausalLM"):
        opened(folder)
    (folder / "config.json").unlink()
    state = torch.load(folder / "model.pt")
    state["blocks.0.mlp.in.weight"] = state["blocks.0.mlp.in.weight"].T  # As GPT-2 has it.
    torch.save(state, folder / "model.pt")
    with pytest.raises(InputError, match="bridge around another library's model"):
        opened(folder)
