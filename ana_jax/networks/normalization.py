"""Instance, layer and batch norm, with float32 reductions and closed-form derivatives."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ana_jax import backend
from ana_jax.networks.layers import apply_activation, broadcast_channels, drop_channels

EPSILON = 1e-5
MOMENTUM = 0.9


def _compute_means(first: Array, second: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Returns the float32 means of two arrays over `axes`, which are kept with length 1."""
    compute_mean = functools.partial(jnp.mean, axis=axes, dtype=jnp.float32, keepdims=True)
    return compute_mean(first), compute_mean(second)


def _compute_means_jointly(
    first: Array, second: Array, axes: tuple[int, ...]
) -> tuple[Array, Array]:
    """Computes `_compute_means` as one variadic reduction, which a GPU always runs in one pass.

    Do not apply it to tangents: JAX cannot transpose this reduction.
    """
    mesh = jax.sharding.get_abstract_mesh()
    # Across devices, XLA would all-gather a joint reduction's partial sums.
    if backend.is_cpu() or any(mesh.shape[axis] > 1 for axis in mesh.auto_axes):
        return _compute_means(first, second, axes)
    operands, zeros = [x.astype(jnp.float32) for x in (first, second)], [np.float32(0)] * 2
    sums = lax.reduce(operands, zeros, lambda a, b: jax.tree.map(lax.add, a, b), axes)
    first_mean, second_mean = (jnp.expand_dims(x, axes) * (x.size / first.size) for x in sums)
    return first_mean, second_mean


def _compute_moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Returns the mean and the variance over `axes`, in one pass over `x`."""
    mean, mean_square = _compute_means_jointly(x, x.astype(jnp.float32) ** 2, axes)
    return mean, jnp.maximum(mean_square - mean**2, 0)


def standardize(x: Array, axes: tuple[int, ...]) -> Array:
    """Normalizes `x` to zero mean and unit variance over `axes`.

        y = (x - mean(x)) / sqrt(var(x) + EPSILON)

    Args:
        x: An array of any floating-point dtype. The statistics are computed in float32.
        axes: (1, 2) for instance norm of (N, H, W, C), or (1,) for layer norm of (N, C).

    Returns:
        y, with the shape and dtype of `x`.
    """
    return _standardize_with_inverse_std(x, axes)[0].astype(x.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _standardize_with_inverse_std(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Returns the standardized values and the inverse of the standard deviation."""
    mean, variance = _compute_moments(x, axes)
    inverse_std = lax.rsqrt(variance + EPSILON)
    return (x - mean) * inverse_std, inverse_std


@_standardize_with_inverse_std.defjvp
def _compute_standardize_jvp(
    axes: tuple[int, ...], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Computes the closed-form JVP, whose reductions share one kernel at each derivative order.

    With E the mean over `axes`, r = (var(x) + EPSILON)^(-1/2) and y = (x - E[x]) r:

        dy = r (dx - E[dx] - y E[y dx])
        dr = -r^2 E[y dx]
    """
    (y, inverse_std), (dx,) = _standardize_with_inverse_std(*primals, axes), tangents
    mean_tangent, projection = _compute_means(dx, dx * y, axes)
    dy = (dx - mean_tangent - y * projection) * inverse_std
    return (y, inverse_std), (dy, -projection * inverse_std**2)


class BatchNorm(nn.Module):
    """Applies batch norm over all axes except the last, then `apply_activation`.

        y = apply_activation(scale * (x - mean) / sqrt(variance + EPSILON) + bias)

    The two are fused, so that the backward pass stores no intermediate array. If the batch is
    sharded, the statistics are computed over all shards.

    Reference:
        Ioffe and Szegedy, "Batch Normalization", ICML 2015.

    Attributes:
        slope: Slope of the leaky ReLU for negative inputs. 1 disables the activation.
    """

    slope: float = 1.0

    @nn.compact
    def __call__(self, x: Array, dropout_mask: Array | None = None, *, train: bool) -> Array:
        """Normalizes and activates `x`.

        Args:
            x: Shape (N, ..., channels).
            dropout_mask: Booleans (N, channels), True for the channels to keep, or None.
            train: If True, uses the batch statistics and updates their moving averages in the
                "batch_stats" collection. If False, uses the moving averages.

        Returns:
            An array with the shape and dtype of `x`.
        """
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        variance = self.variable("batch_stats", "variance", jnp.ones, shape)
        if not train:
            return _apply_batch_norm(
                self.slope, x, scale, bias, mean.value, variance.value, dropout_mask
            )
        batch_moments = _compute_moments(lax.stop_gradient(x), _get_batch_axes(x))
        moments = [moment.ravel() for moment in batch_moments]
        for moving_average, moment in zip((mean, variance), moments, strict=True):
            moving_average.value = MOMENTUM * moving_average.value + (1 - MOMENTUM) * moment
        return _apply_training_batch_norm(self.slope, x, scale, bias, *moments, dropout_mask)


def _get_batch_axes(x: Array) -> tuple[int, ...]:
    return tuple(range(x.ndim - 1))


def _apply_affine(x: Array, scale: Array, bias: Array, mean: Array, inverse_std: Array) -> Array:
    centered = x - broadcast_channels(mean, x)
    return centered * broadcast_channels(scale * inverse_std, x) + broadcast_channels(bias, x)


def _apply_batch_norm(
    slope: float,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    dropout_mask: Array | None,
) -> Array:
    y = _apply_affine(x, scale, bias, mean, lax.rsqrt(variance + EPSILON))
    return apply_activation(y, slope, dropout_mask).astype(x.dtype)


_apply_training_batch_norm = jax.custom_vjp(_apply_batch_norm, nondiff_argnums=(0,))


def _compute_batch_norm_vjp(
    slope: float, residuals: tuple[Array, ...], cotangent: Array
) -> tuple[Array | None, ...]:
    """Computes the closed-form VJP, including the paths through the batch mean and variance.

    Let r = (variance + EPSILON)^(-1/2), x_hat = (x - mean) r, g the cotangent of the activation's
    input, and E the mean over the M elements of a channel (Ioffe and Szegedy 2015, section 3):

        dL/dx     = scale r (g - E[g] - x_hat E[g x_hat])
        dL/dscale = M E[g x_hat]
        dL/dbias  = M E[g]

    E[g x_hat] is computed as r (E[g x] - mean E[g]).
    """
    x, scale, bias, mean, variance, dropout_mask = residuals
    element_count, inverse_std = x.size // x.shape[-1], lax.rsqrt(variance + EPSILON)
    gain = scale * inverse_std

    def backpropagate_activation(
        x: Array, cotangent: Array, dropout_mask: Array | None, gain: Array, threshold: Array
    ) -> Array:
        is_positive = x * broadcast_channels(gain, x) > broadcast_channels(threshold, x)
        return drop_channels(cotangent * jnp.where(is_positive, np.float32(1), slope), dropout_mask)

    # Both passes over x recompute g. The barriers stop XLA from storing it instead.
    inputs = lax.optimization_barrier((x, cotangent, dropout_mask, gain, mean * gain - bias))
    gradient = backpropagate_activation(*inputs)
    means = _compute_means_jointly(gradient, gradient * inputs[0], _get_batch_axes(x))
    mean_gradient, mean_product = (value.ravel() for value in means)
    projection = (mean_product - mean * mean_gradient) * inverse_std
    inputs = lax.optimization_barrier(inputs)
    centered = inputs[0] - broadcast_channels(mean, x)
    dx = backpropagate_activation(*inputs) - broadcast_channels(mean_gradient, x)
    dx = dx - centered * broadcast_channels(projection * inverse_std, x)
    dx = (dx * broadcast_channels(gain, x)).astype(x.dtype)
    return dx, projection * element_count, mean_gradient * element_count, None, None, None


_apply_training_batch_norm.defvjp(
    lambda slope, *args: (_apply_batch_norm(slope, *args), args), _compute_batch_norm_vjp
)
