"""The recipes: the provable cells, and the baselines to compare it with."""

from pellucid.core.recipe import Recipe, TrainSettings
from pellucid.studies.modmul.cell import CellSettings
from pellucid.studies.modmul.cell_task import CellTaskSettings
from pellucid.studies.modmul.mlp import MlpSettings, ResidueSettings
from pellucid.studies.modmul.tcn import HornerSettings, TcnSettings

_MUON = TrainSettings(
    optimizer="muon",
    lr=0.005,
    muon_lr=0.01,
    beta2=0.95,
    weight_decay=0.02,
    schedule="linear",
    warmup=0.01,
    hold=0.4,
    clip=1.0,
)
_CELL = _MUON.replace(
    batch_size=128, lr=0.01, muon_lr=0.05, momentum=0.9, hold=0.8, logs=12, snapshots=0
)


def default() -> Recipe:
    """A small recurrent cell that learns a whole Horner step, until it is proved exact."""
    train = _CELL.replace(steps=60_000, attempt_steps=1500, weight_decay=0.15)
    task = CellTaskSettings(whole_step=True, max_bits=8)
    return Recipe(task, CellSettings(state_bits=5, hidden=80), train)


def addition() -> Recipe:
    """A smaller cell that learns only modular addition, so that the loop calls it twice a bit."""
    train = _CELL.replace(steps=12_000, attempt_steps=600, weight_decay=0.05)
    return Recipe(CellTaskSettings(), CellSettings(), train)


def tcn() -> Recipe:
    """A dilated convolution that learns a whole Horner step, on primes of 2 to 64 bits."""
    return Recipe(HornerSettings(), TcnSettings(), _MUON.replace(steps=28_000, batch_size=48))


def tcn_one_width() -> Recipe:
    """The same on 32-bit primes alone: a control for the mixing of widths."""
    return tcn().override({"task.min_bits": 32, "task.max_bits": 32, "train.steps": 5000})


def reference() -> Recipe:
    """Two such convolutions, routed by prime size, with 10.7M parameters in all; for a GPU."""
    return Recipe(
        HornerSettings(max_bits=2048, primes_per_width=16, tiers=4),
        TcnSettings(d_model=288, routes=(512,)),
        _MUON.replace(steps=200_000, batch_size=256, accumulate=4, lr=0.001, muon_lr=0.005),
    )


def mlp() -> Recipe:
    """An MLP on pairs of residues, for p below 256. It reduces the operands by hand."""
    return Recipe(ResidueSettings(), MlpSettings(), _MUON.replace(steps=6000, batch_size=512))
