"""Validation of the real and generated images that the subspace score takes."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Protocol, Self, TypeGuard, runtime_checkable

import jax
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from ana_jax.errors import UserError
from ana_jax.evaluation.linear_algebra import normalize_rows_in_place
from ana_jax.evaluation.validation import convert_to_array

MAX_REAL_IMAGES = 6400
_VALUES_PER_BLOCK = 2**23
_GENERATOR_OUTPUT = "the generator's output"
_LOW_PRECISION_MESSAGE = (
    "the generator's output {}; compute and return it in float32 or float64, in [0, 1], "
    "because rounding errors increase the rank and inflate the closeness"
)


@runtime_checkable
class LazyArray(Protocol):
    """An array that reads rows on demand, and so may be larger than memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, indices: np.ndarray, /) -> ArrayLike:
        """Reads the rows at `indices`, which are ascending and distinct."""


@dataclasses.dataclass(frozen=True)
class RealImageSample:
    """A random sample of real images, read from the source array one block at a time."""

    images: np.ndarray | LazyArray
    index_blocks: list[np.ndarray]  # The row indices of each block.
    mean: np.ndarray  # Flattened, in [0, 1].

    @classmethod
    def from_images(cls, real_images: ArrayLike | LazyArray, rng: np.random.Generator) -> Self:
        """Samples and validates up to `MAX_REAL_IMAGES` rows of `real_images`."""
        images = real_images if _is_lazy(real_images) else _convert_real_images(real_images)
        if len(images.shape) < 2 or images.shape[0] < 2 or 0 in images.shape:
            raise UserError(
                "real_images must have at least 2 images along axis 0, and thousands for a "
                f"stable score; its shape is {images.shape}"
            )
        is_uint8 = images.dtype == np.uint8
        if not is_uint8 and images.dtype.kind != "f":
            raise UserError(f"real_images must be uint8 or floats in [0, 1], not {images.dtype}")
        image_count = images.shape[0]
        indices = np.sort(rng.choice(image_count, min(image_count, MAX_REAL_IMAGES), replace=False))
        first_image = _convert_real_images(images[indices[:1]])
        block_size = max(1, _VALUES_PER_BLOCK // first_image.size)
        index_blocks = np.split(indices, range(block_size, len(indices), block_size))
        total, max_value, has_variation = np.zeros(images.shape[1:]), 0.0, False
        for block_indices in index_blocks:
            block = _convert_real_images(images[block_indices])
            if not is_uint8:
                _check_unit_range(block, "real_images")
            total += block.sum(axis=0, dtype=np.float64)
            max_value = max(max_value, block.max())
            has_variation = has_variation or (block != first_image).any()
        if not has_variation:
            raise UserError("all images in real_images are identical; pass a sample of the dataset")
        if is_uint8 and max_value == 1:
            raise UserError("real_images is uint8 but contains only 0 and 1; multiply it by 255")
        mean = total.ravel() / (len(indices) * _get_max_pixel_value(images.dtype))
        return cls(images, index_blocks, mean)

    def iter_normalized_blocks(self) -> Iterator[np.ndarray]:
        """Yields (images, pixels) float64 blocks, centered on `mean` and scaled to unit length."""
        center = self.mean * _get_max_pixel_value(self.images.dtype)
        for indices in self.index_blocks:
            block = _convert_real_images(self.images[indices])
            yield normalize_rows_in_place(block.reshape(len(indices), -1) - center)


def validate_generator_output(output: ArrayLike, expected_shape: tuple[int, ...]) -> np.ndarray:
    """Converts a generator's `output` to a NumPy array.

    Raises:
        UserError: Unless it has `expected_shape`, values in [0, 1] and at least float32 precision.
    """
    images = convert_to_array(output, _GENERATOR_OUTPUT)
    if images.shape != expected_shape:
        raise UserError(
            f"the generator returned shape {images.shape} for {expected_shape[0]} inputs, but "
            f"real_images requires {expected_shape}; give both the same size and axis order"
        )
    if images.dtype not in (np.float32, np.float64):
        raise UserError(_LOW_PRECISION_MESSAGE.format(f"is {images.dtype}"))
    _check_unit_range(images, _GENERATOR_OUTPUT)
    if quantization := _detect_quantization(images):
        raise UserError(_LOW_PRECISION_MESSAGE.format(f"has been rounded to {quantization}"))
    return images


def _is_lazy(value: Any) -> TypeGuard[LazyArray]:
    # In-memory arrays have the same attributes, but not always NumPy's dtypes and indexing.
    if isinstance(value, np.ndarray | jax.Array) or scipy.sparse.issparse(value):
        return False
    return isinstance(value, LazyArray) and isinstance(value.dtype, np.dtype)


def _convert_real_images(value: Any) -> np.ndarray:
    return convert_to_array(value, "real_images")


def _get_max_pixel_value(dtype: np.dtype) -> int:
    return 255 if dtype == np.uint8 else 1


def _check_unit_range(images: np.ndarray, name: str) -> None:
    minimum, maximum = images.min(), images.max()
    if not np.isfinite([minimum, maximum]).all():
        raise UserError(f"{name} contains NaN or infinite values; only finite images can be scored")
    if minimum < -1e-5 or maximum > 1 + 1e-5:
        raise UserError(f"{name} ranges from {minimum:.6g} to {maximum:.6g}; scale it to [0, 1]")


def _detect_quantization(images: np.ndarray) -> str | None:
    """Returns the name of the low-precision format that `images` were rounded to, if any.

    Images with at most 16 levels, such as binary ones, can be exact in every format, and give None.
    """
    values = images.astype(np.float32, copy=False)
    levels = np.rint(255 * values)
    if not (values.view(np.uint32) & 0x1FFF).any():
        quantization = "16-bit floats"
    elif np.abs(255 * values - levels).max() < 1e-4:
        quantization = "256 levels"
    else:
        return None
    return quantization if len(np.unique(levels)) > 16 else None
