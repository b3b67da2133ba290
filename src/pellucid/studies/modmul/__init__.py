"""Modular multiplication: a learned cell that is proved exact at every width."""

from pellucid.studies.modmul import export, recipes
from pellucid.studies.modmul.report import PUBLIC_TIERS, explain
from pellucid.studies.study import Study

STUDY = Study(
    summary="(a * b) mod p, by a recurrent cell that is proved exact at every width",
    recipes={
        "default": recipes.default,
        "addition": recipes.addition,
        "tcn": recipes.tcn,
        "tcn-one-width": recipes.tcn_one_width,
        "reference": recipes.reference,
        "mlp": recipes.mlp,
    },
    explain=explain,
    exports={"modchallenge": export.write},
    shipped_results=(PUBLIC_TIERS,),
)
