"""Reads `tfds:NAME`: any image dataset of TensorFlow Datasets (TFDS), from ArrayRecord files."""

import contextlib
import dataclasses
import functools
import io
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ana_jax.data import cache
from ana_jax.data.images.channels import convert_channels, count_color_channels
from ana_jax.data.images.resize import crop_and_resize
from ana_jax.data.metadata import DEFAULT_IMAGE_SIZE, DecodedSource, Decoding
from ana_jax.data.sources.annotations import parse_factors, parse_labels
from ana_jax.data.sources.arrays import ChunkedArray, read_chunked_arrays
from ana_jax.data.sources.base import Source
from ana_jax.errors import UserError
from ana_jax.progress import create_progress_bar

_INSTALL_COMMAND = "pip install 'ana_jax[tfds]'"
_BATCH_SIZE = 64
_CONNECT_TIMEOUT_SECONDS = 5


def open_tfds(location: str) -> Source:
    """Opens `tfds:NAME`, first downloading and preparing the dataset if necessary."""
    try:
        import tensorflow_datasets as tfds

        builder = tfds.builder(location.removeprefix("tfds:"), file_format="array_record")
        image_key = _find_image_key(builder.info.features)
        if not builder.is_prepared():
            with cache.lock_directory(cache.create_cache_directory("downloads", "tfds")):
                _check_preparable(builder)
                _prepare_dataset(builder)
    except UserError:
        raise
    except ImportError as error:
        raise UserError(
            f"preparing it needs TensorFlow ({_summarize_error(error)}); {_INSTALL_COMMAND}"
        ) from None
    except Exception as error:  # Each dataset's own code runs here, and may raise anything.
        raise UserError(
            f"TensorFlow Datasets cannot prepare it: {_summarize_error(error)}"
        ) from None
    files_hash = cache.hash_file_stats(sorted(Path(builder.data_dir).iterdir()))
    cache_key = cache.hash_values(str(builder.data_dir), files_hash)
    return Source(functools.partial(_read_tfds, builder, image_key), cache_key, location)


def _check_preparable(builder: Any) -> None:
    """Fails early: TFDS needs TensorFlow only after downloading, and retries for minutes."""
    import requests

    if type(builder).__module__.startswith("tensorflow_datasets.") and not find_spec("tensorflow"):
        raise ImportError("it is not installed")
    download_directory = Path(builder.data_dir_root, "downloads", builder.name)
    url = next(iter(builder.url_infos or ()), None)
    if url and not any(download_directory.glob("*.INFO")):
        try:
            requests.head(url, timeout=_CONNECT_TIMEOUT_SECONDS)
        except (requests.ConnectionError, requests.Timeout):
            raise UserError(
                f"cannot reach {url}; try again, or prepare the dataset elsewhere and set "
                "TFDS_DATA_DIR to its directory"
            ) from None


def _prepare_dataset(builder: Any) -> None:
    """Prepares the dataset. TFDS's own output is shown only if this package's progress bars are."""
    import tensorflow_datasets as tfds

    with create_progress_bar(delay=1) as unused_bar:  # The delay keeps it from being displayed.
        is_silent = unused_bar.disable
    with contextlib.ExitStack() as exit_stack:
        exit_stack.enter_context(
            contextlib.redirect_stdout(io.StringIO() if is_silent else sys.stderr)
        )
        if is_silent:
            tfds.disable_progress_bar()
            exit_stack.callback(tfds.enable_progress_bar)
        builder.download_and_prepare()


def _summarize_error(error: Exception) -> str:
    """Returns the message without the list of all datasets that TFDS appends to some errors."""
    lines = [line.strip() for line in str(error).splitlines()]
    ignored_prefixes = ("- ", "Available", "Check", "The builder")
    summary = " ".join(line for line in lines if line and not line.startswith(ignored_prefixes))
    return summary[:500] or type(error).__name__


def _list_image_keys(features: Any) -> list[str]:
    import tensorflow_datasets as tfds

    return [key for key, feature in features.items() if isinstance(feature, tfds.features.Image)]


def _find_image_key(features: Any) -> str:
    keys = _list_image_keys(features)
    if "image" not in keys and len(keys) != 1:
        raise UserError(f"expected exactly one image feature among {', '.join(features.keys())}")
    return "image" if "image" in keys else keys[0]


def _open_splits(builder: Any, decoded_keys: list[str]) -> list[Any]:
    """Returns the data sources of the training split and of the test split, if there is one."""
    import tensorflow_datasets as tfds

    splits = list(builder.info.splits)
    train = "train" if "train" in splits else splits[0]
    test = [split for split in ("test", "validation") if split in splits and split != train]
    # PartialDecoding works only with TensorFlow, so unused images are skipped one by one.
    decoders = {
        key: tfds.decode.SkipDecoding()
        for key in _list_image_keys(builder.info.features)
        if key not in decoded_keys
    }
    return [builder.as_data_source(split, decoders=decoders) for split in (train, *test[:1])]


def _iter_batches(split: Any) -> Iterator[list[Any]]:
    for start in range(0, len(split), _BATCH_SIZE):
        yield split.__getitems__(list(range(start, min(start + _BATCH_SIZE, len(split)))))


def _read_annotations(builder: Any, image_count: int) -> dict[str, Any]:
    """Returns the label and factor fields of `SourceMetadata`."""
    features = builder.info.features
    class_keys = [k for k, x in features.items() if hasattr(x, "num_classes") and x.shape == ()]
    # dSprites and Shapes3D store each factor as a class feature named label_FACTOR.
    factor_keys = [key for key in class_keys if key.startswith("label_")]
    keys = [key for key in class_keys if key == "label"] + factor_keys
    fields: dict[str, Any] = {"no_labels_reason": "there is no feature named `label`"}
    if not keys:
        return fields
    batches = (batch for split in _open_splits(builder, keys) for batch in _iter_batches(split))
    table = np.array([[example[key] for key in keys] for batch in batches for example in batch])
    if "label" in keys:
        fields = parse_labels([table[:, 0]], [image_count], features["label"].names)
    if factor_keys:
        factor_names = [key.removeprefix("label_") for key in factor_keys]
        fields |= parse_factors(table[:, -len(factor_keys) :], image_count, factor_names)
    return fields


def _read_tfds(
    builder: Any, image_key: str, image_size: int | None, decoding: Decoding
) -> DecodedSource:
    splits, feature = _open_splits(builder, [image_key]), builder.info.features[image_key]
    shape, dtype = tuple(feature.shape), np.dtype(feature.np_dtype)
    if has_variable_shape := None in shape:
        if dtype != np.uint8:
            raise UserError(f"its images are {dtype} and vary in size; export them to a directory")
        size = image_size or DEFAULT_IMAGE_SIZE
        shape = (size, size, count_color_channels(shape[2] or 3))

    def iter_chunks(split: Any) -> Iterator[np.ndarray]:
        for batch in _iter_batches(split):
            images = [np.atleast_3d(example[image_key])[None] for example in batch]
            if has_variable_shape:
                images = [crop_and_resize(convert_channels(x, shape[2]), shape[0]) for x in images]
            yield np.concatenate(images)

    fields = _read_annotations(builder, sum(map(len, splits)))
    parts = [
        ChunkedArray((len(split), *shape), dtype, functools.partial(iter_chunks, split))
        for split in splits
    ]
    metadata, blocks = read_chunked_arrays(parts, image_size, decoding, **fields)
    if has_variable_shape:
        metadata = dataclasses.replace(metadata, default_image_size=DEFAULT_IMAGE_SIZE)
    return metadata, blocks
