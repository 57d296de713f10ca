"""The split, the fingerprint and the cache."""

import copy
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ana_jax.data import cache, load_dataset, read_images
from ana_jax.data.sources import image_files
from ana_jax.errors import UserError


def start_python(code, *args):
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.Popen(
        command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True
    )


@pytest.fixture
def image_directory(tmp_path, save_image, monkeypatch):
    monkeypatch.setenv("ANA_JAX_CACHE", str(tmp_path / "cache"))
    for i in range(5):
        save_image(tmp_path / f"photos/{i}.bmp", 10 * i)
    return tmp_path / "photos"


@pytest.fixture
def decode_calls(monkeypatch):
    calls, decode_image = [], image_files.decode_image
    monkeypatch.setattr(
        image_files, "decode_image", lambda *args: calls.append(1) or decode_image(*args)
    )
    return calls


@given(st.integers(2, 255))
def test_splits_partition_the_images(count):
    dataset = load_dataset(np.arange(1, count + 1, dtype=np.uint8).reshape(-1, 1, 1))
    train, held_out = (split.images.ravel() for split in (dataset.train, dataset.held_out))
    assert sorted([*train, *held_out]) == list(range(1, count + 1))
    assert len(held_out) == max(1, count // 20)


def test_single_image_is_in_both_splits(generate_noise):
    dataset = load_dataset(generate_noise(1, 6, 6))
    assert len(dataset.train) == len(dataset.held_out) == 1


def test_disk_images_indexing_matches_numpy_across_threads(tmp_path, generate_noise):
    np.save(tmp_path / "x.npy", images := generate_noise(300, 5, 5, 3))
    train = load_dataset(tmp_path / "x.npy").train
    expected = images[train.source_indices]
    indices = [
        3,
        -1,
        slice(7, 90),
        slice(None, None, -2),
        slice(0),
        [4, 5, 5, 6],
        generate_noise(4, 3),
    ]
    indices += [generate_noise(50) for _ in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for index, actual in zip(indices, pool.map(train.images.__getitem__, indices), strict=True):
            np.testing.assert_array_equal(actual, expected[index], strict=True)
    np.testing.assert_array_equal(copy.deepcopy(train.images), expected)
    with pytest.raises(IndexError):
        train.images[np.array([len(expected)])]


def test_files_are_decoded_once(image_directory, decode_calls):
    first = load_dataset(image_directory)
    load_dataset(str(image_directory), image_size=64, decoding=first.decoding)
    (image_directory / "notes.txt").touch()
    read_images(image_directory)
    assert len(decode_calls) == 5
    assert read_images(image_directory, 16, decoding={"channels": 3}).shape == (5, 16, 16, 3)
    assert read_images(image_directory, 16).shape == (5, 16, 16, 1)


@pytest.mark.parametrize("change", ["edit", "add", "remove", "reorder"])
def test_file_change_invalidates_cache_and_fingerprint(image_directory, save_image, change):
    before, stat = load_dataset(image_directory), os.stat(image_directory / "0.bmp")
    if change == "edit":  # with the same size and modification time
        os.utime(save_image(image_directory / "0.bmp", 99), ns=(stat.st_atime_ns, stat.st_mtime_ns))
    elif change == "add":
        save_image(image_directory / "5.bmp", 99)
    elif change == "remove":
        (image_directory / "0.bmp").unlink()
    else:
        (image_directory / "0.bmp").rename(image_directory / "9.bmp")
    after = load_dataset(image_directory)
    expected = [path.read_bytes()[-1] for path in sorted(image_directory.iterdir())]
    assert after.images[:][:, 0, 0, 0].tolist() == expected
    assert after.fingerprint != before.fingerprint
    assert before.images[:][:, 0, 0, 0].tolist() == [0, 10, 20, 30, 40]  # Still readable.
    assert len(list(image_directory.parent.rglob("pixels.u8"))) == 1


def test_moving_or_touching_files_keeps_fingerprint(image_directory):
    before = load_dataset(image_directory)
    moved = shutil.copytree(image_directory, image_directory.with_name("moved"))
    os.utime(moved / "1.bmp", (1, 1))
    assert load_dataset(moved, decoding=before.decoding).fingerprint == before.fingerprint


@pytest.mark.parametrize("name", ["pixels.u8", "metadata.json", "arrays.npz"])
def test_corrupt_cache_entry_is_rebuilt(image_directory, name):
    expected = read_images(image_directory)
    os.truncate(next(image_directory.parent.rglob(name)), 10)
    np.testing.assert_array_equal(read_images(image_directory), expected)


def test_full_or_unwritable_cache_raises(image_directory, monkeypatch):
    usage = shutil.disk_usage(image_directory)._replace(free=10)
    monkeypatch.setattr(cache.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="larger disk"):
        load_dataset(image_directory)
    monkeypatch.setenv("ANA_JAX_CACHE", str(image_directory / "0.bmp"))
    with pytest.raises(UserError, match="ANA_JAX_CACHE"):
        load_dataset(image_directory)


def test_concurrent_processes_decode_once(image_directory):
    code = """
import sys, time
from ana_jax.data import load_dataset
from ana_jax.data.sources import image_files
decode_image = image_files.decode_image
image_files.decode_image = lambda *args: print("decoded") or time.sleep(0.2) or decode_image(*args)
print(load_dataset(sys.argv[1]).images[:].sum())
"""
    output = "".join(
        child.communicate()[0] for child in [start_python(code, image_directory) for _ in range(3)]
    )
    assert (output.count("decoded"), output.count(str(100 * 64 * 64))) == (5, 3)


def test_killed_build_leaves_no_partial_entry(image_directory):
    code = """
import os, sys
from ana_jax.data import load_dataset
os.fsync = lambda _: os.kill(os.getpid(), 9)
load_dataset(sys.argv[1])
"""
    with start_python(code, image_directory) as child:
        assert child.wait() == -9
    assert len(read_images(image_directory)) == 5
    assert len(list(image_directory.parent.rglob("pixels.u8"))) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_bounded_and_heavy_packages_are_not_imported(tmp_path):
    code = """
import sys, numpy as np
from ana_jax.data import load_dataset
images = load_dataset(sys.argv[1]).train.images
for rows in np.array_split(np.random.default_rng(0).permutation(len(images)), len(images) // 32):
    images[rows]
assert not {"jax", "sklearn", "scipy", "h5py", "pooch", "tensorflow_datasets"} & set(sys.modules)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    peaks = []
    for count in (1000, 10000):  # 12 and 123 MB
        path = tmp_path / f"{count}.npy"
        np.lib.format.open_memmap(path, "w+", np.uint8, (count, 64, 64, 3))[0] = 255
        peaks.append(int(start_python(code, path).communicate()[0]))
    assert peaks[1] - peaks[0] < 10_000  # kB
