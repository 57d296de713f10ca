"""The training loop, for one device or many, and for one model or a stack of them."""

import collections
import contextlib
import functools
import operator
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax

from ana_jax import backend
from ana_jax.errors import Interrupted
from ana_jax.methods import TrainState, get_hyperparameters
from ana_jax.progress import create_progress_bar
from ana_jax.training import distributed
from ana_jax.training.chunks import get_steps_per_call, plan_chunks
from ana_jax.training.compiled_step import CompiledTrainStep
from ana_jax.training.input_pipeline import InputPipeline, map_with_prefetch
from ana_jax.training.metric_sums import MetricSums
from ana_jax.training.run_state import RunState

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_PROGRESS_BAR_METRICS = ("negative_elbo", "wasserstein", "analogy_accuracy")


def train_group(
    train_step: CompiledTrainStep, runs: Sequence[RunState], description: str = ""
) -> None:
    """Trains runs that are at the same step of the same schedule, to its end.

    A run that diverges gets a `failure`, and the others continue. If a callback raises an
    exception, the loop saves and then raises it again.

    Raises:
        Interrupted: Some process received SIGINT or SIGTERM. All runs have been saved.
    """
    mesh, schedule, start_step = train_step.mesh, runs[0].metadata.schedule, runs[0].saved_step or 0
    is_cpu = backend.is_cpu()
    checkpoint_every = runs[0].config.train.checkpoint_every or (1000 if is_cpu else 20_000)
    steps_per_call = get_steps_per_call(train_step.method.spec)
    chunks = plan_chunks(schedule, start_step, steps_per_call, checkpoint_every)
    pipeline = InputPipeline(runs, mesh)
    hyperparameters = mesh.put_trees(
        [get_hyperparameters(run.metadata.config, schedule.steps) for run in runs]
    )
    is_new = runs[0].saved_step is None
    state = train_step.init(hyperparameters) if is_new else _restore_states(train_step, runs)
    signal_arrays = {number: mesh.put_per_device(number) for number in (0, *_STOP_SIGNALS)}
    last_time = time.perf_counter()

    def record_metrics(steps: range, sums: MetricSums, stop_signal: jax.Array) -> int:
        nonlocal last_time
        sums, stop_signal = jax.device_get((sums, stop_signal))
        now = time.perf_counter()
        for index, run in enumerate(runs):
            run_sums = jax.tree.map(operator.itemgetter(index), sums) if mesh.is_stacked else sums
            run.record_metrics(steps, run_sums, now - last_time)
            if run.callback_error and not received_signals[-1]:
                received_signals.append(signal.SIGINT)  # Stops every process at the same step.
        last_time = now
        latest = runs[0].latest_metrics if len(runs) == 1 else {}
        shown = {name: latest[name] for name in _PROGRESS_BAR_METRICS if name in latest}
        progress_bar.set_postfix(shown, refresh=False)
        progress_bar.update(len(steps))
        return int(stop_signal)

    def save_checkpoints(step: int) -> None:
        for index, run in enumerate(runs):
            if not run.failure:
                run.save_checkpoint(step, mesh.fetch_model(state, index), save_executor)

    with contextlib.ExitStack() as stack:
        received_signals = stack.enter_context(_record_signals())
        save_executor = stack.enter_context(ThreadPoolExecutor(1))
        for run in runs:
            stack.enter_context(run)
        progress_bar = stack.enter_context(
            create_progress_bar(
                is_enabled=distributed.is_leader(),
                desc=description,
                initial=start_step,
                total=schedule.steps,
                unit="step",
                dynamic_ncols=True,
                smoothing=0.05,
                miniters=1,
            )
        )
        if not schedule.steps:
            save_checkpoints(0)
        pending: collections.deque[tuple[range, MetricSums, jax.Array]] = collections.deque()
        stop_signal = 0
        for chunk, inputs in map_with_prefetch(lambda x: (x, pipeline.build_inputs(x)), chunks):
            with jax.set_mesh(mesh.mesh):  # Callbacks run outside it, and so may use JAX freely.
                if chunk.steps.start == schedule.analogy_start:
                    state = train_step.reset_optimizer(state)
                state, sums, max_signal = train_step.run_steps(
                    chunk.cycle,
                    state,
                    hyperparameters,
                    pipeline.resident_images,
                    inputs,
                    signal_arrays[received_signals[-1]],
                )
            pending.append((chunk.steps, sums, max_signal))
            step = chunk.steps.stop
            is_checkpoint_due = step % checkpoint_every == 0 or step == schedule.steps
            # Results are read one call late, so that an accelerator always has work queued.
            # On a CPU a queued call would only hold a second copy of the scratch memory.
            while len(pending) > (0 if is_checkpoint_due or stop_signal or is_cpu else 1):
                stop_signal = max(stop_signal, record_metrics(*pending.popleft()))
            if is_checkpoint_due or stop_signal:
                save_checkpoints(step)
            if stop_signal or all(run.failure for run in runs):
                break
    stop_signal = stop_signal or max(distributed.run_and_allgather(lambda: received_signals[-1]))
    for run in runs:
        if run.callback_error:
            raise run.callback_error
    if stop_signal:
        raise Interrupted(stop_signal, runs[0].saved_step)


def _restore_states(train_step: CompiledTrainStep, runs: Sequence[RunState]) -> TrainState:
    template = train_step.method.get_state_shapes()
    readers = (functools.partial(run.workdir.restore_state, template) for run in runs)
    states = [distributed.broadcast_from_leader(reader, template) for reader in readers]
    return train_step.mesh.put_trees(states)


@contextlib.contextmanager
def _record_signals() -> Iterator[list[int]]:
    """Yields a list whose last item is the last signal received, or 0."""
    received = [0]
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                previous = signal.signal(number, lambda number, _: received.append(number))
                stack.callback(signal.signal, number, previous)
        yield received
