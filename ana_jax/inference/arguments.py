"""Converts the arguments of `Model`'s methods to arrays, with errors that name them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ana_jax.errors import UserError


def to_real_array(name: str, values: Any) -> np.ndarray:
    """Returns `values` as an array of booleans, integers or floats."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise UserError(f"{name} must be one array, but its rows differ in shape") from None
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise UserError(f"{name} must be real numbers, not {array.dtype.name}")
    return array


def to_finite_array(name: str, values: ArrayLike) -> np.ndarray:
    """Returns `values` as finite float32."""
    with np.errstate(over="ignore"):
        array = to_real_array(name, values).astype(np.float32, copy=False)
    if not np.isfinite(array).all():
        raise UserError(f"{name} must be finite")
    return array


def to_rows(name: str, values: ArrayLike, width: int, row_count: int | None = None) -> np.ndarray:
    """Returns finite float32 (n, width). If `row_count` is given, n must be that or 1."""
    rows = np.atleast_2d(to_finite_array(name, values))
    if rows.shape[1:] != (width,) or (row_count is not None and len(rows) not in (1, row_count)):
        expected = f"({row_count or 'n'}, {width})"
        raise UserError(f"{name} must have shape {expected}, not {np.shape(values)}")
    return rows


def to_code_indices(codes: ArrayLike, code_size: int) -> np.ndarray:
    """Returns `codes` as a vector of integers from 0 to `code_size` - 1."""
    indices = to_finite_array("codes", codes).ravel()
    if not np.isin(indices, np.arange(code_size)).all():
        raise UserError(f"codes must be integers from 0 to {code_size - 1}, not {codes!r}")
    return indices.astype(int)


def to_label_indices(
    labels: ArrayLike | None, label_names: Sequence[str], row_count: int
) -> np.ndarray:
    """Returns 1 or `row_count` class indices, given names or indices. None means class 0."""
    if not label_names:
        raise UserError("labels were given, but this model was trained without labels")
    indices: dict[Any, int] = {name: index for index, name in enumerate(label_names)}
    indices |= {index: index for index in indices.values()}
    values = np.ravel(0 if labels is None else labels).tolist()
    if len(values) not in (1, row_count) or not set(values) <= indices.keys():
        raise UserError(
            f"labels must be 1 or {row_count} of the model's label_names, or indices from 0 to "
            f"{len(label_names) - 1}"
        )
    return np.array([indices[value] for value in values], int)
