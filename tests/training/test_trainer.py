import signal
import time

import filelock
import pytest
import torch

import pellucid
from pellucid.core.run import weights_hash
from pellucid.studies.max_of_list.task import MaxTask

# Dropout and the counterexample pool are the state that is easiest to lose on a resume.
SETTINGS = {
    "model.dropout": 0.1,
    "model.d_model": 16,
    "task.length": 3,
    "train.batch_size": 16,
    "train.hard_share": 0.25,
    "train.hard_pool": 16,
    "train.search_every": 3,
    "train.logs": 5,
}


def train(out, seed=0, **changes):
    return pellucid.train("max-1digit", out=out, seed=seed, steps=20, settings=SETTINGS | changes)


def outcome(folder):
    run = pellucid.load(folder)
    return weights_hash(run.model), [
        {**row, "seconds": 0, "processor_seconds": 0} for row in run.history()
    ]


def at_step(monkeypatch, step, action):
    """Calls `action(loss)` in place of returning the loss of this step, counted from 1."""
    real, calls = MaxTask.loss, iter(range(1, 10**6))

    def loss(self, model, batch):
        value = real(self, model, batch)
        return action(value) if next(calls) == step else value

    monkeypatch.setattr(MaxTask, "loss", loss)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome(train(tmp_path_factory.mktemp("unbroken")))


def test_one_seed_gives_one_result_and_leaves_the_global_generator_alone(tmp_path, unbroken):
    before = torch.manual_seed(123).get_state()
    assert outcome(train(tmp_path / "same")) == unbroken
    assert torch.equal(torch.get_rng_state(), before)
    assert outcome(train(tmp_path / "other", seed=1))[0] != unbroken[0]


def test_processor_seconds_go_on_after_a_resume_and_leave_out_waiting(tmp_path, monkeypatch):
    at_step(monkeypatch, 7, lambda loss: (time.sleep(0.3), loss)[1])
    train(tmp_path)
    rows = pellucid.load(pellucid.resume(tmp_path, steps=30)).history()
    used = [row["processor_seconds"] for row in rows]
    assert used == sorted(used)
    assert 0 < used[-1] < torch.get_num_threads() * (rows[-1]["seconds"] - 0.25)


def test_ctrl_c_saves_and_the_resumed_run_is_bit_identical(tmp_path, monkeypatch, unbroken):
    at_step(monkeypatch, 7, lambda loss: (signal.raise_signal(signal.SIGINT), loss)[1])
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    assert pellucid.load(tmp_path).step == 7
    assert outcome(pellucid.resume(tmp_path)) == unbroken


@pytest.mark.parametrize("checkpoint", ["every step", "at the start", "never"])
def test_a_crash_repeats_and_loses_no_line(tmp_path, monkeypatch, unbroken, checkpoint):
    if checkpoint == "every step":
        monkeypatch.setattr("pellucid.training.trainer._SECONDS_BETWEEN_CHECKPOINTS", -1)
    at_step(monkeypatch, 14, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path)
    with (tmp_path / "metrics.jsonl").open("a") as lines:
        lines.write('{"step": 1')
    if checkpoint == "never":
        for path in tmp_path.glob("*.safetensors"):
            path.unlink()
    assert outcome(pellucid.resume(tmp_path)) == unbroken


def test_resuming_a_finished_run_changes_nothing(tmp_path, unbroken):
    assert outcome(pellucid.resume(train(tmp_path))) == unbroken


def test_a_nan_loss_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("pellucid.training.trainer._SECONDS_BETWEEN_CHECKPOINTS", -1)
    at_step(monkeypatch, 9, lambda loss: loss * torch.nan)
    with pytest.raises(pellucid.InputError, match=r"NaN or infinite at step 9.*step 8"):
        train(tmp_path)
    run = pellucid.load(tmp_path)
    assert run.step == 8
    assert all(weight.isfinite().all() for weight in run.model.parameters())


def test_accumulating_in_uneven_pieces_gives_the_whole_batchs_step(tmp_path):
    plain = {"model.dropout": 0, "train.hard_share": 0, "train.optimizer": "adamw"}
    whole = pellucid.load(train(tmp_path / "a", **plain)).model.state_dict()
    pieces = train(tmp_path / "b", **plain, **{"train.accumulate": 3})
    torch.testing.assert_close(pellucid.load(pieces).model.state_dict(), whole, atol=1e-4, rtol=0)


def test_snapshots_are_the_weights_of_their_steps(tmp_path):
    constant = {"train.schedule": "constant"}
    run = pellucid.load(train(tmp_path / "long", **constant))
    short = pellucid.train("max-1digit", out=tmp_path / "s", steps=5, settings=SETTINGS | constant)
    assert run.snapshot_steps() == [0, 1, 2, 5, 10, 15]  # As many as were asked for.
    assert weights_hash(run.snapshot(5)) == outcome(short)[0]


def test_a_reviewing_task_restarts_and_stops_early(tmp_path, monkeypatch, capsys):
    advice = iter(["go on", "restart", "go on", "done"])
    monkeypatch.setattr(MaxTask, "review", lambda *_: next(advice), raising=False)
    assert train(tmp_path, **{"train.attempt_steps": 10}).steps == 8
    assert "Step 4: short of the goal, so restarting" in capsys.readouterr().err


def test_a_second_writer_is_refused(tmp_path):
    train(tmp_path)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(pellucid.InputError, match="another"):
        pellucid.resume(tmp_path)


def test_more_steps_get_a_schedule_of_their_own_which_the_record_repeats(tmp_path, unbroken):
    extended = pellucid.load(pellucid.resume(train(tmp_path / "extended"), steps=30))
    assert (extended.step, extended.recipe.train.cycles) == (30, (20,))
    assert weights_hash(extended.snapshot(20)) == unbroken[0]
    settings = SETTINGS | {"train.cycles": "20"}
    repeated = pellucid.train("max-1digit", out=tmp_path / "again", steps=30, settings=settings)
    assert outcome(repeated)[0] == weights_hash(extended.model)


def test_an_extended_run_is_unfinished_at_once(tmp_path, monkeypatch):
    train(tmp_path)
    at_step(monkeypatch, 1, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pellucid.resume(tmp_path, steps=30)
    assert not pellucid.load(tmp_path).finished


def test_a_step_too_large_for_memory_gets_one_line(tmp_path, monkeypatch):
    at_step(monkeypatch, 1, lambda _: torch.empty(2**50))
    with pytest.raises(pellucid.InputError, match="does not fit in memory"):
        train(tmp_path)


def test_fewer_steps_are_refused_and_change_nothing(tmp_path, cli, unbroken):
    assert cli("resume", train(tmp_path).run, "--steps", 10).refused("20 in all")
    assert outcome(tmp_path) == unbroken


def test_bfloat16_follows_float32_and_leaves_float32_weights(tmp_path, unbroken):
    run = pellucid.load(train(tmp_path, **{"train.precision": "bfloat16"}))
    first, expected = run.history()[0]["train_loss"], unbroken[1][0]["train_loss"]
    assert first != expected
    assert first == pytest.approx(expected, rel=0.02)
    assert {weight.dtype for weight in run.model.parameters()} == {torch.float32}
