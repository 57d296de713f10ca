"""Shardings for one model over all devices, or for a stack of models divided among them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding

from ana_jax.methods.context import Tree
from ana_jax.methods.sharding import DATA_AXIS

MODEL_AXIS = "models"


@dataclasses.dataclass(frozen=True)
class DeviceMesh:
    """A mesh with one axis.

    With `model_count` = 1 the axis shards each batch, and the state is replicated. With more,
    every array of the state has a leading axis of that length, which the mesh axis shards.
    """

    model_count: int = 1
    devices: tuple[jax.Device, ...] = dataclasses.field(
        default_factory=lambda: tuple(jax.devices())
    )

    @property
    def is_stacked(self) -> bool:
        return self.model_count > 1

    @functools.cached_property
    def mesh(self) -> Mesh:
        axis = MODEL_AXIS if self.is_stacked else DATA_AXIS
        return Mesh(np.array(self.devices), (axis,), axis_types=(AxisType.Auto,))

    @property
    def replicated_sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, jax.P())

    @property
    def per_device_sharding(self) -> NamedSharding:
        """The sharding of an array with one element per device."""
        return NamedSharding(self.mesh, jax.P(*self.mesh.axis_names))

    def get_sharding(self, batch_axis: int | None = None) -> NamedSharding:
        """Returns the sharding of a per-model array that has the batch on `batch_axis`."""
        if self.is_stacked:
            return NamedSharding(self.mesh, jax.P(MODEL_AXIS))
        axes = () if batch_axis is None else (*[None] * batch_axis, DATA_AXIS)
        return NamedSharding(self.mesh, jax.P(*axes))

    def map_over_models(
        self, function: Callable[..., Any], in_axes: tuple[int | None, ...] = (0,)
    ) -> Any:
        """Vectorizes a function of one model. None in `in_axes` marks a shared argument."""
        if not self.is_stacked:
            return function
        return jax.shard_map(
            jax.vmap(function, in_axes),
            mesh=self.mesh,
            in_specs=tuple(jax.P() if axis is None else jax.P(MODEL_AXIS) for axis in in_axes),
            out_specs=jax.P(MODEL_AXIS),
            check_vma=False,
        )

    def put_arrays(
        self,
        arrays: Sequence[np.ndarray],
        batch_axis: int | None = None,
        gather: Callable[[int, np.ndarray], np.ndarray] = lambda model_index, shard: shard,
    ) -> Array:
        """Transfers one array per model to the devices. The last model pads an incomplete stack.

        Args:
            arrays: Each model's values, or its indices for `gather`.
            batch_axis: The axis of each array that runs over the batch, if any.
            gather: Maps a model's index and its indices to values. It is called only for the
                shards of this process.
        """

        def get_shard(index: Any) -> np.ndarray:
            if not self.is_stacked:
                return gather(0, arrays[0][index[: arrays[0].ndim]])
            models = np.minimum(np.arange(self.model_count)[index[0]], len(arrays) - 1)
            return np.stack([gather(model, arrays[model]) for model in models])

        value_shape = gather(0, np.ravel(arrays[0])[:0]).shape[1:]
        shape = self._add_model_axis(np.shape(arrays[0]) + value_shape)
        return jax.make_array_from_callback(shape, self.get_sharding(batch_axis), get_shard)

    def put_trees(self, trees: Sequence[Tree]) -> Tree:
        """Transfers one tree of arrays per model to the devices."""
        return jax.tree.map(lambda *leaves: self.put_arrays(list(map(np.asarray, leaves))), *trees)

    def put_per_device(self, value: int) -> Array:
        """Returns an int32 per device. Each process may give its own `value`."""
        shard = np.full(1, value, np.int32)
        shape = (self.mesh.size,)
        return jax.make_array_from_callback(shape, self.per_device_sharding, lambda _: shard)

    def describe_array(
        self, shape: tuple[int, ...], dtype: Any, batch_axis: int | None = None
    ) -> jax.ShapeDtypeStruct:
        """Returns the shape and sharding that `put_arrays` gives to arrays of `shape`."""
        sharding = self.get_sharding(batch_axis)
        return jax.ShapeDtypeStruct(self._add_model_axis(shape), dtype, sharding=sharding)

    def fetch_model(self, tree: Tree, model_index: int) -> Tree:
        """Returns a host copy of one model's arrays. Every process must call it."""
        if self.is_stacked:
            tree = jax.jit(_select_model, out_shardings=self.replicated_sharding)(tree, model_index)
        return jax.tree.map(np.array, tree)

    def _add_model_axis(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (self.model_count, *shape) if self.is_stacked else shape


def get_device_memory() -> int | None:
    """Returns the bytes of one accelerator, or None on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def count_program_bytes(compiled: jax.stages.Compiled) -> int:
    """Returns the memory that a call needs on one device: arguments, results and scratch."""
    sizes: Any = compiled.memory_analysis()
    result_bytes = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + result_bytes + sizes.temp_size_in_bytes


def _select_model(tree: Tree, model_index: Array) -> Tree:
    """x[model_index] as a masked sum, which transfers one model and not the whole stack."""

    def select_row(x: Array) -> Array:
        mask = jax.lax.broadcasted_iota(jnp.int32, x.shape, 0) == model_index
        return jnp.where(mask, x, 0).sum(0)

    return jax.tree.map(select_row, tree)
