"""Snapshots, and measures over training."""

import pytest
import torch

import pellucid
from pellucid.core.recipe import TrainSettings
from pellucid.core.run import weights_hash
from pellucid.training.snapshots import planned_snapshots


@pytest.mark.parametrize("spacing", ["even", "doubling"])
@pytest.mark.parametrize(("steps", "asked"), [(3000, 20), (1000, 6), (7, 7), (5, 20), (0, 3)])
def test_as_many_snapshots_are_kept_as_were_asked_for(spacing, steps, asked):
    planned = planned_snapshots(
        TrainSettings(steps=steps, snapshots=asked, snapshot_spacing=spacing)
    )
    assert len(planned) == min(asked, steps) and planned <= set(range(steps))
    if (steps, spacing) == (3000, "even"):
        assert planned == set(range(0, 3000, 150))
    if (steps, spacing) == (1000, "doubling"):
        assert planned == {500, 250, 125, 62, 31, 15}


def test_a_snapshot_is_explained_beside_the_final_model(write, tiny, tmp_path, cli):
    settings = tiny | {"train.snapshots": 2, "train.snapshot_steps": "3,7"}
    task, out = write(), tmp_path / "run"
    run = pellucid.load(pellucid.train(task, out=out, settings=settings))
    assert run.snapshot_steps() == [0, 3, 4, 7]
    told = cli("explain", out, "--study", task, "--step", 3, "--json").json
    page = (out / "report-step-3.html").read_text(encoding="utf-8")
    assert told["report"].endswith("report-step-3.html") and not (out / "report.html").exists()
    assert f"weights {weights_hash(run.snapshot(3))[:8]}" in page and "3 steps" in page
    with pytest.raises(pellucid.InputError, match=r"no snapshot of step 5; .* 0, 3, 4, 7"):
        pellucid.explain(run, step=5)


def test_a_measure_is_logged_and_cannot_change_the_training(write, tiny, tmp_path, capsys):
    def meddling(run):
        norm = run.model.embed.weight.norm().item()
        run.model.embed.weight.data += torch.randn(())
        return {"norm": norm, "step": 1 / (run.step - 4)}

    plain = pellucid.load(pellucid.train(write(), out=tmp_path / "a", settings=tiny))
    run = pellucid.load(
        pellucid.train(write(), out=tmp_path / "b", settings=tiny, measure=meddling)
    )
    assert weights_hash(run.model) == weights_hash(plain.model)
    failed, last = run.history()
    assert "norm" not in failed and "at step 4, the measure raised Zero" in capsys.readouterr().err
    assert last["norm"] == run.model.embed.weight.norm().item()
    assert (last["step"], last["own_step"]) == (8, 0.25)

    file = write(text="def measure(run):\n    return run.step\n", name="mine.py")
    assert (
        pellucid.load(pellucid.resume(run, steps=10, measure=file)).history()[-1]["measure"] == 10
    )


@pytest.mark.parametrize("measure", [lambda run: run.model.embed.weight, lambda: 1, 3, "absent.py"])
def test_a_measure_that_cannot_work_is_refused_before_training(write, tiny, tmp_path, measure):
    with pytest.raises(pellucid.InputError):
        pellucid.train(write(), out=tmp_path / "run", settings=tiny, measure=measure)
    assert not (tmp_path / "run").exists()


def test_any_measure_is_plotted_over_the_snapshots(write, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("pellucid.report.figures.render", lambda *_: b"%PDF")  # It is slow.

    def norm(run):
        return None if run.step == 0 else run.model.embed.weight.norm()

    settings = tiny | {"train.snapshots": 2}
    run = pellucid.load(pellucid.train(write(), out=tmp_path / "run", settings=settings))
    found = pellucid.analysis.formation.measure(run, norm)
    assert found.steps == [0, 4, 8] and found.labelled().values[0, 0].isnan()
    assert found.lines["norm"][1] == run.snapshot(4).embed.weight.norm().item()
    told = pellucid.explain(run, over_training=[norm, "Attribution"], figures=tmp_path / "figures")
    assert "Over training: attribution" in told.report.read_text(encoding="utf-8")
    assert tmp_path / "figures" / "over-training--norm.pdf" in told.figures
    with pytest.raises(pellucid.InputError, match="did you mean 'ablation'"):
        pellucid.explain(run, over_training="ablations")
    with pytest.raises(pellucid.InputError, match="no earlier weights"):
        pellucid.explain(run, step=0, over_training=norm)
