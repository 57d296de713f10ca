"""One run as the loop sees it: its inputs, its progress, and the writing of its results."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np
from ml_collections import ConfigDict

from ana_jax.data import Dataset, Pairs
from ana_jax.methods import TrainState
from ana_jax.storage import RunMetadata, Workdir
from ana_jax.storage.metrics_writer import MetricsWriter
from ana_jax.training import distributed
from ana_jax.training.metric_sums import NO_FAILURE, MetricSums

Callback = Callable[[int, dict[str, float]], object]


@dataclasses.dataclass(eq=False)
class RunState:
    """Every process tracks the losses, and only the leader writes. It is a context manager.

    Attributes:
        config: The settings, with those of every registered component.
        dataset: The training and held-out data.
        pairs: The supervised pairs, if `pairs.factors` is set.
        workdir: Where the run is stored.
        metadata: What config.json stores, with the schedule to train by.
        saved_step: The step of the latest checkpoint, if there is one.
        callbacks: The leader calls each with the step and the means of every logged row.
        latest_metrics: The last logged row.
        failure: The error message, once the run has diverged.
        callback_error: The exception that a callback raised, which stops the loop.
    """

    config: ConfigDict
    dataset: Dataset
    pairs: Pairs | None
    workdir: Workdir
    metadata: RunMetadata
    saved_step: int | None = None
    callbacks: Sequence[Callback] = ()
    latest_metrics: dict[str, float] = dataclasses.field(default_factory=dict, init=False)
    failure: str | None = dataclasses.field(default=None, init=False)
    callback_error: BaseException | None = dataclasses.field(default=None, init=False)
    _writer: MetricsWriter | None = dataclasses.field(default=None, init=False)
    _pending_save: Future[None] | None = dataclasses.field(default=None, init=False)

    def __enter__(self) -> "RunState":
        if distributed.is_leader():
            steps = self.saved_step or 0, self.metadata.schedule.steps
            self._writer = MetricsWriter(self.workdir.path, *steps, self.config.train.log_every)
        return self

    def __exit__(self, *exception: object) -> None:
        self._wait_for_save()

    def record_metrics(self, steps: range, sums: MetricSums, seconds: float) -> None:
        """Logs the host copy of a chunk's `sums`, up to the first non-finite loss."""
        if self.failure:
            return
        start, log_every = steps.start, self.config.train.log_every
        for totals, counts in zip(*sums.totals.tolist(), strict=True):
            stop = min(start + log_every - start % log_every, steps.stop)
            if self._writer and start < stop <= sums.failure_step:
                named_totals = zip(sums.names, totals, counts, strict=True)
                interval_seconds = seconds * (stop - start) / len(steps)
                if means := self._writer.add_totals(stop, named_totals, interval_seconds):
                    self.latest_metrics = means
                    self._run_callbacks(stop, means)
            start = stop
        if sums.failure_step != NO_FAILURE:
            self._set_failure(f"the loss became non-finite at step {sums.failure_step + 1:,}")

    def save_checkpoint(self, step: int, state: TrainState, executor: ThreadPoolExecutor) -> None:
        """Saves a host copy of the state on `executor`, while training continues."""
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(state)):
            self._set_failure(f"the weights or their statistics became non-finite by step {step:,}")
            return
        self._wait_for_save()
        self.saved_step = step
        if distributed.is_leader():
            self._pending_save = executor.submit(self.workdir.save_state, step, state)

    def _run_callbacks(self, step: int, metrics: dict[str, float]) -> None:
        try:
            for callback in () if self.callback_error else self.callbacks:
                callback(step, dict(metrics))
        except BaseException as error:  # The loop raises it again once it has saved.
            self.callback_error = error

    def _wait_for_save(self) -> None:
        """Waits for the save in progress, and raises its error if it had one."""
        pending_save, self._pending_save = self._pending_save, None
        if pending_save:
            pending_save.result()

    def _set_failure(self, cause: str) -> None:
        step = self.saved_step
        kept = "" if step is None else f" The checkpoint of step {step:,} is kept."
        self.failure = f"{cause}.{kept} Try a lower train.learning_rate or smaller loss weights."
