"""Passes that skip early positions or early layers, against whole ones."""

import pytest
import torch

from pellucid import interp
from pellucid.interp.replay import half_reading
from pellucid.interp.swaps import Swapper, Swaps


@pytest.mark.parametrize("last", [1, 3])
@torch.no_grad()
def test_an_edit_anywhere_gives_the_same_final_logits(model, prompts, others, last):
    for site, values in interp.cache(model, others, list(interp.sites(model))).items():
        for edited in (
            interp.ablate(model, site, "mean", reference=others),
            interp.ablate(model, site, "zero", position=[1, 4]),
            interp.replace(model, site, values.values, position=5),
        ):
            whole = edited(prompts)[:, -last:]
            torch.testing.assert_close(edited(prompts, last=last), whole, equal_nan=True, msg=site)


@pytest.mark.parametrize("where", [{}, {"position": 2}, {"position": -1}])
def test_a_swap_that_starts_from_its_stream_is_the_same_swap(model, prompts, others, where):
    subject, rows = interp.EditedModel.of(model), torch.arange(len(prompts))
    swaps = Swaps.of(subject, prompts, others, others[:, -2:], rows >= 0, rows >= 3)
    basis = torch.linalg.qr(torch.randn(16, 3)).Q
    streams = [site for site in interp.sites(model) if half_reading(site) is not None]
    assert len(streams) >= 4
    for site in streams:
        quick, whole = Swapper(subject, swaps, site), Swapper(subject, swaps, site)
        whole.half = None
        losses = (x.loss(rows, where, basis, rows % 3 + 1) for x in (quick, whole))
        torch.testing.assert_close(*losses, msg=site)
