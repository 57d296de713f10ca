"""The known-factor metrics, against analytic values, SciPy and scikit-learn."""

import json

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

from ana_jax.errors import UserError
from ana_jax.evaluation import dci, factor_scores, factor_vae_score, mig, sap
from ana_jax.evaluation.gradient_boosting import BinnedCodes, fit_boosted_trees
from benchmarks import factor_metrics

pytestmark = pytest.mark.filterwarnings("error")

DISENTANGLEMENT_METRICS = (
    "mig",
    "dci_disentanglement",
    "dci_completeness",
    "sap_regression",
    "factor_vae",
)
METRICS = (*DISENTANGLEMENT_METRICS, "dci_informativeness", "sap")
HADAMARD_ROTATION = scipy.linalg.hadamard(4) / 2  # Every code has an equal weight on every factor.


def sample_factors(sizes=(3, 5, 6, 8), row_count=1800):
    return np.random.default_rng(0).integers(sizes, size=(row_count, len(sizes)))


def sample_noise(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def assert_valid_scores(scores):
    assert json.loads(json.dumps(scores, allow_nan=False)) == scores
    for name in (*METRICS, "importance", "spearman"):
        assert 0 <= np.min(scores[name]) <= np.max(scores[name]) <= 1, name


@pytest.mark.parametrize(
    ("factors", "max_sap", "max_entangled_score"),
    [
        (sample_factors((2, 2, 2, 2)), 0.5, 0.5),  # SAP is accuracy 1 minus the chance level 0.5.
        (sample_factors(), 0.2, 0.1),  # The linear SVM separates few of a factor's classes.
        (np.random.default_rng(0).random((1800, 4)), 1, 0.1),
    ],
    ids=["binary", "discrete", "continuous"],
)
def test_true_factors_score_higher_than_rotated_or_random_codes(
    factors, max_sap, max_entangled_score
):
    codes = scipy.stats.zscore(factors)
    true, rotated, random = (
        factor_scores(table, factors)
        for table in (codes[:, ::-1], codes @ HADAMARD_ROTATION, sample_noise(1800, 4))
    )
    for name in DISENTANGLEMENT_METRICS:
        assert true[name] > 0.9, name
        assert max(rotated[name], random[name]) < (
            0.45 if name == "factor_vae" else max_entangled_score
        ), name
    assert true["sap"] > 0.9 * max_sap
    assert max(rotated["sap"], random["sap"]) < 0.25 * max_sap
    assert true["dci_informativeness"] > 0.99
    assert random["dci_informativeness"] < 0.55
    np.testing.assert_allclose(true["importance"], np.eye(4)[::-1], atol=0.01)


def test_factor_scores_match_individual_metrics_and_scipy():
    factors = sample_factors(row_count=300)
    codes = factors @ sample_noise(4, 5) + sample_noise(300, 5)
    scores = factor_scores(codes, factors, seed=3)
    dci_result = dci(codes, factors, seed=3)
    assert scores["mig"] == mig(codes, factors, seed=3)
    assert scores["sap"] == sap(codes, factors, seed=3)
    assert scores["sap_regression"] == sap(codes, factors, regression=True, seed=3)
    assert scores["factor_vae"] == factor_vae_score(codes, factors, seed=3)
    assert scores["dci_completeness"] == dci_result.completeness
    assert scores["importance"] == dci_result.importance.tolist()
    expected = np.abs(scipy.stats.spearmanr(codes, factors).statistic[:5, 5:])
    np.testing.assert_allclose(scores["spearman"], expected)


def test_metrics_match_analytic_values():
    factors = sample_factors((4, 4), 15_000)
    a, b = factors.T
    # One code has both bits of a and the second-best has one. One code has one bit of b.
    assert mig(np.stack([a, a // 2, b % 2], axis=1), factors) == pytest.approx(0.5, abs=0.01)
    # Squared correlations: 1 and 1/2 with a; 1/2 and 0 with b.
    correlated = np.stack([a, a + b], axis=1)
    assert sap(correlated, factors, regression=True) == pytest.approx(0.5, abs=0.02)
    # A single code can vote for only one of the two factors.
    assert factor_vae_score(a, factors) == pytest.approx(0.5)
    # One code encodes two of three factors, and another the third: 1 - (2/3) log3(2).
    bits = sample_factors((2, 2, 2), 600)
    dci_result = dci(bits @ np.array([[2, 0], [1, 0], [0, 1]]), bits)
    assert dci_result.disentanglement == pytest.approx(1 - 2 / 3 * np.log(2) / np.log(3))
    assert dci_result.completeness == dci_result.informativeness == pytest.approx(1)


@pytest.mark.parametrize("class_count", [2, 5, None])
@pytest.mark.parametrize("train_count", [200, 1200])
def test_boosted_trees_match_scikit_learn(class_count, train_count):
    codes = sample_noise(train_count + 500, 5)
    target = codes[:, 0] + 0.6 * np.abs(codes[:, 1]) + 0.4 * codes[:, 2] * codes[:, 3]
    if class_count:
        target = scipy.stats.rankdata(target) * class_count // (len(target) + 1)
    model_type = GradientBoostingClassifier if class_count else GradientBoostingRegressor
    model = model_type(random_state=0)
    expected = model.fit(codes[:train_count], target[:train_count]).predict(codes[train_count:])
    importance, actual = fit_boosted_trees(
        BinnedCodes.from_codes(codes, train_count),
        target[:train_count],
        not class_count,
        np.random.default_rng(0),
    )
    np.testing.assert_allclose(importance, model.feature_importances_, atol=0.015)
    assert np.mean(np.abs(actual - expected) < 0.2) > 0.9


def test_bin_edges_separate_narrow_clusters():
    factors = sample_factors((20,), 3000)
    assert dci(factors + 0.03 * sample_noise(3000, 1), factors).informativeness == 1


def test_duplicate_code_lowers_gaps_and_completeness():
    factors = sample_factors((6,), 600)
    scores = factor_scores(np.hstack([factors, -factors]), factors)
    assert max(scores["mig"], scores["dci_completeness"], scores["sap_regression"]) < 0.1


def test_constant_codes_and_factors_do_not_change_scores():
    factors = sample_factors((3, 5), 600)
    codes = factors + 0.3 * sample_noise(600, 2)
    expected = factor_scores(codes, factors)
    actual = factor_scores(
        np.pad(codes, ((0, 0), (0, 3)), constant_values=0.1),
        np.pad(factors, ((0, 0), (1, 0))),
        factor_names=("color", "shape", "scale"),
    )
    for name in ("mig", "dci_disentanglement", "sap_regression", "factor_vae"):
        assert actual[name] == pytest.approx(expected[name], abs=0.01), name
    assert (actual["constant_factors"], actual["factor_names"]) == (["color"], ["shape", "scale"])
    assert not np.any(actual["importance"][2:] + actual["spearman"][2:])


def test_all_constant_codes_score_zero():
    scores = factor_scores(np.full((90, 3), 0.1), sample_factors(row_count=90))
    assert_valid_scores(scores)
    assert [scores[name] for name in (*DISENTANGLEMENT_METRICS, "sap")] == [0] * 6


def test_factor_vae_excludes_low_variance_codes():
    factors = sample_factors((2, 2))
    assert factor_vae_score(0.09 * factors, factors) == 0
    assert factor_vae_score(0.11 * factors, factors) == 1


def test_factor_type_is_inferred_from_values_not_dtype():
    factors = sample_factors((10, 4), 300)
    codes = factors + sample_noise(300, 2)
    expected = factor_scores(codes, factors)
    assert expected["continuous_factors"] == []
    actual = factor_scores(codes, (factors * [0.1, 1] - 30).astype(np.float32))
    assert actual == expected | {"sap_regression": pytest.approx(expected["sap_regression"])}
    measured = np.column_stack([factors[:, 0], codes[:, 1], np.arange(300)])
    assert factor_scores(codes, measured)["continuous_factors"] == ["factor 1", "factor 2"]


def test_sorted_grid_subset_is_sampled_uniformly():
    factors = np.indices((4, 10, 20, 20, 3)).reshape(5, -1).T
    factors = factors[factors[:, 2] + factors[:, 1] != 12]
    assert mig(factors, factors) > 0.98
    assert factor_vae_score(factors, factors) == 1


@settings(max_examples=12)
@given(
    st.integers(30, 80), st.integers(1, 5), st.integers(1, 3), st.integers(-30, 18), st.randoms()
)
def test_small_skewed_tables_have_scores_in_range(
    row_count, code_count, factor_count, exponent, random
):
    rng = np.random.default_rng(random.getrandbits(32))
    columns = [
        rng.integers(3, size=row_count),
        rng.geometric(0.3, row_count),
        rng.standard_cauchy(row_count),
    ]
    factors = np.stack(random.sample(columns, factor_count), axis=1)
    codes = 10.0**exponent * rng.standard_normal((row_count, code_count))
    assert_valid_scores(factor_scores(codes, factors))


def test_single_constant_code_with_minimum_row_count_is_scored():
    factors = np.arange(30) % 2
    scores = factor_scores(np.zeros(30), factors)
    assert_valid_scores(scores)
    assert scores["mig"] == scores["factor_vae"] == 0


@pytest.mark.parametrize("metric", [mig, dci, sap, factor_vae_score, factor_scores])
@pytest.mark.parametrize(
    ("codes", "factors", "message"),
    [
        (sample_noise(4, 50), sample_factors(row_count=50), "one row for each image"),
        (sample_noise(20, 4), sample_factors(row_count=20), "at least 30 rows"),
        (sample_noise(50, 2, 2), sample_factors(row_count=50), "its shape is"),
        (sample_noise(50, 0), sample_factors(row_count=50), "its shape is"),
        (sample_noise(50, 2000), sample_factors(row_count=50), "512 columns"),
        (
            np.where(np.eye(50, 4, -49), np.nan, 1),
            sample_factors(row_count=50),
            r"codes\[49, 0\] is nan",
        ),
        (sample_noise(50, 4), np.full(50, np.inf), "must be finite"),
        (sample_noise(50, 4), ["cube", "cone"] * 25, "real numbers"),
        (sample_noise(50, 4), np.ones((50, 2)), "every factor is constant"),
    ],
)
def test_invalid_tables_raise_user_error(metric, codes, factors, message):
    with pytest.raises(UserError, match=message):
        metric(codes, factors)


def test_wrong_factor_name_count_raises_user_error():
    with pytest.raises(UserError, match="4 columns, but factor_names has 2 entries"):
        factor_scores(sample_noise(50, 4), sample_factors(row_count=50), factor_names=["a", "b"])


def test_benchmark_prints_result_row(capsys):
    factor_metrics.main(["--grids", "sprites", "--codes", "pca", "--points", "60"])
    assert "| sprites, pca | 0." in capsys.readouterr().out
