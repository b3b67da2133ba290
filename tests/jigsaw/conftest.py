import numpy as np
import pytest
import torch
from PIL import Image

from pellucid.studies.jigsaw import STUDY, cifar, samples


@pytest.fixture(autouse=True)
def no_real_download(monkeypatch):
    """A test that wants a download starts a server, and points `cifar.URL` at it."""
    monkeypatch.setattr(cifar, "URL", "unreachable:cifar-10-binary.tar.gz")


@pytest.fixture(scope="session")
def crops():
    """Real image content, `(900, 3, 32, 32)`, in a fixed random order."""
    images = samples.crops(32).images
    return images[np.random.default_rng(0).permutation(len(images))]


@pytest.fixture(scope="session")
def write_batch():
    """Writes images as a batch of CIFAR-10's binary edition."""

    def write(path, images):
        path.parent.mkdir(parents=True, exist_ok=True)
        planes = np.asarray(images).reshape(len(images), -1)
        np.hstack([np.full((len(planes), 1), 7, np.uint8), planes]).tofile(path)
        return path

    return write


@pytest.fixture(scope="session")
def write_pictures():
    """Writes images as numbered BMP files, whose bytes no compressor's version can change."""

    def write(folder, images):
        folder.mkdir(parents=True, exist_ok=True)
        for index, image in enumerate(images.permute(0, 2, 3, 1).numpy()):
            Image.fromarray(image).save(folder / f"{index}.bmp")
        return folder

    return write


@pytest.fixture(scope="session")
def cifar_folder(tmp_path_factory, crops, write_batch):
    folder = tmp_path_factory.mktemp("cifar")
    write_batch(folder / "data_batch_1.bin", crops[:100])
    write_batch(folder / "data_batch_3.bin", crops[100:200])
    write_batch(folder / "test_batch.bin", crops[200:230])
    return folder


@pytest.fixture
def untrained():
    """Builds a recipe's task and model, with gradients off for the test."""

    def build(name, **changes):
        recipe = STUDY.recipe(name).override({k.replace("__", "."): v for k, v in changes.items()})
        task = recipe.task.build()
        return task, recipe.new_model(task, seed=0)

    with torch.no_grad():
        yield build
