"""The scikit-learn estimator of vMF-SNE."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from jax import device_put
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm.auto import tqdm

from ana_jax.errors import UserError
from ana_jax.vmf_sne.affinities import (
    compute_conditional_probabilities,
    compute_joint_probabilities,
)
from ana_jax.vmf_sne.gradient_descent import build_schedule, embed_new_points, optimize_embedding
from ana_jax.vmf_sne.gradients import Affinities, ChunkedAffinities, DenseAffinities
from ana_jax.vmf_sne.kernels import KERNELS
from ana_jax.vmf_sne.neighbors import find_nearest_neighbors
from ana_jax.vmf_sne.preprocessing import Matrix, find_unique_indices, hash_rows, normalize_rows

MAX_AUTO_EXACT_ROWS = 1_200  # With more unique rows, method="fast" is faster.
MAX_EXACT_ROWS = 10_000
MAX_NEIGHBOR_PAIRS = 10**9  # Rows times neighbors: 11 million rows at the default perplexity.

_PARAMETER_CHOICES = {
    "kernel": tuple(KERNELS),
    "init": ("pca", "random"),
    "method": ("auto", "exact", "fast"),
}
_PARAMETER_RANGES = {  # The type, the minimum, the maximum, and whether None is allowed.
    "perplexity": (Real, 1, math.inf, True),
    "radius": (Real, 0.1, 150, True),
    "kappa": (Real, 0.01, 100, False),
    "max_iter": (Integral, 1, 100_000, False),
    "early_exaggeration": (Real, 1, 1000, True),
    "learning_rate": (Real, 1e-6, 1e12, True),
}


class VMFSNE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Embeds vectors on the unit sphere in three dimensions, preserving cosine neighborhoods.

    Rows are scaled to unit length. Duplicate rows are fitted once, and get the same embedding.
    Below, n is the number of unique rows.

    Args:
        kernel: The similarity in the embedding. "vmf" is the paper's, exp(kappa cos). "heavy" is
            1 / (1 + 2 radius^2 (1 - cos)), which separates many more clusters.
        perplexity: The effective number of neighbors. None means min(30, (n - 1) / 3).
        radius: The radius of the heavy kernel, up to 150. None means 0.4 sqrt(n), clipped to
            [2, 60].
        kappa: The concentration of the vMF kernel, up to 100.
        max_iter: The number of gradient descent steps.
        early_exaggeration: The factor on the attraction in the first quarter of the steps. None
            means sqrt(n) / 8, clipped to [4, 12].
        learning_rate: The step size on openTSNE's scale, which is divided by the exaggeration.
            None means n.
        init: "pca" starts from three principal components, and "random" follows the paper.
        method: "exact" sums over all pairs, and accepts up to 10,000 rows. "fast" takes nearly
            linear time. "auto" selects "exact" up to 1,200 rows.
        random_state: The seed, or a `RandomState`.
        verbose: Whether to show a progress bar. None shows it on a terminal.

    Attributes:
        embedding_: (rows, 3) float32 unit vectors.
        kl_divergence_: KL(P || Q) of the final embedding, in nats.
        perplexity_: The perplexity that was used.
        radius_: The radius that was used, or None for the vMF kernel.
        method_: "exact" or "fast".
        n_iter_: The number of gradient descent steps.

    Example:
        >>> vectors = np.random.default_rng(0).normal(size=(100, 20))
        >>> VMFSNE().fit_transform(vectors).shape
        (100, 3)

    Reference:
        Mian Wang and Dong Wang, "vMF-SNE: Embedding for Spherical Data", ICASSP 2016.
    """

    def __init__(
        self,
        *,
        kernel: str = "heavy",
        perplexity: float | None = None,
        radius: float | None = None,
        kappa: float = 2.0,
        max_iter: int = 500,
        early_exaggeration: float | None = None,
        learning_rate: float | None = None,
        init: str = "pca",
        method: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool | None = None,
    ) -> None:
        self.kernel = kernel
        self.perplexity = perplexity
        self.radius = radius
        self.kappa = kappa
        self.max_iter = max_iter
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.init = init
        self.method = method
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embeds the rows of `X`, a (rows, d) array or sparse matrix. `y` is ignored."""
        self._validate_parameters()
        rng = check_random_state(self.random_state)
        x = self._prepare_input(X, reset=True)
        hashes = hash_rows(x)
        unique_indices, inverse_indices = find_unique_indices(hashes)
        row_count, unique_count = len(hashes), len(unique_indices)
        if unique_count < row_count:
            x = x[unique_indices]
        self._resolve_parameters(row_count, unique_count)

        learning_rate = self.learning_rate or unique_count
        exaggeration = self.early_exaggeration or np.clip(math.sqrt(unique_count) / 8, 4, 12)
        schedule = build_schedule(self._scale, self.max_iter, exaggeration, learning_rate)
        # As is usual in scikit-learn, `verbose` controls the output, whatever the log level.
        is_disabled = None if self.verbose is None else not self.verbose
        with tqdm(total=self.max_iter, desc="neighbors", unit="step", disable=is_disabled) as bar:
            points, divergence = _initialize_embedding(x, self.init, rng), 0.0
            if unique_count > 1:
                affinities = self._compute_affinities(x)
                bar.set_description("vMF-SNE")
                bar.reset()
                points, divergence = optimize_embedding(
                    KERNELS[self.kernel], points, affinities, schedule, bar.update
                )
            bar.set_postfix(KL=divergence)
        # The unique rows, their hashes and their embeddings. Pickles store these attribute names.
        self._rows, self._keys, self._points = x, hashes[unique_indices], points
        self.embedding_, self.kl_divergence_ = points[inverse_indices], divergence
        self.n_iter_, self._n_features_out = self.max_iter, 3
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Embeds the rows of `X`, and returns a copy of `embedding_`. `y` is ignored."""
        return self.fit(X).embedding_.copy()

    def transform(self, X: Any) -> np.ndarray:
        """Embeds new rows independently of each other, without changing the fitted embedding.

        Args:
            X: An (m, d) array or sparse matrix.

        Returns:
            (m, 3) float32 unit vectors. A row that was fitted gets its fitted embedding.
        """
        check_is_fitted(self, "embedding_")
        x, fitted_count = self._prepare_input(X, reset=False), len(self._points)
        if sparse.issparse(x) != sparse.issparse(self._rows):
            x = x.toarray() if sparse.issparse(x) else sparse.csr_array(x)
        indices = find_unique_indices(np.concatenate([self._keys, hash_rows(x)]))[1][fitted_count:]
        points = self._points[np.minimum(indices, fitted_count - 1)]
        new_rows = np.flatnonzero(indices >= fitted_count)
        if len(new_rows):
            neighbor_count = min(fitted_count, math.ceil(3 * self.perplexity_))
            neighbors, distances = find_nearest_neighbors(self._rows, neighbor_count, x[new_rows])
            p = np.asarray(compute_conditional_probabilities(distances, self.perplexity_))
            kernel, is_exact = KERNELS[self._kernel], self.method_ == "exact"
            points[new_rows] = embed_new_points(
                kernel, self._scale, self._points, neighbors, p, is_exact
            )
        return points

    def _prepare_input(self, X: Any, reset: bool) -> Matrix:
        x = validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=(np.float64, np.float32, np.float16),
            ensure_all_finite=False,  # normalize_rows checks this, and reports the row indices.
            ensure_min_samples=2 if reset else 1,
            ensure_min_features=2 if reset else 1,
        )
        return normalize_rows(x)

    def _validate_parameters(self) -> None:
        for name, choices in _PARAMETER_CHOICES.items():
            value = getattr(self, name)
            if not isinstance(value, str) or value not in choices:
                raise UserError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
        for name, (number_type, minimum, maximum, is_optional) in _PARAMETER_RANGES.items():
            value = getattr(self, name)
            if value is None and is_optional:
                continue
            if not (isinstance(value, number_type) and minimum <= float(value) <= maximum):
                noun = "an integer" if number_type is Integral else "a number"
                bounds = f"from {minimum} to {maximum:g}"
                if maximum == math.inf:
                    bounds = f"of at least {minimum}"
                raise UserError(f"{name} must be {noun} {bounds}, not {value!r}.")

    def _resolve_parameters(self, row_count: int, unique_count: int) -> None:
        """Sets the fitted attributes that depend on the size of the input."""
        if self.perplexity is not None and self.perplexity > row_count - 1:
            raise UserError(
                f"perplexity={self.perplexity:g} is too large for {row_count} rows, each of which "
                f"has only {row_count - 1} neighbors. Lower it, or leave it unset for the default."
            )
        if self.method == "exact" and unique_count > MAX_EXACT_ROWS:
            raise UserError(
                f"method='exact' accepts up to {MAX_EXACT_ROWS:,} rows, not {unique_count:,}. "
                "Use 'auto' or 'fast'."
            )
        self.perplexity_ = float(np.clip((unique_count - 1) / 3, 1, 30))
        if self.perplexity is not None and self.perplexity <= unique_count - 1:
            self.perplexity_ = float(self.perplexity)
        auto_method = "exact" if unique_count <= MAX_AUTO_EXACT_ROWS else "fast"
        self.method_ = auto_method if self.method == "auto" else self.method
        radius = float(self.radius or np.clip(0.4 * math.sqrt(unique_count), 2, 60))
        self.radius_ = radius if self.kernel == "heavy" else None
        self._kernel, self._scale = self.kernel, radius**2 if self.radius_ else self.kappa / 2

    def _compute_affinities(self, x: Matrix) -> Affinities:
        row_count, is_exact = x.shape[0], self.method_ == "exact"
        neighbor_count = row_count - 1
        if not is_exact:
            neighbor_count = min(neighbor_count, math.ceil(3 * self.perplexity_))
        if row_count * neighbor_count > MAX_NEIGHBOR_PAIRS:
            raise UserError(
                f"{row_count:,} rows with {neighbor_count:,} neighbors each exceed the limit of "
                f"{MAX_NEIGHBOR_PAIRS:,} pairs. Lower the perplexity, or fit a sample of the rows."
            )
        p = compute_joint_probabilities(
            *find_nearest_neighbors(x, neighbor_count), self.perplexity_
        )
        if is_exact:
            return DenseAffinities(device_put(p.toarray()))
        return ChunkedAffinities.from_csr(p)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _initialize_embedding(x: Matrix, init: str, rng: np.random.RandomState) -> np.ndarray:
    """Returns (n, 3) unit vectors.

    The noise added to the principal components separates coincident points, and moves planar data
    off its great circle.
    """
    y = rng.normal(size=(x.shape[0], 3))
    if init == "pca" and len(y) > 3:
        component_count = min(3, x.shape[1])
        solver = "arpack" if sparse.issparse(x) else "randomized"
        components = PCA(component_count, svd_solver=solver, random_state=rng).fit_transform(x)
        y *= 0.01
        y[:, :component_count] += normalize(components / np.abs(components).max())
    return normalize(y).astype(np.float32)
