"""Patching sweeps beside TransformerLens's, on the same weights, in one run.

python benchmarks/patching.py [--seconds 1]

Both sides are timed from tokens to result, without gradients, and take turns. The two prompts of
a pair differ at every position, which is Pellucid's worst case: it skips what a patch leaves as it
was. The last column is the largest difference between the two results.
"""

import argparse
import json
import os
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

os.environ["TQDM_DISABLE"] = "1"

import torch
from timing import race
from transformer_lens import patching
from transformer_lens.utilities import get_act_name

from pellucid import interp
from pellucid.formats import transformer_lens
from pellucid.models.stack import Stack, StackSettings

TOKENS, LENGTH = 64, 16
MODELS = {
    "2 layers, 64 wide, attention only": StackSettings(layers=2, embed_std=1),
    "6 layers, 128 wide, MLPs and norms": StackSettings(
        layers=6, d_model=128, d_mlp=512, norm="layer", bias=True, embed_std=1
    ),
}
SWEEPS = {
    "stream by position": ("resid_pre", "position", patching.get_act_patch_resid_pre),
    "heads": ("z", "head", patching.get_act_patch_attn_head_out_all_pos),
    "heads by position": ("z", "position head", patching.get_act_patch_attn_head_out_by_pos),
}


def twin(model):
    """The same weights in TransformerLens."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        transformer_lens.write(SimpleNamespace(model=model), folder)
        config = json.loads((folder / "config.json").read_text())
        weights = torch.load(folder / "model.pt")
    if version("transformer-lens").startswith("3."):
        from transformer_lens import HookedTransformer, HookedTransformerConfig

        hooked = HookedTransformer(HookedTransformerConfig(**config, device="cpu"))
    else:
        from transformer_lens import TransformerBridge, TransformerBridgeConfig
        from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

        hooked = TransformerBridge.boot_native(TransformerBridgeConfig(**config), device="cpu")
        weights = convert_tl_checkpoint(weights, hooked.cfg)
    hooked.load_state_dict(weights)
    return hooked.eval()


def ours(model, sweep, clean, corrupted, right, wrong):
    site, over, _ = SWEEPS[sweep]
    metric = interp.logit_difference(right, wrong)
    return interp.patch(model, corrupted, site, metric, source=clean, over=over).values


def theirs(hooked, sweep, clean, corrupted, right, wrong):
    site, _, run = SWEEPS[sweep]
    rows = torch.arange(len(clean))
    names = [get_act_name(site, layer) for layer in range(hooked.cfg.n_layers)]
    _, cache = hooked.run_with_cache(clean, names_filter=names)
    return run(hooked, corrupted, cache, lambda x: (x[rows, -1, right] - x[rows, -1, wrong]).mean())


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--sweeps", nargs="+", choices=SWEEPS, default=SWEEPS)
    seconds, sweeps = vars(parser.parse_args()).values()
    torch.manual_seed(0)
    print(f"TransformerLens {version('transformer-lens')}, {torch.get_num_threads()} threads\n")
    print("| model | prompts | sweep | cells | TransformerLens | Pellucid | ratio | difference |")
    print("| --- | ---: | --- | ---: | ---: | ---: | ---: | ---: |")
    for name, settings in MODELS.items():
        model = Stack(settings, TOKENS, LENGTH).eval()
        hooked = twin(model)
        for count in (1, 64):
            clean = torch.randint(TOKENS, (count, LENGTH))
            corrupted = (clean + torch.randint_like(clean, 1, TOKENS)) % TOKENS
            case = (clean, corrupted, *torch.randint(TOKENS, (2, count)))
            for sweep in sweeps:
                sides = partial(theirs, hooked, sweep, *case), partial(ours, model, sweep, *case)
                (slow, fast), (expected, got) = race(sides, seconds, 8 * seconds)
                print(
                    f"| {name} | {count} | {sweep} | {got.numel()} | {slow * 1000:,.0f} ms "
                    f"| {fast * 1000:,.1f} ms | {slow / fast:.1f} "
                    f"| {(got - expected).abs().max():.0e} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
