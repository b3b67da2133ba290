"""The recipes. All of them keep the puzzle's architecture: 64 wide, four heads, attention only."""

from pellucid.core.recipe import Recipe, TrainSettings
from pellucid.models.stack import StackSettings
from pellucid.studies.max_of_list.task import MaxSettings

_PUBLISHED = TrainSettings(steps=20_000, batch_size=512, lr=1e-3, weight_decay=0.01)


def one_digit_default() -> Recipe:
    """Muon on fresh lists, rich in ties, near misses and small maxima."""
    train = TrainSettings(
        steps=300,
        batch_size=128,
        optimizer="muon",
        lr=0.01,
        muon_lr=0.02,
        momentum=0.9,
        beta2=0.95,
        schedule="linear",
        hold=0.3,
        weight_decay=0.1,
        logs=20,
    )
    return Recipe(
        MaxSettings(digits=1, smoothing=5e-4), StackSettings(layers=1, embed_std=0.2), train
    )


def one_digit_reference() -> Recipe:
    """The published one: 20,000 steps of AdamW on a fixed set."""
    return Recipe(MaxSettings(digits=1, data="fixed"), StackSettings(layers=1), _PUBLISHED)


def two_digit_default() -> Recipe:
    """Muon on ties and near misses, with the counterexample search feeding it."""
    train = TrainSettings(
        steps=2000,
        batch_size=128,
        optimizer="muon",
        lr=0.01,
        muon_lr=0.015,
        momentum=0.9,
        beta2=0.95,
        weight_decay=0.05,
        schedule="linear",
        hold=0.3,
        hard_share=0.4,
        hard_pool=256,
        search_every=10,
    )
    return Recipe(
        MaxSettings(digits=2, smoothing=5e-4), StackSettings(layers=2, embed_std=0.2), train
    )


def two_digit_reference() -> Recipe:
    """The published one: 20,000 steps of AdamW on a fixed set."""
    return Recipe(MaxSettings(digits=2, data="fixed"), StackSettings(layers=2), _PUBLISHED)


def one_layer_control() -> Recipe:
    """The published recipe with one layer, which is too few for the ones digit."""
    return two_digit_reference().override({"model.layers": 1})
