"""White shapes on black, after dSprites (Matthey et al. 2017).

The three shapes have equal areas and rotate about their centroids, so the total brightness gives
the scale and the center of mass gives the position. The orientation spans only 90 degrees: a
rectangle and an ellipse have a period of 180, so this keeps the ends of the range furthest apart.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from ana_jax.data.synthetic.base import (
    SyntheticDataset,
    compute_pixel_centers,
    quantize_to_uint8,
    render_in_batches,
)

# Each shape is a signed distance, negative inside, to an outline of area pi around the origin.


def _compute_rectangle_distance(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.maximum(jnp.abs(x) - 1.1, jnp.abs(y) - math.pi / 4.4)


def _compute_ellipse_distance(x: jax.Array, y: jax.Array) -> jax.Array:
    """Takes one Newton step toward the outline, which is accurate enough within a pixel of it."""
    semi_major_axis = 1.4
    level = jnp.sqrt((x / semi_major_axis) ** 2 + (y * semi_major_axis) ** 2 + 1e-8)
    slope = jnp.sqrt((x / semi_major_axis**2) ** 2 + (y * semi_major_axis**2) ** 2 + 1e-8) / level
    return (level - 1) / slope


def _compute_heart_distance(x: jax.Array, y: jax.Array) -> jax.Array:
    """Returns the distance to a square rotated by 45 degrees, with half discs on its top sides."""
    radius = math.sqrt(math.pi / (4 + math.pi))
    x, y = jnp.abs(x), y + 0.443 * radius
    along, across = (y + x) / math.sqrt(2), (y - x) / math.sqrt(2)
    return jnp.sqrt(jnp.maximum(along - radius, 0) ** 2 + across**2) - radius


def _render_sprite(normalized_factors: jax.Array, size: int) -> jax.Array:
    shape, scale, orientation, column, row = normalized_factors
    radius = 0.19 * (1 + scale)
    angle = (orientation - 0.5) * math.pi / 2
    x, y = compute_pixel_centers(size)
    x, y = (x - 0.88 * (column - 0.5)) / radius, (y + 0.88 * (row - 0.5)) / radius
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    x, y = cos * x + sin * y, cos * y - sin * x
    distance = jnp.where(
        shape < 0.25,
        _compute_rectangle_distance(x, y),
        jnp.where(shape < 0.75, _compute_ellipse_distance(x, y), _compute_heart_distance(x, y)),
    )
    return quantize_to_uint8(0.5 - distance * radius * size / 2)  # The pixel's coverage.


@functools.partial(jax.jit, static_argnames="size")
def _render_batch(normalized_factors: jax.Array, size: int) -> jax.Array:
    return jax.vmap(lambda row: _render_sprite(row, size))(normalized_factors)


def _render_sprites(normalized_factors: np.ndarray, size: int) -> np.ndarray:
    return render_in_batches(
        functools.partial(_render_batch, size=size), normalized_factors, (size, size, 1)
    )


SPRITES = SyntheticDataset(
    factor_names=("shape", "scale", "orientation", "x", "y"),
    factor_sizes=(3, 6, 15, 20, 20),
    channels=1,
    version=1,
    render_normalized=_render_sprites,
)
