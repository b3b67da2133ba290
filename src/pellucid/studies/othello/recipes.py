"""The recipes: small ones for a CPU, long ones for a GPU, and the published five."""

from pydantic import Field

from pellucid.core.recipe import Recipe, TrainSettings
from pellucid.games.othello import MOST_MOVES, OTHELLO
from pellucid.models.stack import StackSettings
from pellucid.studies.board_games.task import GameSettings, GameTask


class OthelloSettings(GameSettings):
    context: int = Field(MOST_MOVES - 1, ge=1, le=MOST_MOVES - 1)
    """How many moves of a game the model reads."""

    def build(self) -> GameTask:
        return GameTask(OTHELLO, self)


_LEGAL_MOVES = OthelloSettings(yes_no=0.3)
_PLAYED_MOVE = OthelloSettings(target="next")
_LAPTOP = TrainSettings(
    steps=6000,
    batch_size=64,
    optimizer="muon",
    lr=0.02,
    muon_lr=0.025,
    beta2=0.95,
    weight_decay=0.03,
    schedule="linear",
)
_GPU = _LAPTOP.replace(
    steps=12_000,
    batch_size=2048,
    lr=0.01,
    muon_lr=0.02,
    weight_decay=0.05,
    warmup=0.005,
    hold=0.2,
    logs=60,
    precision="bfloat16",
    compile=True,
)
_SMALL = StackSettings(d_model=160, norm="layer", embed_std=0.5, quiet_start=True, saturating=True)
_PUBLISHED = TrainSettings(
    steps=50_000,
    batch_size=256,
    lr=1e-3,
    beta2=0.95,
    weight_decay=0.1,
    warmup=0.002,
    clip=1.0,
    precision="bfloat16",
)


def default() -> Recipe:
    """A transformer, for a CPU."""
    model = _SMALL.replace(layers=4, d_head=32, d_mlp=208, activation="swiglu")
    return Recipe(_LEGAL_MOVES, model, _LAPTOP)


def mamba() -> Recipe:
    """A Mamba of the same size."""
    model = _SMALL.replace(layers=6, mixers="mamba", d_model=144, d_state=4, step_scale=5)
    return Recipe(_LEGAL_MOVES, model, _LAPTOP)


def jamba() -> Recipe:
    """Mamba and attention layers mixed, at the same size."""
    model = default().model.replace(
        layers=6, mixers="mamba,mamba,attention", d_mlp=96, d_state=4, expand=1, step_scale=5
    )
    return Recipe(_LEGAL_MOVES, model, _LAPTOP)


def played_move() -> Recipe:
    """A smaller transformer that is told only the move played, as published models are."""
    model = default().model.replace(d_model=128, d_mlp=128, position_period=2)
    train = _LAPTOP.replace(steps=2340, lr=0.01, muon_lr=0.012, warmup=0.005, logs=10, snapshots=0)
    return Recipe(_PLAYED_MOVE, model, train)


def mamba_long() -> Recipe:
    """A Mamba of under 2M parameters, on 24.6M games, for a GPU."""
    model = mamba().model.replace(layers=16, d_model=192, expand=1, d_state=2, step_scale=20)
    return Recipe(_LEGAL_MOVES, model, _GPU)


def mamba_next() -> Recipe:
    """A 3.2M Mamba on the published terms, for a GPU: the move played in 12.8M games."""
    model = mamba_long().model.replace(layers=20, d_model=224)
    return Recipe(_PLAYED_MOVE, model, _GPU.replace(steps=6250, logs=10, snapshots=0))


def transformer_long() -> Recipe:
    """The published 11M transformer and its 12.8M games, trained our way on a GPU."""
    model = reference().model.replace(embed_std=0.5, quiet_start=True, saturating=True)
    return Recipe(_LEGAL_MOVES, model, _GPU.replace(steps=6250, logs=10, snapshots=0))


def reference() -> Recipe:
    """The published 11M transformer, for a GPU: AdamW on the next move of 12.8M games."""
    model = StackSettings(
        layers=8, d_model=288, heads=6, d_mlp=4 * 288, activation="swiglu", norm="rms"
    )
    return Recipe(_PLAYED_MOVE, model, _PUBLISHED)


def reference_21m() -> Recipe:
    """The published 21M transformer."""
    return reference().override({"model.d_model": 408, "model.d_mlp": 4 * 408})


def reference_mamba() -> Recipe:
    """The published 9M Mamba."""
    model = StackSettings(layers=16, mixers=("mamba",), d_model=288, norm="rms", positions="none")
    return Recipe(_PLAYED_MOVE, model, _PUBLISHED)


def reference_mamba_17m() -> Recipe:
    """The published 17M Mamba."""
    return reference_mamba().override({"model.d_model": 408})


def reference_jamba() -> Recipe:
    """A Jamba of the published size, 9.5M."""
    model = StackSettings(
        layers=8,
        mixers=("mamba", "mamba", "mamba", "attention"),
        d_model=288,
        heads=6,
        d_mlp=784,
        activation="swiglu",
        inner_norms=True,
        norm="rms",
        positions="none",
    )
    return Recipe(_PLAYED_MOVE, model, _PUBLISHED)


RECIPES = {
    "default": default,
    "mamba": mamba,
    "jamba": jamba,
    "played-move": played_move,
    "mamba-long": mamba_long,
    "mamba-next": mamba_next,
    "transformer-long": transformer_long,
    "reference": reference,
    "reference-21m": reference_21m,
    "reference-mamba": reference_mamba,
    "reference-mamba-17m": reference_mamba_17m,
    "reference-jamba": reference_jamba,
}
