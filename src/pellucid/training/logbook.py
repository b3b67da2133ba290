"""Where training metrics go: `metrics.jsonl`, and Weights & Biases if asked."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

from pellucid.core import files
from pellucid.core.errors import InputError, missing_extra
from pellucid.core.progress import is_leader
from pellucid.core.run import METRICS, Run

Log = Callable[[dict[str, float]], None]


def import_wandb() -> ModuleType:
    os.environ["WANDB_ERROR_REPORTING"] = "false"  # Metrics were asked for, crash reports not.
    try:
        import wandb
    except ImportError:
        raise missing_extra("--wandb", "wandb") from None
    return wandb


@contextmanager
def logbook(run: Run, use_wandb: bool) -> Iterator[Log]:
    """Yields a function that logs a row. Rows past the run's step are dropped: they will recur."""
    if not is_leader():
        yield lambda row: None
        return
    path = run.folder / METRICS
    files.write_text(path, "".join(json.dumps(row) + "\n" for row in run.history()))
    with ExitStack() as stack:
        lines = stack.enter_context(path.open("a", encoding="utf-8", buffering=1))
        send = stack.enter_context(_wandb_log(run)) if use_wandb else None

        def log(row: dict[str, float]) -> None:
            lines.write(json.dumps(row) + "\n")
            if send:
                send(row)

        yield log


@contextmanager
def _wandb_log(run: Run) -> Iterator[Log]:
    """Logs to the caller's open run, and leaves it open; or else to this training's own."""
    wandb = import_wandb()
    if wandb.run is not None:
        yield wandb.run.log  # Its steps are the caller's to count, and a row holds ours.
        return
    earlier = run.record.wandb_run
    try:
        remote = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "pellucid"),
            dir=run.folder,
            config=run.record.model_dump(mode="json", exclude={"data", "wandb_run"}),
            id=earlier,
            resume="allow" if earlier else None,
            allow_val_change=True,  # `resume --steps` changes the settings.
        )
    except wandb.Error as error:
        raise InputError(
            f"Weights & Biases did not start ({error}); run `wandb login` or set "
            f"WANDB_MODE=offline, then `{run.command('resume')}` with --wandb"
        ) from None
    with remote:
        run.record.wandb_run = remote.id
        run.save_record()
        yield lambda row: remote.log(row, step=int(row["step"]))
