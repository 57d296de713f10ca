"""One object on a floor between two walls, lit by the sun, after Shapes3D (Burgess and Kim 2018).

An image is linear in the colors of its surfaces. So each of the 480 geometries (scale, shape,
viewpoint) is ray-cast once, which gives each surface's contribution to each pixel, and is then
shaded with each requested one of the 1,000 hue combinations.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ana_jax.data.synthetic.base import (
    SyntheticDataset,
    compute_pixel_centers,
    quantize_to_uint8,
    render_in_batches,
)

Vector = tuple[jax.Array, ...]  # x, y (up), z as separate arrays: XLA is slow on an axis of 3.
SignedDistanceFunction = Callable[[Vector], jax.Array]  # Negative inside the object.

_SUN_DIRECTION = (0.20, 0.75, 0.63)  # unit vector
_SKY_COLOR = (0.62, 0.78, 0.92)  # linear RGB
_WALL_DISTANCE, _WALL_HEIGHT = 4.0, 2.7


def _compute_dot(a: Vector, b: Sequence[ArrayLike]) -> jax.Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _advance_point(origin: Vector, direction: Sequence[ArrayLike], t: jax.Array) -> Vector:
    return tuple(o + t * d for o, d in zip(origin, direction, strict=True))


def _normalize_vector(a: Vector) -> Vector:
    inverse_norm = jax.lax.rsqrt(_compute_dot(a, a) + 1e-12)
    return tuple(component * inverse_norm for component in a)


def _intersect_rounded(*faces: jax.Array) -> jax.Array:
    """Returns the signed distance to the intersection of `faces`, with rounded edges."""
    radius = 0.12
    outside = sum(jnp.maximum(face + radius, 0) ** 2 for face in faces)
    inside = jnp.minimum(functools.reduce(jnp.maximum, faces) + radius, 0)
    return jnp.sqrt(outside + 1e-12) + inside - radius


# The signed distance functions of a cube, a cylinder, a sphere and a cone: at scale 1, on the floor
# at the origin.
_SHAPE_SDFS = (
    lambda x, y, z: _intersect_rounded(abs(x) - 0.8, abs(y - 0.8) - 0.8, abs(z) - 0.8),
    lambda x, y, z: _intersect_rounded(jnp.sqrt(x * x + z * z) - 0.8, abs(y - 0.95) - 0.95),
    lambda x, y, z: jnp.sqrt(x * x + (y - 1) ** 2 + z * z) - 1,
    lambda x, y, z: _intersect_rounded(0.89 * jnp.sqrt(x * x + z * z) + 0.456 * y - 1.05, -y),
)


def _generate_camera_rays(viewpoint: jax.Array, size: int) -> tuple[Vector, Vector]:
    """Returns the camera position, on a 60-degree arc, and a unit ray direction for each pixel."""
    azimuth, tilt = math.radians(15) + math.radians(60) * viewpoint, math.radians(16)
    right, up = compute_pixel_centers(size)
    right, up = 0.36 * right, 0.36 * up
    vertical, forward = up * math.cos(tilt) - math.sin(tilt), up * math.sin(tilt) + math.cos(tilt)
    sin, cos = jnp.sin(azimuth), jnp.cos(azimuth)
    camera = (6.0 * sin, jnp.float32(2.72), 6.0 * cos)
    return camera, _normalize_vector(
        (right * cos - forward * sin, vertical, -right * sin - forward * cos)
    )


def _trace_rays(
    sdf: SignedDistanceFunction, camera: Vector, ray: Vector
) -> tuple[jax.Array, Vector]:
    """Returns whether each ray hits the object, and the normal, by sphere tracing (Hart 1996)."""
    t = jax.lax.fori_loop(
        0,
        32,
        lambda _, t: jnp.minimum(t + sdf(_advance_point(camera, ray, t)), 10.0),
        jnp.full_like(ray[0], 4.0),
    )
    point = _advance_point(camera, ray, t)
    return sdf(point) < 0.004, _normalize_vector(jax.grad(lambda p: sdf(p).sum())(point))


def _compute_soft_shadow(sdf: SignedDistanceFunction, point: Vector) -> jax.Array:
    """Returns the sun's visible fraction, from the shadow ray's least angle to the object."""

    def update_min_angle(step: jax.Array, angle: jax.Array) -> jax.Array:
        t = 0.05 + 0.012 * (step * step).astype(jnp.float32)
        return jnp.minimum(angle, sdf(_advance_point(point, _SUN_DIRECTION, t)) / t)

    angle = jax.lax.fori_loop(0, 18, update_min_angle, jnp.ones_like(point[0]))
    visibility = jnp.clip(0.5 + 3 * angle, 0, 1)
    return visibility * visibility * (3 - 2 * visibility)


def _compute_background_light(
    sdf: SignedDistanceFunction, camera: Vector, ray: Vector
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the light from the floor, the walls and the sky, including behind the object."""
    to_left, to_floor, to_right = (
        (origin + offset) / jnp.maximum(-direction, 1e-3)
        for origin, direction, offset in zip(
            camera, ray, (_WALL_DISTANCE, 0, _WALL_DISTANCE), strict=True
        )
    )
    to_wall = jnp.minimum(to_left, to_right)
    x, y, z = point = _advance_point(camera, ray, jnp.minimum(to_floor, to_wall))
    is_floor, is_sky = to_floor < to_wall, y > _WALL_HEIGHT
    # Ambient occlusion, near the object and near the edges between the floor and the walls.
    edge_distance = jnp.where(is_floor, jnp.minimum(x, z) + _WALL_DISTANCE, y)
    ambient = (1 - 0.75 * jnp.exp(-2.5 * sdf(point))) * (1 - 0.45 * jnp.exp(-1.5 * edge_distance))
    floor = 0.36 * ambient + 0.66 * _SUN_DIRECTION[1] * _compute_soft_shadow(sdf, point)
    wall = 0.36 * ambient + 0.66 * jnp.where(
        to_left < to_right, _SUN_DIRECTION[0], _SUN_DIRECTION[2]
    )
    return floor * is_floor, wall * ~(is_floor | is_sky), is_sky.astype(jnp.float32)


@functools.partial(jax.jit, static_argnames=("shape", "size"))
def _compute_light_maps(scale: jax.Array, shape: int, viewpoint: jax.Array, size: int) -> jax.Array:
    """Returns (5, size, size) light maps: floor, walls, sky, object diffuse, object specular."""
    radius = 0.68 + 0.56 * scale
    rays_per_side = max(2, math.ceil(96 / size))  # Supersampling of each pixel.

    def compute_distance(point: Vector) -> jax.Array:
        return radius * _SHAPE_SDFS[shape](*(component / radius for component in point))

    camera, ray = _generate_camera_rays(viewpoint, size * rays_per_side)
    is_hit, normal = _trace_rays(compute_distance, camera, ray)
    diffuse = 0.27 + 0.15 * normal[1] + 0.78 * jnp.maximum(_compute_dot(normal, _SUN_DIRECTION), 0)
    half_vector = _normalize_vector(tuple(s - r for s, r in zip(_SUN_DIRECTION, ray, strict=True)))
    rim = (1 + _compute_dot(normal, ray)) ** 4  # Separates the object from a wall of the same hue.
    specular = 0.45 * jnp.maximum(_compute_dot(normal, half_vector), 0) ** 32 + 0.15 * rim
    background = _compute_background_light(compute_distance, camera, ray)
    light_maps = jnp.stack(
        [*(part * ~is_hit for part in background), diffuse * is_hit, specular * is_hit]
    )
    return light_maps.reshape(5, size, rays_per_side, size, rays_per_side).mean((2, 4))


def _convert_hue_to_rgb(hue: jax.Array, saturation: float) -> jax.Array:
    """Maps (n,) hues in [0, 1] to (n, 3) linear RGB, from red to violet (270 degrees in HSV)."""
    sector = (jnp.array([[5.0, 3.0, 1.0]]) + 4.5 * hue[:, None]) % 6
    return (1 - saturation * jnp.clip(jnp.minimum(sector, 4 - sector), 0, 1)) ** 2


@jax.jit
def _shade_batch(light_maps: jax.Array, hues: jax.Array) -> jax.Array:
    """Shades one geometry's light maps with (n, 3) hues, for a display gamma of 2."""
    floor, wall, sky, diffuse, specular = jnp.repeat(light_maps.reshape(5, 1, -1), 3, axis=2)

    def tile_color(color: jax.Array) -> jax.Array:
        return jnp.tile(color, (1, light_maps[0].size))

    linear = (
        floor * tile_color(_convert_hue_to_rgb(hues[:, 0], 0.62))
        + wall * tile_color(_convert_hue_to_rgb(hues[:, 1], 0.62))
        + diffuse * tile_color(_convert_hue_to_rgb(hues[:, 2], 0.88))
        + sky * tile_color(jnp.array([_SKY_COLOR]))
        + specular
    )
    return quantize_to_uint8(jnp.sqrt(linear))


def _render_scenes(normalized_factors: np.ndarray, size: int) -> np.ndarray:
    images = np.empty((len(normalized_factors), size, size, 3), np.uint8)
    geometries, geometry_indices = np.unique(normalized_factors[:, 3:], axis=0, return_inverse=True)
    for index, (scale, shape, viewpoint) in enumerate(geometries):
        light_maps = _compute_light_maps(
            scale, round(shape * (len(_SHAPE_SDFS) - 1)), viewpoint, size
        )
        rows = np.flatnonzero(geometry_indices == index)
        images[rows] = render_in_batches(
            functools.partial(_shade_batch, light_maps),
            normalized_factors[rows, :3],
            (size, size, 3),
        )
    return images


SCENES = SyntheticDataset(
    factor_names=("floor_hue", "wall_hue", "object_hue", "scale", "shape", "viewpoint"),
    factor_sizes=(10, 10, 10, 8, 4, 15),
    channels=3,
    version=1,
    render_normalized=_render_scenes,
)
