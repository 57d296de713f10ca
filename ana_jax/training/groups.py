"""Trains any number of runs, in groups that share compiled programs and devices."""

import collections
import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Hashable, Iterator, Sequence

import jax

from ana_jax.config import flatten_config
from ana_jax.errors import UserError
from ana_jax.methods import Method, Phase, Schedule
from ana_jax.methods.hyperparameters import remove_hyperparameters
from ana_jax.training import distributed, loop
from ana_jax.training.chunks import get_steps_per_call, plan_chunks
from ana_jax.training.compiled_step import CompiledTrainStep
from ana_jax.training.mesh import DeviceMesh, count_program_bytes, get_device_memory
from ana_jax.training.run_state import RunState

_MAX_MODELS_PER_GROUP = 512  # Each holds a lock file open, and Linux allows 1,024 by default.
_MAX_DEVICE_MEMORY_FRACTION = 0.5  # The rest is for the dataset, prefetched inputs and autotuning.
_MAX_HOST_MEMORY_FRACTION = 0.25  # Saving and restoring hold every model of a group on the host.
_SCHEDULE_KEYS = ("train.epochs", "train.steps", "analogy.start")

Group = tuple[CompiledTrainStep, list[RunState]]


def train_runs(runs: Sequence[RunState], models_per_device: int | None = None) -> None:
    """Trains each run to its last step, or until it has a `failure`.

    Args:
        runs: The runs. Those that have finished are skipped.
        models_per_device: How many train at once on each device. By default 1 on a CPU, and on
            an accelerator as many as its memory allows.
    """
    unfinished = [run for run in runs if run.saved_step != run.metadata.schedule.steps]
    groups = [
        group
        for compatible in _group_by(_get_program_key, unfinished)
        for group in _plan_groups(compatible, models_per_device)
    ]
    for index, (train_step, group) in enumerate(groups):
        with contextlib.ExitStack() as locks:
            distributed.run_on_leader(functools.partial(_begin_runs, group, locks))
            description = f"{index + 1}/{len(groups)}" if len(groups) > 1 else ""
            loop.train_group(train_step, group, description)


def count_models_that_fit(method: Method, schedule: Schedule) -> int:
    """Returns how many models one device holds, from a program compiled for a stack of two."""
    memory = get_device_memory()
    if not memory:
        return 1
    train_step = CompiledTrainStep(method, DeviceMesh(2, tuple(jax.local_devices()[:1])))
    last_step = max(schedule.steps - 1, 0)  # The last phase needs the most memory.
    schedule = dataclasses.replace(schedule, steps=last_step + 1)
    chunk = next(plan_chunks(schedule, last_step, get_steps_per_call(method.spec), 2**30))
    lowered = train_step.lower_chunk(chunk.cycle, len(chunk.is_active), None)
    compiled = lowered.compile({"xla_gpu_autotune_level": 0})
    device_limit = _MAX_DEVICE_MEMORY_FRACTION * memory / (count_program_bytes(compiled) / 2)
    state_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(method.get_state_shapes()))
    host_memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    host_limit = _MAX_HOST_MEMORY_FRACTION * host_memory / (state_bytes * jax.device_count())
    return max(1, int(min(device_limit, host_limit)))


def _begin_runs(runs: Sequence[RunState], locks: contextlib.ExitStack) -> None:
    for run in runs:
        locks.enter_context(run.workdir.directory.acquire_lock())
        if run.workdir.step != run.saved_step:
            raise UserError(f"another run has just written to {run.workdir}. Try again.")
        run.workdir.begin_run(run.workdir.plan_run(run.config, run.metadata))


def _group_by(
    get_key: Callable[[RunState], Hashable], runs: list[RunState]
) -> list[list[RunState]]:
    groups = collections.defaultdict(list)
    for run in runs:
        groups[get_key(run)].append(run)
    return list(groups.values())


def _get_program_key(run: RunState) -> Hashable:
    """Returns a key that is equal for runs that one compiled program can train."""
    values = flatten_config(remove_hyperparameters(run.metadata.config))
    static_items = tuple(item for item in values.items() if item[0] not in _SCHEDULE_KEYS)
    return static_items, run.metadata.loss_names


def _plan_groups(runs: list[RunState], models_per_device: int | None) -> Iterator[Group]:
    """Divides runs of one program into groups of equal size, each at one step of one schedule."""
    metadata, device_count, train_steps = runs[0].metadata, jax.device_count(), {}
    method = metadata.build_method()
    if not models_per_device and len(runs) > device_count:
        counts = distributed.run_and_allgather(
            lambda: count_models_that_fit(method, metadata.schedule)
        )
        models_per_device = min(*counts, _MAX_MODELS_PER_GROUP // device_count)
    capacity = device_count * (models_per_device or 1)
    for aligned in _group_by(lambda run: (run.metadata.schedule, run.saved_step), runs):
        size = math.ceil(len(aligned) / math.ceil(len(aligned) / capacity))
        mesh = DeviceMesh(device_count * math.ceil(size / device_count) if size > 1 else 1)
        if not mesh.is_stacked:
            _check_batch_sizes(method, device_count)
        if mesh not in train_steps:
            train_steps[mesh] = CompiledTrainStep(method, mesh)
            if metadata.custom_components:  # Finds errors in them before any workdir is written.
                phase = Phase(is_analogical=metadata.schedule.analogy_start is not None)
                train_steps[mesh].lower_chunk(((phase, 1),), 1, None)
        for start in range(0, len(aligned), size):
            yield train_steps[mesh], aligned[start : start + size]


def _check_batch_sizes(method: Method, device_count: int) -> None:
    config = method.spec.config
    for section in ("train", "pairs") if config.pairs.factors else ("train",):
        if (size := config[section].batch_size) % device_count:
            raise UserError(
                f"{section}.batch_size={size} is not divisible by the {device_count} devices. "
                f"Use a multiple of {device_count}, such as {size + -size % device_count}."
            )
