"""Sums of a kernel over n points on the sphere, in O(n) time.

A kernel of the cosine is diagonal in spherical harmonics, so

    field(y) = sum_j k(y . y_j) = sum_lm k_l Y_lm(y) sum_j conj(Y_lm(y_j)).

Each Y_lm is replaced by the cubic spline that interpolates it on a latitude-longitude grid. The sum
over j then scatters the points onto the grid. The sum over l and m is an FFT in longitude and a
matrix product in latitude. The field and its gradient are evaluated from the spline. Only k_l
depends on the kernel.

The hemispheres are stored as mirror images, each with rows counted from its own pole.

Reference:
    Essmann et al. 1995, "A smooth particle mesh Ewald method", adapted here to the sphere.
"""

import math
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.fft import next_fast_len
from scipy.ndimage import spline_filter1d

from ana_jax import backend

# The four cubic B-splines that overlap a cell: a row each, by powers of the offset in the cell.
_B_SPLINES = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]], np.float32) / 6
_FILTER_PADDING = 13  # Rows. The spline filter's boundary error decays by a factor of 0.27 per row.


class HarmonicBasis(NamedTuple):
    """Spline coefficients in latitude of the spherical harmonics of degree l < L.

    Order m has only L - m degrees, so orders m and L - 1 - m share a block, to avoid padding. Each
    block is split by the parity of l + m, which is the harmonic's parity about the equator.
    """

    coefficients: Array  # (L / 2 blocks, 2 parities, L / 2 + 1 slots, rows of a hemisphere)
    degrees: Array  # (blocks, parities, slots)
    is_second_order: Array  # (blocks, parities, slots): whether the slot's order is L - 1 - m

    @property
    def degree_count(self) -> int:
        """L."""
        return 2 * len(self.coefficients)


class SplineField(NamedTuple):
    """A function on the sphere, as spline coefficients relative to that of each hemisphere's pole.

    Near a pole, the derivative in longitude depends on very small differences along a row. They
    would be lost to float32 rounding if the row also contained their common offset.
    """

    grid: Array  # (2 hemispheres * rows, columns + 3)
    pole_offsets: Array  # (2,)


def build_harmonic_basis(min_degree_count: float, min_row_count: float) -> HarmonicBasis:
    """Tabulates the harmonics of at least `min_degree_count` degrees.

    The grid has at least `min_row_count` cells from pole to pole.
    """
    block_count = math.ceil(min_degree_count / 2)
    cell_count = next_fast_len(math.ceil(min_row_count / 2), real=True)  # From pole to equator.
    spacing, degree_count = np.pi / 2 / cell_count, 2 * block_count
    # Rows extend past the pole and the equator. The signed sine continues each harmonic there.
    theta = spacing * np.arange(-1 - _FILTER_PADDING, cell_count + 2 + _FILTER_PADDING)
    orders = np.arange(degree_count)
    # The frequency response of the spline filter in longitude.
    gains = math.sqrt(4 * cell_count) * 3 / (2 + np.cos(orders * spacing))

    coefficients = np.zeros((block_count, 2, block_count + 1, cell_count + 3), np.float32)
    degrees = np.zeros(coefficients.shape[:3], np.int32)
    is_second_order = np.zeros(coefficients.shape[:3], bool)
    # Normalized associated Legendre functions of all orders at once, by recurrence from l = m.
    ratios = np.sqrt(1 + 0.5 / np.maximum(orders, 1))[:, None] * np.sin(theta)
    ratios[0] = 1 / math.sqrt(4 * np.pi)
    current, previous = np.cumprod(ratios, axis=0), np.zeros_like(ratios)
    current[np.abs(current) < 1e-200] = 0  # These stay negligible, and subnormal numbers are slow.
    for offset in range(degree_count):  # l - m
        m = orders[: degree_count - offset]
        is_second = m >= block_count
        slots = np.where(is_second, block_count - offset // 2, offset // 2)
        index = np.minimum(m, degree_count - 1 - m), offset % 2, slots
        filtered = spline_filter1d(current, axis=1)[:, _FILTER_PADDING:-_FILTER_PADDING]
        coefficients[index] = gains[m, None] * filtered
        degrees[index], is_second_order[index] = m + offset, is_second
        next_m = m[:-1, None]
        lower, upper = (
            np.sqrt((n**2 - next_m**2) / (4 * n**2 - 1))
            for n in (next_m + offset, next_m + offset + 1)
        )
        following = (np.cos(theta) * current[:-1] - lower * previous[: len(next_m)]) / upper
        current, previous = following, current
    return HarmonicBasis(*jax.device_put((coefficients, degrees, is_second_order)))


def compute_kernel_field(y: Array, basis: HarmonicBasis, spectrum: Array) -> SplineField:
    """Computes the field sum_j k(., y_j), minus its mean over the sphere.

    The mean, n k_0 / 4 pi, has no gradient, and would reduce the float32 precision of the rest.

    Args:
        y: (n, 3) unit vectors.
        basis: The harmonics of degree l < L.
        spectrum: (L,) eigenvalues k_l of the kernel.

    Returns:
        The field, for `interpolate_field`.
    """
    chex.assert_shape(y, (None, 3))
    chex.assert_shape(spectrum, (basis.degree_count,))
    block_count, _, _, row_count = basis.coefficients.shape
    degree_count, column_count = basis.degree_count, 4 * (row_count - 3)
    corners, row_offsets, column_offsets = _locate_on_grid(y, row_count - 3)
    patches = _evaluate_cubic(_B_SPLINES.T[:, None, :, None], row_offsets[:, None, None])
    patches *= _evaluate_cubic(_B_SPLINES.T[:, None, None, :], column_offsets[:, None, None])
    dimension_numbers = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
    density = jnp.zeros((2 * row_count, column_count + 3), y.dtype)
    density = lax.scatter_add(density, corners, patches, dimension_numbers)
    density = density[:, :column_count].at[:, :3].add(density[:, column_count:])

    modes = jnp.fft.rfft(density)[:, :degree_count].T.reshape(degree_count, 2, row_count)
    modes = _apply_parity_transform(jnp.stack([modes.real, modes.imag], axis=2))
    modes = jnp.concatenate([modes[:block_count], modes[block_count:][::-1]], axis=2)
    is_second_mode = jnp.array([0, 0, 1, 1], bool)[None, None, :, None]
    has_same_order = basis.is_second_order[:, :, None, :] == is_second_mode
    gains = has_same_order * spectrum.at[0].set(0)[basis.degrees][:, :, None, :]

    def filter_block(block: list[Array]) -> Array:
        """Applies the forward and inverse transforms while the coefficients are in the cache."""
        coefficients, block_gains, block_modes = block
        transformed = jnp.matmul(block_modes, coefficients.T, precision="highest")
        return jnp.matmul(block_gains * transformed, coefficients, precision="highest")

    blocks = [lax.collapse(array, 0, 2) for array in (basis.coefficients, gains, modes)]
    # On an accelerator, a loop would launch several kernels for each block.
    modes = lax.map(filter_block, blocks, batch_size=None if backend.is_cpu() else 2 * block_count)
    modes = modes.reshape(block_count, 2, 4, row_count)
    modes = _apply_parity_transform(jnp.concatenate([modes[:, :, :2], modes[::-1, :, 2:]]))
    pole_offsets = modes[0, :, 0, 1]  # The real part of order 0. Row 0 is past the pole.
    modes = modes.at[0, :, 0].subtract(pole_offsets[:, None])
    modes = lax.complex(modes[:, :, 0], modes[:, :, 1]).reshape(degree_count, 2 * row_count)
    grid = jnp.fft.irfft(modes.T, column_count)
    return SplineField(jnp.concatenate([grid, grid[:, :3]], axis=1), pole_offsets / column_count)


def interpolate_field(field: SplineField, y: Array) -> tuple[Array, Array]:
    """Evaluates `field` at the (n, 3) unit vectors `y`.

    Returns:
        The (n,) values, and the (n, 3) gradients, which are tangent to the sphere.
    """
    chex.assert_shape(y, (None, 3))
    cell_count = len(field.grid) // 2 - 3
    corners, t, s = _locate_on_grid(y, cell_count)
    dimension_numbers = lax.GatherDimensionNumbers((1, 2), (), (0, 1))
    patches = lax.gather(field.grid, corners, dimension_numbers, (4, 4)).reshape(-1, 16)
    # In each patch, polynomials[i, j] is the coefficient of t^i s^j.
    to_power_basis = np.kron(_B_SPLINES, _B_SPLINES).T
    polynomials = jnp.matmul(to_power_basis, patches.T, precision="highest").reshape(4, 4, -1)
    values = [_evaluate_cubic(row, s) for row in polynomials]
    derivatives = [_evaluate_cubic_derivative(row, s) for row in polynomials]
    # The derivative in longitude is divided by sin(theta). At a pole, the t^0 term does not depend
    # on the longitude. Zeroing its derivative gives the true limit instead of rounding error / 0.
    derivatives[0] = jnp.where(corners[:, 0] % (cell_count + 3) == 0, 0, derivatives[0])
    x0, x1, sine = _project_to_equatorial_plane(y)
    polar = _evaluate_cubic_derivative(values, t) / sine
    azimuthal = _evaluate_cubic(derivatives, t) / sine / sine
    z = y[:, 2]
    radial, axial = polar * jnp.abs(z), polar * sine * jnp.where(z < 0, sine, -sine)
    gradients = jnp.stack([radial * x0 - azimuthal * x1, radial * x1 + azimuthal * x0, axial], 1)
    pole_offsets = jnp.where(z < 0, field.pole_offsets[1], field.pole_offsets[0])
    return pole_offsets + _evaluate_cubic(values, t), gradients * (2 * cell_count / np.pi)


def _project_to_equatorial_plane(y: Array) -> tuple[Array, Array, Array]:
    """Returns the first two coordinates and sin(theta). A pole is perturbed to have a longitude."""
    x0, x1 = y[:, 0], y[:, 1]
    x0 = jnp.where(jnp.abs(x0) + jnp.abs(x1) < 1e-12, 1e-12, x0)
    return x0, x1, jnp.sqrt(x0 * x0 + x1 * x1)


def _locate_on_grid(y: Array, cell_count: int) -> tuple[Array, Array, Array]:
    """Returns the (n, 2) first indices of each point's 4 x 4 patch, and its offsets in its cell."""
    x0, x1, sine = _project_to_equatorial_plane(y)
    polar = jnp.arctan2(sine, jnp.abs(y[:, 2])) * (2 * cell_count / np.pi)
    azimuth = jnp.arctan2(x1, x0) * (2 * cell_count / np.pi)
    row, column = jnp.minimum(jnp.floor(polar), cell_count - 1), jnp.floor(azimuth)
    corners = [row + (y[:, 2] < 0) * (cell_count + 3), column + (column < 0) * 4 * cell_count]
    return jnp.stack(corners, 1).astype(jnp.int32), polar - row, azimuth - column


def _evaluate_cubic(coefficients: Any, t: Array) -> Array:
    return coefficients[0] + t * (coefficients[1] + t * (coefficients[2] + t * coefficients[3]))


def _evaluate_cubic_derivative(coefficients: Any, t: Array) -> Array:
    return coefficients[1] + t * (2 * coefficients[2] + t * 3 * coefficients[3])


def _apply_parity_transform(pair: Array) -> Array:
    """Converts between (north, south) and (even, odd) on axis 1, up to a factor of 2."""
    return jnp.stack([pair[:, 0] + pair[:, 1], pair[:, 0] - pair[:, 1]], axis=1)
