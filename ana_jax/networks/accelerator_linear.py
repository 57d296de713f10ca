"""Accelerator implementations of the convolutions in `linear`, which documents their arguments.

A convolution, its transpose and its kernel gradient are each other's derivatives. Custom VJP rules
declare this, so that every order of differentiation uses cuDNN's three standard operations on one
kernel layout. JAX's default rules reverse the kernel and dilate the feature map.

Tensor cores require channel counts that are multiples of 8, and images have 1 or 3 channels. So a
layer that reads or writes the image moves each 2x2 block of pixels into the channel axis
(space-to-depth), and applies a 2x2 convolution with stride 1.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

MIN_DIRECT_CHANNELS = 8  # Layers with fewer image-side channels use space-to-depth.
_CHANNEL_MULTIPLE = 8


def convolve_down(x: Array, kernel: Array) -> Array:
    """Computes `linear.convolve_down`: (N, 2S, 2S, C) and (4, 4, C, O) to (N, S, S, O)."""
    if kernel.shape[2] >= MIN_DIRECT_CHANNELS:
        return _apply_convolution(2, x, kernel)
    return _apply_convolution(1, _pack_pixel_blocks(x), _pack_kernel_blocks(kernel))


def convolve_up(y: Array, kernel: Array) -> Array:
    """Computes `linear.convolve_up`: (N, S, S, O) and (4, 4, C, O) to (N, 2S, 2S, C)."""
    if kernel.shape[2] >= MIN_DIRECT_CHANNELS:
        return _apply_transposed_convolution(2, y, kernel)
    shape = len(y), 2 * y.shape[1], 2 * y.shape[2], kernel.shape[2]
    blocks = _apply_transposed_convolution(1, y, _pack_kernel_blocks(kernel))
    return apply_transpose(_pack_pixel_blocks, shape, blocks)


def apply_transpose(function: Callable[[Array], Array], shape: tuple[int, ...], y: Array) -> Array:
    """Applies the transpose of a linear function.

    Args:
        function: A linear function of one array.
        shape: The input shape of `function`.
        y: An array with the output shape of `function`.

    Returns:
        An array with shape `shape` and the dtype of `y`.
    """
    return jax.linear_transpose(function, jax.ShapeDtypeStruct(shape, y.dtype))(y)[0]


def _pad_channels(x: Array, axis: int) -> Array:
    padding = [(0, 0)] * x.ndim
    padding[axis] = 0, -x.shape[axis] % _CHANNEL_MULTIPLE
    return jnp.pad(x, padding)


def _pack_pixel_blocks(x: Array) -> Array:
    """Pads (N, 2S, 2S, C) by one pixel, and packs 2x2 blocks: (N, S + 1, S + 1, 4C or more)."""
    batch_size, side, _, channel_count = x.shape
    x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    x = x.reshape(batch_size, side // 2 + 1, 2, side // 2 + 1, 2, channel_count).swapaxes(2, 3)
    return _pad_channels(x.reshape(*x.shape[:3], -1), 3)


def _pack_kernel_blocks(kernel: Array) -> Array:
    """Rearranges (4, 4, C, O) to match `_pack_pixel_blocks`: (2, 2, 4C or more, O)."""
    taps = kernel.reshape(2, 2, 2, 2, *kernel.shape[2:]).swapaxes(1, 2)
    return _pad_channels(taps.reshape(2, 2, -1, kernel.shape[3]), 2)


def _run_xla_convolution(stride: int, x: Array, kernel: Array) -> Array:
    """Convolves with a 4x4 kernel and padding 1 at stride 2, or an unpadded 2x2 at stride 1."""
    padding, layout = [(stride - 1, stride - 1)] * 2, ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


_apply_convolution = jax.custom_vjp(_run_xla_convolution, nondiff_argnums=(0,))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _apply_transposed_convolution(stride: int, y: Array, kernel: Array) -> Array:
    side = 2 * y.shape[1] if stride == 2 else y.shape[1] + 1
    shape = len(y), side, side, kernel.shape[2]
    return apply_transpose(lambda x: _run_xla_convolution(stride, x, kernel), shape, y)


def _compute_kernel_gradient(stride: int, x: Array, y: Array) -> Array:
    shape = 2 * stride, 2 * stride, x.shape[3], y.shape[3]
    return apply_transpose(lambda kernel: _run_xla_convolution(stride, x, kernel), shape, y)


_apply_convolution.defvjp(
    lambda stride, x, kernel: (_apply_convolution(stride, x, kernel), (x, kernel)),
    lambda stride, residuals, cotangent: (
        _apply_transposed_convolution(stride, cotangent, residuals[1]),
        _compute_kernel_gradient(stride, residuals[0], cotangent),
    ),
)
_apply_transposed_convolution.defvjp(
    lambda stride, y, kernel: (_apply_transposed_convolution(stride, y, kernel), (y, kernel)),
    lambda stride, residuals, cotangent: (
        _apply_convolution(stride, cotangent, residuals[1]),
        _compute_kernel_gradient(stride, cotangent, residuals[0]),
    ),
)
