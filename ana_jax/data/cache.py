"""The cache of decoded images. An entry is built once under a lock and published by a rename.

Each source has a directory with one entry for each requested image size and decoding. An entry is
a directory that holds `pixels.u8` (raw NHWC), `metadata.json` and `arrays.npz`.
"""

import contextlib
import dataclasses
import hashlib
import io
import json
import logging
import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from ana_jax.data.disk_images import DiskImages
from ana_jax.data.metadata import DecodedSource, Decoding, SourceMetadata
from ana_jax.errors import UserError
from ana_jax.progress import create_progress_bar
from ana_jax.runtime import cache_dir

_LOGGER = logging.getLogger(__name__)

# Increment it whenever a source would decode differently, or an entry's files or fields change.
_FORMAT_VERSION = 2
_LOCK_WARNING_SECONDS = 2


def hash_values(*values: Any) -> str:
    """Returns a 20-digit hexadecimal hash of JSON-serializable values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def hash_file_stats(paths: Iterable[str | Path]) -> str:
    """Returns a hash of each file's path, size, mtime and ctime.

    The ctime reveals edits that restore the mtime.
    """
    hasher = hashlib.sha256()
    for path in paths:
        hasher.update(os.fsencode(path))
        with contextlib.suppress(FileNotFoundError):  # The reader reports a broken link.
            stat = os.stat(path)
            hasher.update(b"\0%d %d %d\0" % (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return hasher.hexdigest()


def create_cache_directory(*parts: str) -> Path:
    """Returns the subdirectory `parts` of the cache, creating it if it is missing."""
    directory = cache_dir().joinpath(*parts)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"cannot use the cache: {error}; set ANA_JAX_CACHE to a writable directory"
        ) from None
    return directory


def check_free_space(directory: Path, required_bytes: int) -> None:
    """Raises UserError if the disk of `directory` has fewer than `required_bytes` free."""
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise UserError(
            f"the decoded images need {required_bytes / 1e9:.1f} GB, but {directory} has "
            f"{free_bytes / 1e9:.1f} GB free; lower image_size, or set ANA_JAX_CACHE to a "
            "directory on a larger disk"
        )


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Holds the lock of `directory`. The operating system releases it if the process dies."""
    import filelock

    lock = filelock.FileLock(directory / "lock")
    try:
        lock.acquire(timeout=_LOCK_WARNING_SECONDS)
    except filelock.Timeout:
        _LOGGER.warning("Waiting for another process that is writing %s", directory)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def read_into_memory(decoded: DecodedSource) -> tuple[SourceMetadata, np.ndarray]:
    """Returns a reader's metadata and its images as one array, without using the cache."""
    buffer = io.BytesIO()
    metadata = _write_pixels(decoded, buffer)
    return metadata, np.frombuffer(buffer.getbuffer(), np.uint8).reshape(metadata.shape)


def load_or_build_entry(
    location: str,
    cache_key: str,
    image_size: int | None,
    decoding: Decoding,
    read_source: Callable[[int | None, Decoding], DecodedSource],
) -> tuple[SourceMetadata, DiskImages]:
    """Opens a source's cache entry, building it first if none matches.

    Args:
        location: The source's name or absolute path, which selects its cache directory.
        cache_key: Changes when the source's data does. Entries with another key are deleted.
        image_size: The requested size, or None for the source's default.
        decoding: The requested decoding.
        read_source: Called with `image_size` and `decoding` on a cache miss.

    Returns:
        The metadata and the images.
    """
    directory = create_cache_directory("images", hash_values(location))
    version = hash_values(_FORMAT_VERSION, cache_key)
    if cached := _find_entry(directory, version, image_size, decoding):
        return cached
    with lock_directory(directory):
        if cached := _find_entry(directory, version, image_size, decoding):
            return cached
        # Delete the entries that are stale, corrupt or left by a killed process.
        for entry in directory.iterdir():
            if entry.is_dir() and not (entry.name.startswith(version) and _open_entry(entry)):
                shutil.rmtree(entry, ignore_errors=True)
        entry = directory / f"{version}-{hash_values(image_size, dict(decoding))}"
        metadata = _build_entry(entry, location, decoding, read_source(image_size, decoding))
        return metadata, DiskImages(entry / "pixels.u8", metadata.shape)


def _find_entry(
    directory: Path, version: str, image_size: int | None, decoding: Decoding
) -> tuple[SourceMetadata, DiskImages] | None:
    for entry in sorted(directory.glob(f"{version}-*")):
        if opened := _open_entry(entry):
            requested_decoding, metadata, images = opened
            is_same_size = metadata.shape[1] == (image_size or metadata.default_image_size)
            if is_same_size and decoding in (requested_decoding, metadata.decoding):
                return metadata, images
    return None


def _open_entry(entry: Path) -> tuple[Decoding, SourceMetadata, DiskImages] | None:
    """Returns an entry's requested decoding, metadata and images; None if corrupt or deleted."""
    try:
        stored = json.loads((entry / "metadata.json").read_bytes())
        fields = stored["metadata"]
        fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
        with (entry / "arrays.npz").open("rb") as file:
            metadata = SourceMetadata(**fields, **np.load(file))
        pixels_path = entry / "pixels.u8"
        if pixels_path.stat().st_size != math.prod(metadata.shape):
            return None
        return stored["requested_decoding"], metadata, DiskImages(pixels_path, metadata.shape)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def _build_entry(
    entry: Path, location: str, decoding: Decoding, decoded: DecodedSource
) -> SourceMetadata:
    check_free_space(entry.parent, math.prod(decoded[0].shape))
    with tempfile.TemporaryDirectory(dir=entry.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "entry")
        staging_directory.mkdir()
        with (staging_directory / "pixels.u8").open("wb") as file:
            metadata = _write_pixels(decoded, file)
            file.flush()
            os.fsync(file.fileno())  # Otherwise a power failure could publish a file of zeros.
        fields = vars(metadata)
        arrays: dict[str, Any] = {k: v for k, v in fields.items() if isinstance(v, np.ndarray)}
        np.savez(staging_directory / "arrays.npz", **arrays)
        stored = {
            "source": location,
            "requested_decoding": dict(decoding),
            "metadata": {key: value for key, value in fields.items() if key not in arrays},
        }
        (staging_directory / "metadata.json").write_text(json.dumps(stored))
        staging_directory.rename(entry)
    return metadata


def _write_pixels(decoded: DecodedSource, file: IO[bytes]) -> SourceMetadata:
    """Writes every block to `file`, and returns the metadata with `content_hash` set."""
    metadata, blocks = decoded
    hasher = hashlib.sha256()
    with create_progress_bar(
        total=metadata.shape[0], desc="Preparing", unit=" images", delay=1, leave=False
    ) as progress_bar:
        for block in map(np.ascontiguousarray, blocks):
            file.write(block.data)
            if not metadata.content_hash:
                hasher.update(block.data)
            progress_bar.update(len(block))
    return dataclasses.replace(metadata, content_hash=metadata.content_hash or hasher.hexdigest())
