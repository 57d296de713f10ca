"""Crops and resizes images."""

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]  # left, top, right, bottom


def get_center_square(width: int, height: int, side: int | None = None) -> Box:
    """Returns the centered square with length `side`, by default the largest that fits."""
    side = side or min(width, height)
    left, top = (width - side) // 2, (height - side) // 2
    return left, top, left + side, top + side


def resize_box(image: Image.Image, box: Box, size: int) -> np.ndarray:
    """Resizes `box` of an L or RGB image to (size, size, c), with an antialiased bicubic filter."""
    resized = image.resize((size, size), Image.Resampling.BICUBIC, box, reducing_gap=3)
    return np.asarray(resized).reshape(size, size, -1)


def crop_and_resize(images: np.ndarray, size: int) -> np.ndarray:
    """Resizes the center square of each uint8 NHWC image to (size, size)."""
    _, height, width, channels = images.shape
    if height == width == size:
        return images
    box = get_center_square(width, height)
    squeezed = images[..., 0] if channels == 1 else images
    return np.stack([resize_box(Image.fromarray(image), box, size) for image in squeezed])


def resample_images(images: np.ndarray, size: int) -> np.ndarray:
    """Resizes square float images with an antialiased bilinear filter.

    Args:
        images: (n, side, side, channels) float32, in any value range.
        size: The side length of the result.

    Returns:
        A (n, size, size, channels) float32 array.
    """
    image_count, side, _, channels = images.shape
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    weights = np.asarray(identity.resize((side, size), Image.Resampling.BILINEAR))
    resized_rows = (weights @ images).reshape(image_count, side, size * channels)
    return (weights @ resized_rows).reshape(image_count, size, size, channels)
