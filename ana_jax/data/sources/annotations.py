"""Validates labels and factors, and converts them to fields of `SourceMetadata`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ana_jax.errors import UserError


def encode_labels(values: np.ndarray) -> dict[str, Any]:
    """Returns `labels` and `label_names`. Classes are numbered in the sorted order of `values`."""
    classes, labels = np.unique(values, return_inverse=True)
    return {"labels": labels.astype(np.int32), "label_names": tuple(map(str, classes))}


def parse_labels(
    parts: Sequence[np.ndarray], image_counts: Sequence[int], label_names: Sequence[str] = ()
) -> dict[str, Any]:
    """Converts integers, strings or one-hot rows to class indices.

    Args:
        parts: The labels of the training split, then those of the test split if there is one.
        image_counts: The number of images in each part.
        label_names: The class names that integer labels index, if the source has any.

    Returns:
        The fields `labels` and `label_names`, or else `no_labels_reason`. Invalid labels do not
        raise, because they are an error only if labels are requested.
    """
    if [part.shape[:1] for part in parts] != [(count,) for count in image_counts]:
        shapes = " and ".join(str(part.shape) for part in parts)
        counts = " and ".join(map(str, image_counts))
        return {"no_labels_reason": f"labels of shape {shapes} do not match {counts} images"}
    values = np.concatenate(parts)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)
    if values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    if values.ndim != 1 or values.dtype.kind not in "biuSU":
        return {"no_labels_reason": "labels must be one integer or string for each image"}
    if values.dtype.kind in "iu" and values.min() < 0 and label_names:
        return {"no_labels_reason": "some images are unlabeled (their label is negative)"}
    if values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < len(label_names):
        return {"labels": values.astype(np.int32), "label_names": tuple(label_names)}
    return encode_labels(decode_text(values))


def parse_factors(
    factors: np.ndarray, image_count: int, factor_names: Sequence[str] = ()
) -> dict[str, Any]:
    """Validates known factors.

    Args:
        factors: (image_count, F) or (image_count,) finite numbers.
        image_count: The number of images.
        factor_names: F distinct names. By default `factor_0`, `factor_1`, and so on.

    Returns:
        The fields `factors`, as float64 or int64, and `factor_names`.
    """
    if factors.ndim == 1:
        factors = factors[:, None]
    if factors.ndim != 2 or len(factors) != image_count or not factors.size:
        raise UserError(
            f"factors has shape {factors.shape}, but needs one row for each of {image_count} images"
        )
    if factors.dtype.kind not in "biuf" or not np.isfinite(factors).all():
        raise UserError("factors must be finite numbers; encode categorical values as integers")
    factor_count = factors.shape[1]
    names = factor_names or [f"factor_{i}" for i in range(factor_count)]
    if not len(set(names)) == len(names) == factor_count:
        raise UserError(f"factor_names must be {factor_count} distinct names, not {list(names)}")
    dtype = np.float64 if factors.dtype.kind == "f" else np.int64
    return {"factors": factors.astype(dtype), "factor_names": tuple(names)}


def decode_text(values: np.ndarray) -> np.ndarray:
    """Decodes an array of bytes as UTF-8. Other arrays are returned unchanged."""
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
