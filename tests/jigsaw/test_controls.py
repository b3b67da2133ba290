import pytest
import torch

import pellucid
from pellucid.studies.jigsaw import controls
from pellucid.studies.jigsaw.survey import survey


@torch.no_grad()
def test_a_stage_taken_out_equals_one_whose_weights_are_zero(crops):
    run, images = pellucid.load("zoo:jigsaw"), crops[:40]
    found = controls.measure(run.task, run.model, images, survey(run.task, run.model, images))
    assert found.without_seams == 0
    assert found.attention_without_bias < 0.2 < 0.6 < found.attention

    for weight in run.model.unembed.parameters():
        weight.zero_()
    solved = run.task.attempt(run.model, images).solved.sum()
    assert found.without_encoder == pytest.approx(solved, abs=1)
    assert f"{found.without_encoder} without the encoder" in controls.section(found).blocks[0].text
