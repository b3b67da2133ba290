"""Nothing that a run was trained on is scored as held out, whatever happens to the files."""

import shutil

import numpy as np
import pytest
from PIL import Image

import pellucid
from pellucid.games.game import SQUARES
from pellucid.games.othello import random_games

MOVES = random_games(100, 5).moves
NOISE = np.random.default_rng(0).integers(256, size=(300, 32, 32, 3), dtype=np.uint8)


class Games:
    study = "othello"
    settings = {"model.layers": 1, "model.d_model": 16, "model.d_mlp": 16, "task.test_games": 4}

    def write(self, folder, numbers, copy=False):
        """A copy is in another format."""
        folder.mkdir(parents=True, exist_ok=True)
        if copy:
            lines = ("".join(SQUARES[move] for move in row if move >= 0) for row in MOVES[numbers])
            (folder / "copy.csv").write_text("\n".join(lines))
        else:
            (folder / "games.bin").write_bytes(MOVES[numbers].tobytes())

    def trained_on(self, task):
        rows = task.sample(2000, np.random.default_rng(0), 0)["next"].numpy().astype(np.int8)
        given = set(map(bytes, rows))
        return {number for number, row in enumerate(MOVES) if bytes(row[1:]) in given}


class Pictures:
    study = "jigsaw"
    settings = {"task.patch_size": 16, "model.layers": 1, "model.rounds": 1}

    def write(self, folder, numbers, copy=False):
        folder.mkdir(parents=True, exist_ok=True)
        for number in numbers:
            Image.fromarray(NOISE[number]).save(folder / f"{number}.{'png' if copy else 'bmp'}")

    def trained_on(self, task):
        given = {image.tobytes() for image in task.training.images.permute(0, 2, 3, 1).numpy()}
        return {number for number, image in enumerate(NOISE) if image.tobytes() in given}


@pytest.fixture(params=[Games(), Pictures()], ids=["games", "pictures"])
def kind(request):
    return request.param


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def train(kind, data, **changes):
    """A run, and the numbers of the examples that its training draws from."""
    settings = kind.settings | {"train.batch_size": 2} | changes
    run = pellucid.train(kind.study, out=data.parent / "run", data=data, steps=1, settings=settings)
    task = pellucid.load(run).recipe.task.build()
    task.prepare(data)
    return run.run, kind.trained_on(task)


def test_renaming_holds_out_nothing_that_was_trained_on(kind, data):
    kind.write(data / "a", range(50))
    kind.write(data / "b", range(50, 100))
    run, trained = train(kind, data)
    of_b = len(trained - set(range(50)))
    assert 35 < of_b < 50
    (data / "b").rename(data / "test")
    for scored in (pellucid.evaluate(run), pellucid.evaluate(run, data)):
        assert scored.examples == 50 - of_b
        assert f"left out {of_b} that the run was trained on" in scored.source
    whole = pellucid.evaluate(run, data / "test")
    assert whole.examples == 50
    assert f"was trained on {of_b} of them" in whole.source


def test_removing_the_validation_part_holds_out_nothing_that_was_trained_on(kind, data):
    kind.write(data / "train", range(60))
    kind.write(data / "val", range(60, 65))
    run, trained = train(kind, data)
    assert trained == set(range(60))
    assert pellucid.evaluate(run).examples == 5
    shutil.rmtree(data / "val")
    assert pellucid.evaluate(run).source.startswith(("a sample of random", "the training images"))


@pytest.mark.parametrize("copy", [False, True])
def test_a_copy_of_a_test_example_is_not_trained_on(kind, data, copy):
    kind.write(data / "train", range(30))
    kind.write(data / "val", range(15, 20), copy)
    kind.write(data / "more" / "Test", range(20, 40), copy)
    run, trained = train(kind, data)
    assert trained == set(range(15))
    assert pellucid.evaluate(run).examples == 20


def test_resuming_adds_to_the_record(kind, data):
    kind.write(data / "a", range(10))
    kind.write(data / "b", range(10, 20))
    kind.write(data / "val", range(20, 23))
    run, _ = train(kind, data)
    shutil.rmtree(data / "a")
    kind.write(data / "c", range(30, 40))
    pellucid.resume(run, steps=2)
    kind.write(data / "test", range(45), copy=True)
    assert pellucid.evaluate(run).examples == 45 - 30


def test_linked_folders_are_read_once_and_other_files_counted(kind, data, tmp_path):
    kind.write(data / "a", range(10))
    kind.write(tmp_path / "elsewhere", range(10, 20))
    kind.write(tmp_path / "kept apart", range(20, 24))
    links = {"b": "../elsewhere", "again": "a", "a/loop": "..", "up": "..", "gone": "nowhere"}
    for name, target in (links | {"val": "../kept apart"}).items():
        (data / name).symlink_to(target)
    run, trained = train(kind, data)
    assert trained == set(range(20))
    assert pellucid.evaluate(run).examples == 4
    (data / "val").unlink()
    scored = pellucid.evaluate(run, data)
    assert scored.examples == 20
    assert "1 other file passed over" in scored.source or "passed over: 1" in scored.source


def test_a_run_with_no_record_claims_nothing_even_once_resumed(kind, data, tmp_path):
    kind.write(data / "train", range(10))
    kind.write(data / "test", range(10, 15))
    run, _ = train(kind, data)
    (tmp_path / "run" / "seen.safetensors").unlink(missing_ok=True)
    pellucid.resume(run, steps=2)
    scored = pellucid.evaluate(run)
    assert scored.examples == 5
    assert "held-out" not in scored.source
    assert "may have trained on some" in scored.source


def test_data_that_is_all_named_as_held_out_is_refused(kind, data):
    kind.write(data / "test", range(20))
    kind.write(data / "val", range(20, 40))
    with pytest.raises(pellucid.InputError, match="nothing is left to train on"):
        train(kind, data)


def test_a_file_of_games_is_a_part_but_a_picture_is_not(data):
    Games().write(data, range(50))
    Games().write(data, range(50, 100), copy=True)
    run, trained = train(Games(), data)
    (data / "copy.csv").rename(data / "test.csv")
    assert pellucid.evaluate(run).examples == len(set(range(50, 100)) - trained)
    Pictures().write(data, range(3))
    (data / "0.bmp").rename(data / "test.bmp")
    assert pellucid.evaluate("zoo:jigsaw", data).examples == 3


@pytest.mark.parametrize("by_content", [True, False])
def test_changing_cifar_batches_holds_out_nothing_that_was_trained_on(data, by_content):
    def write_batch(name, numbers):
        planes = NOISE[numbers].transpose(0, 3, 1, 2).reshape(len(numbers), -1)
        np.pad(planes, ((0, 0), (1, 0))).tofile(data / name)

    data.mkdir()
    write_batch("data_batch_2.bin", range(200))
    run, trained = train(Pictures(), data, **{"task.split_by_content": by_content})
    write_batch("data_batch_1.bin", range(200, 300))
    held_out = pellucid.load(run).task.held_out(data).images.permute(0, 2, 3, 1).numpy()
    assert len(held_out)
    assert not set(map(bytes, held_out)) & {bytes(NOISE[number]) for number in trained}
    (data / "data_batch_2.bin").rename(data / "test_batch.bin")
    assert pellucid.evaluate(run).examples == 200 - len(trained)
