"""Supervised pairs: two images that differ in one named factor (the paper's appendix B)."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ana_jax.data.dataset import Dataset
from ana_jax.data.pair_table import read_pair_table
from ana_jax.data.sources import synthetic
from ana_jax.data.sources.errors import prefix_errors
from ana_jax.errors import UserError

_TABLE_HINT = "set pairs.table to a table with the columns image, image, factor name"


@dataclasses.dataclass(frozen=True, eq=False)
class Pairs:
    """Pairs of images that differ in one factor.

    Attributes:
        first: The first image of each pair, as uint8 NHWC.
        second: The second image of each pair, with the same shape.
        factor_indices: (n,) int32 index of the factor that differs.
    """

    first: np.ndarray
    second: np.ndarray
    factor_indices: np.ndarray

    def __len__(self) -> int:
        return len(self.factor_indices)


def load_pairs(
    spec: str | os.PathLike[str],
    dataset: Dataset,
    *,
    factors: Sequence[str],
    per_factor: int,
    seed: int,
) -> Pairs:
    """Reads a table of pairs, or samples pairs from a dataset with known factors.

    Args:
        spec: The path of a table with the columns image, image, factor name; or "" to sample.
        dataset: The training data. The pairs' images are decoded in the same way as its own.
        factors: The names that `Pairs.factor_indices` indexes. Each must have at least one pair.
        per_factor: The number of pairs to sample for each factor. A table is used in full.
        seed: The seed for sampling.

    Returns:
        The pairs, in the table's order or else grouped by factor.
    """
    if isinstance(factors, str) or not factors or len(set(factors)) < len(factors):
        raise UserError(f"pairs.factors must be a list of distinct factor names, not {factors!r}")
    if spec:
        with prefix_errors(os.fspath(spec)):
            return Pairs(*read_pair_table(Path(spec).expanduser(), dataset, factors))

    factor_values = dataset.train.factors
    if factor_values is None:
        raise UserError(
            f"{dataset.source or 'the dataset'} has no known factors to sample pairs from; "
            f"{_TABLE_HINT}"
        )
    if unknown_names := [name for name in factors if name not in dataset.factor_names]:
        raise UserError(
            f"the dataset has no factor named {unknown_names[0]!r}; its factors are "
            f"{', '.join(dataset.factor_names)}"
        )
    if per_factor < 1:
        raise UserError(f"pairs.per_factor must be positive, not {per_factor}")

    sample_pairs = _render_pairs if dataset.location in synthetic.NAMES else _select_pairs
    pairs_by_factor = []
    for name in factors:
        column = dataset.factor_names.index(name)
        rng = np.random.default_rng([seed, column])  # Independent of the other requested factors.
        pairs_by_factor.append(sample_pairs(dataset, factor_values, column, per_factor, rng))
    first, second = map(np.concatenate, zip(*pairs_by_factor, strict=True))
    return Pairs(first, second, np.repeat(np.arange(len(factors), dtype=np.int32), per_factor))


def _render_pairs(
    dataset: Dataset, values: np.ndarray, column: int, pair_count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Renders training points of a synthetic dataset, each with a partner that is not held out."""
    name = dataset.location
    sizes = synthetic.get_synthetic_dataset(name).factor_sizes
    held_out_points = np.ravel_multi_index(tuple(np.asarray(dataset.held_out.factors).T), sizes)
    first, second = np.empty((2, pair_count, len(sizes)), values.dtype)
    pending = np.arange(pair_count)
    while len(pending):  # Rejection sampling.
        first[pending] = second[pending] = values[rng.integers(len(values), size=len(pending))]
        shift = rng.integers(1, sizes[column], size=len(pending))
        second[pending, column] = (first[pending, column] + shift) % sizes[column]
        second_points = np.ravel_multi_index(tuple(second.T), sizes)
        pending = np.flatnonzero(np.isin(second_points, held_out_points))
    _, image_size, _, channels = dataset.train.images.shape
    return [synthetic.render_images(name, x, image_size, channels) for x in (first, second)]


def _select_pairs(
    dataset: Dataset, values: np.ndarray, column: int, pair_count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Samples pairs of training images that agree in every factor but `column`, in O(n log n).

    Rows are sorted by the other factors and then by `column`. An image's partners are then the
    rest of its group, excluding the run of rows that share its value.
    """
    other_values = np.delete(values, column, axis=1)
    order = np.lexsort((values[:, column], *other_values.T))
    group_start, group_size = _find_equal_runs(other_values[order])
    equal_start, equal_size = _find_equal_runs(values[order])
    candidates = np.flatnonzero(group_size > equal_size)
    if not len(candidates):
        raise UserError(
            f"no two training images differ only in {dataset.factor_names[column]!r}; {_TABLE_HINT}"
        )
    first = rng.choice(candidates, pair_count, replace=pair_count > len(candidates))
    partner_counts = group_size[first] - equal_size[first]
    second = rng.integers(partner_counts)
    second += group_start[first]
    is_after_equal_run = second >= equal_start[first]
    second += is_after_equal_run * equal_size[first]
    return [dataset.train.images[indices] for indices in (order[first], order[second])]


def _find_equal_runs(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each row, the start and length of the run of equal rows that contains it."""
    starts = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)])
    sizes = np.diff(starts, append=len(rows))
    return np.repeat(starts, sizes), np.repeat(sizes, sizes)
