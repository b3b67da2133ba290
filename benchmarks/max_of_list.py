"""The default recipes beside the published one, and that beside a plain PyTorch script.

python benchmarks/max_of_list.py [STUDY ...] [--whole] [--seeds N]

The published recipe's steps all cost the same, so unless `--whole` is given, its time is scaled up
from 300 of them. The plain script's always is.
"""

import argparse
import tempfile
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import pellucid

PUBLISHED_STEPS, TRIAL_STEPS = 20_000, 300


class PlainLayer(nn.Module):
    """Attention as the puzzle has it: separate matrices for each head, every position computed."""

    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(64, 16, bias=False) for _ in range(12))
        self.out = nn.Linear(64, 64, bias=False)

    def forward(self, x):
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        parts = [projection(x) for projection in self.projections]
        heads = [
            (q @ k.mT / 4).masked_fill(future, -torch.inf).softmax(-1) @ v
            for q, k, v in zip(parts[:4], parts[4:8], parts[8:], strict=True)
        ]
        return x + self.out(torch.cat(heads, -1))


def plain_script_seconds(run):
    task = run.task
    embed, places = nn.Embedding(14, 64), nn.Parameter(torch.randn(task.context, 64))
    layers = [PlainLayer() for _ in run.model.blocks]
    body = nn.Sequential(*layers, nn.Linear(64, 14, bias=False))
    optimizer = torch.optim.AdamW([embed.weight, places, *body.parameters()])
    lists = torch.randint(task.lists.limit, (512 * TRIAL_STEPS, task.length)).numpy()
    outputs, began = task.digits + 1, time.perf_counter()
    for (tokens,) in DataLoader(TensorDataset(task.sequences(lists)), 512, shuffle=True):
        logits = body(0.02 * (embed(tokens[:, :-1]) + places))[:, -outputs:]
        optimizer.zero_grad()
        F.cross_entropy(logits.flatten(0, 1), tokens[:, -outputs:].flatten()).backward()
        optimizer.step()
    return (time.perf_counter() - began) * PUBLISHED_STEPS / TRIAL_STEPS


def compare(study, whole, seeds, folder):
    steps = PUBLISHED_STEPS if whole else TRIAL_STEPS
    logs = {"train.logs": max(1, 40 * steps // PUBLISHED_STEPS)}
    trained = pellucid.train(study, "reference", out=f"{folder}/ref", steps=steps, settings=logs)
    reference = trained.seconds * PUBLISHED_STEPS / steps
    print(f"{study}: reference {reference:.0f} s, from {steps:,} steps", flush=True)
    print(f"  plain script {plain_script_seconds(pellucid.load(trained)):.0f} s", flush=True)
    for seed in range(seeds):
        trained = pellucid.train(study, out=f"{folder}/{seed}", seed=seed)
        print(
            f"  default, seed {seed}: {trained.seconds:.1f} s, 1/{reference / trained.seconds:.0f}"
        )
        checks = [{}] if study == "max-1digit" else [{"search": True}, {"fraction": 0.01}]
        for check in checks:
            verdict = pellucid.verify(trained, **check)
            print(f"    {verdict.headline}; smallest margin {verdict.min_margin:.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=["max-1digit", "max-2digit"])
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--seeds", type=int)
    arguments = parser.parse_args()
    for study in arguments.studies:
        with tempfile.TemporaryDirectory() as folder:
            seeds = arguments.seeds or (5 if study == "max-1digit" else 3)
            compare(study, arguments.whole, seeds, folder)
