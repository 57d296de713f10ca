"""Normalization and deduplication of the input rows."""

import hashlib
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from ana_jax.errors import UserError

Matrix = Any  # One vector per row: a NumPy array, or a CSR matrix.

# Sparse input within either limit is converted to a dense array.
_MAX_DENSE_VALUES, _MAX_DENSE_COLUMNS = 2**25, 512


def normalize_rows(x: Matrix) -> Matrix:
    """Scales each row of the (n, d) float matrix `x` to unit length.

    Returns:
        A float32 copy. It is sparse only if `x` is sparse, large and wide.

    Raises:
        UserError: If a row is zero or not finite. The message lists the row indices.
    """
    if sparse.issparse(x):
        x = sparse.csr_array(x, dtype=np.float64, copy=True)
        x.sum_duplicates()
        x.eliminate_zeros()
        max_magnitudes = abs(x).max(axis=1).toarray()
    else:
        max_magnitudes = np.maximum(x.max(axis=1), -x.min(axis=1))
    _reject_rows(
        ~np.isfinite(max_magnitudes), "NaN or infinite values", "Remove them or impute the values"
    )
    _reject_rows(max_magnitudes == 0, "only zeros, which cannot be normalized,", "Remove them")

    # Dividing by the largest magnitude first prevents the squares from overflowing or underflowing.
    if sparse.issparse(x):
        row_lengths = np.diff(x.indptr)
        x.data /= np.repeat(max_magnitudes, row_lengths)
        x.data /= np.repeat(np.sqrt(x.power(2).sum(axis=1)), row_lengths)
        x = x.astype(np.float32)
        is_small = x.shape[0] * x.shape[1] <= _MAX_DENSE_VALUES or x.shape[1] <= _MAX_DENSE_COLUMNS
        return x.toarray() if is_small else x
    normalized = np.empty(x.shape, np.float32)
    for batch in gen_batches(len(x), max(1, 2**20 // x.shape[1])):
        rows = np.ascontiguousarray(x[batch], np.float64) / max_magnitudes[batch, None]
        normalized[batch] = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return normalized


def _reject_rows(is_invalid: np.ndarray, cause: str, remedy: str) -> None:
    indices = np.flatnonzero(is_invalid)
    if len(indices):
        listing = ", ".join(map(str, indices[:10]))
        suffix = f" and {len(indices) - 10} more" if len(indices) > 10 else ""
        noun = "rows" if len(indices) > 1 else "row"
        raise UserError(f"Found {cause} in {noun} {listing}{suffix} (counting from 0). {remedy}.")


def hash_rows(x: Matrix) -> np.ndarray:
    """Returns (n,) 128-bit hashes, which are equal for equal rows in the same storage format."""
    if sparse.issparse(x):
        rows = (
            x.indices[start:stop].astype(np.int64).tobytes() + x.data[start:stop].tobytes()
            for start, stop in zip(x.indptr[:-1], x.indptr[1:], strict=True)
        )
    else:
        rows = ((row + 0).tobytes() for row in x)  # Adding zero converts -0.0 to 0.0.
    return np.array([hashlib.blake2b(row, digest_size=16).digest() for row in rows], "S16")


def find_unique_indices(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Deduplicates `keys`, preserving their order.

    Returns:
        The ascending indices of the first occurrences, and the inverse indices, such that
        `keys[first_indices][inverse_indices]` equals `keys`.
    """
    _, first_indices, inverse_indices = np.unique(keys, return_index=True, return_inverse=True)
    return np.unique(first_indices[inverse_indices], return_inverse=True)
