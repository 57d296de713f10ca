"""Unsupervised model selection, on codes of known quality."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group
from sklearn.metrics import mutual_info_score

from ana_jax import UserError
from ana_jax.evaluation import agreement
from benchmarks.morphometry import correlate_best_code_pair
from benchmarks.selection import compute_factor_vae_score, compute_udr

FACTORS = np.random.default_rng(0).uniform(-1, 1, (1200, 4))
ROTATED_FACTORS = [FACTORS @ ortho_group.rvs(4, random_state=seed) for seed in range(3)]


def test_true_factors_score_highest_even_when_wrapped():
    noise = np.random.default_rng(1).standard_normal(FACTORS.shape)
    models = [FACTORS, (FACTORS + 0.5) % 2, FACTORS[:, :2], *ROTATED_FACTORS, noise, FACTORS[:, :0]]
    true, wrapped, partial, *rotated, random, empty = agreement(models)
    assert min(true, wrapped) > 1.5 * max(partial, *rotated)
    assert empty == 0
    assert random < partial / 2


def test_agreement_matches_reference():
    def score_pair(first, second):
        bins = [table.argsort(0).argsort(0).T // 100 for table in (first, second)]
        similarities = np.array([[mutual_info_score(a, b) for b in bins[1]] for a in bins[0]])
        similarities = np.maximum(similarities - 121 / 2400, 0) / np.log(12)
        return sum(row.max() ** 1.5 / row.sum() for row in [*similarities, *similarities.T]) / 2

    expected = (
        score_pair(FACTORS, ROTATED_FACTORS[0]) + score_pair(FACTORS, ROTATED_FACTORS[1])
    ) / 2
    assert agreement([FACTORS, *ROTATED_FACTORS[:2]])[0] == pytest.approx(expected, rel=1e-5)


@given(st.permutations(range(4)), st.floats(0.1, 10), st.sampled_from([-1, 1]))
def test_agreement_is_invariant_to_permutation_and_monotonic_transforms(order, scale, sign):
    transformed = sign * np.exp(scale * ROTATED_FACTORS[0][:, order])
    np.testing.assert_allclose(
        agreement([transformed, *ROTATED_FACTORS[1:]]), agreement(ROTATED_FACTORS), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (ROTATED_FACTORS[:2], "at least 3 models, not 2"),
        ([*ROTATED_FACTORS, FACTORS[1:]], r"codes\[3\] has 1199 rows, but codes\[0\] has 1200"),
        ([*ROTATED_FACTORS, FACTORS * np.nan], r"codes\[3\] contains NaN"),
        ([FACTORS[:0]] * 3, r"at least 1 image, not \(0, 4\)"),
        ([FACTORS[:, 0]] * 3, r"must have shape \(images, codes\)"),
        ([*ROTATED_FACTORS, [["cube"]]], r"codes\[3\] cannot be converted"),
        ([*ROTATED_FACTORS, [[1], [1, 2]]], r"codes\[3\] cannot be converted"),
    ],
)
def test_invalid_codes_raise_user_error(models, message):
    with pytest.raises(UserError, match=message):
        agreement(models)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "codes",
    [np.ones((50, 3)), FACTORS[:, :0], FACTORS[:1], FACTORS[:5], FACTORS[:5, :1]],
    ids=["constant", "no codes", "one image", "five images", "five images and one code"],
)
def test_degenerate_codes_score_zero(codes):
    assert agreement([codes] * 3).tolist() == [0, 0, 0]


def test_baseline_metrics_rank_true_factors_highest():
    assert compute_udr(FACTORS, -FACTORS[:, ::-1]) > 0.9
    assert compute_udr(FACTORS, ROTATED_FACTORS[0]) < 0.5
    groups = np.random.default_rng(0).standard_normal((4, 8, 12, 4))
    assert compute_factor_vae_score(groups.reshape(-1, 4)) < 0.6
    for code in range(4):
        groups[code, ..., code] = groups[code, :, :1, code]
    assert compute_factor_vae_score(groups.reshape(-1, 4)) == 1


def test_morphometry_assigns_distinct_codes_to_measurements():
    attributes = np.c_[FACTORS[:, 2], FACTORS[:, 2] + FACTORS[:, 0] / 3]
    slant, thickness = correlate_best_code_pair(FACTORS, attributes)
    assert slant == pytest.approx(1)
    assert 0.2 < thickness < 0.4
