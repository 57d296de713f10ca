"""The divergence KL(P || Q) of an embedding y, and its analytic gradient.

With u_ij = scale |y_i - y_j|^2, q_ij = k(u_ij) / Z, and Z the sum of k over all pairs i != j,

    d KL / d y_i = 4 scale sum_j (p_ij - q_ij) w(u_ij) (y_i - y_j),     w = -d ln k / du.

The p term is the attraction and the q term is the repulsion. For the vMF kernel, w = 1, and the
component tangent to the sphere is that of the paper's -2 kappa sum_j (p_ij - q_ij) y_j.

The attraction is summed over all pairs (`DenseAffinities`) or over neighbors (`ChunkedAffinities`).
The repulsion is summed over all pairs or interpolated from a grid. All functions in this module
omit the factor 4 scale.

Reference:
    Wang and Wang 2016, "vMF-SNE: Embedding for Spherical Data".
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import xlogy
from scipy import sparse

from ana_jax import backend
from ana_jax.vmf_sne.kernels import Kernel
from ana_jax.vmf_sne.spherical_harmonics import (
    HarmonicBasis,
    SplineField,
    compute_kernel_field,
    interpolate_field,
)

_CHUNK_WIDTH = 32  # Neighbors per chunk.
_CHUNKS_PER_BLOCK = 2048  # One block fits in the CPU cache.


def project_to_tangent(y: Array, vectors: Array) -> Array:
    """Projects each row of `vectors` onto the sphere's tangent plane at the same row of `y`."""
    return vectors - y * jnp.sum(vectors * y, axis=-1, keepdims=True)


def _compute_differences(y: Array, others: Array, scale: Array) -> tuple[list[Array], Array]:
    """Returns the three coordinates of y_i - others_ij, and u_ij, each of shape (n, m)."""
    dx, dy, dz = (y[:, None, axis] - others[:, :, axis] for axis in range(3))
    return [dx, dy, dz], scale * (dx * dx + dy * dy + dz * dz)


def compute_attraction(kernel: Kernel, scale: Array, y: Array, others: Array, p: Array) -> Array:
    """Computes sum_j p_ij w(u_ij) (y_i - others_ij).

    Args:
        kernel: Defines w.
        scale: The kernel's scale.
        y: (n, 3) unit vectors.
        others: (n, m, 3) neighbors of each point, or (1, m, 3) if all points have the same ones.
        p: (n, m) probabilities.

    Returns:
        The sums, of shape (n, 3).
    """
    chex.assert_shape(y, (len(p), 3))
    chex.assert_shape(others, ({1, len(p)}, p.shape[1], 3))
    differences, u = _compute_differences(y, others, scale)
    terms = [p * kernel.compute_cost_derivative(u) * difference for difference in differences]
    # One reduction of all three coordinates makes one pass over memory, with no intermediate array.
    zeros = [np.zeros((), y.dtype)] * 3
    return jnp.stack(lax.reduce(terms, zeros, lambda a, b: jax.tree.map(lax.add, a, b), (1,)), 1)


def compute_exact_repulsion(
    kernel: Kernel, scale: Array, y: Array, others: Array, mask: Array | float = 1.0
) -> tuple[Array, Array]:
    """Computes the unnormalized repulsion of `y` (n, 3) by all of `others` (m, 3).

    Pairs at which the (n, m) `mask` is 0 are excluded.

    Returns:
        sum_j k(u_ij), of shape (n,), and sum_j k(u_ij) w(u_ij) (y_i - others_j), of shape (n, 3).
    """
    chex.assert_shape([y, others], (None, 3))
    _, u = _compute_differences(y, others[None], scale)
    k = kernel.compute_value(u) * mask
    homogeneous = jnp.pad(others, ((0, 0), (0, 1)), constant_values=1)
    sums = jnp.matmul(k * kernel.compute_cost_derivative(u), homogeneous, precision="highest")
    return k.sum(axis=1), sums[:, 3:] * y - sums[:, :3]


def interpolate_repulsion(
    field: SplineField, point_count: int, spectrum: Array, scale: Array, y: Array
) -> tuple[Array, Array]:
    """Approximates `compute_exact_repulsion` at `y` from the `field` of `point_count` points."""
    values, gradients = interpolate_field(field, y)
    return values + point_count * spectrum[0] / (4 * np.pi), gradients / (-2 * scale)


def compute_repulsion(
    kernel: Kernel, scale: Array, y: Array, basis: HarmonicBasis | None, spectrum: Array | None
) -> tuple[Array, Array]:
    """Computes the repulsion within `y` (n, 3): on the grid of `basis`, or exactly if it is None.

    Returns:
        sum_j q_ij w(u_ij) (y_i - y_j), of shape (n, 3), and the normalizer Z.
    """
    if basis is None or spectrum is None:
        mask = 1 - jnp.eye(len(y), dtype=y.dtype)
        kernel_sums, repulsion = compute_exact_repulsion(kernel, scale, y, y, mask)
        normalizer = kernel_sums.sum() + 1e-30
    else:
        field = compute_kernel_field(y, basis, spectrum)
        kernel_sums, repulsion = interpolate_repulsion(field, len(y), spectrum, scale, y)
        normalizer = jnp.sum(kernel_sums - 1)
    return repulsion / normalizer, normalizer


def _compute_unnormalized_kl(
    kernel: Kernel, scale: Array, y: Array, others: Array, p: Array
) -> Array:
    return jnp.sum(xlogy(p, p) + p * kernel.compute_cost(_compute_differences(y, others, scale)[1]))


class DenseAffinities(NamedTuple):
    """P as a dense (n, n) matrix."""

    p: Array

    def compute_attraction(self, kernel: Kernel, scale: Array, y: Array) -> Array:
        """Returns sum_j p_ij w(u_ij) (y_i - y_j), of shape (n, 3)."""
        return compute_attraction(kernel, scale, y, y[None], self.p)

    def compute_unnormalized_kl(self, kernel: Kernel, scale: Array, y: Array) -> Array:
        """Returns sum_ij p_ij ln(p_ij / k(u_ij)), which is KL(P || Q) - ln Z."""
        return _compute_unnormalized_kl(kernel, scale, y, y[None], self.p)


class ChunkedAffinities(NamedTuple):
    """Sparse P, with its rows split into equal-width chunks so that most sums are along an axis."""

    row_indices: Array  # (blocks, chunks), ascending
    column_indices: Array  # (blocks, chunks, width)
    p: Array  # (blocks, chunks, width), zero in the padding

    @classmethod
    def from_csr(cls, p: sparse.csr_array) -> "ChunkedAffinities":
        """Splits the rows of `p` into chunks, and copies them to the device."""
        row_lengths = np.diff(p.indptr)
        chunk_counts = -(-row_lengths // _CHUNK_WIDTH)
        rows = np.repeat(np.arange(len(row_lengths), dtype=np.int32), chunk_counts)
        index_in_row = np.arange(len(rows)) - np.searchsorted(rows, rows)
        remaining_lengths = row_lengths[rows] - _CHUNK_WIDTH * index_in_row
        block_count = -(-len(rows) // _CHUNKS_PER_BLOCK) if backend.is_cpu() else 1
        padding = (0, -len(rows) % block_count)
        is_used = np.arange(_CHUNK_WIDTH) < np.pad(remaining_lengths, padding)[:, None]

        def split_into_chunks(values: np.ndarray, dtype: type) -> Array:
            padded: np.ndarray = np.zeros(is_used.shape, dtype)
            padded[is_used] = values
            return jax.device_put(padded.reshape(block_count, -1, _CHUNK_WIDTH))

        return cls(
            jax.device_put(np.pad(rows, padding, mode="edge").reshape(block_count, -1)),
            split_into_chunks(p.indices, np.int32),
            split_into_chunks(p.data, np.float32),
        )

    def compute_attraction(self, kernel: Kernel, scale: Array, y: Array) -> Array:
        """Returns sum_j p_ij w(u_ij) (y_i - y_j), of shape (n, 3)."""
        sums = self._map_blocks(compute_attraction, kernel, scale, y).reshape(-1, 3)
        return jax.ops.segment_sum(sums, self.row_indices.ravel(), len(y), indices_are_sorted=True)

    def compute_unnormalized_kl(self, kernel: Kernel, scale: Array, y: Array) -> Array:
        """Returns sum_ij p_ij ln(p_ij / k(u_ij)), which is KL(P || Q) - ln Z."""
        return self._map_blocks(_compute_unnormalized_kl, kernel, scale, y).sum()

    def _map_blocks(
        self, function: Callable[..., Array], kernel: Kernel, scale: Array, y: Array
    ) -> Array:
        def apply_to_block(block: ChunkedAffinities) -> Array:
            points = _gather_rows(y, block.row_indices)
            return function(kernel, scale, points, _gather_rows(y, block.column_indices), block.p)

        return lax.map(apply_to_block, self)


Affinities = DenseAffinities | ChunkedAffinities


def _gather_rows(y: Array, indices: Array) -> Array:
    return y.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
