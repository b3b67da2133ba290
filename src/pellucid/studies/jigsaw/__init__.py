"""Image jigsaws: put an image's shuffled patches back in their places."""

from pellucid.studies.jigsaw import recipes
from pellucid.studies.jigsaw.report import explain
from pellucid.studies.study import Study

STUDY = Study(
    summary="put an image's sixteen shuffled patches back in their places",
    recipes={
        "default": recipes.default,
        "plain": recipes.plain,
        "encoder-decoder": recipes.encoder_decoder,
        "reference": recipes.reference,
    },
    explain=explain,
)
