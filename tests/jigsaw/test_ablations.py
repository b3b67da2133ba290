"""The account of a plain transformer, against the same changes made another way."""

import copy

import pytest
import torch

import pellucid
from pellucid.studies.jigsaw import ablation_sections, ablations
from pellucid.studies.jigsaw.survey import survey


@pytest.fixture(scope="module")
def run():
    return pellucid.load("zoo:jigsaw-plain")


@pytest.fixture(scope="module")
def images(crops):
    return crops[:32]


@pytest.fixture(scope="module")
def found(run, images):
    return ablations.measure(run.task, run.model, images)


def patch_accuracy(task, model, images):
    with torch.no_grad():
        return pytest.approx(
            task.attempt(model, images).metrics()["patch_accuracy"].value, abs=0.01
        )


@torch.no_grad()
def test_neighbour_heads_are_those_that_shuffled_puzzles_show(run, images, found):
    best, side = survey(run.task, run.model, images).by_side.mean(0).max(-1)
    assert torch.equal(found.heads.side, side.where(best > 3 / 16, -1))
    assert set(found.heads.side.flatten().tolist()) == {-1, 0, 1, 2, 3}


def test_a_blinded_head_is_one_whose_queries_are_zero(run, images, found):
    model = copy.deepcopy(run.model)
    for block, sides in zip(model.blocks, found.heads.side, strict=True):
        for weight in block.attn.W_q.parameters():
            weight.data.unflatten(0, (len(sides), -1))[sides >= 0] = 0
    assert found.heads.blinded["the neighbour heads"][1].patches == patch_accuracy(
        run.task, model, images
    )
    assert found.heads.blinded["none"][1].patches == patch_accuracy(run.task, run.model, images)


def test_blanking_equals_painting_the_picture(run, images, found):
    painted = images.float()
    for top in range(0, 32, 8):
        for left in range(0, 32, 8):
            patch = painted[..., top : top + 8, left : left + 8]
            patch[..., 1:7, 1:7] = patch.mean((2, 3), keepdim=True)
    count, score = found.pixels.blanked["all its other pixels"]
    assert (count, score.patches) == (36, patch_accuracy(run.task, run.model, painted))


def test_the_shipped_model_reads_facing_edges_and_follows_its_neighbours(found):
    pixels = found.pixels
    assert list(pixels.first_heads) == ["right", "lower", "left", "upper"]
    own, neighbours = (
        [pixels.strips[strip] for strip in lost.argmax(1)]
        for lost in (pixels.own, pixels.neighbours)
    )
    assert own == ["column 8", "row 8", "column 1", "row 1"]
    assert neighbours == ["column 1", "row 1", "column 8", "row 8"]
    metrics = ablation_sections.metrics(found)
    assert metrics["moved_by_neighbour_heads"] > 0.4 > 0.1 > metrics["moved_by_other_heads"]


@pytest.mark.parametrize(("image", "patch"), [(32, 8), (4, 2), (60, 20)])
def test_an_untrained_model_is_given_no_mechanism(untrained, images, image, patch):
    task, model = untrained(
        "plain", model__layers=1, task__image_size=image, task__patch_size=patch
    )
    (section,) = ablation_sections.sections(ablations.measure(task, model, images[:4]))
    assert "no neighbour heads" in section.blocks[0].text
