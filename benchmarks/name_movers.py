"""Patching each of GPT-2's heads on 32 indirect-object prompts, beside TransformerLens.

python benchmarks/name_movers.py RUN [--corruptions names subject]

RUN is from `pellucid import hf:openai-community/gpt2 --out RUN`. Each side is timed once, from
text to result, after a small sweep to warm it. TransformerLens takes minutes.
"""

import argparse
import os
from importlib.metadata import version
from itertools import permutations

os.environ["TQDM_DISABLE"] = "1"

import torch
from timing import timed
from transformer_lens import patching
from transformer_lens.utilities import get_act_name
from transformers import AutoModelForCausalLM, AutoTokenizer

import pellucid
from pellucid import interp

GPT2 = "openai-community/gpt2"
TEXT = "When{} and{} went to the store,{} gave a drink to"
PAIRS = list(permutations([" Mary", " John", " Tom", " Anna", " Paul", " Kate", " Mark"], 2))[:32]
RIGHT, WRONG = zip(*PAIRS, strict=True)
CLEAN = [TEXT.format(a, b, b) for a, b in PAIRS]
CORRUPTIONS = {
    # All but the first token can then change, which is the most work for Pellucid.
    "names": [TEXT.format(" Sam", " Rose", " Dan")] * len(PAIRS),
    "subject": [TEXT.format(a, b, a) for a, b in PAIRS],
}


def their_gpt2():
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    if version("transformer-lens").startswith("3."):
        from transformer_lens import HookedTransformer

        weights = AutoModelForCausalLM.from_pretrained(GPT2)
        options = {"hf_model": weights, "tokenizer": tokenizer, "device": "cpu"}
        return HookedTransformer.from_pretrained_no_processing("gpt2", **options).eval()
    from transformer_lens import TransformerBridge

    return TransformerBridge.boot_transformers(GPT2, tokenizer=tokenizer, device="cpu").eval()


def theirs(hooked, corrupted):
    rows = torch.arange(len(PAIRS))
    right, wrong = ([hooked.to_single_token(name) for name in names] for names in (RIGHT, WRONG))
    clean, corrupted = (hooked.to_tokens(x, prepend_bos=False) for x in (CLEAN, corrupted))
    names = [get_act_name("z", layer) for layer in range(hooked.cfg.n_layers)]
    _, cache = hooked.run_with_cache(clean, names_filter=names)
    return patching.get_act_patch_attn_head_out_all_pos(
        hooked, corrupted, cache, lambda x: (x[rows, -1, right] - x[rows, -1, wrong]).mean()
    )


def ours(run, corrupted, site="z"):
    metric = interp.logit_difference(RIGHT, WRONG)
    return interp.patch(run, corrupted, site, metric, source=CLEAN, over="head")


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--corruptions", nargs="+", choices=CORRUPTIONS, default=CORRUPTIONS)
    arguments = parser.parse_args()
    run, hooked = pellucid.load(arguments.run), their_gpt2()
    hooked(CLEAN)
    ours(run, CORRUPTIONS["names"], "10.attn.z")
    print(f"TransformerLens {version('transformer-lens')}, {torch.get_num_threads()} threads\n")
    print(
        "| corrupted | TransformerLens | Pellucid | ratio | difference | heads that restore most |"
    )
    print("| --- | ---: | ---: | ---: | ---: | --- |")
    for name in arguments.corruptions:
        fast, got = timed(ours, run, CORRUPTIONS[name])
        slow, expected = timed(theirs, hooked, CORRUPTIONS[name])
        best = got.effect().map(torch.relu).top(7)
        heads = ", ".join(f"{x['layer']}.{x['head']} ({x['value']:.2f})" for x in best)
        print(
            f"| {name} | {slow:.0f} s | {fast:.1f} s | {slow / fast:.1f} "
            f"| {(got.values - expected).abs().max():.0e} | {heads} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
