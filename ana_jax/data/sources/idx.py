"""Reads MNIST's idx format: a directory of idx files or one file of images, gzipped or not."""

import functools
import gzip
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from ana_jax.data.metadata import DecodedSource, Decoding
from ana_jax.data.sources.annotations import parse_labels
from ana_jax.data.sources.arrays import ChunkedArray, read_chunked_arrays
from ana_jax.data.sources.errors import prefix_errors
from ana_jax.errors import UserError

_FILE_NAME = re.compile(r"(?!\.)(.*?)(images|labels)[-._]idx\d[-._]ubyte(\.gz)?", re.IGNORECASE)
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

SplitFiles = dict[str, Path]  # The "images" and "labels" files of one split.


def is_idx_name(name: str) -> bool:
    """Returns whether `name` is the base name of an idx file."""
    return _FILE_NAME.fullmatch(name) is not None


def find_idx_files(path: Path) -> list[SplitFiles]:
    """Finds the idx files of a directory, or the labels that belong to a file of images.

    Returns:
        The files of the training split, then those of the test split. Empty if there are none.
    """
    splits: dict[str, SplitFiles] = {}
    for file in sorted((path if path.is_dir() else path.parent).glob("*[uU][bB][yY][tT][eE]*")):
        if (match := _FILE_NAME.fullmatch(file.name)) and file.is_file():
            splits.setdefault(match[1].lower(), {}).setdefault(match[2].lower(), file)
    if path.is_file() and (match := _FILE_NAME.fullmatch(path.name)):
        if match[2].lower() != "images":
            raise UserError("this file holds labels; pass the file of images, or its directory")
        return [{**splits[match[1].lower()], "images": path}]
    for split in splits.values():
        if "images" not in split:
            raise UserError(f"the image file for {split['labels'].name} is missing")
    train = [split for prefix, split in splits.items() if not re.search("t10k|test", prefix)]
    test = [split for split in splits.values() if split not in train]
    if len(train) > 1 or len(test) > 1:
        raise UserError("the directory holds several idx datasets; pass one file of images")
    return train + test


def read_idx(splits: list[SplitFiles], image_size: int | None, decoding: Decoding) -> DecodedSource:
    """Reads the images and labels of the files that `find_idx_files` returned."""
    parts = [_open_idx(split["images"]) for split in splits]
    fields: dict[str, Any] = {"no_labels_reason": "an idx file of labels is missing"}
    if all("labels" in split for split in splits):
        labels = [_open_idx(split["labels"]).read_all() for split in splits]
        fields = parse_labels(labels, [part.shape[0] for part in parts])
    return read_chunked_arrays(parts, image_size, decoding, **fields)


def _open_idx(path: Path) -> ChunkedArray:
    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    open_file: Callable[[], IO[bytes]] = functools.partial(opener, path, "rb")
    with prefix_errors(path.name), open_file() as file:
        zero_prefix, dtype_code, ndim = struct.unpack(">HBB", file.read(4))
        if zero_prefix or dtype_code not in _DTYPES or not ndim:
            raise UserError("not an idx file; download it again")
        shape = struct.unpack(f">{ndim}I", file.read(4 * ndim))
    array = ChunkedArray.from_file(open_file, 4 + 4 * ndim, shape, np.dtype(_DTYPES[dtype_code]))

    def iter_chunks() -> Iterator[np.ndarray]:
        with prefix_errors(path.name):
            yield from array.iter_chunks()

    return ChunkedArray(array.shape, array.dtype, iter_chunks)
