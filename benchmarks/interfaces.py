"""Times every command and Python call on a directory of JPEGs, and on ten times as many.

For each dataset size, the commands and the Python calls each start with empty caches. The first of
several calls that share a program therefore includes its compilation, as it does for a user.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from PIL import Image

import ana_jax
from benchmarks.measurement import run_in_subprocess, suppress_progress, time_call, time_command

_JPEG_SIZE, _IMAGE_SIZE, _IMAGES_PER_STEP = 96, 48, 10


def _build_overrides(source: Path, image_count: int) -> dict[str, Any]:
    step_count = image_count // _IMAGES_PER_STEP
    return {"data.source": str(source), "data.image_size": _IMAGE_SIZE, "train.steps": step_count}


def time_commands(source: Path, image_count: int, output_directory: Path) -> dict[str, float]:
    """Returns the seconds of each command on the `image_count` JPEGs in `source`."""
    overrides = _build_overrides(source, image_count).items()
    flags = "--config=recommended", *(f"--config.{key}={value}" for key, value in overrides)
    workdir_flag, table = f"--workdir={output_directory}/run", f"{output_directory}/codes.csv"
    sweep_flags = "--seeds=3", f"--workdir={output_directory}/sweep"
    return {
        "`main`": time_command("main", *flags, workdir_flag),
        "`main`, once finished": time_command("main", *flags, workdir_flag),
        "`main --mode=evaluate`": time_command("main", "--mode=evaluate", workdir_flag),
        "`sweep --seeds=3`": time_command("sweep", *flags, *sweep_flags),
        "`encode`": time_command("encode", str(source), workdir_flag, f"--out={table}"),
        "`embed`": time_command("embed", table, "--names=name", f"--out={output_directory}/globe"),
    }


def time_python_calls(source: Path, image_count: int, output_directory: Path) -> dict[str, float]:
    """Returns the seconds of each public call on the `image_count` JPEGs in `source`."""
    seconds = {}

    # Each call is a lambda, so that its time includes the package's lazy imports.
    def record_call(name: str, function: Callable[[], Any]) -> Any:
        seconds[f"`{name}`"], result = time_call(function)
        return result

    workdir, overrides = output_directory / "run", _build_overrides(source, image_count)
    with suppress_progress():
        record_call("train", lambda: ana_jax.train("recommended", None, workdir, overrides))
    model = record_call("load", lambda: ana_jax.load(workdir))
    images = record_call("read_images", lambda: ana_jax.read_images(source, _IMAGE_SIZE))
    codes = record_call("Model.encode", lambda: model.encode(images))
    record_call("Model.decode", lambda: model.decode(codes))
    record_call("Model.reconstruct", lambda: model.reconstruct(images))
    record_call("Model.edit", lambda: model.edit(images, {0: 1}))
    record_call("Model.sample", lambda: model.sample(image_count))
    record_call("Model.analogy", lambda: model.analogy(images[0], images[1], images))
    record_call("Model.traverse", lambda: model.traverse(images[0]))
    record_call("Model.export", lambda: model.export(output_directory / "export"))
    record_call(
        "subspace_score", lambda: ana_jax.subspace_score(model.generate, images, model.code_size)
    )
    estimator = record_call("VMFSNE.fit", lambda: ana_jax.VMFSNE(verbose=False).fit(codes))
    record_call("VMFSNE.transform", lambda: estimator.transform(codes + 0.01))
    return seconds


def write_jpegs(source: str, image_count: int, directory: Path) -> None:
    """Writes `image_count` evenly spaced images of `source` to a new `directory`."""
    directory.mkdir()
    images = ana_jax.read_images(source, _JPEG_SIZE)
    for index in range(image_count):
        image = images[index * len(images) // image_count]
        Image.fromarray(image.squeeze()).save(directory / f"{index:06}.jpg")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks interfaces", description=__doc__)
    parser.add_argument("--source", default="scenes", help="the images, as in data.source")
    parser.add_argument("--images", type=int, default=8000, help="the size of the larger dataset")
    args = parser.parse_args(argv)
    columns: dict[int, dict[str, float]] = {args.images // 10: {}, args.images: {}}
    for image_count, column in columns.items():
        with tempfile.TemporaryDirectory() as directory:
            jpeg_directory = Path(directory, "photos")
            run_in_subprocess(write_jpegs, args.source, image_count, jpeg_directory)
            for function in time_commands, time_python_calls:
                output_directory = Path(directory, function.__name__)
                arguments = jpeg_directory, image_count, output_directory
                with patch.dict(os.environ, ANA_JAX_CACHE=str(output_directory / "cache")):
                    column |= run_in_subprocess(function, *arguments, tune_allocator=False)
    print("| Seconds |", *(f"{image_count:,} images |" for image_count in columns))
    print("|---|--:|--:|")
    for name in columns[args.images]:
        print(f"| {name} |", *(f"{column[name]:.2f} |" for column in columns.values()))
