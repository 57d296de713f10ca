"""Decodes a listing of image files in parallel. Memory use does not grow with their pixels."""

import collections
import contextlib
import os
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

import numpy as np
from PIL import UnidentifiedImageError

from ana_jax.data import cache
from ana_jax.data.images.channels import convert_channels
from ana_jax.data.images.decode import HighBitDepthImage, decode_image, open_image
from ana_jax.data.images.value_range import select_value_range
from ana_jax.data.metadata import DEFAULT_IMAGE_SIZE, DecodedSource, Decoding, SourceMetadata
from ana_jax.data.sources import layouts
from ana_jax.data.sources.base import get_rows_per_block
from ana_jax.data.sources.errors import prefix_errors
from ana_jax.data.sources.listing import FileListing
from ana_jax.progress import create_progress_bar

_MAX_THREADS = 16
_MAX_BATCH_FILES, _MAX_BATCH_BYTES = 32, 1 << 20  # A batch ends at whichever is reached first.

_FileData = tuple[int, bytes | str]  # A file's index, and its bytes or an error message.


def read_image_files(
    listing: FileListing, sidecars: layouts.Sidecars, image_size: int | None, decoding: Decoding
) -> DecodedSource:
    """Decodes every file into a temporary file, then infers the channel count and streams it out.

    Files of more than 8 bits are decoded twice: to find the value range, and to scale by it.

    Args:
        listing: The files. Those that cannot be decoded are listed in the metadata.
        sidecars: Annotation files of the public datasets.
        image_size: The side length of the result. None means 64.
        decoding: Values to apply instead of inferring them.

    Returns:
        The metadata and the blocks of images.
    """
    size = image_size or DEFAULT_IMAGE_SIZE
    boxes = layouts.parse_cub_boxes([file.name for file in listing.image_files], sidecars)
    files = [x for x in listing.image_files if not (boxes and "segmentations" in x.name.split("/"))]
    names = [file.name for file in files]
    decoding = {"uint8_range": [0, 255], **decoding}
    decoding.setdefault(
        "crop", "cub" if boxes else layouts.detect_crop(names, _read_first_dimensions(listing))
    )

    directory, stride = cache.create_cache_directory("images"), size * size * 3
    cache.check_free_space(directory, len(files) * stride)
    channel_counts = np.zeros(len(files), np.uint8)  # 0 until the image is decoded.
    checksums = np.zeros(len(files), np.uint32)
    deferred_images: dict[int, HighBitDepthImage] = {}
    errors: dict[int, str] = {}

    def decode_file(file_data: _FileData) -> None:
        index, data = file_data
        if isinstance(data, str):
            errors[index] = data
            return
        get_crop_box = layouts.create_crop_function(decoding["crop"], boxes.get(names[index]))
        try:
            image = decode_image(data, size, get_crop_box, decoding)
        except MemoryError:
            raise
        except UnidentifiedImageError:
            errors[index] = "not an image, or an unknown format" if data else "the file is empty"
        except Exception as error:  # Pillow's decoders raise many types on corrupt files.
            errors[index] = str(error) or type(error).__name__
        else:
            if isinstance(image, HighBitDepthImage):
                deferred_images[index] = image
            else:
                _write_at_offset(temporary_file, image.tobytes(), index * stride)
                channel_counts[index], checksums[index] = image.shape[2], zlib.crc32(data)

    def decode_files(indices: Iterable[int]) -> None:
        order = sorted(indices, key=lambda i: files[i].offset)
        _run_in_threads(decode_file, ((i, listing.read_file(files[i])) for i in order), len(order))

    with contextlib.ExitStack() as exit_stack:
        temporary_file = exit_stack.enter_context(tempfile.TemporaryFile(dir=directory))
        decode_files(range(len(files)))
        if deferred_images:
            decoding |= _infer_value_ranges(deferred_images, names)
            decode_files(list(deferred_images))
        exit_stack.pop_all()  # `iter_blocks` closes the file.

    valid_indices = np.flatnonzero(channel_counts)
    valid_names = [names[i] for i in valid_indices]
    channels = decoding.setdefault("channels", int(channel_counts.max(initial=1)))
    metadata = SourceMetadata(
        shape=(len(valid_indices), size, size, channels),
        decoding=decoding,
        # Hashes the files, not the pixels, which may differ by 1 between builds of libjpeg.
        content_hash=cache.hash_values(
            checksums[valid_indices].tolist(), decoding, list(boxes.values())
        ),
        file_names=tuple(valid_names),
        unreadable_files=tuple(f"{names[i]}: {errors[i]}" for i in sorted(errors)),
        **(layouts.infer_split_and_labels(valid_names, sidecars) if valid_names else {}),
    )

    def read_row(index: int) -> np.ndarray:
        byte_count = size * size * int(channel_counts[index])
        data = os.pread(temporary_file.fileno(), byte_count, index * stride)
        return convert_channels(np.frombuffer(data, np.uint8).reshape(size, size, -1), channels)

    def iter_blocks() -> Iterator[np.ndarray]:
        with temporary_file:
            step = get_rows_per_block(stride)
            for start in range(0, len(valid_indices), step):
                yield np.stack([read_row(i) for i in valid_indices[start : start + step].tolist()])

    return metadata, iter_blocks()


def _write_at_offset(file: IO[bytes], data: bytes, offset: int) -> None:
    while data:
        byte_count = os.pwrite(file.fileno(), data, offset)
        data, offset = data[byte_count:], offset + byte_count


def _read_first_dimensions(listing: FileListing) -> tuple[int, int] | None:
    """Returns the width and height of the first image that opens, among the first ten."""
    for file in listing.image_files[:10]:
        if isinstance(data := listing.read_file(file), bytes):
            with contextlib.suppress(Exception):  # The error is reported when the file is decoded.
                return open_image(data).size
    return None


def _infer_value_ranges(
    images: dict[int, HighBitDepthImage], names: Sequence[str]
) -> dict[str, list[int]]:
    """Returns one range for all the integer files, and one for all the float files."""
    ranges = {}
    for key in sorted({image.range_key for image in images.values()}):
        extents = {names[i]: x.extent for i, x in sorted(images.items()) if x.range_key == key}
        darkest = min(extents, key=lambda name: extents[name][0])
        brightest = max(extents, key=lambda name: extents[name][1])
        with prefix_errors(" and ".join(sorted({darkest, brightest}))):
            ranges[key] = select_value_range(key, (extents[darkest][0], extents[brightest][1]))
    return ranges


def _run_in_threads(
    function: Callable[[_FileData], None], items: Iterable[_FileData], item_count: int
) -> None:
    """Applies `function` in a thread pool while this thread reads ahead. Pillow drops the GIL."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    thread_count = min(cpu_count or 1, _MAX_THREADS)
    pending: collections.deque[Future[list[None]]] = collections.deque()
    with (
        ThreadPoolExecutor(thread_count) as pool,
        create_progress_bar(
            total=item_count, desc="Decoding", unit=" images", delay=1, leave=False
        ) as progress_bar,
    ):
        for batch in _iter_batches(items):
            pending.append(pool.submit(list, map(function, batch)))
            if len(pending) > 2 * thread_count:
                progress_bar.update(len(pending.popleft().result()))
        for future in pending:
            progress_bar.update(len(future.result()))


def _iter_batches(items: Iterable[_FileData]) -> Iterator[list[_FileData]]:
    batch: list[_FileData] = []
    for item in items:
        batch.append(item)
        batch_bytes = sum(len(data) for _, data in batch)
        if len(batch) == _MAX_BATCH_FILES or batch_bytes >= _MAX_BATCH_BYTES:
            yield batch
            batch = []
    yield batch
