"""Argument checks that raise `UserError`."""

import numbers

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ana_jax.errors import UserError


def convert_to_array(value: ArrayLike, name: str, dtype: DTypeLike | None = None) -> np.ndarray:
    """Converts the argument called `name` to a NumPy array, without a copy where possible."""
    try:
        return np.asarray(value, dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{name} cannot be converted to a NumPy array: {error}") from error


def check_integer_range(name: str, value: int, minimum: int, maximum: int) -> None:
    """Raises `UserError` unless `value` is an integer from `minimum` to `maximum`, inclusive."""
    if not isinstance(value, numbers.Integral) or not minimum <= value <= maximum:
        raise UserError(f"{name} must be an integer from {minimum} to {maximum:,}, not {value!r}")
