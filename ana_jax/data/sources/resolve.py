"""Resolves a name or path to a location, and selects the reader for it."""

import difflib
import functools
import logging
import os
import re
from pathlib import Path

from ana_jax.data import cache
from ana_jax.data.metadata import DecodedSource, Decoding
from ana_jax.data.sources import array_files, idx, tfds
from ana_jax.data.sources.base import Reader, Source
from ana_jax.data.sources.errors import prefix_errors
from ana_jax.data.sources.image_files import read_image_files
from ana_jax.data.sources.layouts import SIDECAR_NAMES
from ana_jax.data.sources.listing import (
    FileEntry,
    FileListing,
    get_base_name,
    is_image_file,
    list_archive,
    list_directory,
    open_unbuffered,
)
from ana_jax.errors import UserError
from ana_jax.registry import DATASETS

_LOGGER = logging.getLogger(__name__)

_ARRAY_READERS = {
    ".npy": array_files.read_npy,
    ".npz": array_files.read_npz,
    ".h5": array_files.read_hdf5,
    ".hdf5": array_files.read_hdf5,
}
_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)


def resolve_source(source: str | os.PathLike[str]) -> str:
    """Converts a source to a form that does not depend on the working directory.

    Args:
        source: A registered dataset's name in any case, `tfds:NAME`, or a path. A directory of
            images in the working directory takes precedence over a built-in dataset of that name.

    Returns:
        The registered name, `tfds:NAME`, or an absolute path.

    Raises:
        UserError: There is no such dataset or path.
    """
    text, dataset_names = os.fspath(source), ", ".join(DATASETS.names)
    if not text:
        raise UserError(f"the data source is empty; pass a path or one of {dataset_names}")
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if isinstance(source, str):
        if text.startswith("tfds:"):
            return text
        if text.lower() in DATASETS:
            with prefix_errors(text):
                if not (DATASETS[text.lower()].is_builtin and _is_image_directory(path)):
                    return text.lower()
            _LOGGER.warning("Reading the directory %s, not the dataset named %s", path, text)
    if "://" in text and not path.exists():
        raise UserError(f"{text} is not a local path; copy or mount it, and pass that path")
    if not path.exists():
        matches = difflib.get_close_matches(text.lower(), DATASETS.names, n=1)
        hint = f"did you mean {matches[0]}?" if matches else f"the datasets are {dataset_names}"
        raise UserError(f"there is no file or directory {path} and no dataset of that name; {hint}")
    return str(path)


def open_location(location: str) -> Source:
    """Opens `tfds:NAME` or an absolute path, without decoding its images."""
    if location.startswith("tfds:"):
        return tfds.open_tfds(location)
    return Source(*_select_reader(Path(location)), location)


def _is_image_directory(path: Path) -> bool:
    return path.is_dir() and bool(idx.find_idx_files(path) or list_directory(path).image_files)


def _select_reader(path: Path) -> tuple[Reader, str | None]:
    """Returns the reader and the cache key of `path`."""
    if (path.is_dir() or idx.is_idx_name(path.name)) and (splits := idx.find_idx_files(path)):
        cache_key = cache.hash_file_stats(file for split in splits for file in split.values())
        return functools.partial(idx.read_idx, splits), cache_key
    if path.is_file() and (reader := _ARRAY_READERS.get(path.suffix.lower())):
        return functools.partial(reader, path), cache.hash_file_stats([path])

    sibling_sidecars = [x for name in SIDECAR_NAMES if (x := path.parent / name).is_file()]
    if path.is_dir():
        listing = list_directory(path)
        listing.check_has_images()
        paths = [file.handle for file in listing.image_files + _find_sidecars(listing)]
        cache_key = cache.hash_file_stats(paths + sibling_sidecars)
        return functools.partial(_read_listing, listing, sibling_sidecars), cache_key
    if _ARCHIVE_SUFFIX.search(path.name):
        cache_key = cache.hash_file_stats([path, *sibling_sidecars])
        return functools.partial(_read_archive, path, sibling_sidecars), cache_key
    if is_image_file(file := FileEntry(path.name, path), open_unbuffered):
        return functools.partial(_read_listing, FileListing([file], [], open_unbuffered), []), None
    raise UserError(
        "unsupported file type; pass a directory of images, a .zip or .tar archive of images, "
        "one image, idx files, or a .npy, .npz or .h5 file"
    )


def _find_sidecars(listing: FileListing) -> list[FileEntry]:
    return [file for file in listing.other_files if get_base_name(file.name) in SIDECAR_NAMES]


def _read_listing(
    listing: FileListing, sibling_sidecars: list[Path], image_size: int | None, decoding: Decoding
) -> DecodedSource:
    sidecars = {path.name: path.read_bytes() for path in sibling_sidecars}
    for file in _find_sidecars(listing):
        with listing.open_file(file.handle) as stream:
            sidecars[get_base_name(file.name)] = stream.read()
    return read_image_files(listing, sidecars, image_size, decoding)


def _read_archive(
    path: Path, sibling_sidecars: list[Path], image_size: int | None, decoding: Decoding
) -> DecodedSource:
    with list_archive(path) as listing:
        listing.check_has_images()
        return _read_listing(listing, sibling_sidecars, image_size, decoding)
