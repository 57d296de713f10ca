"""Gradient-boosted trees for DCI: scikit-learn's default model, fitted from histograms.

The model is that of `GradientBoostingClassifier()` and `GradientBoostingRegressor()`: 100 stages of
depth-3 trees at learning rate 0.1, with one tree per class, splits by squared error and Newton leaf
values. Histogram boosting libraries weight the splits by the Hessian, which gives different
importances. This implementation differs only in the candidate splits (at most 254 per code in a
large table). The trees of all classes are grown together, level by level, from sparse products.

Reference:
    Friedman 2001, "Greedy function approximation: a gradient boosting machine".
"""

import dataclasses
import itertools
from typing import Self

import numpy as np
import scipy.sparse
import scipy.special

_STAGE_COUNT, _LEARNING_RATE, _TREE_DEPTH = 100, 0.1, 3
# Up to this many distinct values, every split is a candidate: in a small table, single samples
# affect the importances.
_MAX_EXACT_VALUES = 1024
_BIN_COUNT = 256


@dataclasses.dataclass(frozen=True)
class BinnedCodes:
    """Codes as bin indices. The first `train_count` samples are the training set."""

    bin_indices: np.ndarray  # (codes, samples) uint16
    one_hot: scipy.sparse.csc_array  # (bins * codes, train_count)
    train_count: int

    @classmethod
    def from_codes(cls, codes: np.ndarray, train_count: int) -> Self:
        """Bins (samples, codes) values, with edges computed from the training set."""
        bin_indices = np.stack(
            [np.searchsorted(_compute_bin_edges(code[:train_count]), code) for code in codes.T]
        )
        code_count = len(bin_indices)
        rows = bin_indices[:, :train_count].T * code_count + np.arange(code_count)
        one_hot = scipy.sparse.csc_array(
            (np.ones(rows.size), rows.ravel(), code_count * np.arange(train_count + 1)),
            shape=((rows.max() // code_count + 1) * code_count, train_count),
        )
        return cls(bin_indices.astype(np.uint16), one_hot, train_count)

    def compute_cumulative_histograms(self, weights: np.ndarray) -> np.ndarray:
        """Sums (..., train_count) `weights` over the samples up to each bin: (bins, codes, ...)."""
        sums = self.one_hot @ weights.reshape(-1, self.train_count).T.astype(float, order="C")
        sums = sums.reshape(-1, len(self.bin_indices), *weights.shape[:-1])
        for previous, current in itertools.pairwise(sums):  # cumsum is slow on axis 0.
            current += previous
        return sums


def _compute_bin_edges(code: np.ndarray) -> np.ndarray:
    """Returns midpoints between adjacent distinct values: all of them, up to `_MAX_EXACT_VALUES`.

    Above that, half are evenly spaced in rank, to follow the density, and half in value, to fall
    into the gaps between clusters.
    """
    values = np.unique(code)
    upper_indices = np.arange(1, len(values))
    if len(values) > _MAX_EXACT_VALUES:
        fractions = np.linspace(0, 1, _BIN_COUNT // 2 + 1)[1:-1]
        by_rank, by_value = np.quantile(code, fractions), values[0] + fractions * np.ptp(values)
        thresholds = np.concatenate([by_rank, by_value])
        upper_indices = np.unique(np.searchsorted(values, thresholds).clip(1, len(values) - 1))
    return (values[upper_indices - 1] + values[upper_indices]) / 2


def fit_boosted_trees(
    codes: BinnedCodes, target: np.ndarray, is_continuous: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Fits gradient-boosted trees to the training samples, and predicts the other samples.

    Each stage fits trees to the residuals r, and adds rate * sum(r) / sum(h) to the raw
    predictions in each leaf. For regression, h = 1 and rate = 0.1. For K classes with predicted
    probabilities p, h = p (1 - p) and rate = 0.1 (K - 1) / K.

    Args:
        codes: The features of the training and test samples.
        target: (train_count,) values or class labels.
        is_continuous: Whether to fit a regressor instead of a classifier.
        rng: Breaks ties between splits.

    Returns:
        The (codes,) importances, and the (test samples,) predictions. A code's importance is its
        fraction of the total reduction in squared error. All are 0 if there is no reduction.
    """
    train = slice(codes.train_count)
    if is_continuous:
        targets, initial, learning_rate = target[None], target.mean(keepdims=True), _LEARNING_RATE
    else:
        classes = np.unique(target)
        targets = target == classes[:, None]
        initial = np.log(targets.mean(axis=1))
        learning_rate = _LEARNING_RATE * (1 - 1 / len(classes))
    raw_predictions = initial[:, None].repeat(codes.bin_indices.shape[1], axis=1)
    counts = codes.compute_cumulative_histograms(np.ones((1, 1, codes.train_count)))
    importance = np.zeros(len(codes.bin_indices))
    for _ in range(_STAGE_COUNT):
        fitted = raw_predictions[:, train]
        if not is_continuous:
            fitted = scipy.special.softmax(fitted, axis=0)
        residuals = targets - fitted
        hessians = np.ones_like(fitted) if is_continuous else fitted * (1 - fitted)
        leaf_indices, gains = _grow_trees(codes, counts, residuals, rng)
        residual_sums, hessian_sums = (
            np.bincount(leaf_indices[:, train].ravel(), values.ravel(), len(targets) << _TREE_DEPTH)
            for values in (residuals, hessians)
        )
        denominators = np.where(hessian_sums > 1e-150, hessian_sums, np.inf)
        raw_predictions += (learning_rate * residual_sums / denominators)[leaf_indices]
        importance += gains
    test_outputs = raw_predictions[:, codes.train_count :]
    predictions = test_outputs[0] if is_continuous else classes[test_outputs.argmax(axis=0)]
    return importance / (importance.sum() or 1), predictions


def _grow_trees(
    codes: BinnedCodes, counts: np.ndarray, residuals: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Grows one tree for each row of `residuals` (trees, train_count).

    Returns the (trees, samples) leaf indices, which are unique across trees, and each code's
    reduction in squared error. The children of node i are i and i + 2^depth.
    """
    sums = codes.compute_cumulative_histograms(residuals[None])  # (bins, codes, nodes, trees)
    counts = np.broadcast_to(counts, sums.shape)
    node_indices = np.zeros((len(residuals), codes.bin_indices.shape[1]), np.uint8)
    gains = np.zeros(len(codes.bin_indices))
    for depth in range(_TREE_DEPTH):
        split_codes, last_left_bins, split_gains = _find_best_splits(sums, counts, rng)
        gains += np.bincount(split_codes.ravel(), split_gains.ravel(), len(gains))
        is_in_node = node_indices == np.arange(2**depth, dtype=np.uint8)[:, None, None]
        is_right = is_in_node & (codes.bin_indices[split_codes] > last_left_bins[..., None])
        node_indices += is_right.any(axis=0) * np.uint8(2**depth)
        if depth + 1 < _TREE_DEPTH:
            is_right = is_right[..., : codes.train_count]
            right_sums = codes.compute_cumulative_histograms(is_right * residuals)
            right_counts = codes.compute_cumulative_histograms(is_right)
            sums = np.concatenate([sums - right_sums, right_sums], axis=2)
            counts = np.concatenate([counts - right_counts, right_counts], axis=2)
    return node_indices + (np.arange(len(residuals))[:, None] << _TREE_DEPTH), gains


def _find_best_splits(
    sums: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the code, last left bin and gain of each best split, all of shape (nodes, trees).

    If a node has n samples with residual sum S, and its left child has l samples with sum s, the
    gain (the reduction in squared error) is (s - l S / n)^2 n / (l (n - l)).
    """
    node_sizes = counts[-1, 0]
    gains = np.square(sums - counts * (sums[-1, 0] / np.maximum(node_sizes, 1)))
    pair_counts = counts * (node_sizes - counts)
    gains *= pair_counts > 0
    gains /= np.maximum(pair_counts, 1, out=pair_counts)
    best_gains = gains.max(axis=0)
    # Ties are broken at random, so that duplicate codes get equal importance.
    split_codes = (best_gains * rng.uniform(1, 1 + 1e-9, best_gains.shape)).argmax(axis=0)
    nodes, trees = np.indices(split_codes.shape)
    last_left_bins = gains[:, split_codes, nodes, trees].argmax(axis=0).astype(np.uint16)
    return split_codes, last_left_bins, best_gains[split_codes, nodes, trees] * node_sizes
