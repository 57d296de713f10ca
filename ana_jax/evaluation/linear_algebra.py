"""Sparse coding and the row space of a matrix, both computed from its Gram matrix."""

import numpy as np
import scipy.linalg

RANK_CUTOFF = 1e-6
"""Norms and singular values below this fraction of the largest are float32 rounding error."""

_VALUES_PER_BLOCK = 2**20  # Keeps one block's orthogonalized atoms in the CPU cache.


def normalize_rows_in_place(rows: np.ndarray) -> np.ndarray:
    """Scales each row of `rows` (n, d) to unit length, and returns `rows`. Zero rows stay zero."""
    norms = np.sqrt(np.einsum("nd,nd->n", rows, rows))
    rows *= 1 / np.where(norms > 0, norms, 1)[:, None]
    return rows


def compute_self_expression(gram: np.ndarray, max_atoms: int) -> np.ndarray:
    """Approximates each sample by a sparse combination of the others.

    For samples Y (n, d), orthogonal matching pursuit greedily minimizes |U Y - Y|^2, subject to
    diag(U) = 0 and at most `max_atoms` nonzero entries in each row of U. A sample's pursuit stops
    early when its residual, or the orthogonal part of the next atom, is shorter than `RANK_CUTOFF`.
    A sample that has a duplicate therefore uses only that duplicate.

    Args:
        gram: Y Y^T, of shape (n, n), where each row of Y has unit length or is zero.
        max_atoms: The maximum number of samples in a combination.

    Returns:
        The coefficients U, of shape (n, n).

    Reference:
        Tropp and Gilbert 2007, "Signal recovery from random measurements via orthogonal matching
        pursuit".
    """
    sample_count = len(gram)
    block_size = max(8, _VALUES_PER_BLOCK // (max_atoms * sample_count))
    coefficients = np.zeros_like(gram)
    for start in range(0, sample_count, block_size):
        targets = np.arange(start, min(start + block_size, sample_count))
        atoms, weights = _run_matching_pursuit(gram, targets, max_atoms)
        np.add.at(coefficients, (targets[:, None], atoms), weights)
    return coefficients


def _run_matching_pursuit(
    gram: np.ndarray, targets: np.ndarray, max_atoms: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns atom indices and weights, both (targets, max_atoms). Weights after a stop are 0.

    Gram-Schmidt turns a target's atoms into an orthonormal basis. Only the inner products of the
    basis vectors with the samples are needed, so step k costs O(k n) for any sample dimension.
    """
    batch_indices = np.arange(len(targets))
    atoms = np.zeros((len(targets), max_atoms), int)
    basis_products = np.empty((len(targets), max_atoms, len(gram)))  # <basis vector, sample>
    r_factor = np.tile(np.eye(max_atoms), (len(targets), 1, 1))  # <basis vector, atom>
    projections = np.zeros((len(targets), max_atoms))  # <basis vector, target>
    correlations = gram[targets]  # <residual, sample>
    is_active = np.ones(len(targets), bool)
    for step in range(max_atoms):
        squared_residual = correlations[batch_indices, targets]
        magnitudes = np.abs(correlations)
        magnitudes[batch_indices, targets] = 0
        atom = magnitudes.argmax(axis=1)
        overlap = basis_products[batch_indices, :step, atom]
        squared_orthogonal_norm = gram[atom, atom] - np.einsum("bk,bk->b", overlap, overlap)
        is_active &= np.minimum(squared_residual, squared_orthogonal_norm) > RANK_CUTOFF**2
        is_active &= magnitudes[batch_indices, atom] > 0
        if not is_active.any():
            break
        norm = np.sqrt(np.where(is_active, squared_orthogonal_norm, 1))
        products = gram[atom] - (overlap[:, None] @ basis_products[:, :step])[:, 0]
        np.multiply(products, (is_active / norm)[:, None], out=basis_products[:, step])
        atoms[:, step] = atom
        r_factor[:, :step, step], r_factor[:, step, step] = overlap, norm
        projections[:, step] = correlations[batch_indices, atom] * is_active / norm
        correlations -= projections[:, step, None] * basis_products[:, step]
    return atoms, np.linalg.solve(r_factor, projections[..., None])[..., 0]


def compute_row_space(rows: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Computes an orthonormal basis of the span of `rows`.

    The eigendecomposition of the smaller of the two Gram matrices is several times faster than an
    SVD. It squares `RANK_CUTOFF` to 1e-12, which float64 still resolves to four digits.

    Args:
        rows: A float64 matrix of shape (n, d).
        gram: `rows @ rows.T`.

    Returns:
        The (rank, d) right singular vectors, by descending singular value.
    """
    is_wide = rows.shape[0] < rows.shape[1]
    eigenvalues, eigenvectors = scipy.linalg.eigh(gram if is_wide else rows.T @ rows, driver="evd")
    indices = np.flatnonzero(eigenvalues > RANK_CUTOFF**2 * eigenvalues[-1])[::-1]
    vectors = eigenvectors.T[indices]
    return normalize_rows_in_place(vectors @ rows) if is_wide else vectors
