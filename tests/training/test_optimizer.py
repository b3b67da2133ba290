import copy

import pytest
import torch
from torch import nn

from pellucid.core.recipe import TrainSettings
from pellucid.models.stack import Stack, StackSettings
from pellucid.training.optimizer import Optimizer, hidden_matrices, schedule


def both_after_steps(settings, make_peer):
    torch.manual_seed(0)
    ours = nn.Sequential(*(nn.Linear(*s, bias=False) for s in [(8, 24), (24, 8), (8, 24)]))
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    optimizer, peer = Optimizer(ours, settings), make_peer(theirs.parameters())
    for _ in range(5):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        optimizer.step(1.0)
        peer.step()
    moved = [nn.utils.parameters_to_vector(model.parameters()) for model in (ours, theirs, start)]
    return moved[0] - moved[2], moved[1] - moved[2]


def test_adamw_is_pytorchs():
    settings = TrainSettings(lr=0.01, weight_decay=0.1, beta2=0.95)
    torch.testing.assert_close(
        *both_after_steps(settings, lambda p: torch.optim.AdamW(p, 0.01, (0.9, 0.95), 1e-8, 0.1))
    )


def test_muon_is_pytorchs_up_to_its_bfloat16():
    settings = TrainSettings(optimizer="muon", muon_lr=0.02, weight_decay=0.1)
    ours, theirs = both_after_steps(settings, lambda p: torch.optim.Muon(p, 0.02, 0.1))
    assert (ours - theirs).norm() < 0.03 * theirs.norm()


def test_muon_leaves_the_embeddings_to_adamw():
    names = hidden_matrices(Stack(StackSettings(), vocabulary=14, context=12))
    assert names == {f"blocks.0.attn.W_{kind}.weight" for kind in "qkvo"}


def test_the_cosine_schedule_is_pytorchs():
    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=1.0)
    peer = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=50)
    for step in range(50):
        assert schedule(TrainSettings(steps=50), step) == pytest.approx(peer.get_last_lr()[0])
        optimizer.step()
        peer.step()


def test_warm_up_hold_and_fall():
    settings = TrainSettings(schedule="linear", warmup=0.2, hold=0.5)
    rates = [schedule(settings.replace(steps=10), step) for step in range(10)]
    assert rates == pytest.approx([0.5, 1, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.2])
