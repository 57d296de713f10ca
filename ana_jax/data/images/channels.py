"""Converts arrays to the NHWC layout, and between gray, RGB and alpha channels."""

import numpy as np

from ana_jax.errors import UserError


def get_nhwc_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the shape that `view_as_nhwc` gives an array of `shape`."""
    return view_as_nhwc(np.broadcast_to(np.uint8(0), shape)).shape


def view_as_nhwc(array: np.ndarray) -> np.ndarray:
    """Returns an NHWC view of an HWC, NHW, NHWC or NCHW array.

    The channel axis is one of length 1 to 4. The last axis takes precedence.
    """
    if 0 not in array.shape[1:]:
        if array.ndim == 3:
            return array[None] if is_single_image(array.shape) else array[..., None]
        if array.ndim == 4 and array.shape[3] <= 4:
            return array
        if array.ndim == 4 and array.shape[1] <= 4:
            return np.moveaxis(array, 1, -1)
    raise UserError(
        f"an array of shape {array.shape} is not a batch of images; reshape it to (n, height, "
        "width), or with 1 to 4 channels to (n, height, width, c) or (n, c, height, width)"
    )


def is_single_image(shape: tuple[int, ...]) -> bool:
    """Returns whether `shape` is HWC rather than NHW."""
    return len(shape) == 3 and shape[2] <= 4 < min(shape[:2])


def count_color_channels(channels: int) -> int:
    """Returns the number of channels without alpha: 1 or 3."""
    return 1 if channels <= 2 else 3


def convert_channels(images: np.ndarray, channels: int) -> np.ndarray:
    """Converts uint8 images, channels last, to `channels` (1 or 3) channels.

    Alpha is composited over white. Then gray is repeated, or RGB is reduced to ITU-R 601 luma.
    """
    if images.shape[-1] in (2, 4):
        weighted_inverse = (255 - images[..., :-1]).astype(np.uint16) * images[..., -1:]
        images = (255 - (weighted_inverse + 127) // 255).astype(np.uint8)
    if images.shape[-1] == channels:
        return images
    if channels == 3:
        return np.repeat(images, 3, axis=-1)
    return np.rint(images @ np.array([[0.299], [0.587], [0.114]], np.float32)).astype(np.uint8)
