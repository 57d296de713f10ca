"""MIG, DCI, SAP and the FactorVAE score, as disentanglement_lib defines them.

Each metric takes the (n, C) codes and (n, F) true factors of the same images, in any order and from
any subset of the factor grid. It samples up to 15,000 rows, fits on two thirds and tests on the
rest. The result is in [0, 1], and higher is better. Constant factors are excluded. Invalid input
raises `UserError`.

Reference:
    Locatello et al. 2019, "Challenging common assumptions in the unsupervised learning of
    disentangled representations".
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import joblib
import numpy as np
import scipy.stats
from numpy.typing import ArrayLike
from sklearn.metrics import mutual_info_score, r2_score
from sklearn.svm import LinearSVC

from ana_jax.errors import UserError
from ana_jax.evaluation.factor_samples import FactorSamples, assign_uniform_bins
from ana_jax.evaluation.gradient_boosting import BinnedCodes, fit_boosted_trees

_MIN_ACTIVE_STD = 0.05
_GROUP_SIZE = 64
_TRAIN_VOTE_COUNT, _TEST_VOTE_COUNT = 10_000, 5_000


@dataclasses.dataclass(frozen=True)
class DCI:
    """The result of `dci`.

    Attributes:
        disentanglement: The degree to which each code predicts only one factor.
        completeness: The degree to which each factor is predicted by only one code.
        informativeness: The mean test accuracy. A continuous factor contributes max(R^2, 0).
        importance: (codes, non-constant factors): each code's importance in predicting each factor.
    """

    disentanglement: float
    completeness: float
    informativeness: float
    importance: np.ndarray


def mig(codes: ArrayLike, factors: ArrayLike, *, seed: int = 0) -> float:
    """Computes the mutual information gap, with each code in 20 bins of equal width.

    MIG is the mean over factors v of (I(z_1; v) - I(z_2; v)) / H(v), where z_1 and z_2 are the
    codes with the largest and second-largest mutual information I with v.

    Args:
        codes: Shape (n, C).
        factors: Shape (n, F).
        seed: Seeds the sampling of rows.

    Reference:
        Chen et al. 2018, "Isolating sources of disentanglement in variational autoencoders".
    """
    return _compute_mig(FactorSamples.from_arrays(codes, factors, seed))


def dci(codes: ArrayLike, factors: ArrayLike, *, seed: int = 0) -> DCI:
    """Computes disentanglement, completeness and informativeness with gradient-boosted trees.

    With R_cf the importance of code c in predicting factor f, disentanglement is
    sum_c w_c (1 - H(R_c)), where H is the base-F entropy of the normalized row R_c, and
    w_c = sum(R_c) / sum(R). Completeness is the same function of R^T.

    Args:
        codes: Shape (n, C).
        factors: Shape (n, F).
        seed: Seeds the sampling of rows, and the tie-breaking between splits.

    Reference:
        Eastwood and Williams 2018, "A framework for the quantitative evaluation of disentangled
        representations".
    """
    return _compute_dci(FactorSamples.from_arrays(codes, factors, seed))


def sap(codes: ArrayLike, factors: ArrayLike, *, regression: bool = False, seed: int = 0) -> float:
    """Computes the separated attribute predictability.

    SAP is the mean over factors of the difference between the two highest single-code scores. The
    score is a linear SVM's test accuracy for a discrete factor, and the squared correlation for a
    continuous one. The SVM cannot separate many classes in one dimension, so even the true factors
    of a grid have a low SAP.

    Args:
        codes: Shape (n, C).
        factors: Shape (n, F).
        regression: Whether to treat every factor as continuous. The true factors then score 1.
        seed: Seeds the sampling of rows.

    Reference:
        Kumar et al. 2018, "Variational inference of disentangled latent concepts from unlabeled
        observations".
    """
    return _compute_sap(FactorSamples.from_arrays(codes, factors, seed), regression)


def factor_vae_score(codes: ArrayLike, factors: ArrayLike, *, seed: int = 0) -> float:
    """Computes the FactorVAE score.

    In each group of 64 rows that share the value of one factor, the code with the lowest normalized
    variance votes for that factor. The score is the test accuracy of the majority-vote classifier.
    Codes with a standard deviation below 0.05 are excluded, and the score is 0 if none remains.

    Args:
        codes: Shape (n, C).
        factors: Shape (n, F).
        seed: Seeds the sampling of rows and groups.

    Reference:
        Kim and Mnih 2018, "Disentangling by factorising".
    """
    return _compute_factor_vae_score(FactorSamples.from_arrays(codes, factors, seed))


def factor_scores(
    codes: ArrayLike,
    factors: ArrayLike,
    *,
    factor_names: Sequence[str] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Computes all known-factor metrics on the same sample of rows.

    Args:
        codes: Shape (n, C).
        factors: Shape (n, F).
        factor_names: F names. The default is "factor 0", "factor 1" and so on.
        seed: Seeds all sampling.

    Returns:
        A JSON-serializable dictionary. `mig`, `dci_disentanglement`, `dci_completeness`,
        `dci_informativeness`, `sap`, `sap_regression` and `factor_vae` are the metrics.
        `importance` and `spearman` (the absolute rank correlation) have a row for each code and a
        column for each of `factor_names`, which includes `continuous_factors` and excludes
        `constant_factors`. `num_points` is the number of sampled rows.
    """
    samples = FactorSamples.from_arrays(codes, factors, seed)
    factor_count = len(samples.is_varying)
    names = np.array(
        [f"factor {i}" for i in range(factor_count)] if factor_names is None else factor_names
    )
    if names.shape != (factor_count,):
        raise UserError(
            f"factors has {factor_count} columns, but factor_names has {names.size} entries; "
            "give one name for each column"
        )
    names = names.astype(str)
    dci_result = _compute_dci(samples)
    ranks = (scipy.stats.rankdata(table, axis=0) for table in (samples.codes, samples.factors))
    return {
        "mig": _compute_mig(samples),
        "dci_disentanglement": dci_result.disentanglement,
        "dci_completeness": dci_result.completeness,
        "dci_informativeness": dci_result.informativeness,
        "sap": _compute_sap(samples, regression=False),
        "sap_regression": _compute_sap(samples, regression=True),
        "factor_vae": _compute_factor_vae_score(samples),
        "importance": dci_result.importance.tolist(),
        "spearman": _compute_absolute_correlation(*ranks).tolist(),
        "factor_names": names[samples.is_varying].tolist(),
        "continuous_factors": names[samples.is_varying][samples.is_continuous].tolist(),
        "constant_factors": names[~samples.is_varying].tolist(),
        "num_points": len(samples.codes),
    }


def _map_over_factors(function: Callable[[int], Any], samples: FactorSamples) -> list[Any]:
    """Calls `function` with each factor index, in a thread pool."""
    factor_count = samples.factors.shape[1]
    pool = joblib.Parallel(min(factor_count, joblib.cpu_count(), 8), require="sharedmem")
    return pool(joblib.delayed(function)(index) for index in range(factor_count))


def _pad_to_two_codes(codes: np.ndarray) -> np.ndarray:
    """Appends a constant code to a single code, because a gap requires two."""
    return codes if codes.shape[1] > 1 else np.pad(codes, ((0, 0), (0, 1)))


def _compute_mean_gap(scores: ArrayLike) -> float:
    """Averages the largest minus the second-largest entry of each row of (factors, codes)."""
    sorted_scores = np.sort(scores, axis=1)
    gaps = sorted_scores[:, -1] - sorted_scores[:, -2]
    return float(np.clip(gaps.mean(), 0, 1))


def _standardize_columns(table: np.ndarray) -> np.ndarray:
    ranges = np.ptp(table, axis=0)
    table = (table - table[0]) / np.where(ranges > 0, ranges, 1)
    return (table - table.mean(axis=0)) / np.where(ranges > 0, table.std(axis=0), 1)


def _compute_absolute_correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns |Pearson's r| between all columns of `first` and `second`; 0 if one is constant."""
    products = _standardize_columns(first).T @ _standardize_columns(second)
    return np.minimum(np.abs(products) / len(first), 1)


def _compute_mig(samples: FactorSamples) -> float:
    codes = _pad_to_two_codes(samples.codes[samples.train_rows])
    binned_codes = [assign_uniform_bins(code) for code in codes.T]
    information = []
    for factor in samples.classes[samples.train_rows].T:
        entropy = scipy.stats.entropy(np.bincount(factor)) or 1
        information.append([mutual_info_score(factor, code) / entropy for code in binned_codes])
    return _compute_mean_gap(information)


def _compute_dci(samples: FactorSamples) -> DCI:
    binned_codes = BinnedCodes.from_codes(samples.codes, samples.train_count)

    def fit_factor(index: int) -> tuple[np.ndarray, float]:
        target, is_continuous = samples.factors[:, index], samples.is_continuous[index]
        train_target, test_target = target[samples.train_rows], target[samples.test_rows]
        rng = np.random.default_rng([samples.seed, index])
        importance, predictions = fit_boosted_trees(binned_codes, train_target, is_continuous, rng)
        if is_continuous:
            return importance, max(0, r2_score(test_target, predictions))
        return importance, np.mean(predictions == test_target)

    columns, accuracies = zip(*_map_over_factors(fit_factor, samples), strict=True)
    importance = np.stack(columns, axis=1)
    return DCI(
        disentanglement=_compute_row_concentration(importance),
        completeness=_compute_row_concentration(importance.T),
        informativeness=float(np.mean(accuracies)),
        importance=importance,
    )


def _compute_row_concentration(importance: np.ndarray) -> float:
    """Averages 1 minus each row's normalized entropy, weighted by the row sums."""
    rows = importance[importance.any(axis=1)]
    if not len(rows):
        return 0.0
    entropy = scipy.stats.entropy(rows, axis=1, base=max(rows.shape[1], 2))
    return float(np.clip(1 - np.average(entropy, weights=rows.sum(axis=1)), 0, 1))


def _compute_sap(samples: FactorSamples, regression: bool) -> float:
    train_rows, test_rows = samples.train_rows, samples.test_rows
    codes = _pad_to_two_codes(samples.codes)
    train_codes, test_codes = codes[train_rows], codes[test_rows]
    r_squared = _compute_absolute_correlation(samples.factors[train_rows], train_codes) ** 2

    def score_codes(factor_index: int) -> Sequence[float]:
        if regression or samples.is_continuous[factor_index]:
            return r_squared[factor_index]
        classes = samples.classes[:, factor_index]
        train_classes, test_classes = classes[train_rows], classes[test_rows]
        svm = LinearSVC(C=0.01, class_weight="balanced", dual=False, random_state=0)
        return [
            svm.fit(train_codes[:, [i]], train_classes).score(test_codes[:, [i]], test_classes)
            for i in range(codes.shape[1])
        ]

    return _compute_mean_gap(_map_over_factors(score_codes, samples))


def _compute_factor_vae_score(samples: FactorSamples) -> float:
    train_rows, test_rows = samples.train_rows, samples.test_rows
    code_stds = samples.codes[train_rows].std(axis=0, ddof=1)
    is_active = code_stds >= _MIN_ACTIVE_STD
    if not is_active.any():
        return 0.0
    codes = samples.codes[:, is_active] / code_stds[is_active]
    rng = np.random.default_rng(samples.seed)
    # Training and test votes use disjoint rows, so that a small table cannot be memorized.
    train_votes, test_votes = (
        _count_votes(codes[rows], samples.classes[rows], vote_count, rng)
        for rows, vote_count in ((train_rows, _TRAIN_VOTE_COUNT), (test_rows, _TEST_VOTE_COUNT))
    )
    correct_count = test_votes[train_votes.argmax(axis=0), np.arange(codes.shape[1])].sum()
    return float(correct_count / max(test_votes.sum(), 1))


def _count_votes(
    codes: np.ndarray, classes: np.ndarray, vote_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Counts, as (factors, codes), how often each code has the lowest variance in a group.

    A group is 64 rows with the same class of one factor, sampled with replacement. A class with
    only one row has no groups.
    """
    votes = np.zeros((classes.shape[1], codes.shape[1]), int)
    for factor, factor_votes in zip(classes.T, votes, strict=True):
        class_sizes = np.bincount(factor)
        if not len(candidates := factor[class_sizes[factor] > 1]):
            continue
        group_classes = rng.choice(candidates, vote_count // len(votes))
        for value, group_count in zip(*np.unique(group_classes, return_counts=True), strict=True):
            rows = rng.choice(np.flatnonzero(factor == value), (group_count, _GROUP_SIZE))
            code_indices = codes[rows].var(axis=1).argmin(axis=1)
            factor_votes += np.bincount(code_indices, minlength=len(factor_votes))
    return votes
