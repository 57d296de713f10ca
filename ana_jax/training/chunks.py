"""Divides a schedule into chunks: the steps that one compiled call runs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ana_jax import backend
from ana_jax.methods import ModelSpec, Phase, Schedule

_ACCELERATOR_STEPS_PER_CALL = 100
_MAX_CHUNK_BYTES = 2**28

Cycle = tuple[tuple[Phase, int], ...]  # Phases in order, each with its number of slots.


class StepChunk(NamedTuple):
    """Consecutive steps, assigned to the slots of a repeated cycle.

    A slot that has no step is padding, and leaves the state unchanged. So one program serves the
    critic's warm-up, whole cycles, and the remainder before a checkpoint.

    Attributes:
        steps: The steps that the chunk runs.
        cycle: The phases of the slots. It selects the compiled program.
        is_active: (slots,) booleans: which slots run a step.
    """

    steps: range
    cycle: Cycle
    is_active: np.ndarray

    @property
    def slot_steps(self) -> np.ndarray:
        """(slots,) int32: each slot's step. Padding has an adjacent slot's, for valid inputs."""
        return (self.steps.start + np.maximum(np.cumsum(self.is_active) - 1, 0)).astype(np.int32)


def get_steps_per_call(spec: ModelSpec) -> int:
    """Returns `train.steps_per_call`, or the platform's default for it.

    A chunk's data and random inputs are all on the device at once, so large ones shorten it.
    """
    config = spec.config
    if config.train.steps_per_call or backend.is_cpu():
        return config.train.steps_per_call or 1
    row_count = config.train.batch_size + spec.code_size * config.analogy.pairs_per_code
    image_bytes = config.train.batch_size * math.prod(spec.image_shape)
    mask_bytes = spec.architecture.count_relation_dropout_units()
    step_bytes = image_bytes + row_count * (4 * spec.latent_size + mask_bytes)
    return max(1, min(_ACCELERATOR_STEPS_PER_CALL, _MAX_CHUNK_BYTES // step_bytes))


def build_cycle(schedule: Schedule, step: int) -> Cycle:
    """Returns a cycle that has a slot for every phase that occurs around `step`."""
    is_analogical = schedule.get_phase(step).is_analogical
    critic_count = max(schedule.critic_steps - 1, int(step < schedule.critic_warmup))
    cycle = (Phase(is_analogical, updates_generator=False), critic_count), (Phase(is_analogical), 1)
    return tuple(entry for entry in cycle if entry[1])


def plan_chunks(
    schedule: Schedule, start: int, steps_per_call: int, checkpoint_every: int
) -> Iterator[StepChunk]:
    """Covers the steps from `start` to the end of `schedule`.

    No chunk runs past a multiple of `checkpoint_every` or the start of analogical training.
    """
    slot_count = min(steps_per_call, checkpoint_every)
    while start < schedule.steps:
        next_checkpoint = start + checkpoint_every - start % checkpoint_every
        ends = next_checkpoint, schedule.steps, schedule.analogy_start or 0
        limit = min(end for end in ends if end > start)
        cycle = (
            build_cycle(schedule, start) if slot_count > 1 else ((schedule.get_phase(start), 1),)
        )
        phases = [phase for phase, count in cycle for _ in range(count)]
        stop, is_active = start, []
        for phase in phases * max(slot_count // len(phases), 1):
            is_active.append(stop < limit and schedule.get_phase(stop) == phase)
            stop += is_active[-1]
        yield StepChunk(range(start, stop), cycle, np.array(is_active))
        start = stop
