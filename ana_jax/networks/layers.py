"""Network layers. Each stores float32 parameters and computes in the dtype of its input."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from ana_jax.networks import linear

DROPOUT_RATE = 0.2


def _sample_xavier_normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Samples a (..., in, out) kernel from a normal with variance 2 / (fan_in + fan_out)."""
    fan_sum = math.prod(shape[:-2]) * (shape[-2] + shape[-1])
    samples = jax.random.normal(key, (math.prod(shape),))  # 1-D compiles much faster than 4-D.
    return samples.reshape(shape) * math.sqrt(2 / fan_sum)


def broadcast_channels(values: Array, x: Array) -> Array:
    """Reshapes per-channel `values` to (1, ..., 1, channels), with the rank of `x`."""
    return lax.broadcast_to_rank(values, x.ndim)


class AffineLayer(nn.Module):
    """Base class of layers with a Xavier-initialized kernel and an optional zero-initialized bias.

    Attributes:
        features: Number of output channels.
        use_bias: Whether to add a bias. It is redundant before a normalization that subtracts it.
    """

    features: int
    use_bias: bool = True

    def declare_kernel(self, x: Array, *shape: int) -> Array:
        """Declares the "kernel" parameter with `shape`, and returns it in the dtype of `x`."""
        return self.param("kernel", _sample_xavier_normal, shape).astype(x.dtype)

    def add_bias(self, y: Array) -> Array:
        """Adds the "bias" parameter along the last axis of `y`, if `use_bias` is set."""
        if not self.use_bias:
            return y
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return (y + broadcast_channels(bias, y)).astype(y.dtype)


class Dense(AffineLayer):
    """Maps (N, ...) to (N, features). On a feature map, it is a convolution of the same size."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.declare_kernel(x, *x.shape[1:], self.features).reshape(-1, self.features)
        return self.add_bias(linear.matmul(x.reshape(len(x), -1), kernel))


class RandomBiasDense(nn.Module):
    """Maps latents (N, in) to (N, features), with biases initialized from a standard normal.

    The random biases distribute the initial breakpoints of the next ReLU over each code's range.
    """

    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.he_normal(), (x.shape[1], self.features))
        bias = self.param("bias", nn.initializers.normal(1.0), (self.features,))
        return (linear.matmul(x, kernel.astype(x.dtype)) + bias[None]).astype(x.dtype)


class DenseToFeatureMap(AffineLayer):
    """Maps (N, in) to (N, side, side, features): a transposed convolution of a 1x1 input."""

    side: int = 4

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.declare_kernel(x, self.side, self.side, self.features, x.shape[1])
        y = linear.matmul(x, kernel.reshape(-1, x.shape[1]).T)
        return self.add_bias(y.reshape(len(x), self.side, self.side, self.features))


class StridedConv(AffineLayer):
    """Maps (N, 2S, 2S, in) to (N, S, S, features) by a 4x4 stride-2 convolution."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.declare_kernel(x, 4, 4, x.shape[-1], self.features)
        return self.add_bias(linear.convolve_down(x, kernel))


class StridedConvTranspose(AffineLayer):
    """Maps (N, S, S, in) to (N, 2S, 2S, features) by a 4x4 stride-2 transposed convolution."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.declare_kernel(x, 4, 4, self.features, x.shape[-1])
        return self.add_bias(linear.convolve_up(x, kernel))


def leaky_relu(x: Array, slope: float) -> Array:
    """Returns `x` where it is positive, and `slope * x` elsewhere."""
    return jnp.where(x > 0, x, slope * x)


def apply_activation(x: Array, slope: float, dropout_mask: Array | None = None) -> Array:
    """Applies a leaky ReLU, then channel dropout.

    Args:
        x: Shape (N, ..., channels).
        slope: Slope of the leaky ReLU for negative inputs.
        dropout_mask: Booleans (N, channels), True for the channels to keep. None disables dropout.

    Returns:
        An array with the shape of `x`.
    """
    return drop_channels(leaky_relu(x, slope), dropout_mask)


def drop_channels(x: Array, dropout_mask: Array | None) -> Array:
    """Zeros the channels where `dropout_mask` is False; divides the rest by 1 - DROPOUT_RATE."""
    if dropout_mask is None:
        return x
    spatial_axes = tuple(range(1, x.ndim - 1))
    return jnp.where(jnp.expand_dims(dropout_mask, spatial_axes), x * (1 / (1 - DROPOUT_RATE)), 0)
