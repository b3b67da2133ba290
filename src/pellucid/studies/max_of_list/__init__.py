"""Max of a list: attention-only transformers that pick the largest of five numbers."""

from pellucid.programs.decompiling import PROGRAM
from pellucid.studies.max_of_list import checkpoints, recipes
from pellucid.studies.max_of_list.report import explain
from pellucid.studies.study import Study

ONE_DIGIT = Study(
    summary="the largest of five digits, by one attention layer",
    recipes={"default": recipes.one_digit_default, "reference": recipes.one_digit_reference},
    explain=explain,
    exports={"puzzle": checkpoints.write},
    shipped_results=(PROGRAM,),
)

TWO_DIGIT = Study(
    summary="the largest of five numbers from 0 to 99, by two attention layers",
    recipes={
        "default": recipes.two_digit_default,
        "reference": recipes.two_digit_reference,
        "one-layer": recipes.one_layer_control,
    },
    explain=explain,
    exports={"puzzle": checkpoints.write},
    shipped_results=(PROGRAM,),
)
