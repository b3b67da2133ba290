"""The recipes: the seam solver, and three transformers."""

from pellucid.core.recipe import Recipe, TrainSettings
from pellucid.studies.jigsaw.models import DecoderSettings, EncoderSettings
from pellucid.studies.jigsaw.solver import SolverSettings
from pellucid.studies.jigsaw.task import JigsawSettings

_PUZZLES = JigsawSettings(split_by_content=True)
_MUON = TrainSettings(
    batch_size=64,
    optimizer="muon",
    lr=0.005,
    muon_lr=0.02,
    beta2=0.99,
    weight_decay=0.01,
    schedule="linear",
    warmup=0.01,
    hold=0.3,
    clip=1.0,
    logs=20,
)


def default() -> Recipe:
    """A seam scorer and belief propagation, with no transformer."""
    train = _MUON.replace(steps=6000, batch_size=32)
    return Recipe(_PUZZLES.replace(retake=0.25), SolverSettings(layers=0), train)


def plain() -> Recipe:
    """An ordinary encoder, deep and narrow, trained on the patches' places alone."""
    # The last steps see pictures as they are, to learn such things as that the sky is on top.
    puzzles = _PUZZLES.replace(retake=0.25, disguise_until=0.9)
    train = _MUON.replace(
        steps=14_000,
        batch_size=128,
        muon_lr=0.012,
        momentum=0.9,
        weight_decay=0.03,
        hold=0.2,
    )
    return Recipe(puzzles, EncoderSettings(layers=8, read_bias=1.0), train)


def encoder_decoder() -> Recipe:
    """A full transformer, whose decoder fills the grid place by place."""
    model = DecoderSettings(layers=2, decoder_layers=2)
    return Recipe(_PUZZLES, model, _MUON.replace(steps=5600))


def reference() -> Recipe:
    """The course assignment's: 12.6M parameters, and 200 epochs of AdamW."""
    model = EncoderSettings(layers=8, d_model=512, heads=8, d_mlp=512, dropout=0.07)
    train = TrainSettings(
        steps=200 * 50_000 // 16,
        batch_size=16,
        lr=1.28e-4,
        weight_decay=0.01,
        schedule="constant",
        logs=200,
    )
    return Recipe(_PUZZLES.replace(mirror=False), model, train)
