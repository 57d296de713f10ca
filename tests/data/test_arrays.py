"""Arrays in memory, and .npy, .npz, HDF5 and idx files."""

import gzip
import json
import struct

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from ana_jax.data import load_dataset, read_images
from ana_jax.errors import UserError

ENCODINGS = [
    lambda x: x,
    lambda x: x.astype(np.int64),
    lambda x: x / 255,
    lambda x: (x / 255).astype(np.float16),
    lambda x: (x / 127.5 - 1).astype(np.float32),
    lambda x: x.astype(">f4"),
    lambda x: x.astype(np.uint16) * 257,
    lambda x: np.rint(x * (4095 / 255)).astype(np.int16),
]


def convert_to_uint8(array, decoding=None):
    return read_images(array, None, decoding=decoding)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("ana_jax.data.sources.base.BLOCK_BYTES", 200)


@pytest.mark.parametrize("encode_values", ENCODINGS)
@given(arrays(np.uint8, st.sampled_from([(2, 6, 6, 1), (3, 5, 5, 3)])), st.booleans())
def test_every_dtype_and_range_round_trips(encode_values, images, channels_first):
    images[0, 0, :2, 0] = 0, 255
    stored = encode_values(np.moveaxis(images, 3, 1) if channels_first else images)
    np.testing.assert_array_equal(convert_to_uint8(stored), images, strict=True)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float32])
def test_binary_values_map_to_black_and_white(generate_noise, dtype):
    mask = generate_noise(3, 6, 6) > 127
    np.testing.assert_array_equal(convert_to_uint8(mask.astype(dtype))[..., 0], 255 * mask)


def test_single_rgba_image_is_composited_over_white(generate_noise):
    rgba = generate_noise(8, 8, 4)
    expected = Image.alpha_composite(Image.new("RGBA", (8, 8), "white"), Image.fromarray(rgba))
    assert np.abs(convert_to_uint8(rgba)[0] - np.asarray(expected, int)[..., :3]).max() <= 1


def test_small_float_overshoot_is_clipped():
    for row in [-0.04, 0.2, 1.05], [-6.0, 51.0, 262.0]:
        assert convert_to_uint8(np.tile(row, (1, 3, 1)))[0, 0].ravel().tolist() == [0, 51, 255]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[[-0.42, 2.82]]]), "not clearly"),
        (np.array([[[0.0, 3.0]]]), "not clearly"),
        (np.array([[[0.0, 4000.0]]]), "not clearly"),
        (np.array([[[-5, 100]]]), "integer pixels"),
        (np.array([[[0.0, np.nan]]]), "NaN"),
        (np.array([[[0.0, np.inf]]]), "infinite"),
        (np.zeros((10, 784)), "reshape"),
        (np.zeros((2, 8, 8, 7)), "reshape"),
        (np.zeros((2, 0, 8)), "reshape"),
        (np.zeros((0, 8, 8)), "no images"),
        (np.zeros((2, 8, 8), complex), "not pixels"),
        (np.array([np.zeros((2, 2)), None], object), "Python objects"),
    ],
)
def test_invalid_array_error_names_file_and_cause(tmp_path, array, message):
    np.save(tmp_path / "bad.npy", array)
    with pytest.raises(UserError, match=rf"bad\.npy: .*{message}"):
        load_dataset(tmp_path / "bad.npy")


def test_value_range_is_inferred_globally_and_reusable(tmp_path, small_blocks):
    images = np.full((20, 6, 6), 0.6, np.float32)
    images[-1] = -1
    np.save(tmp_path / "x.npy", images)
    decoding = json.loads(json.dumps(load_dataset(tmp_path / "x.npy").decoding))
    assert read_images(tmp_path / "x.npy", 6)[0].max() == 204
    assert convert_to_uint8(images[:1]).max() == 153
    assert convert_to_uint8(images[:1], decoding).max() == 204
    assert convert_to_uint8(np.full((1, 6, 6), 9, np.uint8), decoding).max() == 9
    with pytest.raises(UserError, match="training images were in"):
        convert_to_uint8(images * 255, decoding)


def test_stored_decoding_distinguishes_dark_from_binary(generate_noise):
    dark = np.ones((1, 6, 6), np.uint8)
    assert convert_to_uint8(dark, load_dataset(generate_noise(4, 6, 6)).decoding).max() == 1
    binary = load_dataset(generate_noise(4, 6, 6) % 2).decoding
    assert convert_to_uint8(dark, binary).max() == 255
    assert convert_to_uint8(dark * 90, binary).max() == 90


def test_stored_channel_count_is_applied(generate_noise):
    color = generate_noise(1, 6, 6, 3)
    gray = np.asarray(Image.fromarray(color[0]).convert("L"), int)
    assert np.abs(read_images(color, 6, decoding={"channels": 1})[0, ..., 0] - gray).max() <= 1
    assert convert_to_uint8(color[..., 0], {"channels": 3}).shape == (1, 6, 6, 3)


def test_default_and_explicit_image_sizes(generate_noise):
    assert load_dataset(generate_noise(3, 9, 9)).train.images.shape[1:] == (9, 9, 1)
    assert load_dataset(generate_noise(3, 9, 12)).train.images.shape[1:] == (64, 64, 1)
    wide = generate_noise(3, 9, 13, 3)
    np.testing.assert_array_equal(read_images(wide, 9), wide[:, :, 2:11])
    with pytest.raises(UserError, match="image_size must be"):
        read_images(wide, 0)


@pytest.mark.parametrize("kind", ["npy", "fortran", "npz", "compressed", "h5"])
def test_file_formats_match_and_detect_truncation(tmp_path, generate_noise, small_blocks, kind):
    images = generate_noise(23, 6, 6, 3)
    stored = np.moveaxis(images, 3, 1).copy() / 255
    path = tmp_path / {"fortran": "x.npy", "compressed": "x.npz"}.get(kind, f"x.{kind}")
    if kind == "h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("group/faces", data=stored, chunks=(5, 1, 2, 2), compression="gzip")
    else:
        write = {"npz": np.savez, "compressed": np.savez_compressed}.get(kind, np.save)
        write(path, np.asfortranarray(stored) if kind == "fortran" else stored)
    np.testing.assert_array_equal(read_images(path, None), images)
    assert load_dataset(path).fingerprint == load_dataset(images).fingerprint

    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(UserError, match=f"{path.name}: truncated or corrupt"):
        load_dataset(path)


def test_labels_and_factors_stay_aligned_with_images(tmp_path):
    indices = np.arange(60)
    np.savez(
        tmp_path / "x.npz",
        images=np.broadcast_to(indices[:, None, None], (60, 6, 6)),
        labels=np.array(["dog", "cat"])[indices % 2],
        factors=np.stack([indices / 2, indices % 3], 1),
        factor_names=["size", "hue"],
    )
    dataset = load_dataset(tmp_path / "x.npz", labels=True)
    assert (dataset.label_names, dataset.factor_names) == (("cat", "dog"), ("size", "hue"))
    for split in (dataset.train, dataset.held_out):
        pixel_values = split.images[:][:, 0, 0, 0]
        np.testing.assert_array_equal(split.labels, 1 - pixel_values % 2)
        np.testing.assert_array_equal(split.factors[:, 0], pixel_values / 2)
    assert load_dataset(tmp_path / "x.npz").train.labels is None


@pytest.mark.parametrize(
    "encode_values",
    [lambda y: y[:, None], lambda y: np.eye(3)[y], lambda y: y + 1.0, lambda y: 7 * y - 1],
)
def test_keras_style_file_keeps_test_split(tmp_path, generate_noise, encode_values):
    train, test, y = generate_noise(6, 5, 5), generate_noise(2, 5, 5), np.array([2, 0, 1, 1, 0, 2])
    np.savez(
        tmp_path / "x.npz",
        X_train=train,
        y_train=encode_values(y),
        X_test=test,
        y_test=encode_values(y[:2]),
    )
    dataset = load_dataset(tmp_path / "x.npz", labels=True)
    np.testing.assert_array_equal(dataset.held_out.images[:][..., 0], test)
    np.testing.assert_array_equal(dataset.train.labels, y.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.arange(3), "do not match 4 images"),
        (np.linspace(0, 1, 4), "one integer or string"),
        (np.array([1, "a", None, 2], object), "Python objects"),
    ],
)
def test_invalid_labels_raise_only_when_requested(tmp_path, generate_noise, labels, message):
    np.savez(tmp_path / "x.npz", images=generate_noise(4, 5, 5), labels=labels)
    assert len(load_dataset(tmp_path / "x.npz").train) == 3
    with pytest.raises(UserError, match=message):
        load_dataset(tmp_path / "x.npz", labels=True)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"factors": np.zeros((3, 2))}, "one row for each of 4"),
        ({"factors": np.full((4, 2), np.nan)}, "finite"),
        ({"factors": np.zeros((4, 2)), "factor_names": ["a"]}, "2 distinct names"),
    ],
)
def test_invalid_factors_raise(tmp_path, generate_noise, extra, message):
    np.savez(tmp_path / "x.npz", images=generate_noise(4, 5, 5), **extra)
    with pytest.raises(UserError, match=message):
        load_dataset(tmp_path / "x.npz")


def test_several_unnamed_image_arrays_raise(tmp_path, generate_noise):
    np.savez(tmp_path / "x.npz", left=generate_noise(4, 5, 5), right=generate_noise(4, 5, 5))
    with pytest.raises(UserError, match=r"left \(4, 5, 5\), right"):
        load_dataset(tmp_path / "x.npz")


@pytest.mark.parametrize("suffix", ["npz", "hdf5"])
def test_dsprites_latents_become_factors(tmp_path, generate_noise, suffix):
    images, classes = (
        generate_noise(30, 64, 64) % 2,
        generate_noise(30, 6).astype(int) % [1, 3, 6, 40, 32, 32],
    )
    path = tmp_path / f"dsprites.{suffix}"
    if suffix == "npz":
        np.savez_compressed(path, imgs=images, latents_classes=classes, metadata={"a": "pickle"})
    else:
        with h5py.File(path, "w") as file:
            file["imgs"], file["latents/classes"] = images, classes
    dataset = load_dataset(path)
    assert dataset.factor_names == ("shape", "scale", "orientation", "x", "y")
    np.testing.assert_array_equal(dataset.train.factors, classes[dataset.train.source_indices, 1:])
    np.testing.assert_array_equal(dataset.images[:][..., 0], 255 * images)


def test_shapes3d_labels_become_factors(tmp_path, generate_noise):
    values = np.array([[0.0, 0.9, 0.3, 0.75, 3, -30], [0.1, 0.0, 0.9, 1.25, 0, 30]] * 5)
    with h5py.File(tmp_path / "3dshapes.h5", "w") as file:
        file["images"], file["labels"] = generate_noise(10, 64, 64, 3), values
    dataset = load_dataset(tmp_path / "3dshapes.h5")
    assert dataset.factor_names[::2] == ("floor_hue", "object_hue", "shape")
    np.testing.assert_array_equal(dataset.train.factors, values[dataset.train.source_indices])


def test_hdf5_strings_are_decoded(tmp_path, generate_noise):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["images"], file["labels"] = generate_noise(2, 5, 5), ["thé", "café"]
        file["factors"], file["factor_names"] = [0, 1], np.array([b"hue"])
    dataset = load_dataset(tmp_path / "x.h5", labels=True)
    assert (dataset.label_names, dataset.factor_names) == (("café", "thé"), ("hue",))


def test_real_mnist_matches_raw_bytes(shared_data):
    dataset = load_dataset(shared_data / "mnist", labels=True)
    raw = gzip.decompress((shared_data / "mnist/t10k-images-idx3-ubyte.gz").read_bytes())
    assert dataset.train.images.shape == (60000, 28, 28, 1)
    assert dataset.held_out.images[:].tobytes() == raw[16:]
    assert dataset.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert dataset.label_names == tuple("0123456789")


@pytest.fixture
def idx_directory(tmp_path, generate_noise):
    for part, count in (("train", 9), ("t10k", 3)):
        images = struct.pack(">4I", 0x803, count, 5, 5) + generate_noise(count, 5, 5).tobytes()
        (tmp_path / f"{part}-images.idx3-ubyte").write_bytes(images)
        labels = struct.pack(">2I", 0x801, count) + bytes(range(count))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    return tmp_path


def test_idx_directory_and_single_file_load(idx_directory):
    assert load_dataset(idx_directory, labels=True).held_out.labels.tolist() == [0, 1, 2]
    assert len(load_dataset(idx_directory / "t10k-images.idx3-ubyte", labels=True).images) == 3


@pytest.mark.parametrize("name", ["train-images.idx3-ubyte", "t10k-labels-idx1-ubyte.gz"])
@pytest.mark.parametrize("byte_count", [0, 6, -3])
def test_truncated_idx_file_raises(idx_directory, name, byte_count):
    (idx_directory / name).write_bytes((idx_directory / name).read_bytes()[:byte_count])
    with pytest.raises(UserError, match=f"{name}: truncated or corrupt"):
        load_dataset(idx_directory)


def test_missing_idx_training_images_raise(idx_directory):
    (idx_directory / "train-images.idx3-ubyte").unlink()
    with pytest.raises(UserError, match="image file for train-labels"):
        load_dataset(idx_directory)
