"""Concatenates and splits batches without moving images between devices.

A plain concatenation along a sharded axis sends whole blocks of rows to other devices. These
functions concatenate within each device instead. The order of the rows then depends on the device
count, which does not affect batch statistics.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

DATA_AXIS = "data"


def concatenate_batches(batches: Sequence[Array]) -> Array:
    """Concatenates along axis 0, in an order that only `split_batches` knows."""
    block_count = _count_blocks([len(batch) for batch in batches])
    blocks = [batch.reshape(block_count, -1, *batch.shape[1:]) for batch in batches]
    combined = jnp.concatenate(blocks, 1)
    return combined.reshape(-1, *combined.shape[2:])


def split_batches(combined: Array, batches: Sequence[Array]) -> list[Array]:
    """Splits the rows of `combined` in the way that inverts `concatenate_batches(batches)`."""
    sizes = [len(batch) for batch in batches]
    block_count, row_shape = _count_blocks(sizes), combined.shape[1:]
    offsets = np.cumsum(sizes)[:-1] // block_count
    parts = jnp.split(combined.reshape(block_count, -1, *row_shape), offsets, 1)
    return [part.reshape(-1, *row_shape) for part in parts]


def shard_rows(x: Array) -> Array:
    """Shards axis 0 of `x` over the data axis, if the mesh has one."""
    return _constrain_sharding(x, jax.P(DATA_AXIS))


def replicate_array(x: Array) -> Array:
    """Replicates `x` over the data axis, if the mesh has one."""
    return _constrain_sharding(x, jax.P())


def _get_data_axis_size() -> int:
    return jax.sharding.get_abstract_mesh().shape.get(DATA_AXIS, 1)


def _count_blocks(sizes: Sequence[int]) -> int:
    return math.gcd(_get_data_axis_size(), *sizes)


def _constrain_sharding(x: Array, partition: jax.P) -> Array:
    if _get_data_axis_size() == 1 or not x.ndim:
        return x
    return jax.lax.with_sharding_constraint(x, partition)
