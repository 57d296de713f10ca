"""Decodes one image file to a square of uint8 pixels, as an image viewer would display it."""

import dataclasses
import io
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ana_jax.data.images.channels import count_color_channels
from ana_jax.data.images.resize import Box, resize_box
from ana_jax.data.images.value_range import (
    Extent,
    compute_extent,
    get_range_key,
    scale_to_uint8,
    select_value_range,
)
from ana_jax.data.metadata import Decoding

CropFunction = Callable[[int, int], Box]  # Takes the width and height after EXIF orientation.

# Excludes formats that execute code, such as PostScript. Pillow tries them in this order.
_FORMATS = (
    *("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF"),
    *("JPEG2000", "PSD", "QOI", "PCX", "DIB", "TGA"),
)
# libjpeg downscales to no less than this multiple of the image size. Bicubic does the rest.
_DRAFT_SIZE_MULTIPLE = 2
_PNG_BIT_DEPTH_OFFSET = 24
_TAGS = ExifTags.Base
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclasses.dataclass(frozen=True)
class HighBitDepthImage:
    """An image of more than 8 bits, which cannot be scaled until the dataset's range is known."""

    range_key: str
    extent: Extent


def open_image(data: bytes) -> Any:
    """Opens a file's bytes with Pillow, in one of the allowed formats."""
    return Image.open(io.BytesIO(data), formats=_FORMATS)


def decode_image(
    data: bytes, image_size: int, get_crop_box: CropFunction, decoding: Decoding
) -> np.ndarray | HighBitDepthImage:
    """Decodes the first frame, then orients, composites over white, crops and resizes it.

    Args:
        data: The file's bytes.
        image_size: The side length of the result.
        get_crop_box: Returns the region to keep.
        decoding: Holds the value ranges for images of more than 8 bits.

    Returns:
        A (image_size, image_size, 1 or 3) uint8 array, or a `HighBitDepthImage` if the image
        needs a value range that `decoding` lacks.
    """
    image = open_image(data)
    if image.format in ("JPEG", "MPO"):
        return _decode_jpeg(image, image_size, get_crop_box)
    bit_depth = _get_bit_depth(image, data)
    if image.mode.startswith(("I", "F")) or (bit_depth > 8 and image.mode != "CMYK"):
        color, alpha = _read_high_bit_depth_samples(image, data)
        range_key, extent = get_range_key(color.dtype), compute_extent(color)
        if range_key not in decoding:
            return HighBitDepthImage(range_key, extent)
        samples = scale_to_uint8(color, select_value_range(range_key, extent, decoding[range_key]))
        samples = samples if alpha is None else np.dstack([samples, alpha])
        samples = samples[..., 0] if samples.shape[2] == 1 else samples
        opaque = _composite_over_white(Image.fromarray(samples))
    else:
        opaque = _composite_over_white(_rescale_transparent_gray(image, bit_depth))
    # The tag is read after loading, because Pillow orients a TIFF as it loads it.
    opaque = _apply_exif_orientation(opaque, get_exif_orientation(image))
    return resize_box(opaque, get_crop_box(*opaque.size), image_size)


def _decode_jpeg(image: Any, image_size: int, get_crop_box: CropFunction) -> np.ndarray:
    """Makes libjpeg decode at 1/2, 1/4 or 1/8 scale, which skips most of the work."""
    orientation = get_exif_orientation(image)
    stored_width, stored_height = image.size
    width, height = image.size[::-1] if orientation in (5, 6, 7, 8) else image.size
    left, top, right, bottom = get_crop_box(width, height)
    reduction = max(1, int((right - left) / (_DRAFT_SIZE_MULTIPLE * image_size)))
    _, draft_box = image.draft(None, (stored_width // reduction, stored_height // reduction))
    scale = draft_box[2] / stored_width
    image = _apply_exif_orientation(_composite_over_white(image), orientation)
    # The last row and column of a draft are partly padding, which a flip moves to the start.
    x = image.width - width * scale if orientation in (2, 3, 6, 7) else 0
    y = image.height - height * scale if orientation in (3, 4, 7, 8) else 0
    box = (x + left * scale, y + top * scale, x + right * scale, y + bottom * scale)
    return resize_box(image, box, image_size)


def get_exif_orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation; 1 for corrupt tags, on which `exif_transpose` would raise."""
    try:
        return image.getexif().get(_TAGS.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1


def _apply_exif_orientation(image: Image.Image, orientation: int) -> Image.Image:
    if orientation not in _TRANSPOSE_BY_ORIENTATION:
        return image
    return image.transpose(_TRANSPOSE_BY_ORIENTATION[orientation])


def _composite_over_white(image: Image.Image) -> Image.Image:
    """Returns a loaded L or RGB image. A palette that holds only grays gives L."""
    image.load()
    is_gray = image.mode in ("1", "L", "LA")
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        is_gray = palette[0::3] == palette[1::3] == palette[2::3]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if is_gray else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _get_bit_depth(image: Any, data: bytes) -> int:
    """Returns the bits per sample in the file, which Pillow's mode does not reveal."""
    if image.format == "TIFF":
        return int(np.max(image.tag_v2.get(_TAGS.BitsPerSample, 1)))
    return data[_PNG_BIT_DEPTH_OFFSET] if image.format == "PNG" else 8


def _rescale_transparent_gray(image: Any, bit_depth: int) -> Any:
    """Scales the transparent gray level to 8 bits. Pillow scales only 2- and 4-bit pixels."""
    max_value = 2**bit_depth - 1
    if image.mode == "L" and image.info.get("transparency", 256) <= max_value:
        image.info["transparency"] *= 255 // max_value
    return image


def _read_high_bit_depth_samples(image: Any, data: bytes) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the (h, w, 1 or 3) samples at their full bit depth, and 8-bit alpha or None."""
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith(("I", "F")):
        samples, transparent_value = np.asarray(image)[..., None], image.info.get("transparency")
        if tags.get(_TAGS.PhotometricInterpretation) == 0 and samples.dtype.kind == "u":
            samples = ~samples  # Zero is white.
        if transparent_value is None:
            return samples, None
        return samples, (samples != transparent_value) * np.uint8(255)

    import imagecodecs  # Pillow keeps only the high byte of color, which may be almost all zeros.

    samples = imagecodecs.tiff_decode(data) if tags else imagecodecs.png_decode(data)
    if tags.get(_TAGS.PlanarConfiguration) == 2:
        samples = np.moveaxis(samples, 0, -1)
    if not image.has_transparency_data:
        return samples[..., :3], None
    color_count = count_color_channels(samples.shape[2])
    color, alpha = samples[..., :color_count], samples[..., color_count, None]
    if tags.get(_TAGS.ExtraSamples, ())[:1] == (1,):  # Premultiplied alpha.
        color = np.rint(color * (65535 / np.maximum(alpha, 1))).clip(0, 65535).astype(np.uint16)
    return color, scale_to_uint8(alpha, [0, 65535])
