"""Training does not wait for a GPU at each step, and gives the same run for that."""

import contextlib
import math
import signal

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from training.test_trainer import SETTINGS, at_step, outcome, train

import pellucid
from pellucid import studies
from pellucid.core.run import Record, Run
from pellucid.training import losses, trainer

META = torch.device("meta")


class Waits(TorchDispatchMode):
    """Lists the copies to the meta device for which a GPU's host would wait.

    Any other wait is to read a value, and raises an error, as that device has none.
    """

    def __init__(self):
        super().__init__()
        self.copies, self.calls = [], 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        result = operator(*arguments, **options)
        if getattr(result, "is_meta", False):
            self.calls += 1
            given = tree_leaves(arguments)
            sends = any(isinstance(x, torch.Tensor) and x.is_cpu and x.ndim for x in given)
            if sends and not options.get("non_blocking"):
                self.copies.append((operator, result.shape))
        return result


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("max-2digit", {"train.hard_share": 0}),
        ("othello", {"model.layers": 2, "model.mixers": "mamba,attention", "task.context": 4}),
        ("chess", {"model.layers": 1, "task.context": 4}),
        ("modmul", {}),
    ],
)
def test_a_step_never_waits_for_its_device(tmp_path, monkeypatch, name, changes):
    # The meta device has neither a generator nor autocast.
    monkeypatch.setattr(trainer, "pick_device", lambda _: META)
    monkeypatch.setattr(trainer, "seed_generators", lambda *_: None)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    recipe = studies.get(name).recipe("default").override({"train.batch_size": 4} | changes)
    record = Record(study=name, recipe="default", settings=recipe.dump())
    training = trainer.Trainer(Run.assemble(tmp_path, record, recipe))
    training._step(lambda: False)  # The first may send constants.
    with Waits() as waits:
        training._step(lambda: False)
    assert waits.calls > 50 and waits.copies == []


def test_only_a_lone_gpu_leaves_losses_unread():
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    assert losses.seconds_unread(gpu, ranks=1) > 0
    assert losses.seconds_unread(cpu, ranks=1) == losses.seconds_unread(gpu, ranks=2) == 0


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome(train(tmp_path_factory.mktemp("unbroken")))


@pytest.fixture
def readings(monkeypatch):
    """How many losses each reading takes, when the CPU leaves them unread for as long as it can."""
    read, counts = losses.UnreadLosses.read, []

    def counted(self):
        counts.append(len((result := read(self))[0]))
        return result

    monkeypatch.setattr(losses, "seconds_unread", lambda *_: math.inf)
    monkeypatch.setattr(losses.UnreadLosses, "read", counted)
    return counts


def test_losses_are_read_only_for_the_log_and_the_run_is_the_same(tmp_path, unbroken, readings):
    assert outcome(train(tmp_path, **{"train.snapshots": 0})) == unbroken
    assert readings == [4] * SETTINGS["train.logs"]


def test_ctrl_c_stops_at_once_with_losses_unread(tmp_path, monkeypatch, unbroken, readings):
    at_step(monkeypatch, 7, lambda loss: (signal.raise_signal(signal.SIGINT), loss)[1])
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    assert pellucid.load(tmp_path).step == 7
    assert outcome(pellucid.resume(tmp_path)) == unbroken


def test_a_nan_that_is_read_late_is_named_and_never_written(tmp_path, monkeypatch, readings):
    monkeypatch.setattr(trainer, "_SECONDS_BETWEEN_CHECKPOINTS", -1)
    # A search for hard inputs meets the spoiled weights, and then a snapshot is due, at step 15.
    at_step(monkeypatch, 13, lambda loss: loss * torch.nan)
    with pytest.raises(pellucid.InputError, match=r"NaN or infinite at step 13.*step 12"):
        train(tmp_path, **{"train.search_every": 1})
    run = pellucid.load(tmp_path)
    assert readings[-1] == 3 and run.snapshot_steps() == [0, 1, 2, 5, 10]
    assert all(weight.isfinite().all() for weight in run.model.parameters())
