"""The entry points, which load any source as a split dataset or as one array."""

import dataclasses
import functools
import json
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ana_jax.data import cache
from ana_jax.data.dataset import Dataset, Images, Origin, create_dataset
from ana_jax.data.metadata import DEFAULT_IMAGE_SIZE, DecodedSource, Decoding, SourceMetadata
from ana_jax.data.sources import annotations, arrays, image_list
from ana_jax.data.sources.base import Source
from ana_jax.data.sources.errors import describe_unreadable_files, prefix_errors
from ana_jax.data.sources.resolve import open_location, resolve_source
from ana_jax.errors import UserError
from ana_jax.registry import DATASETS

_LOGGER = logging.getLogger(__name__)

SourceLike = np.ndarray | Dataset | image_list.ImageItem | Sequence[image_list.ImageItem]

MAX_IMAGE_SIZE = 4096


@dataclasses.dataclass(frozen=True)
class _ResolvedSource:
    origin: Origin
    name: str = ""  # The value of `Dataset.source`.
    error_prefix: str = ""


def load_dataset(
    source: SourceLike,
    *,
    image_size: int | None = None,
    labels: bool = False,
    decoding: Decoding | None = None,
    skip_unreadable: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Dataset:
    """Loads a source as a dataset. Files are decoded into the cache on first use.

    Args:
        source: A registered dataset's name; `tfds:NAME`; an array; a list of image files or Pillow
            images; the path of a directory, an archive or an idx, .npy, .npz or HDF5 file; or a
            `Dataset`, whose original data is read again with the arguments of this call.
        image_size: The side length that images are cropped and resized to. None keeps the size of
            square arrays, and means 64 for everything else.
        labels: Whether to read labels. It is an error if there are none.
        decoding: An earlier `Dataset.decoding`, to apply instead of inferring one.
        skip_unreadable: Whether to log corrupt files and continue without them, or else to raise.
        settings: Keyword arguments for a registered dataset's loader, which override its declared
            defaults. Other kinds of source ignore them.

    Returns:
        The dataset, split into training and held-out images.

    Raises:
        UserError: The source is missing, corrupt or invalid, or lacks the requested labels.
    """
    resolved, metadata, images = _load_source(
        source, image_size, decoding, skip_unreadable, settings
    )
    if labels and metadata.labels is None:
        subject = resolved.name or resolved.error_prefix or "the array"
        raise UserError(
            f"data.labels=True, but {subject} has no labels: {metadata.no_labels_reason}"
        )
    return create_dataset(resolved.name, resolved.origin, metadata, images, include_labels=labels)


def read_images(
    source: SourceLike,
    image_size: int | None = DEFAULT_IMAGE_SIZE,
    *,
    decoding: Decoding | None = None,
    skip_unreadable: bool = False,
) -> np.ndarray:
    """Reads all the images of a source, or one image file, into memory.

    Args:
        source: Any source of `load_dataset`. A registered dataset uses its default settings.
        image_size: As in `load_dataset`.
        decoding: As in `load_dataset`.
        skip_unreadable: As in `load_dataset`.

    Returns:
        A uint8 NHWC array. A directory's files are sorted by path. Lists and arrays keep their
        order, with any test split last.

    >>> read_images(np.zeros((2, 3, 40, 50)), image_size=32).shape
    (2, 32, 32, 3)
    """
    _, _, images = _load_source(source, image_size, decoding, skip_unreadable)
    return images[:]


def read_named_images(
    source: SourceLike,
    image_size: int | None = DEFAULT_IMAGE_SIZE,
    *,
    decoding: Decoding | None = None,
    skip_unreadable: bool = False,
) -> tuple[tuple[str, ...], Images]:
    """Reads a source like `read_images`, with the same arguments, but leaves cached images on disk.

    Returns:
        The file name of each image (or its row index, as a string), and the uint8 NHWC images.
    """
    _, metadata, images = _load_source(source, image_size, decoding, skip_unreadable)
    return metadata.file_names or tuple(map(str, range(len(images)))), images


def _load_source(
    source: SourceLike,
    image_size: int | None,
    decoding: Decoding | None,
    skip_unreadable: bool,
    settings: Mapping[str, Any] | None = None,
) -> tuple[_ResolvedSource, SourceMetadata, Images]:
    if image_size is not None:
        if not isinstance(image_size, int | np.integer) or not 1 <= image_size <= MAX_IMAGE_SIZE:
            raise UserError(
                f"image_size must be an integer from 1 to {MAX_IMAGE_SIZE}, not {image_size!r}"
            )
        image_size = int(image_size)
    # The round trip turns tuples into lists, as in the cache.
    decoding = json.loads(json.dumps(dict(decoding or {})))
    resolved = _resolve_origin(source, settings)
    with prefix_errors(resolved.error_prefix):
        metadata, images = _read_origin(resolved.origin, image_size, decoding or {})
        if metadata.unreadable_files:
            report = describe_unreadable_files(metadata)
            if not skip_unreadable or not len(images):
                hint = ", or set skip_unreadable=True to skip them" if len(images) else ""
                raise UserError(f"{report}\nRepair or remove them{hint}.")
            _LOGGER.warning(
                "%s: %s\nSkipping these files.", resolved.name or resolved.error_prefix, report
            )
    return resolved, metadata, images


def _read_origin(
    origin: Origin, image_size: int | None, decoding: Decoding
) -> tuple[SourceMetadata, Images]:
    source = open_location(origin) if isinstance(origin, str) else origin
    if source.cache_key is None:
        return cache.read_into_memory(source.reader(image_size, decoding))
    return cache.load_or_build_entry(
        source.location, source.cache_key, image_size, decoding, source.reader
    )


def _resolve_origin(
    source: Any, settings: Mapping[str, Any] | None, parent_names: tuple[str, ...] = ()
) -> _ResolvedSource:
    """Determines what to read. `parent_names` are the datasets whose loaders led to `source`."""
    if isinstance(source, Source):
        return _ResolvedSource(source)
    if isinstance(source, Dataset):
        if source.origin is None:
            return _ResolvedSource(Source(functools.partial(_read_splits, source)))
        return _ResolvedSource(source.origin, source.source, source.source)
    if isinstance(source, str | os.PathLike):
        name = resolve_source(source)
        origin = _call_loader(name, settings, parent_names) if name in DATASETS else name
        return _ResolvedSource(origin, name, os.fspath(source))
    if items := image_list.get_image_items(source):
        reader = functools.partial(image_list.read_image_list, tuple(items))
        return _ResolvedSource(Source(reader), error_prefix="the list of images")
    return _ResolvedSource(Source(functools.partial(arrays.read_array, source)))


def _call_loader(
    name: str, settings: Mapping[str, Any] | None, parent_names: tuple[str, ...]
) -> Origin:
    """Calls a registered loader. Exceptions other than UserError propagate unchanged."""
    if name in parent_names:
        raise UserError(f"dataset loaders form a cycle: {' -> '.join((*parent_names, name))}")
    component = DATASETS[name]
    defaults = component.get_values(
        {key: each.parse_value(key, each.default) for key, each in component.settings.items()}
    )
    try:
        result = component.definition(**{**defaults, **(settings or {})})
        _check_loader_result(result)
        return _resolve_origin(result, None, (*parent_names, name)).origin
    except UserError as error:
        raise UserError(f"{name}: {error}") from error


def _check_loader_result(result: Any) -> None:
    if isinstance(result, Dataset | Source | str | os.PathLike) or hasattr(result, "__array__"):
        return
    if image_list.get_image_items(result):
        return
    # A list of arrays is a batch of images, unlike a pair such as (images, labels).
    if isinstance(result, list | tuple) and len({getattr(x, "ndim", None) for x in result}) == 1:
        return
    raise UserError(
        f"the dataset's loader returned a value of type {type(result).__name__}; return "
        "Dataset.from_arrays(images, labels), an array, a path or a list of images"
    )


def _read_splits(dataset: Dataset, image_size: int | None, decoding: Decoding) -> DecodedSource:
    """Reads a dataset that has no `origin` from its training and held-out splits."""
    splits = [dataset.train, dataset.held_out]
    counts = [len(split) for split in splits]
    labels = [split.labels for split in splits if split.labels is not None]
    factors = [split.factors for split in splits if split.factors is not None]
    fields = annotations.parse_labels(labels, counts, dataset.label_names) if labels else {}
    if factors:
        factor_values = np.concatenate(factors)
        fields |= annotations.parse_factors(factor_values, sum(counts), dataset.factor_names)
    parts = [arrays.ChunkedArray.from_array(split.images) for split in splits]
    decoding = {**dataset.decoding, **decoding, "uint8_range": [0, 255]}  # Already converted.
    return arrays.read_chunked_arrays(parts, image_size, decoding, **fields)
