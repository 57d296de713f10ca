"""Reads arrays of equally sized images in chunks, from memory or from a file."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from ana_jax.data.images.channels import (
    convert_channels,
    count_color_channels,
    get_nhwc_shape,
    is_single_image,
    view_as_nhwc,
)
from ana_jax.data.images.resize import crop_and_resize
from ana_jax.data.images.value_range import get_range_key, infer_value_range, scale_to_uint8
from ana_jax.data.metadata import DEFAULT_IMAGE_SIZE, DecodedSource, Decoding, SourceMetadata
from ana_jax.data.sources.base import get_rows_per_block
from ana_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class ChunkedArray:
    """An array that is read sequentially, in chunks along its first axis, any number of times."""

    shape: tuple[int, ...]
    dtype: np.dtype
    iter_chunks: Callable[[], Iterator[np.ndarray]]

    @classmethod
    def from_array(cls, values: Any) -> "ChunkedArray":
        """Wraps an array-like value as a single chunk."""
        try:
            array = np.asarray(values)
        except ValueError:
            raise UserError("the arrays differ in shape; pass them as Pillow images") from None
        return cls(array.shape, array.dtype, lambda: iter([array]))

    @classmethod
    def from_file(
        cls,
        open_file: Callable[[], IO[bytes]],
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
    ) -> "ChunkedArray":
        """Wraps a C-ordered array that starts at byte `offset` of a possibly compressed file."""

        def iter_chunks() -> Iterator[np.ndarray]:
            row_bytes = math.prod(shape[1:]) * dtype.itemsize
            total_rows, step = shape[0] if shape else 1, get_rows_per_block(max(row_bytes, 1))
            with open_file() as file:
                file.seek(offset)
                for start in range(0, total_rows, step):
                    row_count = min(step, total_rows - start)
                    data = file.read(row_count * row_bytes)
                    if len(data) < row_count * row_bytes:
                        raise EOFError(f"its header declares an array of shape {shape}")
                    yield np.frombuffer(data, dtype).reshape(row_count, *shape[1:])
                file.read(1)  # gzip verifies its checksum only at the end of the file.

        return cls(shape, dtype, iter_chunks)

    def read_all(self) -> np.ndarray:
        """Reads the whole array into memory."""
        chunks = list(self.iter_chunks())
        if len(chunks) == 1:
            return chunks[0]
        return np.concatenate(chunks) if chunks else np.empty(self.shape, self.dtype)


def read_array(
    images: Any, image_size: int | None, decoding: Decoding, **metadata_fields: Any
) -> DecodedSource:
    """Reads an array in memory. See `read_chunked_arrays` for the arguments."""
    parts = [ChunkedArray.from_array(images)]
    return read_chunked_arrays(parts, image_size, decoding, **metadata_fields)


def read_chunked_arrays(
    parts: Sequence[ChunkedArray],
    image_size: int | None,
    decoding: Decoding,
    **metadata_fields: Any,
) -> DecodedSource:
    """Converts arrays of any layout, dtype and value range to square uint8 images.

    Args:
        parts: One array of images, or a training array and a test array.
        image_size: The side length of the result. None keeps square images' size, else means 64.
        decoding: Values to apply instead of inferring them.
        **metadata_fields: Further fields of `SourceMetadata`, such as labels and factors.

    Returns:
        The metadata and the blocks of images.
    """
    parts = [
        ChunkedArray.from_array(part.read_all()[None]) if is_single_image(part.shape) else part
        for part in parts
    ]
    shapes = [get_nhwc_shape(part.shape) for part in parts]
    counts = [shape[0] for shape in shapes]
    _, height, width, input_channels = shapes[0]
    dtype = parts[0].dtype
    if not counts[0]:
        raise UserError("the array holds no images")
    if shapes[-1][1:] != shapes[0][1:] or parts[-1].dtype != dtype:
        description = " and ".join(f"{part.dtype} {part.shape}" for part in parts)
        raise UserError(
            f"the training and test images are {description}; save them with the same dtype and "
            "image shape"
        )

    default_image_size = height if height == width else DEFAULT_IMAGE_SIZE
    size = image_size or default_image_size
    channels = decoding.get("channels") or count_color_channels(input_channels)
    input_bytes = height * width * input_channels * dtype.itemsize
    step = get_rows_per_block(max(input_bytes, size * size * channels))

    def iter_input_blocks() -> Iterator[np.ndarray]:
        for part in parts:
            for chunk in part.iter_chunks():
                images = chunk[..., None] if chunk.ndim == 3 else view_as_nhwc(chunk)
                yield from (images[i : i + step] for i in range(0, len(images), step))

    value_range = infer_value_range(dtype, iter_input_blocks(), decoding)
    metadata = SourceMetadata(
        shape=(sum(counts), size, size, channels),
        decoding={
            "crop": "centre",
            "channels": channels,
            **decoding,
            get_range_key(dtype): value_range,
        },
        default_image_size=default_image_size,
        is_test=np.arange(sum(counts)) >= counts[0] if sum(counts[1:]) else None,
        **metadata_fields,
    )
    blocks = (scale_to_uint8(block, value_range) for block in iter_input_blocks())
    return metadata, (crop_and_resize(convert_channels(block, channels), size) for block in blocks)
