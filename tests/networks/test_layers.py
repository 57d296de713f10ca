"""Tests of the optimized layers against the XLA, JAX and Flax reference implementations."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from ana_jax import backend
from ana_jax.networks import cpu_linear, linear, normalization
from benchmarks import variants


def sample_normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def convolve_down_with_xla(x, kernel):
    return lax.conv_general_dilated(
        x, kernel, (2, 2), [(1, 1)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def convolve_up_with_xla(y, kernel):
    x = jnp.zeros((len(y), 2 * y.shape[1], 2 * y.shape[2], kernel.shape[2]))
    return jax.vjp(lambda x: convolve_down_with_xla(x, kernel), x)[1](y)[0]


def compute_outputs_and_gradients(convolve_down, convolve_up, x, kernel):
    """Returns both outputs, the gradients of a loss, and the gradients of its gradient penalty."""

    def compute_loss(x, kernel):
        return jnp.sin(convolve_up(jnp.tanh(convolve_down(x, kernel)), kernel)).sum()

    def compute_penalty(x, kernel):
        return jnp.sum(jax.grad(compute_loss)(x, kernel) ** 2)

    y = convolve_down(x, kernel)
    return (
        y,
        convolve_up(y, kernel),
        *jax.grad(compute_loss, (0, 1))(x, kernel),
        *jax.grad(compute_penalty, (0, 1))(x, kernel),
    )


@pytest.mark.parametrize(
    ("implementation", "tile_size", "side", "channel_count"),
    [
        ("cpu", 1, 6, 3),
        ("cpu", 2, 10, 3),
        ("cpu", 4, 16, 3),
        ("cpu", 7, 14, 3),
        ("gpu", None, 6, 3),
        ("gpu", None, 6, 8),
        ("product", None, 6, 3),
    ],
)
def test_convolutions_match_xla_to_second_derivative(
    implementation, tile_size, side, channel_count, monkeypatch
):
    monkeypatch.setattr(cpu_linear, "select_tile_size", lambda *sizes: tile_size)
    x = sample_normal(0, 2, side, side, channel_count)
    kernel = sample_normal(1, 4, 4, channel_count, 5) / 7
    convolutions = linear.convolve_down, linear.convolve_up
    if implementation == "product":
        convolutions = variants.convolve_by_product, variants.transpose_by_product

    def compute_results(*functions):
        # A new function for each call: jit's cache key does not include the patched tile size.
        return jax.jit(lambda *args: compute_outputs_and_gradients(*functions, *args))(x, kernel)

    with backend.use_platform("gpu" if implementation == "gpu" else "cpu"):
        actual_arrays = compute_results(*convolutions)
    expected_arrays = compute_results(convolve_down_with_xla, convolve_up_with_xla)
    tolerance = 3e-4 if tile_size == 7 else 2e-5
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("function", "input_shape", "kernel_shape"),
    [
        (linear.matmul, (2, 3, 4), (4, 5)),
        (linear.matmul, (2, 3), (4, 5)),
        (linear.convolve_down, (6, 6, 3), (4, 4, 3, 5)),
        (linear.convolve_down, (2, 6, 8, 3), (4, 4, 3, 5)),
        (linear.convolve_down, (2, 7, 7, 3), (4, 4, 3, 5)),
        (linear.convolve_down, (2, 6, 6, 5), (4, 4, 3, 5)),
        (linear.convolve_down, (2, 6, 6, 3), (3, 3, 3, 5)),
        (linear.convolve_up, (2, 3, 4, 5), (4, 4, 3, 5)),
        (linear.convolve_up, (2, 3, 3, 3), (4, 4, 3, 5)),
        (linear.convolve_up, (2, 3, 3, 5), (2, 8, 3, 5)),
    ],
)
def test_linear_maps_reject_invalid_shapes_at_trace_time(function, input_shape, kernel_shape):
    with pytest.raises(AssertionError, match="Chex"):
        jax.eval_shape(function, sample_normal(0, *input_shape), sample_normal(1, *kernel_shape))


def test_run_unfused_rejects_function_that_changes_shape():
    with pytest.raises(AssertionError, match="Chex"):
        jax.eval_shape(lambda x: linear.run_unfused(jnp.sum, x), sample_normal(0, 3))


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(("shape", "slope"), [((16, 5), 0.0), ((4, 3, 3, 5), 0.2)])
def test_batch_norm_matches_flax(shape, slope, platform):
    x, weights = 2 + 3 * sample_normal(0, *shape), sample_normal(1, *shape)
    params = {"scale": sample_normal(2, 5), "bias": sample_normal(3, 5)}
    dropout_mask = sample_normal(4, shape[0], 5) > -1

    def compute_loss(params, x):
        stats = {"mean": jnp.zeros(5), "variance": jnp.ones(5)}
        variables, norm = {"params": params, "batch_stats": stats}, normalization.BatchNorm(slope)
        y, updates = norm.apply(variables, x, dropout_mask, train=True, mutable="batch_stats")
        inference_output = norm.apply(variables | updates, x, train=False)
        return jnp.sum(weights * (y + 1) ** 3), (y, inference_output)

    def compute_reference_loss(params, x):
        stats = {"mean": jnp.zeros(5), "var": jnp.ones(5)}
        variables, norm = {"params": params, "batch_stats": stats}, nn.BatchNorm(momentum=0.9)
        y, updates = norm.apply(variables, x, False, mutable="batch_stats")
        y = nn.leaky_relu(y, slope) * dropout_mask.reshape(len(x), *[1] * (x.ndim - 2), 5) / 0.8
        inference_output = nn.leaky_relu(norm.apply(variables | updates, x, True), slope)
        return jnp.sum(weights * (y + 1) ** 3), (y, inference_output)

    with backend.use_platform(platform):
        actual, expected = (
            jax.jit(jax.grad(loss_function, (0, 1), has_aux=True))(params, x)
            for loss_function in (compute_loss, compute_reference_loss)
        )
    chex.assert_trees_all_close(actual, expected, rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("axes", [(1, 2), (3,)])
def test_standardize_matches_jax_to_second_derivative(axes):
    x, weights = 2 + 3 * sample_normal(0, 2, 3, 3, 5), sample_normal(1, 2, 3, 3, 5)

    def compute_derivatives(standardize):
        compute_gradient = jax.grad(lambda x: jnp.sum(weights * jnp.sin(standardize(x, axes))))
        compute_penalty_gradient = jax.grad(lambda x: jnp.sum(compute_gradient(x) ** 2))
        return jax.jit(
            lambda x: (standardize(x, axes), compute_gradient(x), compute_penalty_gradient(x))
        )(x)

    actual, expected = map(compute_derivatives, (normalization.standardize, jax.nn.standardize))
    chex.assert_trees_all_close(actual, expected, rtol=1e-4, atol=1e-5)
