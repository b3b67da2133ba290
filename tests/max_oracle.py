"""An independent float64 forward pass for the puzzle's models, from their own weight names."""

import itertools

import numpy as np
import torch

ALL_DIGIT_LISTS = np.array(list(itertools.product(range(10), repeat=5)))


def prompt(numbers, digits):
    tokens = [10]
    for number in numbers:
        tokens += [*map(int, str(number).zfill(digits)), 11]
    return [*tokens[:-1], 12]


def read_weights(folder):
    state = torch.load(folder / "model.pt", map_location="cpu", weights_only=True)
    return {name: tensor.double().numpy() for name, tensor in state.items()}


def last_logits(weights, tokens):
    """The logits at each sequence's last position."""
    tokens = np.asarray(tokens)
    x = weights["tok_embed.weight"][tokens] + weights["pos_embed.weight"][: tokens.shape[1]]
    future = np.triu(np.full(2 * tokens.shape[1:], -np.inf), 1)
    layers = sum(name.endswith("W_O.weight") for name in weights)
    for layer in range(layers):
        rows, heads = slice(-1 if layer == layers - 1 else 0, None), []
        for head in range(4):
            w = {kind: weights[f"layers.{layer}.heads.{head}.W_{kind}.weight"] for kind in "QKV"}
            scores = x[:, rows] @ w["Q"].T @ w["K"] @ x.swapaxes(1, 2) / 4 + future[rows]
            pattern = np.exp(scores - scores.max(-1, keepdims=True))
            heads.append(pattern / pattern.sum(-1, keepdims=True) @ x @ w["V"].T)
        x = x[:, rows] + np.concatenate(heads, -1) @ weights[f"layers.{layer}.W_O.weight"].T
    return x[:, -1] @ weights["unembed.weight"].T


def count_failures(weights):
    """Over all 100,000 lists of five digits."""
    tokens = np.array([prompt(numbers, 1) for numbers in ALL_DIGIT_LISTS])
    answers = np.concatenate([last_logits(weights, t).argmax(-1) for t in np.split(tokens, 50)])
    return int((answers != ALL_DIGIT_LISTS.max(1)).sum())
