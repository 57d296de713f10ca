"""The subspace score of Li et al. (2018) in scikit-learn: the peer, and the tests' reference."""

from collections.abc import Sequence

import numpy as np
from sklearn.cluster import SpectralClustering
from sklearn.linear_model import OrthogonalMatchingPursuit
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize

MAX_ATOMS = 50
_SAMPLES_PER_CODE = 50


def normalize_images(generated: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flattens two sets of images in [0, 1], subtracts the real mean and scales to unit norm."""
    generated, real = (x.reshape(len(x), -1).astype(np.float64) for x in (generated, real))
    mean = real.mean(axis=0)
    return normalize(generated - mean), normalize(real - mean)


def fit_coefficients(
    samples: np.ndarray,
    target_indices: Sequence[int],
    max_atoms: int = MAX_ATOMS,
    precompute: bool = False,
) -> np.ndarray:
    """Expresses each target as a sparse combination of the other samples, with one fit each.

    Args:
        samples: Shape (sample_count, pixel values).
        target_indices: The samples to fit.
        max_atoms: The maximum number of nonzero coefficients in a fit.
        precompute: Whether each fit computes a Gram matrix.

    Returns:
        The rows `target_indices` of the (sample_count, sample_count) coefficient matrix U.
    """
    pursuit = OrthogonalMatchingPursuit(
        n_nonzero_coefs=max_atoms, fit_intercept=False, precompute=precompute
    )
    rows = []
    for index in target_indices:
        pursuit.fit(np.delete(samples, index, axis=0).T, samples[index])
        rows.append(np.insert(pursuit.coef_, index, 0))
    return np.array(rows)


def compute_nmi(coefficients: np.ndarray, seed: int) -> float:
    """Returns the NMI of the spectral clusters of |U| + |U|^T with the traversed codes.

    The rows of `coefficients`, which is U, must be sorted by the traversed code.
    """
    codes = np.arange(len(coefficients)) // _SAMPLES_PER_CODE
    clustering = SpectralClustering(codes[-1] + 1, affinity="precomputed", random_state=seed)
    clusters = clustering.fit_predict(np.abs(coefficients) + np.abs(coefficients).T)
    return normalized_mutual_info_score(codes, clusters, average_method="geometric")


def compute_closeness(samples: np.ndarray, real: np.ndarray, rank: int | None = None) -> float:
    """Returns 1 minus the mean distance from the rows of `real` to the span of `samples`.

    The span is that of an SVD's first `rank` directions, and the residuals are explicit.
    """
    _, singular_values, directions = np.linalg.svd(samples, full_matrices=False)
    basis = directions[singular_values > 1e-6 * singular_values[0]][:rank]
    return float(1 - np.linalg.norm(real - real @ basis.T @ basis, axis=1).mean())
