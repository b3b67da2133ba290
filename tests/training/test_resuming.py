"""Edited weights, changes of length, and trainings that meet."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

import pellucid
from pellucid.core.run import Run, weights_hash
from pellucid.studies.max_of_list.task import MaxTask
from pellucid.training.trainer import Trainer

TINY = {"model.d_model": 8, "task.length": 2, "train.batch_size": 8, "train.logs": 2}


def train(out=None, steps=6, seed=0, **settings):
    return pellucid.train("max-1digit", out=out, steps=steps, seed=seed, settings=TINY | settings)


def weights(run):
    return weights_hash(pellucid.load(run).model)


def interrupted(at, function, *arguments, **options):
    """Calls the function, and presses Ctrl-C so that training stops after step `at`."""
    step = Trainer._step

    def press(trainer, *rest):
        if trainer.state.step + 1 == at:
            signal.raise_signal(signal.SIGINT)
        return step(trainer, *rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_step", press)
        function(*arguments, **options)


def edit(folder, by="Pellucid"):
    run = pellucid.load(folder)
    run.model.unembed.weight.data.zero_()
    if by == "Pellucid":
        run.save_weights(run.finished)
    else:
        save_file(run.model.state_dict(), folder / "weights.safetensors")
    return (folder / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("by", ["Pellucid", "safetensors"])
def test_a_bare_resume_keeps_and_scores_edited_weights(tmp_path, by):
    trained = train(tmp_path)
    edited = edit(tmp_path, by)
    assert pellucid.resume(tmp_path).metrics == pellucid.evaluate(tmp_path).metrics
    assert pellucid.evaluate(tmp_path).metrics != trained.metrics
    assert (tmp_path / "weights.safetensors").read_bytes() == edited


@pytest.mark.parametrize("finished", [True, False])
def test_training_on_over_edited_weights_is_refused(tmp_path, cli, finished):
    if finished:
        train(tmp_path)
    else:
        interrupted(3, train, tmp_path)
    edited, record = edit(tmp_path), (tmp_path / "run.json").read_bytes()
    assert cli("resume", tmp_path, "--steps", 9 if finished else 6).refused("edited", "move it")
    assert (tmp_path / "run.json").read_bytes() == record
    moved = (tmp_path / "weights.safetensors").rename(tmp_path / "mine.safetensors")
    assert (pellucid.resume(tmp_path, steps=9).steps, moved.read_bytes()) == (9, edited)


def test_weights_that_a_kill_left_behind_the_checkpoint_are_no_edit(tmp_path):
    interrupted(3, train, tmp_path / "run")
    shutil.copy(tmp_path / "run" / "weights.safetensors", tmp_path)
    whole = weights(pellucid.resume(tmp_path / "run"))
    shutil.copy(tmp_path / "weights.safetensors", tmp_path / "run")
    assert weights(pellucid.resume(tmp_path / "run")) == whole


def repeated(run, out):
    """The weights from training anew with the settings that a run has recorded."""
    recorded = pellucid.load(run).recipe.train.model_dump()
    settings = {f"train.{name}": value for name, value in recorded.items()}
    return weights(train(out, recorded["steps"], **settings))


@pytest.mark.parametrize("lowered", [9, 14])
@pytest.mark.parametrize("slip", ["train", "resume"])
def test_a_mistyped_length_is_lowered_and_the_record_repeats_the_run(tmp_path, cli, slip, lowered):
    run = tmp_path / "run"
    if slip == "train":
        interrupted(9, train, run, 10**6)
    else:
        interrupted(9, pellucid.resume, train(run), steps=10**6)
    assert cli("resume", run, "--steps", 8).refused("has taken 9 steps")
    assert pellucid.resume(run, steps=lowered).steps == lowered
    assert pellucid.load(run).finished
    assert weights(run) == repeated(run, tmp_path / "again")
    assert weights(pellucid.resume(run, steps=17)) == repeated(run, tmp_path / "longer")


@pytest.mark.parametrize("meant", [6, 10])
def test_a_slip_that_took_no_step_leaves_no_trace(tmp_path, monkeypatch, meant):
    direct = pellucid.load(pellucid.resume(train(tmp_path / "direct"), steps=meant))
    run = train(tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "_step", lambda *_: 1 / 0)
        pellucid.resume(run, steps=10**6)
    mended = pellucid.load(pellucid.resume(run, steps=meant))
    assert (mended.recipe, mended.finished) == (direct.recipe, True)
    assert weights(mended) == weights(direct)


def test_a_curriculum_that_was_cut_short_still_runs_its_course(tmp_path, monkeypatch):
    sample, seen = MaxTask.sample, []
    monkeypatch.setattr(MaxTask, "sample", lambda *call: (seen.append(call[3]), sample(*call))[1])
    interrupted(2, train, tmp_path, 1000)
    pellucid.resume(pellucid.resume(tmp_path, steps=4), steps=5)
    assert seen == [0, 0.001, 0.5, 0.75, 1]


def meet_a_rival(monkeypatch, owner, method, calls, rival):
    """Just after this many calls of the method, another training runs from start to end."""
    real, made = getattr(owner, method), []

    def called(*arguments):
        real(*arguments)
        made.append(None)
        if len(made) == calls:
            monkeypatch.setattr(owner, method, real)
            rival()

    monkeypatch.setattr(owner, method, called)


def test_trainings_that_start_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    meet_a_rival(monkeypatch, MaxTask, "prepare", 1, lambda: train(seed=2))
    train(seed=1)
    seeds = {run.name: pellucid.load(run).record.seed for run in (tmp_path / "runs").iterdir()}
    assert seeds == {"max-1digit-default": 2, "max-1digit-default-2": 1}


def test_the_one_that_is_refused_a_folder_leaves_its_record_alone(tmp_path, monkeypatch):
    meet_a_rival(monkeypatch, Run, "require_vacant", 2, lambda: train(tmp_path, seed=2))
    with pytest.raises(pellucid.InputError, match="already holds a run"):
        train(tmp_path, seed=1)
    assert pellucid.load(tmp_path).record.seed == 2


def test_nor_does_a_resume_put_back_an_old_record(tmp_path, monkeypatch):
    train(tmp_path)
    meet_a_rival(monkeypatch, MaxTask, "prepare", 1, lambda: pellucid.resume(tmp_path, steps=9))
    with pytest.raises(pellucid.InputError, match="just changed"):
        pellucid.resume(tmp_path)
    assert pellucid.load(tmp_path).recipe.train.steps == 9


WANDB = f"""
import os, pellucid, wandb
options = dict(steps=2, wandb=True, settings={TINY})
pellucid.resume(pellucid.train("max-1digit", out="alone", **options), steps=4, wandb=True)
assert wandb.run is None and os.environ["WANDB_ERROR_REPORTING"] == "false"
mine = wandb.init()
mine.log(dict(before=1), step=100)
pellucid.train("max-1digit", out="joined", **options)
assert wandb.run is mine
mine.log(dict(afterwards=1))
mine.finish()
"""


def test_wandb_gets_one_run_for_a_training_and_the_callers_stays_open(tmp_path):
    homes = {f"WANDB_{name}_DIR": str(tmp_path) for name in ("CONFIG", "CACHE", "DATA")}
    env = os.environ | homes | {"WANDB_MODE": "offline"}
    done = subprocess.run([sys.executable, "-c", WANDB], cwd=tmp_path, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    logs = list(tmp_path.glob("alone/wandb/offline-run-*/*.wandb"))
    assert len({log.name for log in logs}) == 1
    assert all(b"train_loss" in log.read_bytes() for log in logs)
    (callers,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert all(word in callers.read_bytes() for word in (b"train_loss", b"afterwards"))


@pytest.mark.parametrize(
    "place",
    [
        "pellucid.models.stack.build_block",
        "pellucid.training.trainer.Optimizer",
        "pellucid.training.checkpoint.Checkpoint.write",
    ],
)
def test_a_model_too_large_for_memory_gets_one_line(tmp_path, monkeypatch, place):
    monkeypatch.setattr(place, lambda *_: torch.empty(2**50))
    with pytest.raises(pellucid.InputError, match="does not fit in memory"):
        train(tmp_path)


@pytest.mark.parametrize(
    ("fault", "status"),
    [(lambda: torch.empty(2**50), 2), (lambda: 1 / 0, 3)],
    ids=["memory", "bug"],
)
def test_no_fault_has_a_counterexamples_status(monkeypatch, cli, fault, status):
    monkeypatch.setattr(MaxTask, "check", lambda *_: fault())
    ran = cli("verify", "zoo:max-1digit", "--search")
    assert (ran.status, "Traceback" in ran.err) == (status, status == 3)
