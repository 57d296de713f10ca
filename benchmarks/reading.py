"""Measures image reading: JPEG decoding against Pillow, reopening a cache, and peak memory."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image, ImageOps

from ana_jax.data import read_images
from benchmarks.measurement import time_call

IMAGE_SIZE = 64
COUNTS_BY_RESOLUTION = {(178, 218): 600, (500, 375): 300, (1920, 1080): 40, (4032, 3024): 10}
_DISTINCT_JPEG_COUNT = 10
# A separate script, so that its peak memory includes only these imports.
_EPOCH_SCRIPT = """
import sys, time, numpy as np
from ana_jax.data import load_dataset
from benchmarks.measurement import read_peak_memory
load_dataset(sys.argv[1])
start_time = time.perf_counter()
images = load_dataset(sys.argv[1]).train.images
open_time = time.perf_counter()
indices = np.random.default_rng(0).permutation(len(images))
for start in range(0, len(indices), 32):
    images[indices[start : start + 32]]
batch_seconds = (time.perf_counter() - open_time) * 32 / len(indices)
open_seconds = open_time - start_time
print(f"{1e3 * open_seconds:.0f} | {1e3 * batch_seconds:.2f} | {read_peak_memory() / 1e6:.0f}")
"""


def decode_with_pillow(path: Path, use_draft: bool = False) -> np.ndarray:
    """Returns a center crop at IMAGE_SIZE. With `use_draft`, the JPEG decoder also downscales."""
    with Image.open(path) as image:
        if use_draft:
            image.draft(None, (2 * IMAGE_SIZE, 2 * IMAGE_SIZE))
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(ImageOps.fit(image.convert("RGB"), (IMAGE_SIZE, IMAGE_SIZE)))


def read_with_plain_pillow(paths: list[Path]) -> np.ndarray:
    """Decodes `paths` sequentially, at full resolution."""
    return np.stack([decode_with_pillow(path) for path in paths])


def read_with_tuned_pillow(paths: list[Path]) -> np.ndarray:
    """Decodes `paths` in draft mode, with one thread per core."""
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        return np.stack(list(executor.map(partial(decode_with_pillow, use_draft=True), paths)))


def read_with_empty_cache(directory: Path, cache_parent: Path) -> np.ndarray:
    """Reads `directory` with ana_jax, after pointing ANA_JAX_CACHE at a new directory."""
    os.environ["ANA_JAX_CACHE"] = tempfile.mkdtemp(dir=cache_parent)
    return read_images(directory, IMAGE_SIZE, decoding={"crop": "centre", "channels": 3})


def write_jpegs(directory: Path, resolution: tuple[int, int], count: int) -> Path:
    """Creates and returns `directory`, with `count` hard links to at most ten distinct JPEGs.

    The images are noise at several scales, so that they compress as photographs do.
    """
    directory.mkdir()
    (width, height), rng = resolution, np.random.default_rng(0)
    for index in range(count):
        path = directory / f"photo_{index}.jpg"
        if index >= _DISTINCT_JPEG_COUNT:
            os.link(directory / f"photo_{index % _DISTINCT_JPEG_COUNT}.jpg", path)
            continue
        image = Image.new("RGB", resolution)
        for octave, scale in enumerate((128, 16, 2)):
            noise = rng.integers(0, 256, (height // scale + 2, width // scale + 2, 3), np.uint8)
            layer = Image.fromarray(noise).resize(resolution, Image.Resampling.BILINEAR)
            image = Image.blend(image, layer, 0.4**octave)
        image.save(path, quality=90)
    return directory


def compare_readers(label: str, directory: Path, cache_parent: Path, repeat_count: int) -> None:
    """Prints a table row with each reader's median images per second on `directory`."""
    paths = sorted(directory.rglob("*.[jJ][pP]*[gG]"))
    readers: list[Callable[[], np.ndarray]] = [
        partial(read_with_plain_pillow, paths),
        partial(read_with_tuned_pillow, paths),
        partial(read_with_empty_cache, directory, cache_parent),
    ]
    seconds, images = np.empty((repeat_count, len(readers))), {}
    for repeat, index in np.ndindex(seconds.shape):
        seconds[repeat, index], images[index] = time_call(readers[index])
    plain_rate, tuned_rate, rate = len(paths) / np.median(seconds, axis=0)
    kilobytes = statistics.mean(path.stat().st_size for path in paths) / 1e3
    mean_error = np.abs(images[2].astype(int) - images[0]).mean()
    print(
        f"| {label} | {kilobytes:.0f} | {plain_rate:.0f} | {tuned_rate:.0f} | {rate:.0f} "
        f"| {rate / plain_rate:.1f}x | {rate / tuned_rate:.2f}x | {mean_error:.2f} |"
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks reading", description=__doc__)
    parser.add_argument("--data", type=Path, help="an additional directory, containing only JPEGs")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--images", type=int, default=3000, help="the smaller dataset size for peak memory"
    )
    args = parser.parse_args(argv)

    with tempfile.TemporaryDirectory() as temporary_directory, patch.dict(os.environ):
        root = Path(temporary_directory)
        print("Images per second, from JPEG files to 64x64, with an empty cache\n")
        print("| Photos | kB | Plain loop | Tuned | ana_jax | v. plain | v. tuned | Mean error |")
        print("|---" * 8 + "|")
        for resolution, count in COUNTS_BY_RESOLUTION.items():
            label = "{}x{}".format(*resolution)
            compare_readers(label, write_jpegs(root / label, resolution, count), root, args.repeats)
        if args.data:
            compare_readers(args.data.name, args.data, root, args.repeats)

        print("\nOne process that caches a directory, reopens the cache and reads an epoch\n")
        print("| Images | Cache MB | Reopen ms | ms a batch of 32 | Peak memory MB |")
        print("|---" * 5 + "|")
        for count in (args.images, 10 * args.images):
            directory = write_jpegs(root / str(count), (96, 72), count)
            command = [sys.executable, "-c", _EPOCH_SCRIPT, str(directory)]
            cells = subprocess.check_output(command, text=True).strip()
            print(f"| {count:,} | {count * IMAGE_SIZE**2 * 3 / 1e6:.0f} | {cells} |")
