"""Datasets that a user registers."""

import numpy as np
import pytest
from PIL import Image

from ana_jax.data import Dataset, load_dataset, read_images, resolve_source
from ana_jax.errors import UserError
from ana_jax.registry import DATASETS


def load_cells(count, size):
    return Dataset.from_arrays(np.zeros((count, size, size)), labels=np.arange(count) % 2)


def test_builtin_datasets_are_registered():
    assert all(DATASETS[name].is_builtin for name in ("scenes", "mnist", "celeba"))


def test_loader_receives_defaults_and_settings(register_cells):
    register_cells(load_cells, {"count": 10, "size": 6})
    assert read_images("cells", None).shape == (10, 6, 6, 1)
    dataset = load_dataset("Cells", labels=True, settings={"count": 4})
    assert (dataset.source, dataset.label_names) == ("cells", ("0", "1"))
    assert dataset.fingerprint == load_cells(4, 6).fingerprint
    assert load_dataset(dataset, image_size=8).images.shape == (4, 8, 8, 1)
    assert load_dataset("cells").train.labels is None


def test_name_resolution_follows_registry(register_cells):
    register_cells(load_cells)
    assert resolve_source("cells") == "cells"
    for source, message in [
        ("cels", "did you mean cells"),
        ("xyz", "chairs, cells"),
        ("", "cells"),
    ]:
        with pytest.raises(UserError, match=message):
            load_dataset(source)
    DATASETS.unregister("cells")
    with pytest.raises(UserError, match="no file or directory"):
        load_dataset("cells")


@pytest.mark.parametrize("kind", ["array", "arrays", "path", "string", "files", "pillow"])
def test_loader_may_return_any_source(tmp_path, register_cells, save_image, generate_noise, kind):
    images = generate_noise(3, 8, 8, 3)
    source = {
        "array": images,
        "arrays": list(images),
        "path": tmp_path,
        "string": str(tmp_path),
        "files": [save_image(tmp_path / f"{i}.png", image) for i, image in enumerate(images)],
        "pillow": list(map(Image.fromarray, images)),
    }[kind]
    register_cells(lambda: source)
    actual, expected = (load_dataset(x, image_size=6) for x in ("cells", source))
    assert (actual.source, actual.fingerprint) == ("cells", expected.fingerprint)
    with pytest.raises(UserError, match=r"^data\.labels=True, but cells has no labels"):
        load_dataset("cells", labels=True)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "type NoneType"),
        ({"images": np.zeros((2, 5, 5))}, "type dict"),
        ((np.zeros((2, 5, 5)), np.zeros(2)), "type tuple"),
        ([], "type list"),
        (np.zeros(3), "not a batch of images"),
        ("missing.npy", "no file or directory"),
        ("cells", "cycle: cells -> cells"),
    ],
)
def test_invalid_result_error_names_dataset(register_cells, result, message):
    register_cells(lambda: result)
    with pytest.raises(UserError, match=f"^cells: .*{message}"):
        load_dataset("cells")


@pytest.mark.parametrize("error_type", [TypeError, ValueError, EOFError, OSError])
def test_loader_exception_propagates_with_traceback(register_cells, error_type):
    @register_cells
    def raise_error():
        raise error_type("a bug")

    with pytest.raises(error_type, match=r"^a bug$") as error_info:
        load_dataset("cells")
    assert (error_info.type, error_info.traceback[-1].name) == (error_type, "raise_error")


def test_directory_does_not_shadow_custom_dataset(register_cells, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cells").mkdir()
    Image.new("L", (6, 6)).save(tmp_path / "cells/raw.png")
    register_cells(load_cells, {"count": 10, "size": 6})
    assert len(read_images("cells")) == 10
