"""The slots of a chunk as one `lax.scan`, for one model."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ana_jax.methods import Method, Phase, TrainState
from ana_jax.methods.context import Arrays
from ana_jax.training import packing
from ana_jax.training.chunks import Cycle
from ana_jax.training.input_pipeline import build_batch
from ana_jax.training.metric_sums import MetricTable, tabulate_metrics

MAX_UNROLLED_STEPS = 2  # Longer runs of one phase get an inner loop, which compiles faster.


class _Carry(NamedTuple):
    """The packed state, and each network's kernels in the precision of the activations.

    Adam's kernel writes that copy along with the weights, which saves a pass over them.
    """

    state: TrainState
    cast_kernels: dict[str, list[Array]]


_Slot = tuple[Arrays, dict[str, Arrays]]  # A slot's row of the inputs, and its random inputs.


def run_slots(
    method: Method,
    cycle: Cycle,
    state: TrainState,
    hyperparameters: Arrays,
    resident_images: Array | None,
    inputs: Arrays,
) -> tuple[TrainState, MetricTable]:
    """Returns the result of `method.step` for each active slot of `inputs`, in order."""
    segments, dtype = _unroll_short_runs(cycle), method.spec.dtype

    def cast_kernels(params: dict[str, packing.PackedTree]) -> dict[str, list[Array]]:
        if dtype == jnp.float32:
            return {}
        return {name: [x.astype(dtype) for x in tree.kernels] for name, tree in params.items()}

    def run_slot(phase: Phase, carry: _Carry, slot: _Slot) -> tuple[_Carry, Arrays]:
        (packed, kernels), (row, random_inputs) = carry, slot
        cast = {name: packed.params[name]._replace(kernels=kernels[name]) for name in kernels}
        params = packing.unpack_networks(packed.params | cast, state.params)
        batch = build_batch(row, resident_images, method.spec.image_shape)
        gradients, stats, metrics = method.compute_gradients(
            packed._replace(params=params),
            hyperparameters,
            batch,
            random_inputs,
            row["step"],
            phase,
        )
        gradients = jax.tree.map(lambda x: x.astype(jnp.float32), packing.pack_networks(gradients))
        updated = jax.tree.map(
            lambda new, old: old if new is old else jnp.where(row["is_active"], new, old),
            method.apply_gradients(
                packed._replace(stats=stats), hyperparameters, gradients, row["step"]
            ),
            packed,
        )
        changed = cast_kernels({name: updated.params[name] for name in gradients})
        return _Carry(updated, kernels | changed), metrics

    def run_cycle(carry: _Carry, slots: list[_Slot]) -> tuple[_Carry, MetricTable]:
        parts = []
        for (phase, count), slot in zip(segments, slots, strict=True):
            body = functools.partial(run_slot, phase)
            carry, metrics = jax.lax.scan(body, carry, slot) if count > 1 else body(carry, slot)
            parts.append(metrics)
        return carry, tabulate_metrics(parts)

    packed = packing.pack_state(state)
    slots = _prepare_slots(method, segments, hyperparameters["seed"], inputs)
    carry, table = jax.lax.scan(run_cycle, _Carry(packed, cast_kernels(packed.params)), slots)
    table = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), table)
    return packing.unpack_state(carry.state, state), table


def _unroll_short_runs(cycle: Cycle) -> Cycle:
    segments: list[tuple[Phase, int]] = []
    for phase, count in cycle:
        segments += [(phase, 1)] * count if count <= MAX_UNROLLED_STEPS else [(phase, count)]
    return tuple(segments)


def _prepare_slots(method: Method, segments: Cycle, seed: Array, inputs: Arrays) -> list[_Slot]:
    """Groups `inputs` by segment, and samples every slot's random inputs in a few large kernels."""
    period, offset, slots = sum(count for _, count in segments), 0, []
    for phase, count in segments:
        index = slice(offset, offset + count) if count > 1 else offset
        rows = {name: x.reshape(-1, period, *x.shape[1:])[:, index] for name, x in inputs.items()}
        sample = jax.vmap(functools.partial(method.sample_random_inputs, seed, phase=phase))
        slots.append((rows, (jax.vmap(sample) if count > 1 else sample)(rows["step"])))
        offset += count
    return slots
