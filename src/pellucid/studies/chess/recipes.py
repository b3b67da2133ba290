"""The recipes, for a CPU."""

from pellucid.core.recipe import Recipe, TrainSettings
from pellucid.models.stack import StackSettings
from pellucid.studies.chess.task import ChessSettings


def default() -> Recipe:
    """A transformer, for a CPU."""
    model = StackSettings(
        layers=3,
        d_model=160,
        d_head=32,
        d_mlp=208,
        activation="swiglu",
        norm="layer",
        bias=True,
        embed_std=0.1,
        quiet_start=True,
        saturating=True,
    )
    train = TrainSettings(
        steps=2500,
        batch_size=32,
        optimizer="muon",
        lr=0.02,
        muon_lr=0.02,
        beta2=0.95,
        weight_decay=0.05,
        schedule="linear",
        hold=0.3,
    )
    return Recipe(ChessSettings(yes_no=0.3, test_games=1000), model, train)


def gru() -> Recipe:
    """GRU layers, on moves that are built from their squares."""
    model = default().model.replace(
        layers=7,
        mixers="gru",
        expand=1,
        d_model=192,
        d_mlp=64,
        composed=True,
        position_period=2,
        embed_std=0.5,
        output_bias=-4.2,  # About 30 of the 1,968 moves are legal.
    )
    train = default().train.replace(steps=5000, batch_size=40, lr=0.01, momentum=0.9, warmup=0.005)
    return Recipe(ChessSettings(target="each", first_choice=20, test_games=1000), model, train)


RECIPES = {"default": default, "gru": gru}
