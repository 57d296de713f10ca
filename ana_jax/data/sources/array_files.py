"""Reads .npy, .npz and HDF5 files in chunks. Nothing is ever unpickled."""

import functools
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ana_jax.data.images.channels import get_nhwc_shape
from ana_jax.data.metadata import DecodedSource, Decoding
from ana_jax.data.sources.annotations import decode_text, parse_factors, parse_labels
from ana_jax.data.sources.arrays import ChunkedArray, read_chunked_arrays
from ana_jax.data.sources.base import get_rows_per_block
from ana_jax.errors import UserError

# The lowercase (images, labels) keys of each split. The first scheme that matches is used.
_KEY_SCHEMES = (
    [("images", "labels")],
    [("imgs", "labels")],
    [("x_train", "y_train"), ("x_test", "y_test")],
    [("train_images", "train_labels"), ("test_images", "test_labels")],
    [("x", "y")],
)
_DSPRITES_FACTORS = ("shape", "scale", "orientation", "x", "y")
_SHAPES3D_FACTORS = ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation")
_MAX_HDF5_READ_BYTES = 512 << 20


def read_npy(path: Path, image_size: int | None, decoding: Decoding) -> DecodedSource:
    """Reads the images of a .npy file."""
    array = _open_npy(lambda: path.open("rb"), path.stat().st_size)
    if array.dtype.hasobject:
        _raise_pickle_error()
    reason = "a .npy file holds only images; save `images` and `labels` with np.savez"
    return read_chunked_arrays([array], image_size, decoding, no_labels_reason=reason)


def read_npz(path: Path, image_size: int | None, decoding: Decoding) -> DecodedSource:
    """Reads the images, labels and factors of an .npz file."""

    def open_member(name: str) -> IO[bytes]:
        with zipfile.ZipFile(path) as archive:
            return archive.open(name)  # The member keeps the file open after the archive closes.

    with zipfile.ZipFile(path) as archive:
        file_sizes = {member.filename: member.file_size for member in archive.infolist()}
    arrays = {
        name.removesuffix(".npy"): _open_npy(functools.partial(open_member, name), file_size)
        for name, file_size in file_sizes.items()
        if name.endswith(".npy")
    }
    return _read_named_arrays(arrays, image_size, decoding)


def read_hdf5(path: Path, image_size: int | None, decoding: Decoding) -> DecodedSource:
    """Reads the images, labels and factors of an HDF5 file."""
    import h5py

    def iter_chunks(name: str) -> Iterator[np.ndarray]:
        with h5py.File(path, "r") as file:
            data = file[name]
            if h5py.check_string_dtype(data.dtype):
                yield np.array(data.asstr("utf-8")[()], str)
                return
            # Reads are aligned to HDF5's chunks, so that each is decompressed only once.
            row_bytes = max(1, math.prod(data.shape[1:]) * data.dtype.itemsize)
            max_rows = max(1, _MAX_HDF5_READ_BYTES // row_bytes)
            chunk_rows = min(data.chunks[0] if data.chunks else 1, max_rows)
            step = chunk_rows * max(1, get_rows_per_block(row_bytes) // chunk_rows)
            yield from (data[i : i + step] for i in range(0, len(data), step))

    def add_array(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape:
            arrays[name] = ChunkedArray(
                item.shape, item.dtype, functools.partial(iter_chunks, name)
            )

    arrays: dict[str, ChunkedArray] = {}
    with h5py.File(path, "r") as file:
        file.visititems(add_array)
    return _read_named_arrays(arrays, image_size, decoding)


def _open_npy(open_file: Callable[[], IO[bytes]], file_size: int) -> ChunkedArray:
    npy_format = np.lib.format
    with open_file() as file:
        try:
            if npy_format.read_magic(file) == (1, 0):
                shape, is_fortran_order, dtype = npy_format.read_array_header_1_0(file)
            else:
                shape, is_fortran_order, dtype = npy_format.read_array_header_2_0(file)
        except ValueError as error:
            raise UserError(f"not a NumPy array ({error}); save it with np.save") from None
        offset = file.tell()
    if dtype.hasobject:
        return ChunkedArray(shape, dtype, _raise_pickle_error)
    if offset + math.prod(shape) * dtype.itemsize > file_size:
        raise EOFError(f"its header declares an array of shape {shape}")
    if not is_fortran_order:
        return ChunkedArray.from_file(open_file, offset, shape, dtype)
    transposed = ChunkedArray.from_file(open_file, offset, shape[::-1], dtype)
    return ChunkedArray(shape, dtype, lambda: iter([transposed.read_all().T]))


def _raise_pickle_error() -> Iterator[np.ndarray]:
    raise UserError(
        "an array of Python objects is a pickle, which is never loaded; save it as numbers or "
        "strings, for example with .astype(str)"
    )


def _read_named_arrays(
    named_arrays: Mapping[str, ChunkedArray], image_size: int | None, decoding: Decoding
) -> DecodedSource:
    """Selects the images, labels and factors among a file's arrays, and reads them."""
    arrays = {name.lower(): array for name, array in named_arrays.items()}
    scheme = next((scheme for scheme in _KEY_SCHEMES if scheme[0][0] in arrays), None)
    if scheme is None:
        candidates = [name for name, array in arrays.items() if len(array.shape) >= 3]
        if len(candidates) != 1:
            contents = ", ".join(f"{name} {array.shape}" for name, array in named_arrays.items())
            raise UserError(
                f"the file holds {contents or 'no arrays'}; name the array of images `images`"
            )
        scheme = [(candidates[0], "labels")]
    scheme = [keys for keys in scheme if keys[0] in arrays]
    parts = [arrays[image_key] for image_key, _ in scheme]
    image_counts = [get_nhwc_shape(part.shape)[0] for part in parts]
    fields = _read_labels(arrays, [label_key for _, label_key in scheme], image_counts)
    fields |= _read_factors(arrays, sum(image_counts))
    return read_chunked_arrays(parts, image_size, decoding, **fields)


def _read_labels(
    arrays: Mapping[str, ChunkedArray], keys: list[str], image_counts: list[int]
) -> dict[str, Any]:
    if missing_keys := [key for key in keys if key not in arrays]:
        return {"no_labels_reason": f"there is no array named `{missing_keys[0]}`"}
    try:
        parts = [arrays[key].read_all() for key in keys]
        return parse_labels(parts, image_counts, _read_names(arrays, "label_names"))
    except UserError as error:
        return {"no_labels_reason": str(error)}


def _read_factors(arrays: Mapping[str, ChunkedArray], image_count: int) -> dict[str, Any]:
    if "factors" in arrays:
        values = arrays["factors"].read_all()
        return parse_factors(values, image_count, _read_names(arrays, "factor_names"))
    for key in ("latents_classes", "latents/classes"):  # dSprites. Column 0, color, is constant.
        if key in arrays and arrays[key].shape[1:] == (6,):
            return parse_factors(arrays[key].read_all()[:, 1:], image_count, _DSPRITES_FACTORS)
    labels = arrays.get("labels")  # Shapes3D stores its factors under this key.
    if labels and labels.shape[1:] == (6,) and labels.dtype.kind == "f":
        values = labels.read_all()
        hues, scales, shapes = values[:, :3], values[:, 3], values[:, 4]
        if (abs(hues - 0.45) < 0.5).all() and (abs(scales - 1) < 0.3).all() and not any(shapes % 1):
            return parse_factors(values, image_count, _SHAPES3D_FACTORS)
    return {}


def _read_names(arrays: Mapping[str, ChunkedArray], key: str) -> list[str]:
    return list(map(str, decode_text(arrays[key].read_all()).ravel())) if key in arrays else []
