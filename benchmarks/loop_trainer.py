"""Runs and times the production training loop of ana_jax on random images."""

import dataclasses
import tempfile

import numpy as np

from ana_jax.config import updated
from ana_jax.experiments.prepare import create_run, load_data
from ana_jax.methods import Method, ModelSpec, Schedule
from ana_jax.storage import Workdir
from ana_jax.storage.metrics_writer import read_metrics
from ana_jax.training import loop
from ana_jax.training.compiled_step import CompiledTrainStep
from ana_jax.training.mesh import DeviceMesh
from ana_jax.training.run_state import RunState
from benchmarks.measurement import suppress_progress
from benchmarks.training_cases import generate_images


class LoopTrainer:
    """Trains any number of runs of one spec, with one set of compiled programs.

    Args:
        spec: The model.
        image_count: The number of random images in the dataset.
        model_count: The number of stacked models. Their seeds count from 0.

    Attributes:
        schedule: The schedule that the config of `spec` specifies.
    """

    def __init__(self, spec: ModelSpec, image_count: int, model_count: int = 1) -> None:
        self._dataset = load_data(spec.config, generate_images(spec, image_count))
        self._configs = [updated(spec.config, {"seed": seed}) for seed in range(model_count)]
        self._train_step = CompiledTrainStep(Method(spec), DeviceMesh(model_count))
        self.schedule = Schedule.from_config(spec.config, len(self._dataset.train))

    def train_runs(
        self, directory: str, schedule: Schedule, run_class: type[RunState] = RunState
    ) -> Workdir:
        """Starts or resumes each model in `directory`/SEED. Returns the workdir of seed 0."""
        runs = []
        for config in self._configs:
            workdir = Workdir(f"{directory}/{config.seed}")
            workdir.path.mkdir(parents=True, exist_ok=True)
            run = create_run(config, self._dataset, workdir)
            metadata = dataclasses.replace(run.metadata, schedule=schedule)
            runs.append(run_class(config, run.dataset, run.pairs, workdir, metadata, workdir.step))
        with suppress_progress():
            loop.train_group(self._train_step, runs)
        assert not runs[0].failure, runs[0].failure
        return runs[0].workdir

    def time_windows(
        self, schedule: Schedule, window_steps: int, run_class: type[RunState] = RunState
    ) -> np.ndarray:
        """Trains a new run, and reads its speed from metrics.jsonl.

        Returns:
            The seconds of each consecutive `window_steps` steps, which must divide
            `schedule.steps`. The first window includes any compilation.
        """
        with tempfile.TemporaryDirectory() as directory:
            rows = read_metrics(self.train_runs(directory, schedule, run_class).path)
        step_counts = np.diff([0, *(row["step"] for row in rows)])
        step_seconds = np.repeat([1 / row["steps_per_second"] for row in rows], step_counts)
        return step_seconds.reshape(-1, window_steps).sum(1)
