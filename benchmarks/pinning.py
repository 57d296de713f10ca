"""Pins the six factors of `scenes` to codes 0 to 5 with 200 pairs each, and trains two controls."""

import argparse
import tempfile
from collections.abc import Sequence

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import mutual_info_score

from ana_jax import presets
from ana_jax.cli.process import configure_runtime
from ana_jax.config import updated
from ana_jax.data.synthetic import WORLDS
from ana_jax.experiments.prepare import prepare_runs
from ana_jax.inference import load
from ana_jax.training.groups import train_runs
from benchmarks.training_cases import Overrides

FACTOR_NAMES = WORLDS["scenes"].factor_names
ORDINAL_FACTORS = "scale", "viewpoint"  # Hues are cyclic, and shapes are categorical.
VARIANTS: dict[str, Overrides] = {
    "pinned": {"pairs.factors": FACTOR_NAMES},
    "equation-15": {"pairs.factors": FACTOR_NAMES, "pairs.weight": 0},
    "unpinned": {},
}


def format_alignment_cells(codes: np.ndarray, factors: np.ndarray) -> list[str]:
    """Compares code k with factor k, given (images, code_size) and (images, factors) arrays.

    Returns:
        The number of factors k for which code k has the most mutual information, in 20 bins.
        Then, for each ordinal factor k, its absolute Spearman correlation with code k, and in
        parentheses the maximum over all codes.
    """
    binned_codes = [np.digitize(code, np.histogram_bin_edges(code, 20)[1:-1]) for code in codes.T]
    match_count = sum(
        np.argmax([mutual_info_score(factor, code) for code in binned_codes]) == index
        for index, factor in enumerate(factors.T)
    )
    cells = [f"{match_count} of {factors.shape[1]}"]
    for index in map(FACTOR_NAMES.index, ORDINAL_FACTORS):
        correlations = np.abs([spearmanr(code, factors[:, index])[0] for code in codes.T])
        cells.append(f"{correlations[index]:.2f} ({correlations.max():.2f})")
    return cells


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks pinning", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[6, 7, 8], help="(0 to 5 were used for tuning)"
    )
    parser.add_argument("--steps", type=int, default=1500)
    args = parser.parse_args(argv)
    configure_runtime()

    # There are ten codes for six factors, because a cyclic hue needs a second code.
    overrides = {"model.code_size": 10, "train.steps": args.steps, "analogy.start": 0.9}
    base_config = updated(presets.load("scenes_anavae"), overrides)
    rows = ["| Run | Seed | Best predictors | Scale | Viewpoint |", "|---" + "|--:" * 4 + "|"]
    for name in args.only:
        with tempfile.TemporaryDirectory() as directory:
            configs = [updated(base_config, VARIANTS[name] | {"seed": seed}) for seed in args.seeds]
            runs = prepare_runs(configs, [f"{directory}/{seed}" for seed in args.seeds])
            train_runs(runs)
            for run in runs:
                held_out = run.dataset.held_out
                codes = load(run.workdir).encode(held_out.images)
                cells = format_alignment_cells(codes, np.asarray(held_out.factors))
                rows.append(f"| {name} | {run.config.seed} | {' | '.join(cells)} |")
    print("\n".join(rows))
