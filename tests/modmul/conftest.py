import copy

import pytest
import torch

import pellucid


@pytest.fixture(scope="session")
def shipped():
    return pellucid.load("zoo:modmul")


@pytest.fixture(scope="session")
def noisy(shipped):
    """The shipped cell with Gaussian noise on every weight."""

    @torch.no_grad()
    def make(scale, seed):
        cell, generator = copy.deepcopy(shipped.model), torch.Generator().manual_seed(seed)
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
