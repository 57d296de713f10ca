"""Infers which values mean black and white, and scales pixels of any dtype to uint8."""

import math
from collections.abc import Iterable

import numpy as np

from ana_jax.data.metadata import Decoding
from ana_jax.errors import UserError

Extent = tuple[float, float]  # minimum, maximum

_OVERSHOOT_TOLERANCE = 0.1  # Resampling leaves floats slightly outside their range.
# Floats whose maximum is between 1 and this are more likely standardized than dark.
_MIN_PEAK_FOR_255 = 32


def get_range_key(dtype: np.dtype) -> str:
    """Returns the key of a decoding that holds the value range for `dtype`."""
    if dtype.kind not in "biuf" and dtype.name != "bfloat16":
        raise UserError(f"values of dtype {dtype} are not pixels; save them as uint8")
    if dtype == np.uint8:
        return "uint8_range"
    keys_by_kind = {"b": "bool_range", "i": "integer_range", "u": "integer_range"}
    return keys_by_kind.get(dtype.kind, "float_range")


def infer_value_range(
    dtype: np.dtype, blocks: Iterable[np.ndarray], decoding: Decoding
) -> list[int]:
    """Returns [black, white], from `decoding` if it has a range for `dtype`, else from `blocks`."""
    range_key = get_range_key(dtype)
    stored_range = decoding.get(range_key)
    if range_key == "bool_range":
        return [0, 1]
    if range_key == "uint8_range":  # Any value above 1 implies [0, 255], whatever was stored.
        is_binary = stored_range != [0, 255] and all(block.max() <= 1 for block in blocks)
        return [0, 1] if is_binary else [0, 255]
    extents = np.array([compute_extent(block) for block in blocks])
    return select_value_range(range_key, (extents.min(), extents.max()), stored_range)


def compute_extent(values: np.ndarray) -> Extent:
    """Returns the minimum and maximum of `values`. Raises UserError unless both are finite."""
    minimum, maximum = float(values.min()), float(values.max())
    if not math.isfinite(maximum - minimum):
        raise UserError("some pixels are NaN or infinite; replace them, as np.nan_to_num does")
    return minimum, maximum


def select_value_range(
    range_key: str, extent: Extent, stored_range: list[int] | None = None
) -> list[int]:
    """Selects the value range of floats, or of integers other than uint8.

    Args:
        range_key: "float_range" or "integer_range".
        extent: The minimum and maximum of the values.
        stored_range: The training images' range. If given, it is checked and returned.

    Returns:
        [black, white].
    """
    minimum, maximum = extent
    description = f"values range from {minimum:g} to {maximum:g}"
    tolerance = _OVERSHOOT_TOLERANCE if range_key == "float_range" else 0

    def is_within(black: int, white: int) -> bool:
        margin = tolerance * min(white, max(maximum, 1))
        return black - margin <= minimum and maximum <= white + margin

    if stored_range is not None:
        if not is_within(*stored_range):
            raise UserError(
                f"{description}, but the training images were in {stored_range}; scale them to "
                "that range"
            )
        return list(stored_range)
    if range_key == "integer_range":
        if not is_within(0, 65535):
            raise UserError(
                f"{description}, but integer pixels must be in [0, 65535]; scale them to [0, 1]"
            )
        return [0, 1 if maximum <= 1 else 2 ** max(8, int(maximum).bit_length()) - 1]
    for black, white in ((0, 1), (-1, 1), (0, 255)):
        if is_within(black, white) and (white == 1 or maximum >= _MIN_PEAK_FOR_255):
            return [black, white]
    raise UserError(
        f"{description}, which is not clearly [0, 1], [-1, 1] or [0, 255]; scale them to [0, 1]"
    )


def scale_to_uint8(values: np.ndarray, value_range: list[int]) -> np.ndarray:
    """Returns round(255 (values - black) / (white - black)), clipped to uint8."""
    black, white = value_range
    if values.dtype in (np.uint8, np.bool_):
        return values if white == 255 else (values != 0) * np.uint8(255)
    scaled = (values.astype(np.float32) - black) * np.float32(255 / (white - black))
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
