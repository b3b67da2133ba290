import dataclasses

import pytest
import torch

import pellucid
from pellucid.studies.jigsaw import controls, report
from pellucid.studies.jigsaw.survey import survey


def measured(task, model, images):
    return controls.measure(task, model, images, survey(task, model, images))


@torch.no_grad()
def test_the_first_round_is_that_of_a_model_with_only_one(crops):
    run, images = pellucid.load("zoo:jigsaw"), crops[:40]
    found = measured(run.task, run.model, images)
    assert found.encoder is None
    assert found.without_seams == 0 and found.after_one_round < found.whole

    run.model.settings = run.model.settings.replace(rounds=1)
    assert found.after_one_round == run.task.attempt(run.model, images).solved.sum()


def test_an_untrained_encoder_gets_no_credit_for_the_seam_scorers_work(untrained, crops):
    shipped, images = pellucid.load("zoo:jigsaw"), crops[:40]
    task, model = untrained("default", model__layers=2)
    model.load_state_dict(shipped.model.state_dict(), strict=False)
    encoder = measured(task, model, images).encoder
    assert encoder.attention > 0.6
    assert encoder.attention_without_bias == pytest.approx(1 / 16, abs=0.02)
    assert encoder.solved_by_guess == 0
    alone = task.attempt(shipped.model, images).solved.sum()
    assert encoder.solved_without == pytest.approx(alone, abs=1)


def test_the_report_of_a_solver_with_an_encoder_gives_the_control(untrained, cifar_folder):
    _, model = untrained("default", model__layers=1)
    run = dataclasses.replace(pellucid.load("zoo:jigsaw"), model=model)
    html = report.explain(run, data=cifar_folder, images=1).html()
    assert "0 without the encoder" in html and "include the seam scorer" in html
