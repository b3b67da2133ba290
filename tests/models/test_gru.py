import numpy as np
import pytest
import torch
from scipy.special import expit

from pellucid import interp
from pellucid.core.errors import InputError
from pellucid.core.taps import Edit
from pellucid.layers import GRUMixer
from pellucid.models.stack import Stack, StackSettings


def test_the_output_is_that_of_the_closed_form():
    torch.manual_seed(0)
    mixer, x = GRUMixer(6, expand=2).double(), 4 * torch.randn(3, 20, 6).double()
    w = {name: weight.numpy() for name, weight in mixer.state_dict().items()}
    update, value, gate = (
        x.numpy() @ w[f"W_{name}.weight"].T + w[f"W_{name}.bias"]
        for name in ("update", "in", "gate")
    )
    # What was written at one position is left in the share that all later ones kept.
    kept = np.cumprod(expit(-update), 1)
    held = kept * np.cumsum(expit(update) * value / kept, 1)
    np.testing.assert_allclose(mixer(x).detach(), held * gate @ w["W_out.weight"].T, atol=1e-10)


@pytest.mark.parametrize(("site", "lasts"), [("value", True), ("update", True), ("y", False)])
def test_which_edits_reach_later_positions(site, lasts):
    mixer, x = GRUMixer(4), torch.randn(1, 5, 4)
    at_two = Edit(site, lambda t: t + 0.5 * (torch.arange(5) == 2)[:, None])
    changed = (mixer(x, tap=at_two) != mixer(x)).any(-1)[0]
    assert changed.tolist() == [False, False, True, lasts, lasts]


def test_the_toolkit_reads_its_weights_and_where_it_looks():
    model = Stack(StackSettings(mixers=("gru",), d_model=8, embed_std=3), 5, 4).double()
    assert interp.Weights(model)["blocks.0.ssm.W_update"].shape == {"d_model": 8, "channel": 16}
    tokens = torch.tensor([[1, 2, 4, 0]])
    kept = interp.cache(model, tokens, "0.ssm.y", "0.ssm.value")
    looks = interp.implicit_attention(model, tokens, 0, channel=3).values
    y, value = (kept[f"0.ssm.{name}"].values[0, :, 3] for name in ("y", "value"))
    torch.testing.assert_close(looks[0] @ value, y)


def test_one_sequence_without_a_batch_is_refused():
    with pytest.raises(InputError, match="for one sequence"):
        GRUMixer(8)(torch.zeros(3, 8))
