"""Could the prover's bounds reach a second layer? An estimate, which proves nothing.

python benchmarks/proof_two_layers.py

In a second layer a cell has no fixed score or value, as both depend on the tokens before it. The
nearest thing is a range for each, given the number at that place and the largest number. Here the
ranges are those met in a sample, so sound ones would be wider, and would cover less.
"""

import numpy as np
import torch

import pellucid
from pellucid.core.taps import Cache
from pellucid.verification.proof.paths import ROUNDS, Paths, farthest, kept

SAMPLE = 3000
PLACES, NUMBERS = 5, 100
FIXED = 3 * PLACES * NUMBERS  # A number's cells are its two digits and the token after them.

torch.set_grad_enabled(False)
run, rng = pellucid.load("zoo:max-2digit"), np.random.default_rng(0)
unembed = run.model.unembed.weight


def graph_of(largest):
    """A node is a place, and whether the largest has come. The last letter has the fixed cells."""
    starts, ends, letters = [0], [], []
    for place in range(PLACES):
        for seen in (0, 1):
            ends += [2 * place + 2 + (seen or x == largest) for x in range(largest + 1)]
            letters += [place * NUMBERS + x for x in range(largest + 1)]
            starts.append(len(ends))
    starts += [len(ends), len(ends) + 1, len(ends) + 1]
    parts = starts, [*ends, 2 * PLACES + 2], [*letters, PLACES * NUMBERS]
    return kept(Paths(*(np.array(x, np.int32) for x in parts)), np.ones(FIXED, bool))


def ranges(cells, samples):
    """The least and the most of `samples` `(input, head, position, any)`, for each cell."""
    flat = samples.permute(0, 2, 1, 3).flatten(0, 1).double()
    index = torch.from_numpy(cells).flatten()[:, None, None].expand_as(flat)
    blank = flat.new_zeros(FIXED + 2, *flat.shape[1:])
    both = (
        blank.scatter_reduce(0, index, flat, way, include_self=False) for way in ("amin", "amax")
    )
    return [part.transpose(0, 1).contiguous().numpy() for part in both]


def least_margin(largest, output, paths):
    lists = rng.integers(largest + 1, size=(SAMPLE, PLACES))
    lists[np.arange(SAMPLE), rng.integers(PLACES, size=SAMPLE)] = largest
    tokens, targets = run.task.solved(lists)
    length, answer = run.task.prompt_length + output, int(targets[0, output])
    cache = Cache("*.attn_scores", "*.attn.v", "blocks.0.resid_pre")
    run.model(tokens[:, :length], tap=cache)
    own = 3 * (np.arange(PLACES) * NUMBERS + lists)[..., None] + np.arange(3)
    cells = np.pad(own.reshape(SAMPLE, -1), ((0, 0), (1, 1)), constant_values=(FIXED, FIXED + 1))

    behind = torch.cat([unembed[:answer], unembed[answer + 1 :]]) - unembed[answer]
    scores, values = [], []
    for index, block in enumerate(run.model.blocks):  # Each layer's heads add to the logits.
        raw = cache.values[f"blocks.{index}.attn.attn_scores"][:, :, -1]
        # A softmax is blind to a shift, so the query's own drift can be taken out.
        shifted = raw - raw.mean(2, keepdim=True) if index else raw
        scores.append(np.concatenate(ranges(cells[:, :length], shifted[..., None]), 2))
        read = (behind @ block.attn.W_o.weight).unflatten(1, (block.attn.num_heads, -1))
        written = torch.einsum("nphd,rhd->nhpr", cache.values[f"blocks.{index}.attn.v"], read)
        values.append(ranges(cells[:, :length], written)[1])
    cells_of = np.arange(FIXED + 3, dtype=np.int32).reshape(-1, 3)
    cells_of[-1] = FIXED, FIXED + 1 if output else -1, -1
    nudge = np.full(len(behind), 1e-7)
    bounds, _ = farthest(
        paths, PLACES + 1, cells_of, *map(np.vstack, (scores, values)), nudge, ROUNDS
    )
    base = (behind @ cache.values["blocks.0.resid_pre"][0, -1]).numpy()
    return -(bounds + base).max(), np.median(np.diff(scores[1][:, np.unique(own)]))


covered, widths = np.zeros(3), []
for largest in range(NUMBERS):
    paths, count = graph_of(largest)
    (tens, _), (ones, width) = (least_margin(largest, output, paths) for output in (0, 1))
    covered += count / NUMBERS**PLACES * np.array([tens > 0, ones > 0, min(tens, ones) > 0])
    widths.append((width, tens, ones))
shares = "the tens of {:.1%} of the inputs, the ones of {:.1%}, and both of {:.1%}"
print(f"At best, bounds would cover {shares.format(*covered)}.")
width, tens, ones = np.median(widths, 0)
print(f"At the median, a second-layer score has a range of {width:.1f}.")
print(f"The bounds on the two margins are then {tens:.1f} and {ones:.1f}.")
true = run.task.check(run.model, np.zeros((1, PLACES), int)).margin[0]
print(f"As a control, the one list of zeros has a bound of {min(widths[0][1:]):.3f},", end=" ")
print(f"and a margin of {true:.3f}.")
