import subprocess
import sys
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


@pytest.mark.parametrize(("name", "least"), [("zoo:jigsaw", 0.98), ("zoo:jigsaw-plain", 0.88)])
def test_the_shipped_model_on_a_sample_of_the_test_batch(test_data, here, name, least):
    first = (test_data / "cifar-10-batches-bin" / "test_batch.bin").read_bytes()[: 1000 * 3073]
    (here / "test_batch.bin").write_bytes(first)
    metrics = pellucid.evaluate(name, here).metrics
    assert min(metrics["puzzle_accuracy"], metrics["matched_puzzle_accuracy"]) >= least


def test_a_few_steps_already_learn(cli, cifar_folder, here):
    words = ("--steps", 80, "--train.batch_size", 16, "--train.logs", 1, "--json")
    trained = cli("train", "jigsaw", "--data", cifar_folder, *words).json
    assert trained["metrics"]["patch_accuracy"] > 0.4
    assert cli("eval", trained["run"], "--json").json["metrics"] == trained["metrics"]


@pytest.mark.parametrize("recipe", ["plain", "encoder-decoder"])
def test_train_eval_and_explain_on_a_folder_of_pictures(cli, crops, here, write_pictures, recipe):
    write_pictures(here / "pictures" / "train", crops[:20])
    write_pictures(here / "pictures" / "test", crops[20:26])
    sizes = ("--task.grey", "--task.image_size", 24, "--train.batch_size", 4)
    words = ("--recipe", recipe, "--data", "pictures", "--out", "run", "--steps", 2, *sizes)
    assert "Scored 6 examples" in cli("train", "jigsaw", *words).out
    scored = cli("eval", "run", "--data", "pictures", "--json").json
    explained = cli("explain", "run", "--data", "pictures", "--json").json
    assert scored["examples"] == 6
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
        ("test_batch.bin", bytes(3073), ["nothing is left to train on"]),
        ("test_batch (1).bin", bytes(3073), ["nothing is left to train on"]),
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


@pytest.mark.parametrize("damaged", ["test_batch.bin", "test/0.png"])
def test_a_damaged_test_split_is_refused_before_training(
    cli, here, crops, write_batch, write_pictures, damaged
):
    write_pictures(here / "data" / "test", crops[:2])
    write_pictures(here / "data", crops[2:12])
    if damaged.endswith(".bin"):
        write_batch(here / "data" / "data_batch_1.bin", crops[:10])
    (here / "data" / damaged).write_bytes(bytes(5000))
    assert cli("train", "jigsaw", "--data", "data", "--steps", 1, "--out", "run").refused(damaged)
    assert not (here / "run").exists()


def test_a_damaged_avif_is_named(cli, here):
    Image.open(CAT).save("cat.avif")
    header, marker, coded = Path("cat.avif").read_bytes().partition(b"mdat")
    Path("cat.avif").write_bytes(header + marker + bytes(len(coded)))
    assert cli("predict", "zoo:jigsaw", "cat.avif").refused("cat.avif", "damaged")


@pytest.mark.parametrize("count", [2, 100])
def test_predict_takes_one_picture(cli, count):
    assert cli("predict", "zoo:jigsaw", *["cat.png"] * count).refused(f"one picture, not {count}")


def test_the_solution_never_replaces_the_puzzle(cli, here):
    answer = cli("predict", "zoo:jigsaw", CAT, "--out", "cat-shuffled.png", "--json").json
    assert np.array_equal(pixels("cat-shuffled.png"), pixels(CAT))
    assert not np.array_equal(pixels(answer["puzzle"]), pixels(CAT))


def test_names_are_not_read_as_markup(here, crops, write_pictures):
    folder = write_pictures(here / "my **x** `y` pics", crops[:3])
    html = pellucid.explain(
        "zoo:jigsaw", here / "r.html", data=folder, input=str(folder)
    ).report.read_text()
    assert folder.name in html
    assert "<strong>x<" not in html
    assert "<code>y<" not in html


def test_importing_the_study_leaves_scipys_optimizer_alone():
    code = "import sys, pellucid.studies.jigsaw; sys.exit('scipy.optimize' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
