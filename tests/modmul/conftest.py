import copy

import pytest
import torch

import pellucid


@pytest.fixture(scope="session")
def shipped():
    return pellucid.load("zoo:modmul")


@pytest.fixture(scope="session", params=["modmul", "modmul-addition"])
def either(request):
    """The cell that has learned a whole step, and then the one that only adds."""
    return pellucid.load(f"zoo:{request.param}")


@pytest.fixture(scope="session")
def noisy(shipped):
    """A shipped cell with Gaussian noise on every weight."""

    @torch.no_grad()
    def make(scale, seed, run=shipped):
        cell, generator = copy.deepcopy(run.model), torch.Generator().manual_seed(seed)
        for weight in cell.parameters():
            weight += scale * torch.randn(weight.shape, generator=generator)
        return cell

    return make


@pytest.fixture
def small_file(tmp_path):
    path = tmp_path / "few.jsonl"
    path.write_text(
        '{"a": "6", "b": "7", "p": "5", "expected": "2", "tier_id": 1}\n'
        '{"a": "1000", "b": "999", "p": "251", "expected": "20", "tier_id": 2}\n'
    )
    return path
