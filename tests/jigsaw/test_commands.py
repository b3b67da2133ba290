from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pellucid
from pellucid.studies import jigsaw

CAT = Path(jigsaw.__file__).parent / "photographs" / "cat.jpg"


def pixels(path):
    return np.asarray(Image.open(path))


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_shipped_model_on_a_sample_of_the_test_batch(test_data, here):
    first = (test_data / "cifar-10-batches-bin" / "test_batch.bin").read_bytes()[: 1000 * 3073]
    (here / "test_batch.bin").write_bytes(first)
    metrics = pellucid.evaluate("zoo:jigsaw", here).metrics
    assert min(metrics["puzzle_accuracy"], metrics["matched_puzzle_accuracy"]) >= 0.98


def test_a_few_steps_already_learn(cli, cifar_folder, here):
    words = ("--steps", 80, "--train.batch_size", 16, "--train.logs", 1, "--json")
    trained = cli("train", "jigsaw", "--data", cifar_folder, *words).json
    assert trained["metrics"]["patch_accuracy"] > 0.4
    assert cli("eval", trained["run"], "--json").json["metrics"] == trained["metrics"]


@pytest.mark.parametrize("recipe", ["plain", "encoder-decoder"])
def test_train_eval_and_explain_on_a_folder_of_pictures(cli, crops, here, recipe):
    (here / "pictures").mkdir()
    for index, image in enumerate(crops[:20].permute(0, 2, 3, 1).numpy()):
        Image.fromarray(image).save(here / "pictures" / f"{index}.png")
    sizes = ("--task.grey", "--task.image_size", 24, "--train.batch_size", 4)
    words = ("--recipe", recipe, "--data", "pictures", "--out", "run", "--steps", 2, *sizes)
    assert "Scored 2 examples" in cli("train", "jigsaw", *words).out
    scored = cli("eval", "run", "--data", "pictures", "--json").json
    explained = cli("explain", "run", "--data", "pictures", "--json").json
    assert scored["examples"] == 20
    assert scored["metrics"].items() <= explained["metrics"].items()


def test_predict_shuffles_and_solves_at_full_resolution(cli, here):
    Image.open(CAT).resize((400, 300)).save("my cat.png")
    answer = cli("predict", "zoo:jigsaw", "my cat.png", "--json").json
    assert answer["output"] == answer["expected"] != list(range(16))
    assert np.array_equal(pixels(answer["image"]), pixels("my cat.png"))
    assert not np.array_equal(pixels(answer["puzzle"]), pixels("my cat.png"))


@pytest.mark.parametrize("flags", [["--shuffled"], []])
def test_predict_solves_a_picture_that_is_already_shuffled(cli, here, flags):
    tiles = pixels(CAT).reshape(4, 48, 4, 48, 3).swapaxes(1, 2).reshape(16, 48, 48, 3)
    tiles = np.random.default_rng(1).permutation(tiles)
    Image.fromarray(tiles.reshape(4, 4, 48, 48, 3).swapaxes(1, 2).reshape(192, 192, 3)).save(
        "p.png"
    )
    assert cli("predict", "zoo:jigsaw", "p.png", "--out", "solved.png", *flags).status == 0
    assert np.array_equal(pixels("solved.png"), pixels(CAT))


def test_predict_overwrites_nothing_unasked(cli, here):
    Image.open(CAT).save("cat.png")
    (here / "cat-solved.png").write_text("mine")
    assert cli("predict", "zoo:jigsaw", "cat.png", "--json").json["image"] == "cat-solved-2.png"
    assert (here / "cat-solved.png").read_text() == "mine"
    assert cli("predict", "zoo:jigsaw", "cat.png", "--out", here / "cat.png").refused("itself")
    assert cli("predict", "zoo:jigsaw", "cat.png", "--out", "notes.txt").refused(".png")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("broken.jpg", CAT.read_bytes()[:3000], ["broken.jpg", "damaged"]),
        ("text.png", b"hello", ["text.png", "not a picture"]),
        ("notes.txt", b"hello", ["data holds no pictures", "passed over: 1"]),
        ("data_batch_1.bin", bytes(5000), ["data_batch_1.bin", "truncated"]),
        ("data_batch_1.bin", b"", ["data_batch_1.bin", "truncated"]),
        ("data_batch_1", b"\x80\x02}", ["data_batch_1", "truncated"]),
        ("test_batch.bin", bytes(3073), ["no CIFAR-10 training batch"]),
        ("only.jpg", CAT.read_bytes(), ["one image is too few"]),
        (None, None, ["data holds no pictures"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_named(cli, here, name, content, words):
    (here / "data").mkdir()
    if name:
        (here / "data" / name).write_bytes(content)
    assert cli("train", "jigsaw", "--data", "data", "--out", "run").refused(*words)
    assert not (here / "run").exists()


def test_bad_settings_and_inputs_are_named(cli, here):
    assert cli("train", "jigsaw", "--task.patch_size", 5).refused("patch_size 5", "image_size 32")
    assert cli("train", "jigsaw", "--task.patch_size", 2).refused("16 across")
    assert cli("train", "jigsaw", "--model.heads", 2).refused("multiple of 4")
    assert cli("predict", "zoo:jigsaw", "missing.jpg").refused("missing.jpg")
    assert cli("explain", "zoo:jigsaw", "--images", 0).refused("--images")
    Image.new("RGB", (3, 40)).save("sliver.png")
    assert cli("predict", "zoo:jigsaw", "sliver.png").refused("sliver.png", "too small")
