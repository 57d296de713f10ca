"""The neighbor probabilities P of the input vectors.

Reference:
    Wang and Wang 2016, "vMF-SNE: Embedding for Spherical Data". The equations are those of t-SNE,
    with a von Mises-Fisher distribution instead of a Gaussian.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

_BISECTION_STEPS = 20


@jax.jit
def compute_conditional_probabilities(squared_distances: Array, perplexity: float) -> Array:
    """Computes each point's distribution over its k neighbors.

        p(j|i) = exp(kappa_i x_i . x_j) / sum_m exp(kappa_i x_i . x_m)

    Bisection finds the kappa_i at which exp(entropy) equals `perplexity`. If more than `perplexity`
    neighbors tie for nearest, they get equal probabilities.

    Args:
        squared_distances: (n, k) values of |x_i - x_j|^2 = 2 (1 - x_i . x_j).
        perplexity: The effective number of neighbors.

    Returns:
        p(j|i), of shape (n, k). Each row sums to 1.
    """
    chex.assert_rank([squared_distances, perplexity], [2, 0])
    distances = squared_distances - squared_distances.min(axis=1, keepdims=True)
    distances /= jnp.maximum(distances.max(axis=1, keepdims=True), 1e-30)

    def compute_energies_and_weights(log_kappa: Array) -> tuple[Array, Array]:
        energies = jnp.exp(log_kappa)[:, None] * distances
        return energies, jnp.exp(-energies)

    def run_bisection_step(step: Array, log_kappa: Array) -> Array:
        energies, weights = compute_energies_and_weights(log_kappa)
        totals = weights.sum(axis=1)
        entropy = jnp.log(totals) + jnp.sum(weights * energies, axis=1) / totals
        return log_kappa + jnp.where(entropy > jnp.log(perplexity), 8, -8) * 0.5**step

    # Each row is scaled to [0, 1], so ln kappa is in [-8, 24] for data of any scale.
    log_kappa = jnp.full(len(distances), 8, distances.dtype)
    log_kappa = lax.fori_loop(0, _BISECTION_STEPS, run_bisection_step, log_kappa)
    _, weights = compute_energies_and_weights(log_kappa)
    return weights / weights.sum(axis=1, keepdims=True)


def compute_joint_probabilities(
    neighbor_indices: np.ndarray, squared_distances: np.ndarray, perplexity: float
) -> sparse.csr_array:
    """Computes p_ij = (p(j|i) + p(i|j)) / 2n.

    Args:
        neighbor_indices: (n, k) indices of each point's neighbors.
        squared_distances: (n, k) squared distances to those neighbors.
        perplexity: The effective number of neighbors.

    Returns:
        The symmetric (n, n) matrix P, which sums to 1.
    """
    n, k = neighbor_indices.shape
    conditional = compute_conditional_probabilities(squared_distances, perplexity)
    values = np.asarray(conditional).ravel() / np.float32(2 * n)
    row_offsets = np.arange(0, n * k + 1, k, dtype=sparse.get_index_dtype(maxval=2 * n * k))
    p = sparse.csr_array((values, neighbor_indices.ravel(), row_offsets), shape=(n, n)).T.tocsr()
    return p + p.T
