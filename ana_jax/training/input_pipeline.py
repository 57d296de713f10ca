"""Transfers each step's data to the devices."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import NamedSharding

from ana_jax.methods import Batch, ModelSpec
from ana_jax.methods.context import Arrays
from ana_jax.methods.losses.supervised_pair import get_pinned_codes
from ana_jax.methods.sharding import DATA_AXIS
from ana_jax.training.chunks import StepChunk
from ana_jax.training.mesh import DeviceMesh, get_device_memory
from ana_jax.training.run_state import RunState
from ana_jax.training.sampler import ShardedSampler

_MAX_RESIDENT_BYTES_ON_CPU = 2**28
_MAX_RESIDENT_MEMORY_FRACTION = 0.25


class InputPipeline:
    """The inputs of runs that share a dataset and a batch size.

    Attributes:
        resident_images: uint8 (shards, length, pixel values) on the devices, or None if the
            images are streamed.
    """

    def __init__(self, runs: Sequence[RunState], mesh: DeviceMesh) -> None:
        config, self._split = runs[0].config, runs[0].dataset.train
        self._mesh, self._pinned_codes = mesh, np.array(get_pinned_codes(config), np.int32)
        self._samplers = [
            ShardedSampler(len(self._split), config.train.batch_size, run.config.seed)
            for run in runs
        ]
        self._pairs = [run.pairs for run in runs if run.pairs]
        self._pair_samplers = [
            ShardedSampler(len(run.pairs), config.pairs.batch_size, run.config.seed)
            for run in runs
            if run.pairs
        ]
        is_streamed = config.data.stream
        if is_streamed is None:
            device_bytes = self._split.images.nbytes / (1 if mesh.is_stacked else mesh.mesh.size)
            is_streamed = device_bytes > _get_memory_budget()
        self.resident_images = None if is_streamed else self._put_resident_images()

    def build_inputs(self, chunk: StepChunk) -> Arrays:
        """Returns what a chunk needs beside `resident_images`, with a row for each slot."""
        put_arrays, labels, steps = self._mesh.put_arrays, self._split.labels, chunk.slot_steps
        inputs = {"step": put_arrays([steps]), "is_active": put_arrays([chunk.is_active])}
        if self.resident_images is None or labels is not None:
            indices = [sampler.get_indices(steps) for sampler in self._samplers]
        if self.resident_images is None:
            inputs["images"] = put_arrays(indices, 1, lambda _, rows: self._read_images(rows))
        else:
            offsets = [sampler.get_offsets(steps) for sampler in self._samplers]
            inputs["offsets"] = put_arrays(offsets, 1)
        if labels is not None:
            inputs["labels"] = put_arrays(indices, 1, lambda _, rows: labels[rows])
        if self._pairs:
            indices = [sampler.get_indices(steps) for sampler in self._pair_samplers]
            inputs["pair_codes"] = put_arrays(indices, 1, self._get_pair_codes)
            inputs["pairs"] = put_arrays(indices, 1, self._read_pairs)
        return inputs

    def _read_images(self, indices: np.ndarray) -> np.ndarray:
        # Flattened, because accelerators pad small trailing axes: 3 channels may occupy 128.
        images = self._split.images
        return images[indices].reshape(*indices.shape, math.prod(images.shape[1:]))

    def _read_pairs(self, model_index: int, indices: np.ndarray) -> np.ndarray:
        pairs = self._pairs[model_index]
        return np.concatenate([pairs.first[indices], pairs.second[indices]], -1)

    def _get_pair_codes(self, model_index: int, indices: np.ndarray) -> np.ndarray:
        return self._pinned_codes[self._pairs[model_index].factor_indices[indices]]

    def _put_resident_images(self) -> Array:
        shards = self._samplers[0].shards
        shape = *shards.shape, math.prod(self._split.images.shape[1:])

        def read_shard(index: Any) -> np.ndarray:
            return self._read_images(shards[index[:2]])

        return jax.make_array_from_callback(shape, _get_resident_sharding(self._mesh), read_shard)


def describe_inputs(
    spec: ModelSpec, mesh: DeviceMesh, slot_count: int, image_count: int | None
) -> tuple[jax.ShapeDtypeStruct | None, dict[str, jax.ShapeDtypeStruct]]:
    """Returns the shapes and shardings of `resident_images` and `build_inputs`, with no data.

    `image_count` is the size of a resident training set, or None if the images are streamed.
    """
    config, value_count = spec.config, math.prod(spec.image_shape)
    batch_size, pair_count = spec.batch_size, config.pairs.batch_size
    rows: dict[str, tuple[tuple[int, ...], type]] = {
        "step": ((), np.int32),
        "is_active": ((), bool),
    }
    resident_images = None
    if image_count is None:
        rows["images"] = (batch_size, value_count), np.uint8
    else:
        rows["offsets"] = (batch_size,), np.int32
        shape = batch_size, math.ceil(image_count / batch_size), value_count
        sharding = _get_resident_sharding(mesh)
        resident_images = jax.ShapeDtypeStruct(shape, np.uint8, sharding=sharding)
    if spec.label_count:
        rows["labels"] = (batch_size,), np.int32
    if config.pairs.factors:
        rows["pair_codes"] = (pair_count,), np.int32
        rows["pairs"] = (pair_count, *spec.image_shape[:2], 2 * spec.channels), np.uint8
    return resident_images, {
        name: mesh.describe_array((slot_count, *shape), dtype, 1 if shape else None)
        for name, (shape, dtype) in rows.items()
    }


def build_batch(row: Arrays, resident_images: Array | None, image_shape: tuple[int, ...]) -> Batch:
    """Returns one step's batch from its `row` of the inputs. Each device reads its own shards."""
    if resident_images is None:
        images = row["images"]
    else:
        images = jax.vmap(lambda shard, offset: shard[offset])(resident_images, row["offsets"])
    images = images.reshape(-1, *image_shape)
    return Batch(images, row.get("labels"), row.get("pairs"), row.get("pair_codes"))


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], prefetch_count: int = 2
) -> Iterator[Result]:
    """Yields `function(item)` for each item, computed `prefetch_count` items early in a thread."""
    with ThreadPoolExecutor(1) as executor:
        futures: collections.deque[Future[Result]] = collections.deque()
        for item in items:
            futures.append(executor.submit(function, item))
            if len(futures) > prefetch_count:
                yield futures.popleft().result()
        yield from (future.result() for future in futures)


def _get_resident_sharding(mesh: DeviceMesh) -> NamedSharding:
    return NamedSharding(mesh.mesh, jax.P(None if mesh.is_stacked else DATA_AXIS))


def _get_memory_budget() -> float:
    memory = get_device_memory()
    return memory * _MAX_RESIDENT_MEMORY_FRACTION if memory else _MAX_RESIDENT_BYTES_ON_CPU
