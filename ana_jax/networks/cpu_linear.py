"""CPU implementations of the linear maps in `linear`, which documents their arguments.

On a CPU, XLA's convolutions reach one to two thirds of the throughput of its matrix products. This
module rewrites them as matrix products, and uses Winograd's minimal filtering to remove up to two
thirds of the multiplications:

* A polyphase decomposition (by the parity of row and column) turns a 4x4 stride-2 convolution of C
  channels into a 2x2 stride-1 convolution of 4C channels.
* Let m be the tile size, d_c an (m + 1) x (m + 1) patch of input channel c, and k_co the 2x2 kernel
  from c to output channel o. With * the elementwise product, the m x m output tile is

      Y_o = A [sum_c (G k_co G^T) * (B d_c B^T)] A^T

  This takes (m + 1)^2 multiplications per pair of channels instead of 4 m^2. The sum over c is one
  matrix product for each of the (m + 1)^2 positions. `_build_winograd_matrices` defines A, G and B.

Every function is linear in each array argument, and differentiable to any order in reverse mode,
as the gradient penalty requires.

Reference:
    Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. This is their
    F(m x m, 2 x 2), with A and B transposed.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

# The finite points; infinity is always added. More than seven would lose float32 accuracy.
_INTERPOLATION_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])


def run_unfused(function: Callable[[Array], Array], x: Array) -> Array:
    """Computes `function(x)` in a separate kernel.

    XLA does not vectorize a function that it fuses with a gather or with an axis of length 3.
    """
    return set_xla_metadata(jax.jit(function)(x), inlineable="false")


def matmul(x: Array, weights: Array) -> Array:
    """Computes `x @ weights`, with gradients that use XLA's fast CPU kernel."""
    return _multiply_matrices(x, weights)


def convolve_down(x: Array, kernel: Array) -> Array:
    """Computes `linear.convolve_down` in float32, one output tile per input patch.

        Y_o = A [sum_c (G k_co G^T) * (B d_c B^T)] A^T

    Args:
        x: Shape (N, 2S, 2S, C).
        kernel: Shape (4, 4, C, O).

    Returns:
        Shape (N, S, S, O), with the dtype of `x`.
    """
    batch_size, side = len(x), x.shape[1] // 2
    tile_size = select_tile_size(batch_size, side, *kernel.shape[2:])
    patches = _extract_patches(x.astype(jnp.float32), tile_size, x.shape)
    if tile_size == 1:
        tiles = _multiply_matrices(patches, _flatten_kernel(kernel))
    else:
        output_transform, kernel_transform, _ = _build_winograd_matrices(tile_size)
        weights = _apply_winograd_transform(kernel_transform, _split_kernel_phases(kernel))
        tiles = _apply_winograd_transform(output_transform, _multiply_matrices(patches, weights))
    return _merge_tiles(tiles, tile_size, batch_size, side).astype(x.dtype)


def convolve_up(y: Array, kernel: Array) -> Array:
    """Computes `linear.convolve_up` in float32, by transposing each factor of `convolve_down`.

        d_c = B^T [sum_o (G k_co G^T) * (A^T Y_o A)] B

    The patches d_c are summed where they overlap.

    Args:
        y: Shape (N, S, S, O).
        kernel: Shape (4, 4, C, O).

    Returns:
        Shape (N, 2S, 2S, C), with the dtype of `y`.
    """
    batch_size, side = y.shape[:2]
    tile_size = select_tile_size(batch_size, side, *kernel.shape[2:])
    tiles = _split_tiles(y.astype(jnp.float32), tile_size)
    if tile_size == 1:
        patches = _multiply_matrices(tiles, _flatten_kernel(kernel), True)
    else:
        output_transform, kernel_transform, _ = _build_winograd_matrices(tile_size)
        patches = _multiply_matrices(
            _apply_winograd_transform(output_transform.T, tiles),
            _apply_winograd_transform(kernel_transform, _split_kernel_phases(kernel).mT),
        )
    output_shape = batch_size, 2 * side, 2 * side, kernel.shape[2]
    return _accumulate_patches(patches, tile_size, output_shape).astype(y.dtype)


def select_tile_size(
    batch_size: int, output_side: int, input_channels: int, output_channels: int
) -> int:
    """Selects the Winograd tile size m with the lowest estimated cost.

    The cost is the number of multiplications, plus the measured cost of the memory traffic for each
    element of a transformed kernel or feature map. Tiles larger than 2 have more rounding error
    than a direct convolution, so they are excluded when the matmul precision is "highest".

    Args:
        batch_size: N, in the shapes of `convolve_down`.
        output_side: S.
        input_channels: C.
        output_channels: O.

    Returns:
        A tile size from 1 to 7. Size 1 means a product of untransformed patches (im2col).
    """

    def estimate_cost(tile_size: int) -> int:
        row_count = batch_size * _count_tiles(output_side, tile_size) ** 2
        if tile_size == 1:
            return 16 * input_channels * (output_channels * (row_count + 10) + 25 * row_count)
        kernel_elements = 4 * input_channels * output_channels
        map_elements = row_count * (4 * input_channels + output_channels)
        return (tile_size + 1) ** 2 * (kernel_elements * (row_count + 60) + 60 * map_elements)

    is_highest_precision = jax.default_matmul_precision.value == "highest"
    max_tile_size = 2 if is_highest_precision else len(_INTERPOLATION_POINTS)
    return min(range(1, max_tile_size + 1), key=estimate_cost)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _multiply_matrices(lhs: Array, rhs: Array, transpose_rhs: bool = False) -> Array:
    """Computes an optionally batched product, with gradients that use XLA's fast CPU kernel."""
    return lhs @ (rhs.mT if transpose_rhs else rhs)


def _compute_product_vjp(
    transpose_rhs: bool, residuals: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    lhs, rhs = residuals
    lhs_gradient = _multiply_matrices(cotangent, rhs, not transpose_rhs)
    if transpose_rhs:
        return lhs_gradient, _multiply_transposed_lhs(cotangent, lhs)
    return lhs_gradient, _multiply_transposed_lhs(lhs, cotangent)


_multiply_matrices.defvjp(
    lambda lhs, rhs, transpose_rhs: (_multiply_matrices(lhs, rhs, transpose_rhs), (lhs, rhs)),
    _compute_product_vjp,
)


def _multiply_transposed_lhs(lhs: Array, rhs: Array) -> Array:
    """Computes lhs^T @ rhs.

    The fast kernel does not accept a transposed left operand. So this copies either `lhs`, or `rhs`
    and the result, whichever is smaller. Barriers stop XLA from folding a copy into the product.
    """
    result_size = lhs.size // lhs.shape[-2] * rhs.shape[-1]
    if lhs.size <= rhs.size + result_size:
        return _multiply_matrices(lax.optimization_barrier(lhs.mT), rhs)
    return lax.optimization_barrier(_multiply_matrices(lax.optimization_barrier(rhs.mT), lhs)).mT


def _count_tiles(side: int, tile_size: int) -> int:
    return -(-side // tile_size)


@functools.cache
def _build_winograd_matrices(tile_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the Toom-Cook output, kernel and input transforms (A, G, B) of a two-tap filter.

    With m = `tile_size`, let V_j be the (m + 1, j) Vandermonde matrix that evaluates a polynomial
    of j coefficients at m interpolation points and at infinity. Then

        A = V_m^T,  G = V_2,  B = (V_{m+1}^-1)^T
    """

    def build_vandermonde(coefficient_count: int) -> np.ndarray:
        rows = np.vander(_INTERPOLATION_POINTS[:tile_size], coefficient_count, increasing=True)
        return np.vstack([rows, np.eye(coefficient_count)[-1]])

    input_transform = np.linalg.inv(build_vandermonde(tile_size + 1)).T
    return build_vandermonde(tile_size).T, build_vandermonde(2), input_transform


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _apply_winograd_transform(matrix: np.ndarray, x: Array) -> Array:
    """Computes M X M^T for M = `matrix`. The leading axis of `x` is the flattened square X."""
    output_side, input_side = matrix.shape
    matrix = matrix.astype(np.float32)
    if input_side <= 5:
        y = jnp.matmul(np.kron(matrix, matrix), x.reshape(input_side**2, -1))
    else:
        y = jnp.matmul(matrix, x.reshape(input_side, -1)).reshape(output_side, input_side, -1)
        y = jnp.matmul(np.broadcast_to(matrix, (output_side, output_side, input_side)), y)
    return y.reshape(output_side**2, *x.shape[1:])


_apply_winograd_transform.defvjp(
    lambda matrix, x: (_apply_winograd_transform(matrix, x), None),
    lambda matrix, _, cotangent: (_apply_winograd_transform(matrix.T, cotangent),),
)


def _flatten_kernel(kernel: Array) -> Array:
    return kernel.astype(jnp.float32).reshape(-1, kernel.shape[-1])


def _split_kernel_phases(kernel: Array) -> Array:
    """Rearranges (4, 4, C, O) into 2x2 taps of four phases each: (4, 4C, O)."""
    taps = kernel.astype(jnp.float32).reshape(2, 2, 2, 2, *kernel.shape[2:]).swapaxes(1, 2)
    return taps.reshape(4, -1, kernel.shape[-1])


def _split_tiles(y: Array, tile_size: int) -> Array:
    """Splits (N, S, S, O) into zero-padded tiles: (m^2, tiles, O), or (tiles, O) for m = 1."""
    batch_size, side, _, channel_count = y.shape
    tiles_per_side = _count_tiles(side, tile_size)
    padding = tiles_per_side * tile_size - side
    y = jnp.pad(y, [(0, 0), (0, padding), (0, padding), (0, 0)])
    y = y.reshape(batch_size, tiles_per_side, tile_size, tiles_per_side, tile_size, channel_count)
    y = y.transpose(2, 4, 0, 1, 3, 5)
    if tile_size == 1:
        return y.reshape(-1, channel_count)
    return y.reshape(tile_size**2, -1, channel_count)


def _merge_tiles(tiles: Array, tile_size: int, batch_size: int, side: int) -> Array:
    """Inverts `_split_tiles`."""
    tiles_per_side = _count_tiles(side, tile_size)
    padded_side = tiles_per_side * tile_size
    y = tiles.reshape(tile_size, tile_size, batch_size, tiles_per_side, tiles_per_side, -1)
    y = y.transpose(2, 3, 0, 4, 1, 5)
    return y.reshape(batch_size, padded_side, padded_side, -1)[:, :side, :side]


@functools.cache
def _compute_pixel_indices(side: int, tile_size: int) -> np.ndarray:
    """Returns the flat pixel index of each patch element, or -1 for padding.

    The axes are (position in the patch, tile and phase), or (1, output pixel and tap) for m = 1.
    """
    offsets, tiles = range(tile_size + 1), range(_count_tiles(side // 2, tile_size))
    row_offset, column_offset, tile_row, tile_column, row_phase, column_phase = np.ix_(
        offsets, offsets, tiles, tiles, range(2), range(2)
    )
    row = 2 * (tile_row * tile_size + row_offset) + row_phase - 1
    column = 2 * (tile_column * tile_size + column_offset) + column_phase - 1
    in_bounds = (row >= 0) & (row < side) & (column >= 0) & (column < side)
    pixel_indices = np.where(in_bounds, row * side + column, -1).astype(np.int32)
    if tile_size == 1:
        return pixel_indices.transpose(2, 3, 0, 4, 1, 5).reshape(1, -1)
    return pixel_indices.reshape((tile_size + 1) ** 2, -1)


@functools.cache
def _compute_patch_indices(side: int, tile_size: int) -> np.ndarray:
    """Inverts `_compute_pixel_indices`: returns the flat patch elements that hold each pixel.

    The axes are (occurrence, pixel). Entries after a pixel's last occurrence are -1.
    """
    pixel_indices = _compute_pixel_indices(side, tile_size).ravel()
    sort_order = np.argsort(pixel_indices, kind="stable")[np.sum(pixel_indices < 0) :]
    sorted_pixels = pixel_indices[sort_order]
    occurrences = np.arange(len(sort_order)) - np.searchsorted(sorted_pixels, sorted_pixels)
    patch_indices = np.full((occurrences.max() + 1, side * side), -1, np.int32)
    patch_indices[occurrences, sorted_pixels] = sort_order
    return patch_indices


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _extract_patches(x: Array, tile_size: int, shape: tuple[int, ...]) -> Array:
    """Returns B d B^T for the overlapping patches d of `x`, shape ((m + 1)^2, tiles, 4C).

    For m = 1, returns the untransformed patches, shape (tiles, 16C). `shape` is `x.shape`.
    """
    batch_size, side, _, channel_count = shape
    pixel_indices = _compute_pixel_indices(side, tile_size)

    def gather_patches(x: Array) -> Array:
        pixels = x.reshape(batch_size, -1, channel_count)
        gathered = pixels.at[:, np.maximum(pixel_indices, 0)].get(mode="promise_in_bounds")
        patches = jnp.where((pixel_indices >= 0)[None, :, :, None], gathered, 0).swapaxes(0, 1)
        if tile_size == 1:
            return patches.reshape(-1, 16 * channel_count)
        _, _, input_transform = _build_winograd_matrices(tile_size)
        patches = patches.reshape(len(pixel_indices), -1, 4 * channel_count)
        return _apply_winograd_transform(input_transform, patches)

    def slice_patches(x: Array) -> Array:
        """Computes `gather_patches` for m = 1 with slices, which is faster for few channels."""
        output_side = side // 2
        padding = [(0, 0), (1, 1), (channel_count, channel_count)]
        x = jnp.pad(x.reshape(batch_size, side, -1), padding)
        x = x.reshape(batch_size, output_side + 1, 2, output_side + 1, 2 * channel_count)
        taps = [
            x[:, row : row + output_side, row_phase, column : column + output_side]
            for row, row_phase, column in np.ndindex(2, 2, 2)
        ]
        return jnp.concatenate(taps, -1).reshape(-1, 16 * channel_count)

    return run_unfused(slice_patches if tile_size == 1 and channel_count < 8 else gather_patches, x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _accumulate_patches(patches: Array, tile_size: int, shape: tuple[int, ...]) -> Array:
    """Transposes `_extract_patches` with gathers, because XLA's CPU scatter is single-threaded."""
    batch_size, side, _, channel_count = shape
    position_count, column_count = _compute_pixel_indices(side, tile_size).shape
    if tile_size > 1:
        _, _, input_transform = _build_winograd_matrices(tile_size)
        patches = _apply_winograd_transform(input_transform.T, patches)

    def sum_overlaps(patches: Array) -> Array:
        patches = patches.reshape(position_count, batch_size, column_count, channel_count)
        x = jnp.zeros((side * side, batch_size, channel_count), patches.dtype)
        for patch_indices in _compute_patch_indices(side, tile_size):
            positions, columns = np.divmod(np.maximum(patch_indices, 0), column_count)
            gathered = patches.at[positions, :, columns].get(mode="promise_in_bounds")
            x += jnp.where((patch_indices >= 0)[:, None, None], gathered, 0)
        return x.swapaxes(0, 1).reshape(shape)

    return run_unfused(sum_overlaps, patches)


_extract_patches.defvjp(
    lambda x, tile_size, shape: (_extract_patches(x, tile_size, shape), None),
    lambda tile_size, shape, _, cotangent: (_accumulate_patches(cotangent, tile_size, shape),),
)
_accumulate_patches.defvjp(
    lambda patches, tile_size, shape: (_accumulate_patches(patches, tile_size, shape), None),
    lambda tile_size, shape, _, cotangent: (_extract_patches(cotangent, tile_size, shape),),
)
