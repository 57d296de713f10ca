"""Supervised pairs, from a table or sampled from known factors."""

import itertools
import shutil

import numpy as np
import pytest

from ana_jax.data import Dataset, load_dataset, load_pairs
from ana_jax.data.sources import synthetic
from ana_jax.errors import UserError

FACTORS = ("hue", "tête")
VALID_TABLE = "a/1.png,a/2 é.png,tête\nb/1.png,a/1.png,hue\n"


def write_and_load_pairs(table, text, dataset):
    table.write_bytes(text.encode())
    pairs = load_pairs(table, dataset, factors=FACTORS, per_factor=1, seed=0)
    return [
        pairs.first[:, 0, 0, 0].tolist(),
        pairs.second[:, 0, 0, 0].tolist(),
        list(pairs.factor_indices),
    ]


@pytest.fixture
def image_dataset(tmp_path, save_image):
    for red_value, name in enumerate(["a/1.png", "a/2 é.png", "b/1.png"], 1):
        save_image(tmp_path / "photos" / name, (red_value, 0, 0))
    return load_dataset(tmp_path / "photos", image_size=8)


@pytest.mark.parametrize(
    "text",
    [
        VALID_TABLE,
        "\ufeffimage,image,factor\r\n" + VALID_TABLE.replace("\n", "\r\n"),
        "My pairs, second try;;\n\nleft;right;what\n" + VALID_TABLE.replace(",", ";") + ";;\n",
        "# hue\n" + VALID_TABLE.replace(",", "\t").replace("\n", "\r"),
        VALID_TABLE.replace(",", " , ").replace("/", "\\").replace("hue", "Hue"),
        VALID_TABLE.replace("é", "e\u0301").replace("ê", "e\u0302"),
        VALID_TABLE.replace("a/", "./photos/a/"),
        'factor,a,b\ntête,"a/1.png","a/2 é.png"\nhue,b/1.png,a/1.png',
        ",a,b,factor,note\n0,a/1.png,a/2 é.png,tête,sure\n1,b/1.png,a/1.png,hue,\n",
    ],
)
def test_table_formats_give_same_pairs(tmp_path, image_dataset, text):
    assert write_and_load_pairs(tmp_path / "pairs.csv", text, image_dataset) == [
        [1, 3],
        [2, 1],
        [1, 0],
    ]


@pytest.mark.parametrize("prefix", ["", "photos/"])
def test_table_refers_to_archive_members(tmp_path, image_dataset, prefix):
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "photos")
    shutil.rmtree(tmp_path / "photos")
    text = VALID_TABLE.replace("a/", f"{prefix}a/")
    assert write_and_load_pairs(tmp_path / "pairs.csv", text, load_dataset(archive)) == [
        [1, 3],
        [2, 1],
        [1, 0],
    ]


def test_table_refers_to_files_of_registered_directory(tmp_path, image_dataset, register_cells):
    register_cells(lambda: tmp_path / "photos")
    table, dataset = tmp_path / "pairs.csv", load_dataset("cells", image_size=8)
    assert write_and_load_pairs(table, VALID_TABLE, dataset) == [[1, 3], [2, 1], [1, 0]]
    with pytest.raises(UserError, match="pairs an image with itself"):
        write_and_load_pairs(table, "a/1.png,photos/a/1.png,hue", dataset)


def test_pairs_load_from_registered_arrays(tmp_path, register_cells):
    grid = np.array(list(itertools.product(range(5), range(4), range(3))), np.uint8)
    images = np.broadcast_to(grid[:, None, None], (len(grid), 5, 5, 3))
    original = Dataset.from_arrays(images, factors=grid, factor_names=[*FACTORS, "size"])
    register_cells(lambda: original)
    for dataset in (original, load_dataset("cells", image_size=8)):
        pairs = load_pairs("", dataset, factors=["size", "hue"], per_factor=20, seed=0)
        assert_differ_in(pairs, [2, 0])
        actual = write_and_load_pairs(tmp_path / "pairs.csv", "0,12,hue\n24,27,tête", dataset)
        assert actual == [[0, 2], [1, 2], [0, 1]]


def test_table_mixes_array_rows_and_external_files(tmp_path, save_image):
    dataset = load_dataset(np.array([100, 2000, 4095], np.uint16).reshape(3, 1, 1))
    save_image(tmp_path / "dim.png", np.full((9, 9), 200, np.uint16))
    text = "first,second,factor\n2,0,hue\ndim.png,1,tête\n"
    assert write_and_load_pairs(tmp_path / "pairs.csv", text, dataset) == [
        [255, 12],
        [6, 125],
        [0, 1],
    ]


def test_float_row_numbers_are_accepted_unless_ambiguous(tmp_path):
    dataset = load_dataset(np.arange(20, dtype=np.uint8).reshape(20, 1, 1))
    text = "2.0,1.200000000000000000e+01,hue\n0E+00,1,tête\n"
    assert write_and_load_pairs(tmp_path / "pairs.csv", text, dataset) == [[2, 0], [12, 1], [0, 1]]
    for cell in ("1.000", "1.5", "-1", "20", "1e999"):
        with pytest.raises(UserError, match=f"line 3: there is no image '{cell}'"):
            write_and_load_pairs(tmp_path / "pairs.csv", f"{text}3,{cell},hue", dataset)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no pairs"),
        ("image,image,factor\n", "no pairs"),
        (VALID_TABLE + "a/1.png,b/1.png,size\n", "line 3 names the factor 'size'"),
        ("a/1.png,b/1.png,size\n" + VALID_TABLE, "line 1 names the factor 'size'"),
        ("x.png,y.png,hue\n" + VALID_TABLE, "line 1: there is no image 'x.png'"),
        ("a/1.png\n" + VALID_TABLE, "line 1 needs"),
        (VALID_TABLE + "a/1.png,b/1.png\n", "line 3 needs"),
        (VALID_TABLE + "a/1.png,photos/a/1.png,hue\n", "line 3 pairs an image with itself"),
        ("a/1.png,b/1.png,hue\n", "no pair has the factor tête"),
        ("a/1.png,hue\n", "1 columns of images"),
        (VALID_TABLE + "a/1.png,bad.png,hue\n", "bad.png: the file is empty"),
    ],
)
def test_invalid_table_raises(tmp_path, image_dataset, text, message):
    (tmp_path / "bad.png").touch()
    with pytest.raises(UserError, match=f"(?s)pairs.csv: .*{message}"):
        write_and_load_pairs(tmp_path / "pairs.csv", text, image_dataset)


def test_missing_non_utf8_or_ambiguous_table_raises(tmp_path, image_dataset, save_image):
    table = tmp_path / "pairs.csv"
    with pytest.raises(UserError, match="No such file"):
        load_pairs(table, image_dataset, factors=FACTORS, per_factor=1, seed=0)
    table.write_text(VALID_TABLE, "utf-16")
    with pytest.raises(UserError, match="UTF-8"):
        load_pairs(table, image_dataset, factors=FACTORS, per_factor=1, seed=0)
    save_image(tmp_path / "b/1.png", 9)
    with pytest.raises(
        UserError, match=r"line 2: .* one file in the table's directory and another"
    ):
        write_and_load_pairs(table, VALID_TABLE, image_dataset)


def assert_differ_in(pairs, columns):
    """Asserts that each pair differs only in its factor. Each first pixel holds the factors."""
    differs = pairs.first[:, 0, 0] != pairs.second[:, 0, 0]
    np.testing.assert_array_equal(
        differs, np.eye(3, dtype=bool)[np.take(columns, pairs.factor_indices)]
    )


def test_pairs_are_sampled_from_training_split(tmp_path):
    grid = np.array(list(itertools.product(range(5), range(4), range(3))) * 2)[7:]  # with repeats
    images = np.broadcast_to(grid[:, None, None], (len(grid), 5, 5, 3)).copy()
    images[:, 1, 1] = np.arange(len(grid))[:, None]
    np.savez(tmp_path / "x.npz", images=images, factors=grid / 2, factor_names=["a", "b", "c"])
    dataset = load_dataset(tmp_path / "x.npz")
    pairs, same_seed, other_seed = (
        load_pairs("", dataset, factors=["c", "a"], per_factor=200, seed=seed) for seed in (0, 0, 1)
    )
    assert np.bincount(pairs.factor_indices).tolist() == [200, 200]
    assert_differ_in(pairs, [2, 0])
    assert {*pairs.first[:, 1, 1, 0], *pairs.second[:, 1, 1, 0]} <= set(
        dataset.train.source_indices
    )
    assert np.array_equal(pairs.second, same_seed.second)
    assert not np.array_equal(pairs.second, other_seed.second)


@pytest.mark.parametrize("source", ["scenes", "cells"])
def test_synthetic_pairs_are_rendered_and_exclude_held_out(monkeypatch, register_cells, source):
    class SolidColors:
        factor_names, factor_sizes, channels, version = ("r", "g", "b"), (60, 50, 25), 3, "test"

        def render(self, factors, size):
            return np.tile(factors.astype(np.uint8)[:, None, None], (1, size, size, 1))

    monkeypatch.setattr(synthetic, "get_synthetic_dataset", lambda _: SolidColors())
    register_cells(lambda: "scenes")
    dataset = load_dataset(source, image_size=2)
    assert dataset.location == "scenes"
    pairs = load_pairs("", dataset, factors=["b", "g"], per_factor=300, seed=0)
    assert_differ_in(pairs, [2, 1])
    assert not set(map(tuple, pairs.second[:, 0, 0])) & set(map(tuple, dataset.held_out.factors))


def test_impossible_sampling_raises(tmp_path, image_dataset, generate_noise):
    np.savez(
        tmp_path / "x.npz", images=generate_noise(9, 5, 5), factors=np.arange(18).reshape(9, 2)
    )
    unpaired_dataset = load_dataset(tmp_path / "x.npz")
    for dataset, factors, count, message in [
        (image_dataset, ["hue"], 5, "no known factors"),
        (unpaired_dataset, ["hue"], 5, "its factors are factor_0, factor_1"),
        (unpaired_dataset, ["factor_0"], 5, "no two training images differ only in 'factor_0'"),
        (unpaired_dataset, ["factor_0"], 0, "must be positive"),
        (unpaired_dataset, ["factor_0", "factor_0"], 5, "distinct factor names"),
    ]:
        with pytest.raises(UserError, match=message):
            load_pairs("", dataset, factors=factors, per_factor=count, seed=0)
