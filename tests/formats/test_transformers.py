"""Transformers' folders, in both directions, with that library as the reference."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import pellucid
from pellucid.core.errors import InputError

GATED = {"norm": "rms", "d_mlp": 8, "activation": "swiglu", "kv_heads": 2, "eps": 1e-3}
MAMBA = {"mixers": "mamba", "norm": "rms", "positions": "none", "d_rank": 3, "d_state": 5}


def close(ours, theirs):
    assert_close(ours, theirs, atol=1e-4, rtol=0)


def logits(model, tokens):
    return model(tokens, use_cache=False).logits


def loaded(folder):
    library = pytest.importorskip("transformers")
    model, found = library.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(found.values()), found
    return model


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("gpt2", {}),
        ("gpt2", {"activation_function": "relu", "n_inner": 16, "layer_norm_epsilon": 0.1}),
        ("gpt2", {"tie_word_embeddings": False, "shard": "2KB"}),
        ("llama", {}),
        ("llama", {"rope_theta": 50.0, "head_dim": 6, "tie_word_embeddings": True, "shard": "2KB"}),
        ("llama", {"attention_bias": True, "max_position_embeddings": 2**17}),
        ("llama", {"mlp_bias": True, "rms_norm_eps": 0.1}),
        ("mamba", {}),
        ("mamba", {"time_step_rank": 3, "use_conv_bias": False, "expand": 1, "state_size": 5}),
        ("jamba", {"rms_norm_eps": 0.1}),
        ("jamba", {"num_experts": 1}),
    ],
    ids=str,
)
def test_an_import_has_their_logits(saved, opened, tokens, kind, changes):
    theirs, folder = saved(kind, **changes)
    assert ("shard" in changes) == (folder / "model.safetensors.index.json").exists()
    close(opened(folder).model(tokens), logits(theirs, tokens))


@pytest.mark.parametrize("kind", ["mamba", "jamba"])
def test_an_import_has_their_gradients(saved, opened, tokens, kind, tmp_path):
    theirs, folder = saved(kind)
    ours = opened(folder).model
    for each in (ours(tokens), logits(theirs.requires_grad_(), tokens)):
        each.sin().sum().backward()
    for parameter in theirs.parameters():  # An import then renames the gradients too.
        parameter.data = parameter.grad
    theirs.save_pretrained(tmp_path / "gradients")
    expected = opened(tmp_path / "gradients").model.state_dict()
    for name, parameter in ours.named_parameters():
        allowed = 1e-4 * expected[name].abs().max().item() + 1e-6
        assert_close(parameter.grad, expected[name], rtol=0, atol=allowed, msg=name)


@pytest.mark.parametrize("form", ["pickle", "nested", "compiled", "body", "bfloat16"])
def test_the_weights_may_be_saved_in_any_usual_way(saved, opened, tokens, form):
    theirs, folder = saved("gpt2")
    (folder / "model.safetensors").unlink()
    state = theirs.state_dict()
    if form == "pickle":
        torch.save(state, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
        torch.save({"lr": 0.1}, folder / "training_args.bin")
    elif form == "nested":
        torch.save({"model": state, "optimizer": {"state": {}}, "step": 7}, folder / "last.pt")
    elif form == "compiled":
        torch.save({f"_orig_mod.{name}": t for name, t in state.items()}, folder / "last.pt")
    elif form == "body":
        theirs.transformer.save_pretrained(folder)
    else:
        theirs.bfloat16().save_pretrained(folder)
    close(opened(folder).model(tokens), logits(theirs.float(), tokens))


def test_transformers_4_names_its_rotary_base_apart(saved, opened, tokens, reconfigure):
    theirs, folder = saved("llama", rope_theta=50.0)
    reconfigure(folder, rope_parameters=None, rope_scaling=None, rope_theta=50.0)
    close(opened(folder).model(tokens), logits(theirs, tokens))


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        ("gpt2", {"model_type": "bert"}, "architecture bert"),
        ("gpt2", {"architectures": ["GPT2ForSequenceClassification"]}, "SequenceClassification"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"activation_function": "quick_gelu"}, "quick_gelu"),
        ("gpt2", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("gpt2", {"n_layer": 3}, "lacks h.2."),
        ("gpt2", {"n_layer": 1}, "no place"),
        ("gpt2", {"n_embd": 32}, "in the shape (13, 16)"),
        ("gpt2", {"n_layer": 10**6}, "layers"),
        ("gpt2", {"tie_word_embeddings": False}, "lacks lm_head"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2}}, "rope_scaling"),
        ("llama", {"rope_parameters": {"rope_type": "llama3"}}, "llama3"),
        ("mamba", {"use_bias": True}, "use_bias"),
        ("jamba", {"expert_layer_offset": 0}, "expert_layer_offset"),
    ],
    ids=str,
)
def test_what_a_stack_cannot_follow_is_named(
    saved, reconfigure, cli, tmp_path, kind, change, words
):
    reconfigure(folder := saved(kind)[1], **change)
    assert cli("import", folder, "--out", tmp_path / "run").refused(words)
    assert not (tmp_path / "run").exists()


def test_damaged_weights_leave_no_run(saved, cli, tmp_path):
    path = saved("gpt2")[1] / "model.safetensors"
    state = {name: tensor.clone() for name, tensor in load_file(path).items()}
    for bias, words in ((torch.full([16], torch.nan), "NaN"), (torch.ones(16).char(), "quantised")):
        save_file(state | {"transformer.ln_f.bias": bias}, path)
        assert cli("import", path, "--out", tmp_path / "run").refused(words)
    path.write_bytes(path.read_bytes()[:-10])
    assert cli("import", path, "--out", tmp_path / "run").refused("truncated")
    assert not (tmp_path / "run").exists()


def test_a_shard_must_be_in_the_folder(saved, cli, tmp_path):
    index = saved("gpt2", shard="2KB")[1] / "model.safetensors.index.json"
    next(index.parent.glob("model-00002*")).unlink()
    assert cli("import", index.parent, "--out", tmp_path / "run").refused("00002", "missing")
    index.write_text(json.dumps({"weight_map": {"wte.weight": "../other.safetensors"}}))
    assert cli("import", index.parent, "--out", tmp_path / "run").refused("in its folder")


def test_no_code_from_a_folder_runs(saved, reconfigure, cli, tmp_path):
    folder, mark = saved("gpt2")[1], tmp_path / "ran"

    class Code:
        def __reduce__(self):
            return mark.touch, ()

    (folder / "mine.py").write_text(f"open({str(mark)!r}, 'w')")
    assert cli("import", folder, "--out", tmp_path / "plain").status == 0
    torch.save({"wte.weight": Code()}, pickled := folder / "pytorch_model.bin")
    assert cli("import", pickled, "--out", tmp_path / "run").refused("more than tensors")
    reconfigure(folder, auto_map={"AutoModelForCausalLM": "mine.Model"})
    assert cli("import", folder, "--out", tmp_path / "run").refused("auto_map", "never runs")
    assert not mark.exists()


def test_a_task_may_use_part_of_the_vocabulary(saved, opened):
    theirs, folder = saved("llama", max_position_embeddings=2)  # Rotary positions have no end.
    slots = {"inputs": dict.fromkeys("ab", range(8)), "answer": range(8), "layout": "a b = answer"}
    run = opened(folder, study=pellucid.task(**slots, tokens="01234567=")(max))
    pairs = torch.cartesian_prod(torch.arange(8), torch.arange(8))
    chosen = logits(theirs, run.task.encode(pairs.tolist()))[:, -1].argmax(-1)
    assert (chosen > 8).any(), "a spare output must sometimes win, and then count as wrong"
    assert pellucid.verify(run).failures == (chosen != pairs.amax(1)).sum()
    with pytest.raises(InputError, match=r"13 tokens.*tokens="):
        opened(folder, study=pellucid.task(**slots)(max))


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"norm": "layer", "d_mlp": 8, "tied": True, "eps": 1e-3}, "gpt2"),
        (
            {"norm": "layer", "bias": True, "tied": True, "kv_heads": 2, "heads": 2, "d_head": 4},
            "gpt2",
        ),
        ({"norm": "rms", "d_mlp": 8, "bias": True, "positions": "none", "kv_heads": 1}, "gpt2"),
        (GATED | {"positions": "rotary", "rotary_base": 50, "d_head": 6}, "llama"),
        ({"norm": "rms", "positions": "rotary", "tied": True}, "llama"),
        (MAMBA, "mamba"),
        (MAMBA | GATED | {"mixers": "mamba,attention", "inner_norms": True, "experts": 3}, "jamba"),
    ],
)
def test_transformers_loads_an_export(stack_run, opened, tokens, tmp_path, settings, kind):
    run = stack_run(**settings)
    before = run.model(tokens)
    theirs = loaded(pellucid.export(run, "transformers", tmp_path / "out").out)
    assert theirs.config.model_type == kind
    close(logits(theirs, tokens), before)
    close(opened(tmp_path / "out").model(tokens), before)
    assert torch.equal(run.model(tokens), before)


def test_a_task_of_ones_own_is_exported_with_its_tokens(tmp_path):
    task = pellucid.task(inputs={"a": range(5), "b": range(5)}, answer=["no", "yes"])
    trained = pellucid.train(task(lambda a, b: ["no", "yes"][a < b]), out=tmp_path / "run", steps=2)
    run, exported = pellucid.load(trained), pellucid.export(trained, "transformers", tmp_path / "x")
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(exported.out)
    prompt = torch.tensor(tokenizer(["BOS 1 3 ANS"]).input_ids)
    theirs, answers = logits(loaded(exported.out), prompt), tokenizer.encode("no yes")
    close(theirs[..., answers], run.model(run.task.encode([(1, 3)])))
    assert set(theirs.argmax(-1).flatten().tolist()) <= set(answers)
    assert any("one vocabulary" in note for note in exported.notes)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "no norms"),
        ({"norm": "layer", "mixers": "gru"}, "GRU"),
        (GATED, "a gated MLP"),
        ({"norm": "layer", "d_head": 5}, "heads that do not fit"),
        ({"norm": "layer", "positions": "rotary"}, "the norm 'layer'"),
        (GATED | {"positions": "rotary", "bias": True}, "an output bias"),
        (MAMBA | {"positions": "learned"}, "learned positions"),
        (MAMBA | {"mixers": "mamba,attention"}, "no inner_norms"),
    ],
)
def test_a_stack_that_they_cannot_hold_is_refused(stack_run, tmp_path, settings, words):
    with pytest.raises(InputError, match=words):
        pellucid.export(stack_run(**settings), "transformers", tmp_path / "out")
    assert not (tmp_path / "out").exists()
