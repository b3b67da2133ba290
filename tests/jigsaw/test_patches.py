import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from pellucid.core.errors import InputError
from pellucid.layers.patches import cut_patches, join_patches, shuffle_patches, unshuffle_patches
from pellucid.studies.jigsaw.geometry import neighbour_patches

small = st.integers(1, 5)


def permutations(batch, count, seed):
    return torch.rand(batch, count, generator=torch.Generator().manual_seed(seed)).argsort(-1)


@given(small, small, small, small, small, st.integers(0, 99))
def test_each_step_has_an_exact_inverse(batch, channels, rows, columns, size, seed):
    height, width = rows * size, columns * size
    images = torch.arange(batch * channels * height * width).view(batch, channels, height, width)
    places = permutations(batch, rows * columns, seed)

    patches = cut_patches(images, size)
    shuffled = shuffle_patches(patches, places)

    assert torch.equal(patches, F.unfold(images.double(), size, stride=size).mT.long())
    assert torch.equal(shuffled[0, 0], patches[0, places[0, 0]])
    restored = join_patches(unshuffle_patches(shuffled, places), size, height, width)
    assert torch.equal(restored, images)


def test_a_size_that_the_patch_does_not_divide_is_refused():
    with pytest.raises(InputError, match="5 does not divide a 32 x 30"):
        cut_patches(torch.zeros(1, 3, 30, 32), 5)


@given(st.integers(2, 6), st.integers(0, 99))
def test_neighbours_agree_with_coordinates(across, seed):
    places = permutations(2, across**2, seed)
    found = neighbour_patches(places, across)
    for puzzle, row in enumerate(places.tolist()):
        at = {divmod(place, across): patch for patch, place in enumerate(row)}
        for (y, x), patch in at.items():
            around = [(y, x + 1), (y + 1, x), (y, x - 1), (y - 1, x)]
            assert found[puzzle, :, patch].tolist() == [at.get(p, across**2) for p in around]
