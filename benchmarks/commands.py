"""Measures the commands: startup time, a sweep against separate runs, and streaming memory."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.measurement import (
    find_devices,
    read_peak_memory,
    run_in_subprocess,
    start_command,
    time_command,
)


def measure_until_first_log(directory: Path, *flags: str) -> tuple[float, float]:
    """Returns the seconds until a new run logs metrics, and its peak GB until then. Linux only."""
    metrics_path = Path(tempfile.mkdtemp(dir=directory), "metrics.jsonl")
    start_time = time.perf_counter()
    with start_command("main", f"--workdir={metrics_path.parent}", *flags) as process:
        while process.poll() is None:
            if metrics_path.exists() and metrics_path.stat().st_size:
                break
            time.sleep(0.01)
        seconds = time.perf_counter() - start_time
        peak_gigabytes = read_peak_memory(process.pid) / 1e9
        process.kill()
    return seconds, peak_gigabytes


def write_random_source(directory: Path, *shape: int) -> str:
    """Writes random uint8 images with `shape`. Returns the flag that selects them."""
    path = directory / f"{'x'.join(map(str, shape))}.npy"
    np.save(path, np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    return f"--config.data.source={path}"


def measure_startup(directory: Path) -> None:
    """Prints the seconds of `--help`, and those until the first training step."""
    print(f"--help: {statistics.median(time_command('main', '--help') for _ in range(5)):.2f} s")
    source_flag = write_random_source(directory, 60_000, 28, 28)
    flags = "--config=mnist_anavae", source_flag, "--config.train.log_every=1"
    cold, *warm = (measure_until_first_log(directory, *flags)[0] for _ in range(4))
    print(f"First MNIST step: {statistics.median(warm):.1f} s, or {cold:.1f} s with empty caches")


def measure_sweep(directory: Path) -> None:
    """Prints the seconds of a sweep and of separate runs, both with warm caches."""
    is_cpu = run_in_subprocess(find_devices)[0] == "cpu"
    seed_count, step_count = (8, 200) if is_cpu else (16, 10_000)
    flags = [
        "--config=scenes_vae",
        write_random_source(directory, 2000, 32, 32, 3),
        f"--config.train.steps={step_count}",
        "--config.eval.rounds=0",
    ]

    def time_training(command: str, workdir_name: str, *extra_flags: str) -> float:
        return time_command(command, *flags, *extra_flags, f"--workdir={directory}/{workdir_name}")

    # An accelerator stacks the models of a sweep, so a single run has a different program.
    time_training("sweep", "warmup", f"--seeds={1 if is_cpu else seed_count}")
    if not is_cpu:
        time_training("main", "warmup-single")
    sweep_seconds = time_training("sweep", "sweep", f"--seeds={seed_count}")
    separate_seconds = sum(
        time_training("main", str(seed), f"--config.seed={seed}") for seed in range(seed_count)
    )
    print(
        f"{seed_count} runs of {step_count:,} steps: {sweep_seconds:.1f} s as a sweep, "
        f"{separate_seconds:.1f} s as separate commands ({separate_seconds / sweep_seconds:.2f}x)"
    )


def measure_streaming(directory: Path) -> None:
    """Prints the peak memory of training on streamed datasets of two sizes."""
    flags = [
        "--config=celeba_vae",
        "--config.model.width=0.03",
        "--config.data.stream=True",
        "--config.train.log_every=900",
    ]
    for image_count in 3000, 3000, 30_000:  # The first run fills the compile cache.
        source_flag = write_random_source(directory, image_count, 64, 64, 3)
        gigabytes = measure_until_first_log(directory, *flags, source_flag)[1]
        print(f"Streaming {image_count:,} images of 64x64x3 for 900 steps: peak {gigabytes:.2f} GB")


MEASUREMENTS = {"start": measure_startup, "sweep": measure_sweep, "streaming": measure_streaming}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks commands", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    args = parser.parse_args(argv)
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.dict(os.environ, ANA_JAX_CACHE=directory),
    ):
        for name in args.only:
            MEASUREMENTS[name](Path(directory))
