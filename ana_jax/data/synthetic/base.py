"""A grid of factors with the function that renders its points, and helpers for renderers."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from ana_jax.errors import UserError

_MIN_PIXELS_PER_IMAGE = 32 * 32  # Caps the batch size: a larger batch would be mostly padding.
_PIXELS_PER_BATCH = 2**17


@dataclasses.dataclass(frozen=True)
class SyntheticDataset:
    """A dataset with a distinct image for every point of a grid of factors.

    Attributes:
        factor_names: The name of each factor.
        factor_sizes: The number of values of each factor.
        channels: 1 or 3.
        version: Incremented whenever the images change. Fingerprints include it.
        render_normalized: Maps (n, F) factors, scaled to [0, 1], and an image size to uint8 NHWC.
    """

    factor_names: tuple[str, ...]
    factor_sizes: tuple[int, ...]
    channels: int
    version: int
    render_normalized: Callable[[np.ndarray, int], np.ndarray] = dataclasses.field(repr=False)

    def render(self, factors: ArrayLike, image_size: int) -> np.ndarray:
        """Renders grid points. Rows share work, so one large call is faster than many small ones.

        Args:
            factors: (n, F) integer indices into the grid `factor_sizes`.
            image_size: The side length in pixels.

        Returns:
            A (n, image_size, image_size, channels) uint8 array.
        """
        factors, sizes = np.asarray(factors), np.array(self.factor_sizes)
        if (
            factors.shape[1:] != sizes.shape
            or factors.dtype.kind not in "iu"
            or ((factors < 0) | (factors >= sizes)).any()
        ):
            raise UserError(
                f"factors must be an (n, {len(sizes)}) integer array whose columns "
                f"{self.factor_names} are at least 0 and less than {self.factor_sizes}"
            )
        if image_size < 1:
            raise UserError(f"image_size must be at least 1, not {image_size}")
        if not len(factors):
            return np.empty((0, image_size, image_size, self.channels), np.uint8)
        return self.render_normalized((factors / (sizes - 1)).astype(np.float32), int(image_size))


def render_in_batches(
    render_batch: Callable[[np.ndarray], jax.Array],
    normalized_factors: np.ndarray,
    image_shape: tuple[int, int, int],
) -> np.ndarray:
    """Applies `render_batch` to padded batches of one size, so that it compiles only once."""
    image_count, pixel_count = len(normalized_factors), image_shape[0] * image_shape[1]
    batch_size = max(1, _PIXELS_PER_BATCH // max(pixel_count, _MIN_PIXELS_PER_IMAGE))
    padded = np.pad(normalized_factors, ((0, -image_count % batch_size), (0, 0)))
    images = np.empty((image_count, *image_shape), np.uint8)
    for start in range(0, image_count, batch_size):
        batch = np.asarray(render_batch(padded[start : start + batch_size]))
        images[start : start + batch_size] = batch[: image_count - start].reshape(-1, *image_shape)
    return images


def compute_pixel_centers(size: int) -> tuple[jax.Array, jax.Array]:
    """Returns (size, size) arrays x and y in (-1, 1). x increases to the right, and y upward."""
    coordinates = (jnp.arange(size, dtype=jnp.float32) + 0.5) * (2 / size) - 1
    x, y = jnp.meshgrid(coordinates, -coordinates)
    return x, y


def quantize_to_uint8(image: jax.Array) -> jax.Array:
    """Clips to [0, 1] and rounds to 256 levels."""
    return (255 * jnp.clip(image, 0, 1) + 0.5).astype(jnp.uint8)
