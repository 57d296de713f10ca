"""Checks gradients and resuming on one GPU, and times training in ana_jax and in PyTorch.

Each batch of jobs compiles in parallel, in worker processes, and is then timed sequentially. Each
result is saved immediately. With --rehearse the same jobs run on a CPU, at small sizes.
"""

import argparse
import functools
import importlib.metadata
import json
import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from ana_jax import backend
from ana_jax.errors import UserError
from benchmarks import gpu_jobs
from benchmarks.job_runner import Job, Result, run_jobs
from benchmarks.measurement import find_devices, run_in_subprocess
from benchmarks.training_cases import PAPER_CASES
from benchmarks.variants import VARIANTS

_COMMON_VARIANTS = "default", "equal-work", "float32"
# Additional variants, for the cases that they are most likely to affect.
_EXTRA_VARIANTS = {
    "mnist_anagan": ("no-graphs", "concurrent-graphs", "separate-critic"),
    "celeba_anavae": ("concurrent-graphs", "direct-image-layers"),
    "celeba_anagan": ("shared-critic",),
}
# Each peer's contender and execution mode in `torch_loop`.
PEERS = {
    "eager": ("plain", "eager"),
    "graphs": ("tuned", "graphs"),
    "graphs-bf16": ("tuned-bf16", "graphs"),
    "compiled-bf16": ("tuned-bf16", "compiled graphs"),
}
STACK_SIZE = 64
_REHEARSAL_OVERRIDES = {
    "data.image_size": 8,
    "model.width": 1 / 32,
    "model.code_size": 2,
    "train.batch_size": 4,
    "train.steps_per_call": 3,
    "train.log_every": 3,
}
_PREPARE_TIMEOUT_SECONDS = 200  # For each of two batches, on 16 cores.


def _start_job(job: Job, variant: str) -> Callable[[], Result]:
    """Selects the GPU code paths and `variant` for the life of the worker, and prepares `job`."""
    backend.use_platform("gpu").__enter__()
    for name, value in VARIANTS[variant].patches.items():
        mock.patch(f"ana_jax.{name}", value).start()
    return job()


def build_jobs(is_rehearsal: bool) -> dict[str, Job]:
    """Returns all jobs, by the name "CASE/CONTENDER"."""
    size_overrides = _REHEARSAL_OVERRIDES if is_rehearsal else {}
    window_steps, peer_window_steps = (3, 3) if is_rehearsal else (300, 30)
    jobs: dict[str, Job] = {}

    def add_job(
        case: str, name: str, prepare_job: Callable[..., Any], *args: Any, variant: str = "default"
    ) -> None:
        overrides = {**size_overrides, **VARIANTS[variant].overrides}
        job = functools.partial(prepare_job, case, overrides, *args)
        jobs[f"{case}/{name}"] = functools.partial(_start_job, job, variant)

    for case in PAPER_CASES:
        add_job(case, "gradients", gpu_jobs.prepare_gradient_check)
        for name in *_COMMON_VARIANTS, *_EXTRA_VARIANTS.get(case, ()):
            add_job(case, name, gpu_jobs.prepare_training, window_steps, variant=name)
        for name, (contender, gpu_mode) in PEERS.items():
            mode = gpu_mode.replace("graphs", "") if is_rehearsal else gpu_mode
            peer_arguments = peer_window_steps, contender, mode, "cpu" if is_rehearsal else "cuda"
            add_job(case, f"torch-{name}", gpu_jobs.prepare_peer, *peer_arguments)
    for case in "mnist_anagan", "quickstart":
        add_job(case, "resume", gpu_jobs.prepare_resume_check)
    add_job("quickstart", "default", gpu_jobs.prepare_training, window_steps)
    for name in "default", "products":
        arguments = gpu_jobs.prepare_training, window_steps, STACK_SIZE
        add_job("quickstart", f"stack-{name}", *arguments, variant=name)
    return jobs


def format_ratios(results: dict[str, Result]) -> str:
    """Returns a table of each variant's speedup over its case's fastest peer and eager peer."""
    times = {
        name: result["milliseconds"] for name, result in results.items() if "milliseconds" in result
    }
    lines = [
        "| Case | Variant | ms a step | v. fastest PyTorch | v. eager |",
        "|---|---|--:|--:|--:|",
    ]
    for name, milliseconds in times.items():
        case, variant = name.split("/")
        if not variant.startswith("torch-"):
            peer_times = [times[key] for key in times if key.startswith(f"{case}/torch-")]
            baselines = min(peer_times, default=None), times.get(f"{case}/torch-eager")
            ratios = " | ".join(f"{peer / milliseconds:.2f}x" if peer else "" for peer in baselines)
            lines.append(f"| {case} | {variant} | {milliseconds:.3f} | {ratios} |")
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks gpu", description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("runs/gpu.json"), help="the output file")
    parser.add_argument("--only", type=re.compile, default="", help="a regex for CASE/CONTENDER")
    parser.add_argument("--workers", type=int, default=(os.cpu_count() or 1) * 3 // 2)
    parser.add_argument("--rehearse", action="store_true", help="run on a CPU, at small sizes")
    args = parser.parse_args(argv)

    start_time = time.perf_counter()
    platform, devices = run_in_subprocess(find_devices, tune_allocator=False)
    if platform != ("cpu" if args.rehearse else "gpu"):
        raise UserError(f"JAX found {devices}. This needs a GPU, or a CPU with --rehearse.")
    jobs = {name: job for name, job in build_jobs(args.rehearse).items() if args.only.search(name)}
    if not jobs:
        raise UserError(f"--only={args.only.pattern} matches no job, such as mnist_anagan/default")
    if args.workers < 1:
        raise UserError(f"--workers must be at least 1, not {args.workers}")
    results: dict[str, Result] = {}
    versions = {name: importlib.metadata.version(name) for name in ("jax", "torch")}
    print(f"On {devices}, with {versions}.", flush=True)
    args.json.parent.mkdir(parents=True, exist_ok=True)
    for name, result in run_jobs(jobs, args.workers, _PREPARE_TIMEOUT_SECONDS):
        results[name], seconds = result, time.perf_counter() - start_time
        summary = {"devices": devices, "versions": versions, "seconds": seconds, "jobs": results}
        args.json.write_text(json.dumps(summary, indent=1) + "\n")
        fields = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in result.items())
        print(f"{seconds:4.0f} s  {name}:", *fields, flush=True)
    print(f"\n{format_ratios(results)}")
    failed_jobs = [
        name
        for name, result in results.items()
        if "error" in result or not result.get("passed", True)
    ]
    if failed_jobs:
        raise UserError(f"these jobs failed: {', '.join(failed_jobs)}. See {args.json}.")
