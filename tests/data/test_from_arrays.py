"""`Dataset.from_arrays`, and a `Dataset` as a source."""

import dataclasses
import pickle

import numpy as np
import pytest

from ana_jax.data import Dataset, load_dataset, read_images, read_named_images
from ana_jax.errors import UserError


def assert_datasets_equal(actual, expected):
    for name in ("fingerprint", "decoding", "label_names", "factor_names"):
        assert getattr(actual, name) == getattr(expected, name), name
    for split_name in ("train", "held_out"):
        for field in dataclasses.fields(expected.train):
            values = (getattr(getattr(x, split_name), field.name) for x in (actual, expected))
            np.testing.assert_array_equal(*map(np.asarray, values), strict=True)


@pytest.mark.parametrize("kind", ["uint8", "binary", "float_nchw", "rectangular"])
def test_dataset_matches_npz_for_every_request(tmp_path, generate_noise, kind):
    arrays = {
        "images": {
            "uint8": generate_noise(40, 9, 9),
            "binary": generate_noise(40, 9, 9) % 2,
            "float_nchw": generate_noise(40, 3, 9, 9) / 127.5 - 1,
            "rectangular": generate_noise(40, 9, 13, 4),
        }[kind],
        "labels": ["dog", "cat"] * 20 if kind == "uint8" else np.arange(40) % 3 * 7,
        "factors": generate_noise(40, 2) / 2,
    }
    np.savez(path := tmp_path / "x.npz", **arrays)
    dataset = Dataset.from_arrays(**arrays)
    assert (dataset.source, dataset.factor_names) == ("", ("factor_0", "factor_1"))
    assert_datasets_equal(dataset, load_dataset(path, labels=True))
    downscaled = pickle.loads(pickle.dumps(load_dataset(dataset, image_size=5)))
    for options in ({}, {"labels": True, "image_size": 7}, {"decoding": {"channels": 1}}):
        for source in (dataset, downscaled):
            assert_datasets_equal(load_dataset(source, **options), load_dataset(path, **options))
    np.testing.assert_array_equal(read_images(dataset), read_images(path))


def test_object_arrays_of_strings_are_accepted(generate_noise):
    names = np.array(["b", "a"], object)
    dataset = Dataset.from_arrays(generate_noise(2, 5, 5), names, np.eye(2), names)
    assert (dataset.label_names, dataset.factor_names) == (("a", "b"), ("b", "a"))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_dataset_does_not_alias_caller_arrays(generate_noise, dtype):
    images = generate_noise(3, 5, 5, 1).astype(dtype)
    expected, dataset = images.copy(), Dataset.from_arrays(images)
    images[:] = 0
    read_images(dataset, None)[:] = 0
    np.testing.assert_array_equal(read_images(dataset, None), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": np.zeros((4, 25))}, "^images: .*reshape"),
        ({"images": np.zeros((0, 5, 5)), "labels": []}, "^images: .*no images"),
        ({"images": np.full((4, 5, 5), np.nan)}, "^images: some pixels are NaN"),
        ({"images": [np.zeros((5, 5)), np.zeros((6, 6))]}, "images differ in shape"),
        ({"labels": [0, 1]}, r"labels of shape \(2,\) do not match 4 images"),
        ({"labels": [0, 1, 0.5, 1]}, "labels must be one integer or string"),
        ({"labels": ["a", None, "b", "a"]}, "labels must be one integer or string"),
        ({"factors": np.zeros((3, 2))}, r"factors has shape \(3, 2\)"),
        ({"factors": np.full((4, 2), np.nan)}, "factors must be finite"),
        ({"factors": np.zeros((4, 2)), "factor_names": ["a", "a"]}, "factor_names must be 2"),
        ({"factors": np.zeros((4, 2)), "factor_names": ["a"]}, "factor_names must be 2"),
        ({"factor_names": ["a"]}, "factor_names.* but factors is None"),
    ],
)
def test_invalid_argument_error_names_argument(arguments, message):
    with pytest.raises(UserError, match=message):
        Dataset.from_arrays(**{"images": np.zeros((4, 5, 5)), **arguments})


def test_requesting_missing_labels_raises(generate_noise):
    images = generate_noise(4, 5, 5)
    for source in (images, Dataset.from_arrays(images)):
        with pytest.raises(UserError, match=r"^data\.labels=True, but the array has no labels"):
            load_dataset(source, labels=True)


def test_dataset_of_files_is_read_again_from_its_files(tmp_path, save_image, generate_noise):
    for name in ("a/1.png", "b/1.png"):
        save_image(tmp_path / name, generate_noise(20, 30, 3))
    dataset = load_dataset(tmp_path, image_size=4)
    actual, expected = (load_dataset(x, image_size=16, labels=True) for x in (dataset, tmp_path))
    assert_datasets_equal(actual, expected)
    assert (actual.source, read_named_images(dataset)[0]) == (str(tmp_path), expected.names)


def test_modified_dataset_is_read_from_its_splits(generate_noise):
    original = Dataset.from_arrays(generate_noise(40, 5, 5), ["b", "a"] * 20, np.arange(40))
    expected = dataclasses.replace(original, train=original.held_out, held_out=original.train)
    actual = load_dataset(expected, labels=True)
    assert (actual.label_names, actual.factor_names) == (("a", "b"), ("factor_0",))
    for name in ("images", "labels", "factors"):
        np.testing.assert_array_equal(getattr(actual.train, name), getattr(expected.train, name))
    assert len(actual.held_out) == 38
