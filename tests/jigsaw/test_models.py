import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pellucid.core.taps import Cache
from pellucid.layers.patches import shuffle_patches, unshuffle_patches
from pellucid.studies.jigsaw import augment
from pellucid.studies.jigsaw.data import ImageSet
from pellucid.studies.jigsaw.geometry import neighbour_patches
from pellucid.studies.jigsaw.propagation import Propagation
from pellucid.studies.jigsaw.scoring import Attempts, match

OURS = ["default", "plain", "encoder-decoder"]


def noise(task, n):
    images = torch.randint(256, (n, 3, 32, 32), generator=torch.Generator().manual_seed(0))
    return task.shuffle(images, np.random.default_rng(0))


@pytest.mark.parametrize("recipe", OURS)
def test_permuting_the_input_permutes_the_output(untrained, recipe):
    task, model = untrained(recipe)
    patches, order = noise(task, 4).values()
    patches, model = patches.double(), model.double()
    moved = model(shuffle_patches(patches, order))
    torch.testing.assert_close(moved, shuffle_patches(model(patches), order))


@pytest.mark.parametrize("recipe", OURS)
def test_an_untrained_model_scores_at_chance(untrained, crops, recipe):
    task, model = untrained(recipe)
    metrics = task.attempt(model, crops[:128]).metrics()
    assert metrics["patch_accuracy"].value == pytest.approx(1 / 16, abs=0.03)
    assert metrics["matched_puzzle_accuracy"].value == 0


@pytest.mark.parametrize("recipe", ["default", "plain"])
def test_an_encoder_ignores_the_teacher_and_the_tap(untrained, recipe):
    task, model = untrained(recipe)
    patches, places = noise(task, 2).values()
    watched = model(patches, teacher=places, tap=Cache())
    torch.testing.assert_close(watched, model(patches), atol=1e-4, rtol=1e-4)


def test_the_decoder_sees_only_the_earlier_places(untrained):
    task, model = untrained("encoder-decoder")
    patches, places = noise(task, 2).values()
    later_reversed = torch.where(places >= 9, 24 - places, places)
    first, second = (model(patches, teacher=teacher) for teacher in (places, later_reversed))
    torch.testing.assert_close(first[..., :10], second[..., :10])
    assert not torch.allclose(first[..., 10], second[..., 10])


def test_the_decoder_never_uses_a_patch_twice_even_among_identical_ones(untrained):
    task, model = untrained("encoder-decoder")
    patches = torch.cat([noise(task, 3)["patches"], torch.ones(1, 16, 192)])
    logits = model(patches)
    assert (logits.argmax(-1).sort().values == torch.arange(16)).all()
    assert torch.equal(match(logits), logits.argmax(-1))
    taught = model(patches[:3], teacher=logits[:3].argmax(-1))
    assert torch.equal(taught.argmax(1), logits[:3].argmax(1))


@pytest.mark.parametrize("across", [2, 3, 4, 6])
def test_propagation_turns_true_neighbours_into_true_places(across):
    count = across**2
    places = torch.randperm(count, generator=torch.Generator().manual_seed(0))[None]
    neighbours = (6.0 * F.one_hot(neighbour_patches(places, across))).log_softmax(-1)
    beliefs = Propagation(across)(torch.zeros(1, count, count), neighbours, rounds=8)
    assert torch.equal(beliefs.argmax(-1), places)


@pytest.mark.parametrize("recipe", OURS)
@pytest.mark.parametrize(
    ("image", "patch", "grey"), [(32, 8, True), (6, 2, False), (48, 24, False)]
)
def test_sizes_and_grey_are_settings(untrained, recipe, image, patch, grey):
    task, model = untrained(recipe, task__image_size=image, task__patch_size=patch, task__grey=grey)
    batch, count = noise(task, 2), (image // patch) ** 2
    assert batch["patches"].shape == (2, count, patch**2 * (1 if grey else 3))
    assert model(batch["patches"]).shape == (2, count, count)
    with torch.enable_grad():
        task.loss(model.train(), batch).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_parameter_counts(untrained):
    reference, default = (untrained(name)[1] for name in ("reference", "default"))
    assert sum(p.numel() for p in reference.parameters()) == pytest.approx(12.6e6, rel=0.02)
    assert sum(p.numel() for p in default.parameters()) <= 1e6


def test_matching_finds_the_best_permutation():
    logits = torch.randn(20, 5, 5, generator=torch.Generator().manual_seed(0))
    for scores, found in zip(logits.numpy(), match(logits).tolist(), strict=True):
        best = max(itertools.permutations(range(5)), key=lambda p: scores[range(5), p].sum())
        assert found == list(best)


def test_metrics_count_patches_puzzles_and_matchings():
    right, clash, swapped = [[2.0, 0], [0, 2]], [[3.0, 0], [1, 0]], [[0.0, 2], [2, 0]]
    attempts = Attempts(torch.tensor([right, clash, swapped]), torch.tensor([[0, 1]] * 3))
    assert {name: share.value for name, share in attempts.metrics().items()} == {
        "patch_accuracy": 3 / 6,
        "puzzle_accuracy": 1 / 3,
        "matched_puzzle_accuracy": 2 / 3,
    }


def test_the_plain_model_is_an_ordinary_transformer(untrained):
    """PyTorch's own encoder, between one linear map of the raw patch and another."""
    task, model = untrained("plain")
    assert sum(p.numel() for p in model.parameters()) <= 1.3e6
    patches = noise(task, 3)["patches"]
    zero, basis = torch.zeros(1, 1, 192), torch.eye(192)[None]
    bias, ones = (model.read(model.tiles(x).flatten(2))[0] for x in (zero, basis))
    x = patches @ (ones - bias) + bias
    for block in model.blocks:
        layer = torch.nn.TransformerEncoderLayer(
            64, 4, 128, 0.0, "gelu", batch_first=True, norm_first=True
        )
        attn = block.attn
        layer.self_attn.in_proj_weight[:] = torch.cat(
            [attn.W_q.weight, attn.W_k.weight, attn.W_v.weight]
        )
        layer.self_attn.in_proj_bias[:] = torch.cat([attn.W_q.bias, attn.W_k.bias, attn.W_v.bias])
        layer.self_attn.out_proj = attn.W_o
        layer.linear1, layer.linear2 = block.mlp.W_in, block.mlp.W_out
        x = layer(x)
    expected = model.unembed(F.layer_norm(x, (64,))).log_softmax(-1)
    torch.testing.assert_close(model(patches), expected, atol=1e-4, rtol=1e-4)


def test_disguises_give_sixteen_versions_and_stop_when_told(untrained, crops):
    rng, image = np.random.default_rng(0), crops[:1].float()
    image[0, 0] //= 2  # Even a grey picture now has red unlike its blue.
    versions = augment.disguise(image.expand(300, -1, -1, -1), rng).unique(dim=0)
    assert len(versions) == 16

    task, _ = untrained("plain", task__mirror=False, task__retake=0)
    task.training = ImageSet(image, ["one"], "")
    for progress, varied in [(0.5, True), (0.95, False)]:
        patches, places = task.sample(20, rng, progress).values()
        assert (len(unshuffle_patches(patches, places).unique(dim=0)) > 1) == varied
