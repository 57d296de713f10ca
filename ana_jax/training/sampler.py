"""The order of the training data.

The data is divided into one logical shard for each position in the batch, and each epoch shuffles
within every shard. So a batch depends only on the seed and the step, a device needs only the
shards of its own positions, and resident and streamed data give the same run.
"""

import functools

import numpy as np
from numpy.typing import ArrayLike


class ShardedSampler:
    """Divides `item_count` items into shards, and repeats a few so that all have one length.

    Attributes:
        shards: (shard_count, length) item indices, which do not depend on the seed.
    """

    def __init__(self, item_count: int, shard_count: int, seed: int) -> None:
        permutation = np.random.RandomState(0).permutation(item_count)
        padded_indices = np.resize(permutation, item_count + -item_count % shard_count)
        self.shards = padded_indices.reshape(-1, shard_count).T
        self._seed = seed
        self._get_epoch_order = functools.lru_cache(1)(self._shuffle_shards)

    def get_offsets(self, steps: ArrayLike) -> np.ndarray:
        """Returns (steps, shard_count): the offset within each shard that each step reads."""
        epochs, epoch_steps = np.divmod(steps, self.shards.shape[1])
        offsets = np.empty((len(epochs), len(self.shards)), np.int32)
        for epoch in np.unique(epochs).tolist():
            in_epoch = epochs == epoch
            offsets[in_epoch] = self._get_epoch_order(epoch)[:, epoch_steps[in_epoch]].T
        return offsets

    def get_indices(self, steps: ArrayLike) -> np.ndarray:
        """Returns (steps, shard_count): the items of each step's batch."""
        return self.shards[np.arange(len(self.shards)), self.get_offsets(steps)]

    def _shuffle_shards(self, epoch: int) -> np.ndarray:
        shard_count, length = self.shards.shape
        offsets = np.tile(np.arange(length, dtype=np.int32), (shard_count, 1))
        return np.random.default_rng([self._seed, epoch]).permuted(offsets, axis=1)
