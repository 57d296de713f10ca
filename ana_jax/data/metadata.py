"""The result of every reader: a source's metadata and a stream of its decoded images."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

# The value range, channel count and crop of a dataset. Workdirs store its keys and values.
Decoding = Mapping[str, Any]

DEFAULT_IMAGE_SIZE = 64


@dataclasses.dataclass(frozen=True)
class SourceMetadata:
    """Everything about a source except its pixels.

    Attributes:
        shape: (n, image_size, image_size, channels).
        decoding: The requested decoding, completed with the values that the reader inferred.
        default_image_size: The image size that applies when none is requested.
        content_hash: A hash of the content. If the reader leaves it empty, the pixels are hashed.
        file_names: The file of each image. Empty unless the images come from files.
        unreadable_files: "FILE: CAUSE" for each file that could not be decoded.
        is_test: (n,) mask of the source's own test split, if it has one.
        labels: (n,) int32 indices into `label_names`.
        label_names: The name of each class.
        no_labels_reason: Why `labels` is None, for the error message.
        factors: (n, F) known factor values.
        factor_names: The name of each column of `factors`.
    """

    shape: tuple[int, ...]
    decoding: dict[str, Any]
    default_image_size: int = DEFAULT_IMAGE_SIZE
    content_hash: str = ""
    file_names: tuple[str, ...] = ()
    unreadable_files: tuple[str, ...] = ()
    is_test: np.ndarray | None = None
    labels: np.ndarray | None = None
    label_names: tuple[str, ...] = ()
    no_labels_reason: str = "pass the images and their labels to Dataset.from_arrays"
    factors: np.ndarray | None = None
    factor_names: tuple[str, ...] = ()


DecodedSource = tuple[SourceMetadata, Iterable[np.ndarray]]  # uint8 NHWC blocks, in order
