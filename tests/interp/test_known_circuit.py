"""An induction circuit wired by hand among heads that do nothing useful (Olsson et al. 2022).

Head 0.1 copies each token to the next position. Head 1.2 looks for the position that follows the
present token, and predicts the token there.
"""

import pytest
import torch

from pellucid import interp
from pellucid.models.stack import Stack, StackSettings

N = 8  # Tokens, positions, and the size of each of the stream's four compartments.
TOKEN, POSITION, PREVIOUS, ANSWER = torch.eye(4 * N).split(N, dim=1)
CIRCUIT = ["head 0.1", "head 1.2"]


@pytest.fixture(scope="module")
def wired():
    torch.manual_seed(0)
    model = Stack(StackSettings(layers=2, d_model=4 * N, heads=4, d_mlp=8), N, N)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.03)
    weights = interp.Weights(model)
    weights["embed.W_E"].values[:] = TOKEN.T
    weights["pos_embed.W_pos"].values[:] = POSITION.T
    weights["unembed.W_U"].values[:] = 10 * ANSWER
    wiring = {
        (0, 1): (40 * POSITION @ torch.eye(N).roll(1, 0), POSITION, TOKEN, PREVIOUS.T),
        (1, 2): (40 * TOKEN, PREVIOUS, TOKEN, ANSWER.T),
    }
    for (layer, head), matrices in wiring.items():
        for kind, matrix in zip("QKVO", matrices, strict=True):
            weights[f"{layer}.attn.W_{kind}"].values[head] = matrix
    return model


@pytest.fixture(scope="module")
def case():
    """`. . a b . . a` is followed by `b`. The corrupted prompt lacks the first `a`."""
    distinct = torch.rand(48, N, generator=torch.Generator().manual_seed(0)).argsort(1)
    clean = distinct[:, [0, 1, 2, 3, 4, 5, 2]]
    corrupted = distinct[:, [0, 1, 7, 3, 4, 5, 2]]
    return clean, corrupted, interp.logit_difference(distinct[:, 3], distinct[:, 6])


def standing_out(result, axes):
    """The labels of the cells whose effect is over half of the largest."""
    cells = result.top(10)
    size = [abs(cell["value"] - (result.baseline or 0)) for cell in cells]
    large = (cell for cell, s in zip(cells, size, strict=True) if s > size[0] / 2)
    return {tuple(cell[axis] for axis in axes) for cell in large}


def test_the_wiring_does_induction(wired, case):
    assert torch.equal(wired(case[0])[:, -1].argmax(-1), case[0][:, 3])


@pytest.mark.parametrize("source", ["zero", "mean", "resample"])
@pytest.mark.parametrize("scored", [False, True])
def test_discovery_finds_the_two_heads(wired, case, source, scored):
    clean, _, metric = case
    options = {"metric": metric, "keep": 0.9} if scored else {}
    circuit = interp.find_circuit(wired, clean, source=source, **options)
    assert circuit.parts == CIRCUIT
    assert circuit.without.values.max() < 0.5 < 0.9 <= circuit.kept
    assert torch.equal(circuit.model(clean)[:, -1].argmax(-1), clean[:, 3])


def test_discovery_keeps_one_of_two_heads_that_back_each_other_up(wired, case):
    twinned = Stack(wired.settings, N, N)
    twinned.load_state_dict(wired.state_dict())
    for kind in "QKVO":
        heads = interp.Weights(twinned)[f"1.attn.W_{kind}"].values
        heads[0] = heads[2]
    assert interp.find_circuit(twinned, case[0]).parts in (CIRCUIT, ["head 0.1", "head 1.0"])


def test_patching_finds_where_each_head_acts(wired, case):
    clean, corrupted, metric = case
    swept = interp.patch(wired, corrupted, "z", metric, source=clean, over="head position")
    assert standing_out(swept, swept.axes) == {("0", "1", "3"), ("1", "2", "6")}


def test_attribution_finds_the_head_that_writes_the_answer(wired, case):
    clean, corrupted, metric = case
    direct = interp.attribute_logits(wired, clean, metric).mean("batch")
    assert standing_out(direct, ["part"]) == {("head 1.2",)}
    estimate = interp.attribution_patch(wired, clean, "z", metric, source=corrupted, over="head")
    assert estimate.top(1)[0] | {"value": 0} == {"layer": "1", "head": "2", "value": 0}
    lens = interp.logit_lens(wired, clean, metric).mean("batch").values
    assert lens[:2].abs().max() < 1 < 9 < lens[2]


def test_the_heads_are_joined_through_the_keys(wired, case):
    clean, corrupted, metric = case
    into = {
        kind: interp.path_patch(wired, clean, f"1.attn.{kind}", metric, source=corrupted, head=2)
        for kind in "qkv"
    }
    assert standing_out(into["k"], ["part"]) == {("head 0.1",)}
    assert max(into[kind].effect().values.abs().max() for kind in "qv") < 0.5
    strongest = {"writer": "0.1", "reader": "1.2", "value": pytest.approx(N**-0.5)}
    assert interp.composition(wired, "k").top(1) == [strongest]
    assert float(interp.composition(wired, "v").sel(writer="0.1", reader="1.2")) == 0


def test_the_weights_show_each_rule(wired):
    looks_at = interp.qk_circuit(wired, 0, "position", "position").sel(head=1).values.argmax(1)
    assert looks_at[1:].tolist() == list(range(N - 1))
    assert interp.ov_circuit(wired, 1).sel(head=2).values.argmax(1).tolist() == list(range(N))
