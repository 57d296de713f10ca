"""The public interface of VMFSNE. Most tests use one input shape, to share a compilation."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import rel_entr
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import parametrize_with_checks

from ana_jax import VMFSNE, UserError, backend
from ana_jax.vmf_sne import estimator, gradient_descent
from ana_jax.vmf_sne.affinities import compute_joint_probabilities
from ana_jax.vmf_sne.neighbors import find_nearest_neighbors
from ana_jax.vmf_sne.preprocessing import normalize_rows
from benchmarks import vmf_sne, vmf_table

LABELS = np.arange(120) % 4
ALL_ROWS = np.eye(10)[LABELS] + 0.1 * np.random.default_rng(0).normal(size=(120, 10))
X, X_NEW = ALL_ROWS[:100], ALL_ROWS[100:]


def assert_on_sphere(y, row_count):
    assert (y.shape, y.dtype) == ((row_count, 3), np.float32)
    np.testing.assert_allclose(np.linalg.norm(y, axis=1), 1, atol=1e-6)


def assert_clusters_separated(y, labels=LABELS[:100]):
    assert_on_sphere(y, len(labels))
    assert vmf_table.score_embedding(y, labels)[0] == pytest.approx(100)


# These checks' data has all-zero rows, which cannot be normalized and raise UserError.
ZERO_ROW_CHECKS = {
    "check_estimators_dtypes",
    "check_estimator_sparse_tag",
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
}


def normalize_with_offset(x):
    first_column = np.eye(1, x.shape[1]).repeat(x.shape[0], axis=0)
    return normalize_rows(
        x + (sparse.csr_array(first_column) if sparse.issparse(x) else first_column)
    )


@parametrize_with_checks([VMFSNE(max_iter=5)])
def test_scikit_learn_estimator_checks_pass(estimator, check, monkeypatch):
    if check.func.__name__ in ZERO_ROW_CHECKS:
        with pytest.raises((AssertionError, UserError)) as error:
            check(estimator)
        assert "only zeros" in str(error.value.__cause__ or error.value)
        monkeypatch.setattr("ana_jax.vmf_sne.estimator.normalize_rows", normalize_with_offset)
    check(estimator)


def test_accelerator_paths_match_cpu():
    expected = VMFSNE(method="fast", max_iter=4).fit_transform(X)
    with backend.use_platform("gpu"):
        actual = VMFSNE(method="fast", max_iter=4).fit_transform(X)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("method", ["exact", "fast"])
@pytest.mark.parametrize("kernel", ["heavy", "vmf"])
def test_fit_and_transform_separate_clusters(kernel, method):
    model = VMFSNE(kernel=kernel, method=method, perplexity=33).fit(X)
    y = model.embedding_.copy()
    assert_clusters_separated(y)

    p = compute_joint_probabilities(*find_nearest_neighbors(normalize_rows(X), 99), 33.0).toarray()
    cos = y.astype(float) @ y.T
    q = np.exp(2 * cos) if kernel == "vmf" else 1 / (1 + 2 * model.radius_**2 * (1 - cos))
    np.fill_diagonal(q, 0)
    tolerance = 1e-2 if (kernel, method) == ("heavy", "fast") else 1e-4  # The grid's error in ln Z.
    assert model.kl_divergence_ == pytest.approx(rel_entr(p, q / q.sum()).sum(), abs=tolerance)

    y_new = model.transform(X_NEW)
    assert_on_sphere(y_new, 20)
    assert KNeighborsClassifier().fit(y, LABELS[:100]).score(y_new, LABELS[100:]) == 1
    np.testing.assert_array_equal(model.embedding_, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X), y)


def test_refit_is_deterministic_and_does_not_recompile():
    expected = VMFSNE(init="random", random_state=1).fit_transform(X)
    cache_size = gradient_descent.run_step._cache_size()
    assert_clusters_separated(expected)
    np.testing.assert_array_equal(VMFSNE(init="random", random_state=1).fit_transform(X), expected)
    assert not np.allclose(
        VMFSNE(init="random", random_state=2, radius=7).fit_transform(X), expected
    )
    assert gradient_descent.run_step._cache_size() == cache_size


def test_auto_method_depends_on_row_count(monkeypatch):
    assert VMFSNE(max_iter=1).fit(X).method_ == "exact"
    monkeypatch.setattr(estimator, "MAX_AUTO_EXACT_ROWS", 99)
    assert VMFSNE(max_iter=1, perplexity=33).fit(X).method_ == "fast"


def test_verbose_shows_progress_and_divergence(capsys):
    VMFSNE(max_iter=3).fit(X)
    assert capsys.readouterr().err == ""
    VMFSNE(max_iter=3, verbose=True).fit(X)
    assert "3/3" in (stderr := capsys.readouterr().err)
    assert "KL=" in stderr


@given(st.lists(st.integers(-900, 900), min_size=4, max_size=4), st.booleans())
def test_normalize_rows_is_scale_invariant(exponents, as_sparse):
    scaled = X[:4] * 2.0 ** np.array(exponents)[:, None]
    actual = normalize_rows(sparse.csr_array(scaled) if as_sparse else scaled)
    np.testing.assert_allclose(actual, normalize(X[:4]), atol=1e-7)


def test_duplicate_rows_have_equal_embeddings():
    row_indices = np.r_[np.arange(100), np.zeros(5000, int), np.arange(100)]
    expected = VMFSNE().fit_transform(X)[row_indices]
    np.testing.assert_array_equal(VMFSNE().fit_transform(X[row_indices]), expected)
    assert_on_sphere(VMFSNE().fit_transform(np.ones((50, 4))), 50)


@pytest.mark.parametrize(
    "x", [(1000 * X).astype(np.float16), sparse.coo_matrix(X), X + 1000], ids=type
)
def test_float16_sparse_and_nearly_parallel_rows_are_separated(x):
    assert_clusters_separated(VMFSNE().fit_transform(x))


def test_wide_sparse_rows_stay_sparse():
    wide = sparse.hstack([sparse.csr_array(ALL_ROWS), sparse.csr_array((120, 400_000))], "csr")
    assert sparse.issparse(normalize_rows(wide[:100]))
    model = VMFSNE(init="pca").fit(wide[:100])
    assert_clusters_separated(np.r_[model.embedding_, model.transform(wide[100:])], LABELS)


def test_antipodal_clusters_are_separated():
    y = VMFSNE().fit_transform(np.r_[X[::4], X[1::4], -X[::4], -X[1::4]])
    assert_clusters_separated(y, np.arange(100) // 25)


def test_five_rows_reduce_default_perplexity():
    model = VMFSNE().fit([[1, 0.1], [1, 0], [-1, 0], [-1, 0.1], [-1, 0.2]])
    assert model.perplexity_ == pytest.approx(4 / 3)
    assert_clusters_separated(model.embedding_, np.array([0, 0, 1, 1, 1]))


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "cause"), [(0, "zeros"), (np.nan, "NaN"), (-np.inf, "infinite")])
def test_invalid_rows_are_reported_by_index(convert_matrix, value, cause):
    x = X.copy()
    x[[7, 31]] = value
    with pytest.raises(UserError, match=rf"{cause}.* rows 7, 31 \(counting from 0\)"):
        VMFSNE().fit(convert_matrix(x))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"perplexity": 100}, "perplexity=100 is too large for 100 rows"),
        ({"perplexity": np.nan}, "perplexity must be a number of at least 1"),
        ({"kernel": "t"}, "kernel must be one of heavy, vmf"),
        ({"radius": 1000}, "radius must be a number from 0.1 to 150"),
        ({"max_iter": 2.5}, "max_iter must be an integer"),
    ],
)
def test_invalid_parameters_raise_user_error(parameters, message):
    with pytest.raises(UserError, match=message):
        VMFSNE(**parameters).fit(X)


@pytest.mark.parametrize("parameters", [{"method": "exact"}, {"perplexity": 20_000}])
def test_too_many_pairs_raise_user_error(parameters):
    with pytest.raises(UserError, match="40,000"):
        VMFSNE(**parameters).fit(np.random.default_rng(0).normal(size=(40_000, 4)))


def test_benchmark_metrics_match_analytic_values():
    y, labels = np.eye(3)[[0, 0, 0, 1, 1, 1, 1, 1]], np.arange(8) // 4
    fractions = np.array([3, 1, 4]) / 8
    assert vmf_table.score_embedding(y, labels) == pytest.approx(
        (87.5, -fractions @ np.log(fractions) / 2)
    )
    assert vmf_sne.compute_neighbor_scores(X, normalize(X), LABELS[:100]) == (100, 100)
    assert vmf_sne.compute_neighbor_scores(X, normalize(X)[::-1], LABELS[:100])[1] < 60


def test_sentence_embedding_quality_matches_opentsne(shared_data):
    data = np.load(shared_data / "clinc150_minilm.npz")
    x = data["x"].astype(np.float32)
    accuracy, recall = vmf_sne.compute_neighbor_scores(
        x, VMFSNE().fit_transform(x), data["fine_labels"]
    )
    assert accuracy > 89.0 - 0.5  # openTSNE's results, from benchmarks/vmf_sne.py.
    assert recall > 68.5 - 0.5
