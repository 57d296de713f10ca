"""Nearest-neighbor search among unit vectors: exact for small inputs, approximate for large."""

import functools
import math
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from ana_jax import backend
from ana_jax.vmf_sne.preprocessing import Matrix

MAX_EXACT_PAIRS = 20_000**2  # On a CPU. The limit is 100 times as large on an accelerator.
_CPU_BLOCK_SIZE, _ACCELERATOR_BLOCK_SIZE = 2**21, 2**26  # Distances in memory at once.


def find_nearest_neighbors(
    x: Matrix, k: int, queries: Matrix | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Finds the `k` rows of `x` nearest to each query.

    Args:
        x: (n, d) unit vectors.
        k: The number of neighbors.
        queries: (m, d) unit vectors. By default they are the rows of `x`, and each row is excluded
            from its own neighbors.

    Returns:
        Row indices and squared distances 2 (1 - cos), each of shape (m, k), nearest first.
    """
    if queries is None:
        indices, distances = find_nearest_neighbors(x, k + 1, x)
        is_self = indices == np.arange(len(indices))[:, None]
        is_self[:, -1] |= ~is_self.any(axis=1)  # With ties, a row may be missing from its results.
        return indices[~is_self].reshape(-1, k), distances[~is_self].reshape(-1, k)
    if sparse.issparse(x):
        return _search_sparse(x, k, queries)
    # Centering preserves the float32 precision of the distances between nearly parallel rows.
    mean = x.mean(axis=0)
    centered = x - mean
    queries = centered if queries is x else queries - mean
    max_pairs = MAX_EXACT_PAIRS * (1 if backend.is_cpu() else 100)
    if len(x) * min(len(x), len(queries)) > max_pairs:
        return _search_approximate(centered, k, queries)
    return jax.device_get(_search_exact(centered, k, queries))


@functools.partial(jax.jit, static_argnums=1)
def _search_exact(x: Array, k: int, queries: Array) -> tuple[Array, Array]:
    chex.assert_shape([x, queries], (None, x.shape[-1]))
    half_squared_norms = jnp.sum(x**2, axis=1) / 2

    def search_query(query: Array) -> tuple[Array, Array]:
        products = jnp.matmul(x, query, precision="highest")
        scores, indices = lax.top_k(products - half_squared_norms, k)
        return indices, jnp.sum(query**2) - 2 * scores

    block_size = _CPU_BLOCK_SIZE if backend.is_cpu() else _ACCELERATOR_BLOCK_SIZE
    return lax.map(search_query, queries, batch_size=max(64, block_size // len(x)))


def _search_approximate(
    x: np.ndarray, k: int, queries: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Searches an inverted file of k-means cells, which is deterministic, unlike a graph index."""
    import faiss

    cell_count = round(2 * math.sqrt(len(x)))
    index: Any = faiss.index_factory(x.shape[1], f"IVF{cell_count},Flat")
    index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, 64
    index.train(x)
    index.add(x)
    index.nprobe = max(24, 20 * k * cell_count // len(x))
    distances, indices = index.search(queries, k)
    is_incomplete = indices[:, -1] < 0  # The probed cells had fewer than k rows.
    index.nprobe = cell_count
    distances[is_incomplete], indices[is_incomplete] = index.search(queries[is_incomplete], k)
    return indices.astype(np.int32), distances


def _search_sparse(x: Matrix, k: int, queries: Matrix) -> tuple[np.ndarray, np.ndarray]:
    from sklearn import config_context
    from sklearn.neighbors import NearestNeighbors

    with config_context(working_memory=128):
        distances, indices = NearestNeighbors(metric="cosine").fit(x).kneighbors(queries, k)
    return indices.astype(np.int32), 2 * distances.astype(np.float32)
