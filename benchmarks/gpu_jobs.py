"""The jobs of `benchmarks gpu`. Each compiles its programs and returns a measurement function."""

import contextlib
import dataclasses
import os
import signal
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ana_jax import backend
from ana_jax.errors import Interrupted
from ana_jax.methods import Batch, Method, Phase, Schedule, TrainState, get_hyperparameters
from ana_jax.storage import Workdir
from ana_jax.training.metric_sums import MetricSums
from ana_jax.training.run_state import RunState
from benchmarks.job_runner import Result
from benchmarks.loop_trainer import LoopTrainer
from benchmarks.measurement import time_call
from benchmarks.training_cases import Overrides, build_spec, generate_images

WINDOW_COUNT = 5
_IMAGE_COUNT = 2000
_MAX_GRADIENT_ERROR = 1e-2  # A rounding error that flips an activation's sign changes its slope.


class CheckpointFreeRun(RunState):
    """Logs metrics but writes no checkpoint, which would only delay the next job."""

    def save_checkpoint(self, step: int, state: TrainState, executor: ThreadPoolExecutor) -> None:
        pass


class InterruptedRun(RunState):
    """Raises SIGINT in its own process when it records metrics."""

    def record_metrics(self, steps: range, sums: MetricSums, seconds: float) -> None:
        super().record_metrics(steps, sums, seconds)
        signal.raise_signal(signal.SIGINT)


def _build_schedule(trainer: LoopTrainer, step_count: int) -> Schedule:
    return dataclasses.replace(trainer.schedule, steps=step_count, critic_warmup=0)


def prepare_training(
    preset: str, overrides: Overrides, window_steps: int, model_count: int = 1
) -> Callable[[], Result]:
    """Prepares to time the training loop. The first and the last window are discarded."""
    spec = build_spec(preset, overrides)
    trainer = LoopTrainer(spec, _IMAGE_COUNT, model_count)

    def measure_speed() -> Result:
        schedule = _build_schedule(trainer, (WINDOW_COUNT + 2) * window_steps)
        seconds = trainer.time_windows(schedule, window_steps, CheckpointFreeRun)[1:-1]
        peak_bytes = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
        return {
            "milliseconds": 1000 * float(np.median(seconds)) / window_steps,
            "peak_gigabytes": peak_bytes / 1e9,
            "precision": spec.config.train.precision,
        }

    trainer.time_windows(_build_schedule(trainer, 1), 1, CheckpointFreeRun)
    return measure_speed


def prepare_peer(
    preset: str, overrides: Overrides, window_steps: int, contender: str, mode: str, device: str
) -> Callable[[], Result]:
    """Prepares to time a contender of `torch_loop`. The first window is discarded."""
    jax.config.update("jax_platforms", "cpu")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    import torch

    from benchmarks import torch_loop

    spec = build_spec(preset, overrides)
    images = generate_images(spec, _IMAGE_COUNT)
    run_steps = torch_loop.build_training_loop(spec, images, contender, device, mode)

    def measure_speed() -> Result:
        seconds = [time_call(run_steps, window_steps)[0] for _ in range(WINDOW_COUNT + 1)]
        peak_bytes = torch.cuda.max_memory_allocated() if device == "cuda" else 0
        return {
            "milliseconds": 1000 * statistics.median(seconds[1:]) / window_steps,
            "peak_gigabytes": peak_bytes / 1e9,
            "precision": "bfloat16" if "bf16" in contender else "float32",
        }

    run_steps(spec.config.gan.critic_steps)
    return measure_speed


def _compute_relative_error(actual: Any, expected: Any) -> float:
    """Returns |actual - expected| / |expected|, over all the leaves of two trees."""
    x, y = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(t)]) for t in (actual, expected))
    return float(np.linalg.norm(x - y) / np.linalg.norm(y))


def prepare_gradient_check(preset: str, overrides: Overrides) -> Callable[[], Result]:
    """Compares each network's gradient with the CPU's, which the tests compare with PyTorch's."""
    phase = Phase(is_analogical=True)
    method = Method(build_spec(preset, overrides | {"train.precision": "float32"}))
    hyperparameters = get_hyperparameters(method.spec.config)
    batch = Batch(generate_images(method.spec, method.spec.batch_size))  # type: ignore[arg-type]

    def compute_gradients(method: Method, inputs: tuple[Any, ...]) -> Any:
        return jax.jit(method.compute_gradients, static_argnums=5)(*inputs, phase)[0]

    with jax.default_device(jax.devices("cpu")[0]), jax.default_matmul_precision("highest"):
        state, random_inputs = jax.jit(
            lambda: (method.init(hyperparameters), method.sample_random_inputs(0, 0, phase))
        )()
        inputs = jax.device_get((state, hyperparameters, batch, random_inputs, np.int32(0)))
        with backend.use_platform("cpu"):
            expected = compute_gradients(method, inputs)
    errors = {}
    for precision in "float32", "bfloat16":
        method = Method(build_spec(preset, overrides | {"train.precision": precision}))
        with jax.default_matmul_precision("highest" if precision == "float32" else "default"):
            actual = compute_gradients(method, inputs)
        by_network = [_compute_relative_error(actual[name], expected[name]) for name in expected]
        errors[f"{precision}_error"] = float(np.max(by_network))
    return lambda: errors | {"passed": errors["float32_error"] < _MAX_GRADIENT_ERROR}


def prepare_resume_check(preset: str, overrides: Overrides) -> Callable[[], Result]:
    """Compares a resumed run with an uninterrupted run, and that with an identical second run."""
    spec = build_spec(preset, overrides | {"train.steps_per_call": 6})
    trainer, template = LoopTrainer(spec, _IMAGE_COUNT), Method(spec).get_state_shapes()
    schedule = _build_schedule(trainer, 36)
    with tempfile.TemporaryDirectory() as directory:
        initial_workdir = trainer.train_runs(f"{directory}/initial", _build_schedule(trainer, 0))
        initial_params = initial_workdir.restore_state(template).params
        with contextlib.suppress(Interrupted):
            trainer.train_runs(f"{directory}/resumed", schedule, InterruptedRun)
        assert 0 < (Workdir(f"{directory}/resumed/0").step or 0) < schedule.steps

        def compute_weight_change(name: str) -> Any:
            workdir = trainer.train_runs(f"{directory}/{name}", schedule)
            return jax.tree.map(np.subtract, workdir.restore_state(template).params, initial_params)

        names = "uninterrupted", "repeated", "resumed"
        expected, repeated, resumed = map(compute_weight_change, names)
    repeat_error = _compute_relative_error(repeated, expected)
    resume_error = _compute_relative_error(resumed, expected)
    passed = resume_error <= 3 * repeat_error
    return lambda: {"resume_error": resume_error, "repeat_error": repeat_error, "passed": passed}
