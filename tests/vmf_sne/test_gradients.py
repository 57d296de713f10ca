"""The affinities, the gradients and the fast repulsion, against their definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.special import softmax, spherical_in, xlogy
from scipy.stats import entropy
from sklearn.preprocessing import normalize

from ana_jax.vmf_sne import affinities, gradients, neighbors
from ana_jax.vmf_sne.kernels import KERNELS, compute_spectra
from ana_jax.vmf_sne.spherical_harmonics import build_harmonic_basis

REFERENCE_KERNELS = {  # The documented functions of the cosine. scale is kappa / 2 or R^2.
    "vmf": lambda cos, scale: jnp.exp(2 * scale * cos),
    "heavy": lambda cos, scale: 1 / (1 + 2 * scale * (1 - cos)),
}


def sample_unit_vectors(n, d=3, seed=0):
    return normalize(np.random.default_rng(seed).normal(size=(n, d))).astype(np.float32)


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_affinities_match_reference():
    x = sample_unit_vectors(40, 8)
    expected = np.zeros((40, 40))
    for i, others in enumerate(~np.eye(40, dtype=bool)):
        cos = x[others].astype(float) @ x[i]
        kappa = brentq(lambda k, cos=cos: entropy(softmax(k * cos), base=2) - np.log2(7), 0, 1e3)
        expected[i, others] = softmax(kappa * cos)
    indices, distances = neighbors.find_nearest_neighbors(x, 39)
    actual = affinities.compute_joint_probabilities(indices, distances, 7.0).toarray()
    np.testing.assert_allclose(actual, (expected + expected.T) / 80, atol=1e-6)


@given(st.integers(0, 99), st.floats(1.5, 35), st.floats(-12, 0))
def test_perplexity_is_reached_at_any_distance_scale(seed, perplexity, exponent):
    distances = np.random.default_rng(seed).random((40, 39), np.float32) * 10.0**exponent
    p = np.asarray(affinities.compute_conditional_probabilities(distances, perplexity), float)
    np.testing.assert_allclose(np.exp(entropy(p, axis=1)), perplexity, rtol=1e-3)


@pytest.mark.parametrize("search", ["exact", "sparse", "approximate"])
def test_neighbor_search_matches_brute_force(search, monkeypatch):
    x = sample_unit_vectors(1500, 6)
    monkeypatch.setattr(neighbors, "MAX_EXACT_PAIRS", 0 if search == "approximate" else 1500**2)
    matrix = sparse.csr_array(x) if search == "sparse" else x
    indices, distances = neighbors.find_nearest_neighbors(matrix, 10)
    all_distances = cdist(x, x, "sqeuclidean") + 9 * np.eye(1500)
    np.testing.assert_allclose(distances, np.take_along_axis(all_distances, indices, 1), atol=1e-5)
    recall = np.isclose(distances, np.sort(all_distances)[:, :10], atol=1e-5).mean()
    assert recall >= (0.99 if search == "approximate" else 1)


@pytest.mark.parametrize(("kernel_name", "scale"), [("vmf", 1.0), ("heavy", 25.0)])
def test_analytic_gradient_matches_autodiff(kernel_name, scale):
    kernel, y = KERNELS[kernel_name], sample_unit_vectors(70)
    p = np.random.default_rng(1).random((70, 70), np.float32)
    p = np.triu(p * (p > np.linspace(0, 1, 70)), 1)  # Rows have one or two chunks.
    p = (p + p.T) / (2 * p.sum())

    def compute_divergence(y):
        k = REFERENCE_KERNELS[kernel_name](y @ y.T, scale)
        return xlogy(p, p).sum() - jnp.sum(p * jnp.log(k / (k.sum() - jnp.trace(k))))

    @jax.jit
    def compute_analytic_value_and_gradient(p_matrix, y):
        repulsion, normalizer = gradients.compute_repulsion(kernel, scale, y, None, None)
        gradient = 4 * scale * (p_matrix.compute_attraction(kernel, scale, y) - repulsion)
        value = p_matrix.compute_unnormalized_kl(kernel, scale, y) + jnp.log(normalizer)
        return value, gradients.project_to_tangent(y, gradient)

    expected_value, gradient = jax.device_get(jax.jit(jax.value_and_grad(compute_divergence))(y))
    expected_gradient = gradient - y * np.sum(gradient * y, axis=1, keepdims=True)
    for p_matrix in (
        gradients.DenseAffinities(p),
        gradients.ChunkedAffinities.from_csr(sparse.csr_array(p)),
    ):
        actual_value, actual_gradient = compute_analytic_value_and_gradient(p_matrix, y)
        assert float(actual_value) == pytest.approx(float(expected_value), rel=1e-5)
        assert compute_relative_error(actual_gradient, expected_gradient) < 1e-5


def test_chunked_affinities_round_trip_with_multiple_blocks():
    p = sparse.random_array((3000, 3000), density=0.01, format="csr", dtype=np.float32, rng=0)
    row_indices, column_indices, values = map(np.asarray, gradients.ChunkedAffinities.from_csr(p))
    rows = np.broadcast_to(row_indices[..., None], column_indices.shape)
    assert len(row_indices) > 1
    actual = sparse.csr_array((values.ravel(), (rows.ravel(), column_indices.ravel())))
    assert (actual != p).nnz == 0


def test_spectrum_of_another_basis_fails_shape_assertion():
    basis, spectrum = build_harmonic_basis(8, 8), np.ones(6, np.float32)
    with pytest.raises(AssertionError, match="assert_shape"):
        gradients.compute_repulsion(KERNELS["vmf"], 1.0, sample_unit_vectors(4), basis, spectrum)


def test_vmf_spectrum_matches_closed_form():
    expected = 4 * np.pi * np.exp(-6) * spherical_in(np.arange(16), 6)
    actual = compute_spectra(KERNELS["vmf"], np.array([3.0]), 16)[0]
    np.testing.assert_allclose(actual, expected, 1e-5)


@pytest.mark.parametrize(
    ("kernel_name", "scale", "tolerance"),
    [("vmf", 1.0, 1e-4), ("vmf", 50.0, 1e-4), ("heavy", 4.0, 0.035), ("heavy", 60.0**2, 0.035)],
)
def test_interpolated_repulsion_matches_exact_sum(kernel_name, scale, tolerance):
    # Points at and near the poles, on the equator, and where the longitude wraps around.
    edge_cases = [(e, -e, z) for e in (0, 1e-20, 1e-7, 1e-4, 1e-2) for z in (1, -1)]
    edge_cases += [(1, 0, 0), (1, -1e-9, 0), (-1, 0, 1e-9), (-1, -0.0, -1e-9)]
    centers = normalize([(0.1, 0, 1), (0, 0.1, -1), (1, 0.1, 0.1), (-1, 0.1, 0.1), (0, 1, 1)])
    clusters = centers.repeat(400, 0) + 0.15 * np.random.default_rng(0).normal(size=(2000, 3))
    y = normalize(np.concatenate([edge_cases, clusters]))

    u = scale * cdist(y, y, "sqeuclidean")
    k = (np.exp(-u) if kernel_name == "vmf" else 1 / (1 + u)) - np.eye(len(y))
    expected = -(k if kernel_name == "vmf" else k**2) @ y / k.sum()
    expected -= y * np.sum(expected * y, axis=1, keepdims=True)

    kernel = KERNELS[kernel_name]
    basis = build_harmonic_basis(*kernel.get_resolution(scale))
    spectrum = compute_spectra(kernel, np.array([scale]), basis.degree_count)[0]
    compute_repulsion = jax.jit(gradients.compute_repulsion, static_argnums=0)
    actual, normalizer = jax.device_get(
        compute_repulsion(kernel, scale, y.astype(np.float32), basis, spectrum)
    )
    assert normalizer == pytest.approx(k.sum(), rel=tolerance / 10)
    for rows in slice(None), slice(10), slice(10, 14):
        assert compute_relative_error(actual[rows], expected[rows]) < tolerance
