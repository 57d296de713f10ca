"""Times analogical training steps in ana_jax and in PyTorch, on JAX's default device.

Each contender runs in a new process, with the same allocator settings and no compile cache. A GAN's
time is the mean over its cycle: three critic steps, one of which also updates the generator.
"""

import argparse
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from benchmarks.loop_trainer import LoopTrainer
from benchmarks.measurement import find_devices, read_peak_memory, run_in_subprocess, time_call
from benchmarks.training_cases import PAPER_CASES, Overrides, build_spec, generate_images

# The steps in a timed window of each case: on a CPU, and on an accelerator.
WINDOW_STEPS = dict(zip(PAPER_CASES, [(12, 1000), (12, 1200), (1, 200), (3, 300)], strict=True))
JAX_CONTENDERS: dict[str, Overrides] = {
    "default": {},
    "equal-work": {"analogy.pairs_per_anchor": 1},
    "streamed": {"data.stream": True},
    "default-bf16": {"train.precision": "bfloat16"},
}
TORCH_CONTENDERS = ("tuned", "plain", "tuned-bf16")
_IMAGE_COUNT = 10_000


class Timing(NamedTuple):
    step_seconds: float  # The median over the windows.
    setup_seconds: float  # The time outside the steps: tracing, compiling and autotuning.
    peak_bytes: float  # Of the device, or of the process on a CPU.


def time_jax_contender(case: str, contender: str, window_steps: int, window_count: int) -> Timing:
    """Times `window_count` windows of the training loop, after its warm-up."""
    # One window includes compilation, and a GAN's critic warm-up is the first tenth of the run.
    warmup_count = 2 + window_count // 9
    step_count = window_steps * (window_count + warmup_count)
    overrides = {"train.steps": step_count, "train.log_every": window_steps}
    spec = build_spec(case, {"train.precision": "float32"} | JAX_CONTENDERS[contender] | overrides)
    trainer = LoopTrainer(spec, _IMAGE_COUNT)
    seconds = trainer.time_windows(trainer.schedule, window_steps).tolist()
    median_seconds = statistics.median(seconds[warmup_count:])
    setup_seconds = max(sum(seconds) - median_seconds * len(seconds), 0)
    memory_stats = jax.devices()[0].memory_stats() or {}
    peak_bytes = memory_stats.get("peak_bytes_in_use", read_peak_memory())
    return Timing(median_seconds / window_steps, setup_seconds, peak_bytes)


def time_torch_contender(
    case: str, contender: str, window_steps: int, window_count: int, device: str
) -> Timing | None:
    """Returns the timing of the fastest execution mode, or None if `device` is unsupported."""
    import torch

    from benchmarks import torch_loop

    if not torch_loop.is_supported(contender, device):
        return None
    spec, timings = build_spec(case), []
    for mode in torch_loop.list_execution_modes(contender, device):
        start_time = time.perf_counter()
        run_steps = torch_loop.build_training_loop(
            spec, generate_images(spec, _IMAGE_COUNT), contender, device, mode
        )
        seconds = [time_call(run_steps, window_steps)[0] for _ in range(window_count + 1)]
        median_seconds = statistics.median(seconds[1:])
        setup_seconds = max(time.perf_counter() - start_time - median_seconds * len(seconds), 0)
        peak_bytes = torch.cuda.max_memory_allocated() if device == "cuda" else read_peak_memory()
        timings.append(Timing(median_seconds / window_steps, setup_seconds, peak_bytes))
    return min(timings)


def main(argv: Sequence[str] | None = None) -> None:
    contenders = [*TORCH_CONTENDERS, *JAX_CONTENDERS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks training", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=WINDOW_STEPS, default=list(WINDOW_STEPS))
    parser.add_argument("--only", nargs="+", choices=contenders, default=contenders)
    parser.add_argument("--windows", type=int, default=5, help="the number of timings in a median")
    args = parser.parse_args(argv)

    platform, device_description = run_in_subprocess(find_devices)
    torch_device = platform.replace("gpu", "cuda")
    print(f"On {device_description}.\n")
    print("| Case | Contender | ms a step | Speed v. tuned | Set-up, s | Peak GB |")
    print("|---|---" + "|--:" * 4 + "|")
    for case in args.cases:
        window_steps, tuned_seconds = WINDOW_STEPS[case][platform != "cpu"], np.nan
        for contender in sorted(args.only, key=lambda name: name != "tuned"):  # The baseline first.
            arguments = case, contender, window_steps, args.windows
            if contender in JAX_CONTENDERS:
                timing = run_in_subprocess(time_jax_contender, *arguments)
            else:
                timing = run_in_subprocess(time_torch_contender, *arguments, torch_device)
            library = "ana_jax" if contender in JAX_CONTENDERS else "PyTorch"
            row = f"| {case} | {library} {contender} |"
            if timing is None:
                print(f"{row} not on this device | | | |")
                continue
            step_seconds, setup_seconds, peak_bytes = timing
            tuned_seconds = step_seconds if contender == "tuned" else tuned_seconds
            print(
                f"{row} {1000 * step_seconds:.4g} | {tuned_seconds / step_seconds:.2f}x | "
                f"{setup_seconds:.1f} | {peak_bytes / 1e9:.2f} |",
                flush=True,
            )
