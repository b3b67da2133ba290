import functools
import hashlib
import http.server
import pickle
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import pellucid
from pellucid.core.errors import InputError
from pellucid.core.seen import Seen
from pellucid.studies.jigsaw import STUDY, cifar
from pellucid.studies.jigsaw.data import read_for_training, read_held_out, read_images
from pellucid.studies.jigsaw.pictures import read_square


def not_for_testing(data):
    """The images to train on, then those to validate on."""
    return torch.cat([found.images for found in read_for_training(data, 32, Seen()) if found])


def test_whichever_batches_are_there_are_read(cifar_folder, crops):
    assert sorted(not_for_testing(cifar_folder).tolist()) == sorted(crops[:200].tolist())
    assert torch.equal(read_images(cifar_folder, 32).images, crops[200:230])
    assert len(read_images(cifar_folder / "data_batch_3.bin", 32)) == 100


def test_validation_comes_from_the_training_batches_and_is_not_trained_on(cifar_folder):
    training, validation = read_for_training(cifar_folder, 32, Seen())
    assert 2 <= len(validation) == 200 - len(training) <= 15
    assert not set(training.names) & set(validation.names)
    assert all(name.startswith("data_batch") for name in training.names + validation.names)
    assert read_held_out(cifar_folder, 32, Seen()).source == "CIFAR-10's test_batch"


def test_cifars_split_at_random_is_the_one_that_stored_runs_trained_with(cifar_folder, crops):
    task = pellucid.load("zoo:jigsaw").recipe.task.replace(split_by_content=False).build()
    task.prepare(cifar_folder)
    training, validation = task.training, task.validation
    order = np.random.default_rng(0).permutation(200)
    assert torch.equal(torch.cat([validation.images, training.images]), crops[order])


def contents(found):
    return {image.numpy().tobytes() for image in found.images}


@pytest.mark.parametrize("recipe", STUDY.recipes)
def test_no_change_of_batches_holds_out_a_trained_picture(tmp_path, crops, write_batch, recipe):
    task = STUDY.recipe(recipe).task.build()
    write_batch(tmp_path / "data_batch_2.bin", crops[:300])
    task.prepare(tmp_path)
    write_batch(tmp_path / "data_batch_1.bin", crops[300:600])
    write_batch(tmp_path / "data_batch_4.bin", crops[:300].flip(0))
    (tmp_path / "data_batch_2.bin").unlink()
    held_out = contents(task.held_out(tmp_path))
    assert contents(task.validation) < held_out
    assert not contents(task.training) & held_out


def test_no_change_to_a_folder_holds_out_a_trained_picture(tmp_path, crops, write_pictures):
    write_pictures(tmp_path / "a", crops[:100])
    seen = Seen()
    training, validation = read_for_training(tmp_path, 32, seen)
    assert 3 <= len(validation) == 100 - len(training) <= 20
    write_pictures(tmp_path / "added", crops[100:130])
    write_pictures(tmp_path / "copied", crops[:50].flip(0))
    (tmp_path / "a" / "0.bmp").unlink()
    (tmp_path / "a").rename(tmp_path / "z")
    held_out = contents(read_held_out(tmp_path, 32, seen))
    assert contents(validation) <= held_out
    assert not contents(training) & held_out


@pytest.mark.parametrize("count", [2, 3, 5])
def test_even_a_few_pictures_have_one_held_out(tmp_path, crops, write_pictures, count):
    seen = Seen()
    training, validation = read_for_training(write_pictures(tmp_path, crops[:count]), 32, seen)
    assert len(training) == count - len(validation) < count
    assert read_held_out(tmp_path, 32, seen).names == validation.names
    for name in validation.names:
        (tmp_path / name).unlink()
    assert "the training images, none held out" in read_held_out(tmp_path, 32, seen).source


@pytest.mark.parametrize("test", ["test", "Test"])
def test_a_test_subfolder_is_scored_and_not_trained_on(tmp_path, crops, write_pictures, test):
    write_pictures(tmp_path / "train", crops[:5])
    write_pictures(tmp_path / test / "cats", crops[5:7])
    assert sorted(not_for_testing(tmp_path).tolist()) == sorted(crops[:5].tolist())
    for found in (read_images(tmp_path, 32), read_held_out(tmp_path, 32, Seen())):
        assert found.names == [f"{test}/cats/0.bmp", f"{test}/cats/1.bmp"]


@pytest.mark.parametrize("name", ["test_batch (1).bin", "Copy of TEST_BATCH.v2.bin"])
def test_a_renamed_batch_keeps_its_split(tmp_path, crops, write_batch, name):
    write_batch(tmp_path / "data_batch_1.bin", crops[:3])
    write_batch(tmp_path / "data_batch_1 copy.bin", crops[:1])
    write_batch(tmp_path / name, crops[3:5])
    for other in ("._data_batch_2.bin", "data_batch_2.bin.md5", "data_batch_2.png"):
        (tmp_path / other).write_text("not a batch")
    assert sorted(not_for_testing(tmp_path).tolist()) == sorted(crops[:3].tolist())
    assert torch.equal(read_images(tmp_path, 32).images, crops[3:5])
    with pytest.raises(InputError, match="nothing is left to train on"):
        not_for_testing(tmp_path / name)


def test_the_real_test_batch(test_data):
    images = read_images(test_data / "cifar-10-batches-bin", 32).images
    assert images.shape == (10_000, 3, 32, 32)
    assert images[0, :, 0, 0].tolist() == [158, 112, 49]


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("key", ["data", b"data"])
def test_the_python_edition(tmp_path, crops, protocol, order, key):
    planes = np.array(crops[:5].flatten(1).numpy(), order=order)
    batch = {"labels": [0] * 5, key: planes}
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(batch, protocol, fix_imports=True))
    assert torch.equal(read_images(tmp_path, 32).images, crops[:5])


def test_the_python_edition_as_python_2_wrote_it(tmp_path, crops):
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00"
    )
    content = b"\x80\x02}U\x04data" + array + crops[0].numpy().tobytes() + b"tbs."
    (tmp_path / "data_batch_1").write_bytes(content)
    assert torch.equal(read_images(tmp_path, 32).images, crops[:1])


def test_a_pickle_runs_no_code(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": Toucher()}))
    with pytest.raises(InputError, match="data_batch_1 is truncated, or holds more"):
        read_images(tmp_path, 32)
    assert not (tmp_path / "touched").exists()


def test_two_editions_of_a_batch_count_once(tmp_path, crops, write_batch):
    write_batch(tmp_path / "bin" / "DATA_BATCH_1.BIN", crops[:3])
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": crops[:3].flatten(1).numpy()}))
    assert len(read_images(tmp_path, 32)) == 3
    write_batch(tmp_path / "other" / "data_batch_1.bin", crops[2:5])
    assert torch.equal(read_images(tmp_path, 32).images, crops[:5])


RAMP = np.add.outer(np.arange(32) * 5, np.arange(32) * 3).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        *((f"{m}.png", Image.fromarray(RAMP).convert(m)) for m in ("L", "LA", "P", "RGB", "RGBA")),
        ("cmyk.JPG", Image.fromarray(RAMP).convert("CMYK")),
        ("deep.png", Image.fromarray(RAMP.astype(np.uint16) * 257)),
        ("float.tif", Image.fromarray(RAMP.astype(np.float32) / RAMP.max())),
        ("large.jpeg", Image.fromarray(RAMP).resize((1024, 1024))),
        ("wide.bmp", Image.fromarray(np.pad(RAMP, ((0, 0), (20, 20))))),
    ],
)
def test_any_mode_and_size_gives_the_same_picture(tmp_path, name, picture):
    picture.save(tmp_path / name)
    expected = RAMP * (255 / RAMP.max() if picture.mode == "F" else 1)
    assert np.abs(read_square(tmp_path / name, 32) - expected.astype(int)).max() <= 4


def test_exif_rotation_and_transparency(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP)).save(tmp_path / "turned.png", exif=exif)
    Image.new("RGBA", (9, 9)).save(tmp_path / "clear.png")
    assert (read_square(tmp_path / "turned.png", 32) == RAMP).all()
    assert (read_square(tmp_path / "clear.png", 32) == 255).all()


def test_other_files_are_passed_over_and_counted(tmp_path):
    (tmp_path / "trip").mkdir()
    for name in ("a.png", "trip/B.JPG"):
        Image.fromarray(RAMP).save(tmp_path / name)
    for name in ("notes.txt", "._a.png", "weights.bin"):
        (tmp_path / name).write_text("not a picture")
    found = read_images(tmp_path, 16)
    assert found.images.shape == (2, 3, 16, 16)
    assert "passed over: 3" in found.source


@pytest.fixture
def mirror(tmp_path, cifar_folder, monkeypatch):
    """A loopback server with a small archive. Yields the list of requests that it got."""
    archive = tmp_path / "cifar-10-binary.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(cifar_folder, "cifar-10-batches-bin")
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("PELLUCID_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(cifar, "URL", f"http://127.0.0.1:{server.server_port}/{archive.name}")
        monkeypatch.setattr(cifar, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
        yield requests
        server.shutdown()


def test_training_with_no_data_downloads_once(mirror, cli, tmp_path):
    ran = cli("train", "jigsaw", "--steps", 1, "--out", tmp_path / "run", "--json")
    assert "Read 200 images" in ran.err
    assert cli("eval", tmp_path / "run", "--json").json["examples"] == 30
    report = Path(cli("explain", tmp_path / "run", "--json").json["report"]).read_text()
    assert "test_batch #" in report
    assert mirror == ["/cifar-10-binary.tar.gz"]


def test_a_download_with_the_wrong_checksum_is_not_kept(mirror, monkeypatch, tmp_path):
    monkeypatch.setattr(cifar, "SHA256", "0" * 64)
    with pytest.raises(InputError, match="wrong checksum"):
        cifar.download()
    assert not list((tmp_path / "cache").iterdir())


def test_offline_training_says_how_to_pass_data(mirror, monkeypatch, cli, tmp_path):
    monkeypatch.setattr(cifar, "URL", cifar.URL + ".gone")
    assert cli("train", "jigsaw", "--out", tmp_path / "run").refused("downloaded", "--data")
    assert not (tmp_path / "run").exists()


def test_a_truncated_archive_is_named(mirror, tmp_path):
    archive = tmp_path / "cifar-10-binary.tar.gz"
    archive.write_bytes(archive.read_bytes()[:50_000])
    with pytest.raises(InputError, match=r"binary\.tar\.gz is truncated"):
        read_images(archive, 32)
