"""The explorer with the model in it, so that the reader can give it a picture of their own."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pellucid.core.plain import is_plain
from pellucid.core.run import Run
from pellucid.models.portable import MOST_IN_A_PAGE, fits_in_page, portable
from pellucid.report import Block, Prose
from pellucid.report.grid import Grids
from pellucid.report.live import LIVE_ASSETS, another_input
from pellucid.studies.jigsaw import propagation
from pellucid.studies.jigsaw.geometry import neighbour_places
from pellucid.studies.jigsaw.task import LUMA, Jigsaw

_SCRIPTS = [str(Path(__file__).with_name(name)) for name in ("models.js", "own_picture.js")]


@dataclass(repr=False)
class _WithOwnPicture(Grids):
    live: dict[str, Any] = field(default_factory=dict)
    template = "picture_grids.html"
    assets = (*Grids.assets, *LIVE_ASSETS, "picture.js", *_SCRIPTS)

    def data(self) -> dict[str, Any]:
        return super().data() | {"live": self.live}


def with_own_picture(run: Run, explorer: Grids) -> list[Block]:
    """The `explorer` with `run`'s model in it, or if that cannot be, after the command to use."""
    if not is_plain(run.model):
        return [Prose(another_input(run, "it has code that its weights do not hold")), explorer]
    if not fits_in_page(run.model):
        return [Prose(another_input(run, f"it has over {MOST_IN_A_PAGE:,} weights")), explorer]
    return [_WithOwnPicture(**vars(explorer), live=_portable(run))]


def _portable(run: Run) -> dict[str, Any]:
    task, model = run.task, run.model
    assert isinstance(task, Jigsaw)
    data = {
        "model": portable(model),
        "across": task.across,
        "patchSize": task.settings.patch_size,
        "luma": LUMA if task.settings.grey else None,
        "colours": model.get_buffer("tiles.colours").tolist(),
    }
    if not hasattr(model, "seams"):
        return data
    return data | {
        "seamRows": model.get_submodule("seams").rows,
        "signs": model.get_buffer("seams.sign").tolist(),
        "propagation": {
            "beside": neighbour_places(task.across).tolist(),
            "damping": propagation.DAMPING,
            "sinkhornSteps": propagation.SINKHORN_STEPS,
            "leastLog": propagation.LEAST_LOG,
            "leastSupport": propagation.LEAST_SUPPORT,
        },
    }
