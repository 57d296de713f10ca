"""Codes and factors, validated, shuffled and split for the known-factor metrics."""

import dataclasses
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ana_jax.errors import UserError
from ana_jax.evaluation.validation import convert_to_array

MIN_SAMPLES, MAX_SAMPLES = 30, 15_000
MAX_COLUMNS = 512
MAX_MAGNITUDE = 1e20
_BIN_COUNT = 20


@dataclasses.dataclass(frozen=True)
class FactorSamples:
    """Up to 15,000 rows in random order: two thirds for training, then one third for testing."""

    codes: np.ndarray  # (n, C) float64
    factors: np.ndarray  # (n, F) float64, without the constant factors
    classes: np.ndarray  # (n, F) indices of a discrete factor's value, or a continuous factor's bin
    is_continuous: np.ndarray  # (F,) bool
    is_varying: np.ndarray  # For each input factor, whether it is one of the F.
    train_count: int
    seed: int

    @classmethod
    def from_arrays(cls, codes: ArrayLike, factors: ArrayLike, seed: int) -> Self:
        """Samples the rows of (n, C) `codes` and (n, F) `factors`. A vector is one column."""
        codes, factors = _convert_to_table(codes, "codes"), _convert_to_table(factors, "factors")
        if len(codes) != len(factors):
            raise UserError(
                f"codes has shape {codes.shape} and factors has shape {factors.shape}; "
                "both must have one row for each image"
            )
        if len(codes) < MIN_SAMPLES:
            raise UserError(
                f"the known-factor metrics need at least {MIN_SAMPLES} rows, and thousands for "
                f"stable values; codes and factors have {len(codes)}"
            )
        sample_count = min(len(codes), MAX_SAMPLES)
        indices = np.random.default_rng(seed).choice(len(codes), sample_count, replace=False)
        codes = _take_finite_rows(codes, indices, "codes")
        factors = _take_finite_rows(factors, indices, "factors")
        train_count = 2 * sample_count // 3
        is_varying = np.ptp(factors[:train_count], axis=0) > 0
        if not is_varying.any():
            raise UserError(
                f"every factor is constant in the {train_count:,} training rows; "
                "at least one column of factors must vary"
            )
        factors = factors[:, is_varying]
        is_continuous = np.array([_is_continuous(factor) for factor in factors.T])
        columns = [
            np.unique(assign_uniform_bins(factor) if is_binned else factor, return_inverse=True)[1]
            for factor, is_binned in zip(factors.T, is_continuous, strict=True)
        ]
        classes = np.stack(columns, axis=1)
        return cls(codes, factors, classes, is_continuous, is_varying, train_count, seed)

    @property
    def train_rows(self) -> slice:
        return slice(self.train_count)

    @property
    def test_rows(self) -> slice:
        return slice(self.train_count, None)


def assign_uniform_bins(values: np.ndarray) -> np.ndarray:
    """Returns the index of each value among 20 equal-width bins over the range of `values`."""
    return np.digitize(values, np.linspace(values.min(), values.max(), _BIN_COUNT + 1)[1:-1])


def _is_continuous(factor: np.ndarray) -> bool:
    """Tests the values instead of the dtype, because class labels are often stored as floats."""
    values = np.unique(factor)
    max_classes = 256 if (values == np.rint(values)).all() else 64
    return len(values) > min(max_classes, len(factor) // 3)


def _convert_to_table(value: ArrayLike, name: str) -> np.ndarray:
    table = convert_to_array(value, name)
    if not np.can_cast(table.dtype, np.float64, "same_kind"):
        raise UserError(
            f"{name} must be real numbers, not {table.dtype}; encode class names as integers"
        )
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or not 1 <= table.shape[1] <= MAX_COLUMNS:
        raise UserError(
            f"{name} must have a row for each image and 1 to {MAX_COLUMNS:,} columns; "
            f"its shape is {table.shape}"
        )
    return table


def _take_finite_rows(table: np.ndarray, indices: np.ndarray, name: str) -> np.ndarray:
    rows = table[indices].astype(np.float64)
    if len(invalid_indices := np.argwhere(~(np.abs(rows) <= MAX_MAGNITUDE))):
        row, column = invalid_indices[0]
        raise UserError(
            f"{name}[{indices[row]}, {column}] is {rows[row, column]}; values must be finite and "
            f"at most {MAX_MAGNITUDE:g} in magnitude, so remove or rescale such rows"
        )
    return rows
