"""Times a run's figures and report with no compile cache, and its model's inference calls."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

import ana_jax
from ana_jax import runtime
from ana_jax.analysis import Analysis
from ana_jax.experiments.prepare import load_data, restore_config
from ana_jax.report.grids import save_grids
from ana_jax.report.page import render_report
from ana_jax.storage import Workdir
from benchmarks.measurement import time_call


def time_workdir(workdir: Workdir, output_directory: Path, max_image_count: int) -> None:
    """Prints the timings for the model in `workdir`. It writes only to `output_directory`."""
    dataset = load_data(restore_config(workdir.read_metadata(), {}))
    jax.clear_caches()
    for label in "First in a process", "Next member of a sweep":
        model = ana_jax.load(workdir)
        analysis = Analysis(model, dataset)
        arguments = analysis, workdir.read_scores(), workdir.read_metrics(), "benchmark"
        report_seconds, page = time_call(render_report, *arguments)
        figure_seconds, _ = time_call(save_grids, analysis, output_directory / "figures")
        print(
            f"{label}: report {report_seconds:.1f} s and {len(page.encode()) / 1e6:.1f} MB, "
            f"figures {figure_seconds:.1f} s"
        )
    for count in max_image_count // 10, max_image_count:
        images = dataset.train.images[np.arange(count) % len(dataset.train)]
        encode_seconds, codes = time_call(model.encode, images)
        decode_seconds, _ = time_call(model.decode, codes)
        print(f"{count:,} images: encode {encode_seconds:.2f} s, decode {decode_seconds:.2f} s")
    print(f"export {time_call(model.export, output_directory / 'export')[0]:.1f} s", flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks report", description=__doc__)
    parser.add_argument("--workdir", help="(default: an untrained MNIST model, on random images)")
    parser.add_argument("--images", type=int, default=10_000, help="how many to encode and decode")
    args = parser.parse_args(argv)
    runtime.keep_freed_memory()
    with tempfile.TemporaryDirectory() as directory:
        if not args.workdir:
            source, args.workdir = f"{directory}/images.npy", f"{directory}/run"
            np.save(source, np.random.default_rng(0).integers(0, 256, (2000, 28, 28), np.uint8))
            overrides = {"data.source": source, "train.steps": 0, "eval.rounds": 0}
            ana_jax.train("mnist_anavae", workdir=args.workdir, changes=overrides)
        time_workdir(Workdir(args.workdir), Path(directory), args.images)
