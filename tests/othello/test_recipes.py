import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pellucid.studies.othello import STUDY

MILLIONS = {
    "reference": 11,
    "reference-21m": 21,
    "reference-mamba": 9,
    "reference-mamba-17m": 17,
    "reference-jamba": 9.5,
}


def size(name):
    recipe = STUDY.recipe(name)
    with torch.device("meta"):
        return sum(p.numel() for p in recipe.model.build(recipe.task.build()).parameters())


@pytest.mark.parametrize("name", MILLIONS)
def test_the_reference_recipes_have_the_published_sizes(name):
    assert size(name) == pytest.approx(MILLIONS[name] * 1e6, rel=0.03)


def test_the_laptop_recipes_are_of_one_size():
    sizes = [size(name) for name in ("default", "mamba", "jamba")]
    assert max(sizes) < 1.12 * min(sizes) < 2e6


def test_the_each_target_is_the_yes_no_loss_alone():
    recipe = STUDY.recipe("default").override({"model.d_model": 8, "model.layers": 1})
    plain, both, each = (
        recipe.task.replace(**changes).build()
        for changes in ({"yes_no": 0}, {"yes_no": 1}, {"target": "each"})
    )
    model, batch = recipe.new_model(plain, 0), plain.sample(3, np.random.default_rng(0), 0)
    expected = both.loss(model, batch) - plain.loss(model, batch)
    assert each.loss(model, batch).item() == pytest.approx(expected.item(), rel=1e-4)


def test_the_yes_no_loss_is_binary_cross_entropy_before_saturation():
    settings = STUDY.recipe("default").task
    plain, both = (settings.replace(yes_no=weight).build() for weight in (0, 0.5))
    batch = plain.sample(3, np.random.default_rng(0), 0)
    scores = 3 * torch.randn(3, 59, 64, generator=torch.Generator().manual_seed(0))
    each = F.binary_cross_entropy_with_logits(
        scores.double(), batch["legal"].double(), reduction="none"
    )
    expected = 0.5 * (each.sum(-1) * batch["legal"].any(-1)).mean()
    losses = [task.loss(lambda _: F.logsigmoid(scores), batch) for task in (plain, both)]
    assert float(losses[1] - losses[0]) == pytest.approx(float(expected), rel=1e-4)
