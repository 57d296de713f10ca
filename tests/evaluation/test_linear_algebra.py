"""Sparse coding and the row space, against scikit-learn and the SVD."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ana_jax.evaluation.linear_algebra import (
    compute_row_space,
    compute_self_expression,
    normalize_rows_in_place,
)
from benchmarks.subspace_reference import fit_coefficients


def sample_unit_vectors(sample_count, dimension, rank=None, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((sample_count, rank or dimension))
    return normalize_rows_in_place(rows @ rng.standard_normal((rank, dimension)) if rank else rows)


@pytest.mark.parametrize(
    ("sample_count", "dimension", "max_atoms"), [(100, 200, 50), (170, 80, 50), (9, 20, 3)]
)
def test_coefficients_match_scikit_learn(sample_count, dimension, max_atoms):
    samples = sample_unit_vectors(sample_count, dimension)
    expected = fit_coefficients(samples, range(sample_count), max_atoms)
    actual = compute_self_expression(samples @ samples.T, max_atoms)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("noise_scale", [0, 1e-8])
def test_duplicate_sample_uses_one_atom(noise_scale):
    samples = sample_unit_vectors(80, 120)
    samples[:5] = normalize_rows_in_place(samples[0] + noise_scale * samples[:5])
    coefficients = compute_self_expression(samples @ samples.T, 50)
    assert (np.count_nonzero(coefficients[:5], axis=1) == 1).all()
    np.testing.assert_allclose(coefficients[:5, :5].sum(axis=1), 1)
    # The other samples get the coefficients that they would get without the duplicates.
    merged = np.column_stack([coefficients[5:, :5].sum(axis=1), coefficients[5:, 5:]])
    np.testing.assert_allclose(merged, fit_coefficients(samples[4:], range(1, 76)), atol=1e-6)


@given(st.integers(1, 12), st.integers(0, 1000), st.sampled_from([np.float32, np.float64]))
def test_pursuit_stops_at_the_sample_rank(rank, seed, dtype):
    samples = sample_unit_vectors(60, 40, rank, seed).astype(dtype).astype(float)
    samples[7] = 0
    coefficients = compute_self_expression(samples @ samples.T, 50)
    assert not coefficients.diagonal().any()
    assert np.count_nonzero(coefficients, axis=1).max() <= rank
    np.testing.assert_allclose(coefficients @ samples, samples, atol=1e-5)


def test_orthogonal_samples_have_zero_coefficients():
    assert not compute_self_expression(np.eye(60), 50).any()


@pytest.mark.parametrize("shape", [(40, 90), (90, 40)])
def test_row_space_is_truncated_at_the_rank_cutoff(shape):
    left, _, right = np.linalg.svd(sample_unit_vectors(*shape), full_matrices=False)
    singular_values = np.concatenate([np.geomspace(1, 1.1e-6, 25), np.geomspace(0.9e-6, 1e-9, 15)])
    rows = left * singular_values @ right
    basis = compute_row_space(rows, rows @ rows.T)
    np.testing.assert_allclose(np.abs(basis @ right.T), np.eye(25, 40), atol=2e-3)
