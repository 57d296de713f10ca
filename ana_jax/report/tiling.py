"""Downsamples images, tiles them into one image, and encodes sprite sheets."""

import base64
import io
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ana_jax.errors import UserError

MAX_TILE_SIZE = 128
_JPEG_QUALITIES = 92, 80, 60
_MAX_PNG_COMPRESSION_RATIO = 6  # PNG is skipped if it would need a higher ratio to fit.


class SpriteSheet(NamedTuple):
    """An encoded image whose square tiles are in row-major order."""

    data_uri: str
    column_count: int
    tile_size: int


def downsample_images(images: np.ndarray, max_size: int = MAX_TILE_SIZE) -> np.ndarray:
    """Reduces square (..., h, w, c) `images` to at most `max_size` pixels, by block averaging."""
    *batch_shape, size, _, channels = images.shape
    if size <= max_size:
        return images
    block_size = math.ceil(size / max_size)
    new_size = size // block_size
    cropped = images[..., : new_size * block_size, : new_size * block_size, :]
    blocks = cropped.reshape(*batch_shape, new_size, block_size, new_size, block_size, channels)
    return blocks.mean((-4, -2), np.float32)


def picture(images: ArrayLike) -> Image.Image:
    """Tiles images into one Pillow image, with no padding.

    Args:
        images: One (h, w, c) image, a row (n, h, w, c), or a grid (rows, columns, h, w, c).
            They are uint8 or floats in [0, 1], with 1 or 3 channels.

    Returns:
        An image of mode "L" or "RGB".

    Raises:
        UserError: `images` is empty, or has another shape or range.
    """
    images = np.asarray(images)
    if not (3 <= images.ndim <= 5 and images.shape[-1] in (1, 3) and images.size):
        raise UserError(
            "images must be non-empty, with shape (h, w, 1 or 3) after at most 2 leading axes, "
            f"not {images.shape}"
        )
    if images.dtype != np.uint8:
        if not -1e-3 <= images.min() <= images.max() <= 1.001:
            raise UserError(
                f"images must be uint8 or in [0, 1], not {images.dtype} in "
                f"[{images.min():g}, {images.max():g}]"
            )
        images = np.round(255 * images).astype(np.uint8)
    images = np.array(images, ndmin=5, copy=None)
    row_count, column_count, height, width, channels = images.shape
    pixels = images.swapaxes(1, 2).reshape(row_count * height, column_count * width, channels)
    return Image.fromarray(pixels[..., 0] if channels == 1 else pixels)


def encode_sprite_sheet(images: np.ndarray, max_bytes: int) -> SpriteSheet:
    """Tiles images into a nearly square sprite sheet.

    Args:
        images: (..., h, w, c) square images in [0, 1].
        max_bytes: The maximum size of the encoded image, before Base64.

    Returns:
        A PNG if that fits. Otherwise a JPEG, with its quality and then its tile size reduced
        until it fits.
    """
    tiles = downsample_images(images.reshape(-1, *images.shape[-3:]))
    column_count, tile_size = math.ceil(math.sqrt(len(tiles))), tiles.shape[1]
    padded = np.pad(tiles, [(0, -len(tiles) % column_count), *[(0, 0)] * 3])
    sheet = picture(padded.reshape(-1, column_count, *tiles.shape[1:]))
    encodings: list[dict[str, Any]] = [
        {"format": "jpeg", "quality": quality, "subsampling": 0} for quality in _JPEG_QUALITIES
    ]
    if padded.size < _MAX_PNG_COMPRESSION_RATIO * max_bytes:
        encodings.insert(0, {"format": "png"})
    for options in encodings:
        sheet.save(buffer := io.BytesIO(), **options)
        if buffer.tell() <= max_bytes or tile_size == 1:
            content = base64.b64encode(buffer.getvalue()).decode()
            data_uri = f"data:image/{options['format']};base64,{content}"
            return SpriteSheet(data_uri, column_count, tile_size)
    return encode_sprite_sheet(downsample_images(tiles, tile_size // 2), max_bytes)
