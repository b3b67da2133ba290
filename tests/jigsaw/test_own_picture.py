"""The reader's own picture, solved in the page, against the Python library."""

import dataclasses

import numpy as np
import pytest
import torch
from PIL import Image

import pellucid
from pellucid.models import portable
from pellucid.report import Report
from pellucid.studies.jigsaw import samples
from pellucid.studies.jigsaw.explorer import explorer
from pellucid.studies.jigsaw.own_picture import with_own_picture
from pellucid.studies.jigsaw.pictures import read_square
from pellucid.studies.jigsaw.scoring import match
from pellucid.studies.jigsaw.survey import look

pytestmark = pytest.mark.browser

SMALL = {"model__d_model": 8, "model__d_mlp": 8, "model__layers": 2}
UNTRAINED = {
    "solver": ("default", {"model__layers": 0, "model__rounds": 4, "task__patch_size": 16}),
    "encoder and solver": ("default", SMALL | {"model__rounds": 4}),
    "decoder in grey": ("encoder-decoder", SMALL | {"task__grey": True, "task__patch_size": 16}),
}


@pytest.fixture(scope="module")
def shipped():
    return pellucid.load("zoo:jigsaw")


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    """A photograph that is neither square nor of the model's size."""
    path = tmp_path_factory.mktemp("own") / "<b>mine.png"
    pixels = samples.photographs(128).images[0].permute(1, 2, 0).numpy()
    Image.fromarray(pixels[:100]).save(path)
    return path


@torch.no_grad()
def blocks_of(run, crops):
    puzzles = run.task.shuffle(crops[:1], np.random.default_rng(0))
    return with_own_picture(run, explorer(run.task, run.model, puzzles, ["first"])), puzzles


@pytest.mark.parametrize("name", ["zoo:jigsaw", "zoo:jigsaw-plain", *UNTRAINED])
def test_the_page_sees_a_puzzle_as_pytorch_does(
    name, shipped, untrained, crops, tmp_path, open_page
):
    if name in UNTRAINED:
        task, model = untrained(UNTRAINED[name][0], **UNTRAINED[name][1])
        run = dataclasses.replace(shipped, task=task, model=model.eval())
    else:
        run = pellucid.load(name)
    blocks, puzzles = blocks_of(run, crops)
    page = open_page(Report("", blocks=blocks).save(tmp_path / "r.html"))
    found = page.evaluate(
        """([planes, truth]) => {
          const [own] = ownPictures, inOrder = own.cut(planes);
          const shares = (plane) => Rows.each(plane, (level) => level / 255);
          const seen = own.solver.look(truth.map((place) => inOrder[place].map(shares)));
          const plain = (rows) => Array.from(rows, (x) => (typeof x === "number" ? x : plain(x)));
          own.solver.look = () => seen;
          const overlays = own.puzzle(planes, "").scene.overlays.map(({ values }) => values);
          return plain([seen.logits, seen.probabilities, overlays, OwnPicture.match(seen.logits)]);
        }""",
        [crops[0].tolist(), puzzles["places"][0].tolist()],
    )
    seen = look(run.model, puzzles["patches"])
    overlays = [overlay.values for overlay in blocks[0].scenes[0].overlays]
    np.testing.assert_allclose(found[0], seen.logits[0], atol=1e-3, rtol=1e-5)
    np.testing.assert_allclose(found[1], seen.probabilities[0], atol=1e-4)
    np.testing.assert_allclose(found[2], overlays, atol=1e-4)
    assert found[3] == match(seen.logits)[0].tolist()


def test_a_picture_is_scaled_as_in_python_and_solved(shipped, crops, picture, tmp_path, open_page):
    page = open_page(Report("", blocks=blocks_of(shipped, crops)[0]).save(tmp_path / "r.html"))
    page.get_by_label("choose one").set_input_files(picture)
    page.get_by_text("All 16 patches of your picture").wait_for()
    assert page.locator(".scene > figcaption").all_inner_texts() == ["<b>mine.png", "first"]
    planes = page.evaluate(
        """async () => {
          const bitmap = await createImageBitmap(document.querySelector(".drop input").files[0]);
          return Picture.square(bitmap, 32).map((plane) => plane.map((row) => [...row]));
        }"""
    )
    assert np.abs(np.array(planes) - read_square(picture, 32)).mean() < 0.3

    page.evaluate(
        """() => {
          const dataTransfer = new DataTransfer();
          dataTransfer.items.add(new File(["words"], "notes.txt"));
          document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
    )
    page.get_by_role("alert").get_by_text("“notes.txt” is damaged").wait_for()
    assert page.locator(".scene").count() == 2


def test_a_model_too_large_for_the_page_gets_the_command(shipped, crops, monkeypatch):
    monkeypatch.setattr(portable, "MOST_IN_A_PAGE", 10)
    advice, grids = blocks_of(shipped, crops)[0]
    assert 'pellucid explain zoo:jigsaw --input "..."' in advice.text and grids.scenes
