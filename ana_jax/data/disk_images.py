"""An array of images that stays in a file and is read by row."""

import copy
import math
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from ana_jax.errors import UserError

_MAX_READ_BYTES = 1 << 30


class DiskImages:
    """A read-only uint8 NHWC array in a file, indexed along its first axis from any thread.

    Rows are read, not memory-mapped: mapped pages would count toward the process's memory. The
    file stays open, so a run keeps its images when another process replaces the cache entry.

    Args:
        path: A file of raw pixels in C order.
        shape: (n, height, width, channels).
    """

    dtype = np.dtype(np.uint8)
    ndim = 4

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self._file = _SharedFile(path)
        self._image_shape = tuple(shape[1:])
        self._row_indices = np.arange(shape[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._image_shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self._row_indices)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = self._row_indices[index]
        images = np.empty((*rows.shape, *self._image_shape), np.uint8)
        if rows.size:
            rows, row_bytes = rows.ravel(), math.prod(self._image_shape)
            buffer = images.reshape(-1).data
            # One read for each run of consecutive rows.
            starts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist()]
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
                offset = int(rows[start]) * row_bytes
                self._read_into(buffer[start * row_bytes : stop * row_bytes], offset)
        return images

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def select_rows(self, indices: np.ndarray) -> "DiskImages":
        """Returns a view of the rows at `indices`, without reading them."""
        view = copy.copy(self)
        view._row_indices = self._row_indices[indices]
        return view

    def _read_into(self, buffer: memoryview, offset: int) -> None:
        while buffer:
            byte_count = os.preadv(self._file.descriptor, [buffer[:_MAX_READ_BYTES]], offset)
            if not byte_count:
                raise UserError(f"{self._file.path} was truncated while in use; run again")
            buffer, offset = buffer[byte_count:], offset + byte_count


class _SharedFile:
    """A descriptor that the views of a file share. It is closed when the last view is collected."""

    def __init__(self, path: Path) -> None:
        self.path, self.descriptor = path, os.open(path, os.O_RDONLY)
        # Not closed at exit, when other threads may still be reading.
        weakref.finalize(self, os.close, self.descriptor).atexit = False

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return _SharedFile, (self.path,)  # A descriptor is not valid in another process.
