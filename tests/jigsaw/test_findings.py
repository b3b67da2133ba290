"""The findings, on models whose behaviour is known because it is scripted."""

import pytest
import torch
import torch.nn.functional as F

from pellucid.studies.jigsaw import findings, look_alikes
from pellucid.studies.jigsaw.survey import look, survey
from pellucid.studies.jigsaw.task import JigsawSettings

TASK = JigsawSettings().build()
IN_ORDER = torch.arange(16)


def surveyed(images, answers):
    """Gives each true place the answer listed for it. Head 0 looks right, and head 1 evenly."""
    places = next(TASK.puzzles(images))["places"]

    def model(patches, tap):
        right = (places[:, None, :] == places[:, :, None] + 1).float()
        heads = torch.stack([right, torch.full_like(right, 1 / 16)], 1)
        tap("blocks.0.attn.pattern", heads, "batch head query key")
        return 20.0 * F.one_hot(torch.stack(answers).gather(1, places), 16) + F.one_hot(places)

    return survey(TASK, model, images)


def noise(n):
    return torch.randint(256, (n, 3, 32, 32), generator=torch.Generator().manual_seed(0))


def test_a_head_is_credited_with_the_side_that_it_looks_to():
    section, metrics = findings.neighbour_heads(surveyed(noise(2), [IN_ORDER] * 2))
    assert metrics["attention_on_right_neighbour"] == 1
    assert metrics["attention_on_lower_neighbour"] == 1 / 16
    assert "Head 0.0 gives the **right**" in section.blocks[0].text
    assert "No head gives the left" in section.blocks[0].text


def test_failures_are_sorted_into_their_kinds():
    images = noise(6)
    images[2, :, :8, :16] = 255
    swap, clash = IN_ORDER.clone(), IN_ORDER.clone()
    swap[[0, 1]], clash[0] = IN_ORDER[[1, 0]], 1
    measured = surveyed(images, [IN_ORDER, clash, swap, swap, IN_ORDER.roll(4), IN_ORDER.flip(0)])

    section, metrics = findings.failures(measured, 4, "aaaabc")
    assert section.blocks[1].blocks[-1].rows == [("a", 3)]
    kinds = section.blocks[1].blocks[0]
    assert [count for _, count in kinds.rows] == [1, 1, 1, 1, 1]
    assert metrics == {"failures": 5, "failures_with_look_alikes": 1 / 5}
    assert look_alikes.measure(measured, "aaaabc").share == 2 / 96


def test_look_alikes_are_compared_within_each_picture():
    """Pooled, they would seem the better placed, since most are in the easy pictures."""
    images, swap = noise(20), IN_ORDER.clone()
    images[:10, :, :24] = 255  # Easy pictures: twelve look-alikes, of which two are misplaced.
    images[10:, :, :8, :16] = 255  # Hard ones: two look-alikes, and only two others are right.
    swap[[0, 1]] = IN_ORDER[[1, 0]]
    hard = torch.cat([IN_ORDER[:14].roll(1), IN_ORDER[14:]])
    measured = surveyed(images, [swap] * 10 + [hard] * 10)
    right, alike = measured.attempts.argmax == measured.attempts.places, measured.nearest == 0
    assert right[alike].float().mean() > right[~alike].float().mean()

    def text(names):
        return look_alikes.section(look_alikes.measure(measured, names)).blocks[0].text

    assert "In 20 of them they are placed right less often, and in 0" in text(map(str, range(20)))
    assert "too few, or differ too much, to judge by any measure" in text("a" * 10 + "b" * 10)


def test_crops_of_one_picture_count_once_in_an_interval():
    attempts = surveyed(noise(20), [IN_ORDER] * 10 + [IN_ORDER.flip(0)] * 10).attempts
    apart, cropped = (attempts.metrics(n)["puzzle_accuracy"] for n in ((), "a" * 10 + "b" * 10))
    assert (apart.value, apart.n, cropped.value, cropped.n) == (0.5, 20, 0.5, 2)
    assert cropped.interval().low == pytest.approx(0.0945, abs=1e-4)  # Wilson's, for 1 of 2.


def test_a_decoders_confidence_is_its_own_probability(untrained):
    task, model = untrained("encoder-decoder")
    patches = next(task.puzzles(noise(2)))["patches"]
    chosen = model(patches).argmax(-1)
    taught = model(patches, teacher=chosen).exp()
    torch.testing.assert_close(look(model, patches).probabilities, taught)
    confidence = survey(task, model, noise(2)).confidence
    torch.testing.assert_close(confidence, taught.gather(-1, chosen[..., None])[..., 0])
