"""A run that keeps its tokenizer reads text, and labels its results with tokens."""

import shutil

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch.testing import assert_close

import pellucid
from pellucid import interp
from pellucid.core.errors import InputError

CLEAN = ["Mary met John and John met", "John met Mary and then Mary met"]
CORRUPTED = ["Mary met John and Mary met", "John met Mary and then John met"]
MARKUP = "<script>"


@pytest.fixture(params=["bytes", "pieces"])
def folder(saved, request):
    """With a tokenizer like GPT-2's, or like Llama's. The model has three tokens more."""
    tokenizer, by_bytes = Tokenizer(models.BPE()), request.param == "bytes"
    tokenizer.pre_tokenizer = (
        pre_tokenizers.ByteLevel(add_prefix_space=False) if by_bytes else pre_tokenizers.Metaspace()
    )
    tokenizer.decoder = decoders.ByteLevel() if by_bytes else decoders.Metaspace()
    trainer = trainers.BpeTrainer(special_tokens=["<s>", MARKUP], show_progress=False)
    tokenizer.train_from_iterator([*CLEAN, "é"], trainer)
    if not by_bytes:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    tokenizer.enable_truncation(2)  # As a file may say, which must not cut a prompt.
    folder = saved("gpt2", vocab_size=tokenizer.get_vocab_size() + 3)[1]
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def peer(folder):
    library = pytest.importorskip("transformers")
    tokenizer = library.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    return library.AutoModelForCausalLM.from_pretrained(folder), tokenizer


def test_tools_and_metrics_take_text(folder, opened, peer):
    run, tokenizer = opened(folder), peer[1]
    shutil.rmtree(folder)
    clean, corrupted = tokenizer(CLEAN).input_ids, tokenizer(CORRUPTED).input_ids
    assert run.task.encode(CLEAN).tolist() == [[*clean[0], -1], clean[1]]
    mary, john = clean[1][-5], clean[0][-2]
    by_text = interp.logit_difference([" Mary", " John"], [" John", " Mary"])
    by_number = interp.logit_difference([mary, john], [john, mary])
    assert_close(
        interp.patch(run, CORRUPTED, "z", by_text, source=CLEAN, over="head batch").values,
        interp.patch(run, corrupted, "z", by_number, source=clean, over="head batch").values,
    )
    edited = interp.ablate(run, "0.attn.z", "mean", reference=CLEAN, head=0)
    lens = interp.logit_lens(edited, CLEAN[0])
    assert lens.labels("position")[-1].endswith(": met") and lens.labels("token")[mary] == " Mary"
    assert len(set(run.task.vocabulary)) == len(run.task.vocabulary)


def test_predict_continues_a_text(folder, opened, peer, cli):
    (model, tokenizer), run = peer, opened(folder)
    prompt = torch.tensor([tokenizer.encode(CLEAN[0])])
    written = model.generate(prompt, max_new_tokens=3, do_sample=False)[0]
    said = cli("predict", run.folder, *CLEAN[0].split(), "--tokens", 3, "--json").json
    assert tokenizer.decode(prompt[0]) + said["output"] == tokenizer.decode(written)
    chances = model(prompt).logits[0, -1].softmax(-1).topk(5).values
    assert list(said["likeliest"].values()) == pytest.approx(chances.tolist(), abs=1e-5)


@pytest.mark.parametrize("folder", ["bytes"], indirect=True)
def test_bad_text_is_refused(folder, opened, cli, tmp_path):
    run = opened(folder)
    assert cli("predict", run.folder, "").refused("0 tokens")
    assert cli("predict", run.folder, "Mary " * 30).refused("1 to 20")
    assert cli("predict", run.folder, "Mary", "--tokens", 21).refused("1 to 20")
    with pytest.raises(InputError, match="' Mary met' is not one token"):
        interp.logit_lens(run, CLEAN, interp.logit(" Mary met"))
    with pytest.raises(InputError, match="only a run with a tokenizer"):
        interp.cache(run.model, CLEAN, "z")
    (run.folder / "tokenizer.json").unlink()
    assert cli("predict", run.folder, "Mary").refused("tokenizer.json")
    (folder / "tokenizer.json").write_text("{}")
    assert cli("import", folder, "--out", tmp_path / "run").refused("tokenizer.json is damaged")


@pytest.mark.parametrize("folder", ["bytes"], indirect=True)
def test_the_tokenizer_goes_with_the_run_and_replaces_no_file(folder, opened, cli, tmp_path):
    interp.ablate(opened(folder), "0.attn.z", "zero").save(tmp_path / "edited")
    assert interp.cache(pellucid.load_edited(tmp_path / "edited"), CLEAN, "z")
    exported = pellucid.export(opened(folder), "transformers", tmp_path / "exported").out
    assert opened(exported).task.vocabulary == opened(folder).task.vocabulary
    (mine := tmp_path / "tokenizer.json").write_text("mine")
    assert cli("import", folder, "--out", tmp_path).refused("tokenizer.json exists")
    assert mine.read_text() == "mine"
    assert cli("import", folder, "--out", folder).status == 0


@pytest.mark.browser
@pytest.mark.parametrize("folder", ["bytes"], indirect=True)
def test_a_report_shows_tokens_as_text(folder, opened, open_page):
    page = open_page(pellucid.explain(opened(folder), input=f"Mary met{MARKUP}").report)
    assert page.locator("th").all_inner_texts()[1:4] == ["'Mary'", "'\xa0met'", repr(MARKUP)]


def test_a_model_with_no_heads_is_explained(saved, opened):
    run = opened(saved("mamba")[1])
    first, second = run.model(torch.tensor([[3, 1, 4]]))[0, -1].topk(2).values.tolist()
    assert pellucid.explain(run, input=[3, 1, 4]).metrics["margin"] == pytest.approx(
        first - second, abs=1e-4
    )
