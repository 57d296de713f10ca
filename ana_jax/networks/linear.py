"""The linear maps of the networks, dispatched to the CPU or the accelerator implementation.

Shape assertions run at trace time, and add nothing to the compiled program.
"""

from collections.abc import Callable

import chex
from jax import Array

from ana_jax import backend
from ana_jax.networks import accelerator_linear, cpu_linear


def run_unfused(function: Callable[[Array], Array], x: Array) -> Array:
    """Applies `function` to `x`. On a CPU it runs as a separate kernel, so that XLA vectorizes it.

    Args:
        function: A shape-preserving function, such as an elementwise activation.
        x: An array of any shape.

    Returns:
        `function(x)`, with the shape of `x`.
    """
    y = cpu_linear.run_unfused(function, x) if backend.is_cpu() else function(x)
    chex.assert_equal_shape([x, y])
    return y


def matmul(x: Array, weights: Array) -> Array:
    """Computes the matrix product `x @ weights`.

    Args:
        x: Shape (row_count, input_features).
        weights: Shape (input_features, output_features).

    Returns:
        Shape (row_count, output_features).
    """
    chex.assert_rank(x, 2)
    chex.assert_shape(weights, (x.shape[1], None))
    return cpu_linear.matmul(x, weights) if backend.is_cpu() else x @ weights


def convolve_down(x: Array, kernel: Array) -> Array:
    """Applies a 4x4 convolution with stride 2 and zero padding 1.

        y[n, i, j, o] = sum_{a, b, c} x[n, 2i + a - 1, 2j + b - 1, c] * kernel[a, b, c, o]

    Args:
        x: Square feature maps with an even side, shape (N, 2S, 2S, C).
        kernel: Shape (4, 4, C, O).

    Returns:
        y, shape (N, S, S, O).
    """
    chex.assert_shape(kernel, (4, 4, None, None))
    _assert_square_feature_maps(x, channel_count=kernel.shape[2])
    chex.assert_is_divisible(x.shape[1], 2)
    return (cpu_linear if backend.is_cpu() else accelerator_linear).convolve_down(x, kernel)


def convolve_up(y: Array, kernel: Array) -> Array:
    """Applies the transpose of the linear map `convolve_down(., kernel)`.

        <convolve_up(y, kernel), x> = <y, convolve_down(x, kernel)>  for all x

    Args:
        y: Square feature maps, shape (N, S, S, O).
        kernel: Shape (4, 4, C, O), the same layout as for `convolve_down`.

    Returns:
        Shape (N, 2S, 2S, C).
    """
    chex.assert_shape(kernel, (4, 4, None, None))
    _assert_square_feature_maps(y, channel_count=kernel.shape[3])
    return (cpu_linear if backend.is_cpu() else accelerator_linear).convolve_up(y, kernel)


def _assert_square_feature_maps(x: Array, channel_count: int) -> None:
    chex.assert_rank(x, 4)
    chex.assert_shape(x, (None, x.shape[1], x.shape[1], channel_count))
