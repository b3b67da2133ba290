"""The report's section on a rule's variables."""

from pellucid.analysis.variables.findings import ENOUGH, Variable, Variables
from pellucid.core.results import percent
from pellucid.report import Block, Heatmap, Prose, Row, Section

_MEANING = (
    "A **variable** is a value that the rule works out on the way to its answer. It is **read** "
    "where a linear probe, a weighted sum of one position's activations, tells its value. It is "
    "**used** where swapping a few directions of those activations, for the ones that another "
    "input gives, makes the model answer as the rule would with that input's value. Each takes "
    f"{percent(ENOUGH)} on inputs that were not fitted on, with every value made as common as the "
    "others where there are enough."
)


def section(found: Variables) -> Section:
    blocks: list[Block] = [Prose(_MEANING)]
    for variable in found.variables:
        opening = f"`{variable.name}` is **{variable.verdict}**, at `{variable.where}`."
        blocks += [Prose(" ".join([opening, *variable.sentences()])), Row(_maps(variable))]
    if remarks := found.remarks():
        blocks.append(Prose("\n\n".join(remarks)))
    return Section("Variables: the rule's own values, inside the model", blocks)


def _maps(variable: Variable) -> list[Block]:
    maps: list[Block] = []
    for figure, word in (("probe_accuracy", "read"), ("interchange_accuracy", "used")):
        grid = variable.grid(figure)
        missing = grid.values.isnan()
        if missing.all():
            continue
        maps.append(
            Heatmap(
                grid.values.numpy(),
                [site.removeprefix("blocks.") for site in grid.labels("site")],
                grid.labels("position"),
                limit=1,
                title=f"Where {variable.name} is {word}",
                x_label="position",
                y_label="site",
                value_label=grid.title,
                caption="Blank places were not searched." if missing.any() else "",
            )
        )
    return maps
