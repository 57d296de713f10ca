"""Times the known-factor metrics. With --disent, also compares their values with that package's."""

import argparse
import importlib
import sys
import time
from collections.abc import Callable, Sequence
from types import ModuleType
from unittest.mock import MagicMock

import numpy as np
import scipy.linalg
from sklearn.decomposition import PCA

from ana_jax.data.synthetic import WORLDS
from ana_jax.evaluation import factor_scores
from ana_jax.evaluation.factor_samples import FactorSamples

_METRICS = (
    "mig",
    "dci_disentanglement",
    "dci_completeness",
    "dci_informativeness",
    "sap",
    "sap_regression",
    "factor_vae",
)
_FACTOR_SIZES = {name: dataset.factor_sizes for name, dataset in WORLDS.items()}
_FACTOR_SIZES["dsprites"] = (3, 6, 40, 32, 32)
_CODE_KINDS = ("true", "blurred", "rotated", "random", "pca")
_CODE_SIZE = 10


def _sample_codes_and_factors(grid: str, kind: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns codes for `count` random points of `grid`. Only the `kind` "pca" renders images."""
    rng = np.random.default_rng(0)
    factors = rng.integers(_FACTOR_SIZES[grid], size=(count, len(_FACTOR_SIZES[grid])))
    if kind == "pca":
        images = WORLDS[grid].render(factors, 16).reshape(count, -1) / 255
        return PCA(_CODE_SIZE, whiten=True, random_state=0).fit_transform(images), factors
    codes = rng.standard_normal((count, _CODE_SIZE))
    if kind != "random":
        codes[:, : factors.shape[1]] = (factors - factors.mean(axis=0)) / factors.std(axis=0)
    random_matrix = rng.standard_normal((_CODE_SIZE, _CODE_SIZE))
    if kind == "blurred":
        codes = codes @ scipy.linalg.expm(0.05 * (random_matrix - random_matrix.T))
    if kind == "rotated":
        codes = codes @ np.linalg.qr(random_matrix)[0]
    return codes, factors


def _compute_ana_jax_scores(codes: np.ndarray, factors: np.ndarray) -> list[float]:
    scores = factor_scores(codes, factors)
    return [scores[name] for name in _METRICS]


def _import_disent_metric(name: str) -> ModuleType:
    """Imports one of disent's metrics, with stubs for the modules that need PyTorch Lightning."""
    package = ModuleType("disent.metrics")
    package.__path__ = [f"{importlib.import_module('disent').__path__[0]}/metrics"]
    sys.modules.setdefault("disent.metrics", package)
    for unused_module in ("disent.dataset", "disent.util", "disent.util.function"):
        sys.modules.setdefault(unused_module, MagicMock())
    return importlib.import_module(f"disent.metrics._{name}")


def _compute_disent_scores(codes: np.ndarray, factors: np.ndarray) -> list[float]:
    """Returns `_METRICS` except "factor_vae", from the same train/test split as ana_jax's."""
    samples = FactorSamples.from_arrays(codes, factors, seed=0)
    arrays = [
        array[rows].T
        for rows in (samples.train_rows, samples.test_rows)
        for array in (samples.codes, samples.classes)
    ]
    mig = _import_disent_metric("mig")._compute_mig(*arrays[:2])
    dci = _import_disent_metric("dci")._compute_dci(*arrays)
    compute_sap = _import_disent_metric("sap")._compute_sap
    return [
        mig["mig.discrete_score"],
        *(dci[f"dci.{key}"] for key in ("disentanglement", "completeness", "informativeness_test")),
        *(compute_sap(*arrays, is_continuous)["sap.score"] for is_continuous in (False, True)),
    ]


def _print_timed_row(
    label: str, compute_scores: Callable[..., list[float]], codes: np.ndarray, factors: np.ndarray
) -> None:
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    scores = compute_scores(codes, factors)
    seconds = f"{time.perf_counter() - wall_start:.1f} | {time.process_time() - cpu_start:.1f}"
    cells = [f"{score:.3f}" for score in scores] + [""] * (len(_METRICS) - len(scores))
    print(f"| {label} | {' | '.join(cells)} | {seconds} |", flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks factor_metrics", description=__doc__)
    parser.add_argument("--grids", nargs="+", choices=_FACTOR_SIZES, default=list(WORLDS))
    parser.add_argument("--codes", nargs="+", choices=_CODE_KINDS, default=_CODE_KINDS)
    parser.add_argument("--points", type=int, default=15_000)
    parser.add_argument(
        "--disent",
        action="store_true",
        help="takes minutes per row; requires pip install --no-deps disent==0.8.0",
    )
    args = parser.parse_args(argv)
    if "pca" in args.codes and not set(args.grids) <= set(WORLDS):
        parser.error(f"--codes pca needs images. Choose other --codes, or --grids from {[*WORLDS]}")
    print(f"| Grid, codes | {' | '.join(_METRICS)} | Seconds | CPU seconds |")
    print("|---" * (len(_METRICS) + 3) + "|")
    for grid in args.grids:
        for kind in args.codes:
            codes, factors = _sample_codes_and_factors(grid, kind, args.points)
            _print_timed_row(f"{grid}, {kind}", _compute_ana_jax_scores, codes, factors)
            if args.disent:
                _print_timed_row("... by disent", _compute_disent_scores, codes, factors)
