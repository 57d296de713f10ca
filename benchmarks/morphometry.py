"""Correlates the recipe's codes with the slant and the thickness of the MNIST test digits."""

import argparse
from collections.abc import Sequence

import numpy as np
from scipy.stats import spearmanr

from ana_jax import presets
from ana_jax.cli.process import configure_runtime
from ana_jax.config import updated
from ana_jax.experiments.prepare import prepare_runs
from ana_jax.inference import load
from ana_jax.training.groups import train_runs
from benchmarks.study import FIRST_RECIPE_SEED


def correlate_best_code_pair(codes: np.ndarray, attributes: np.ndarray) -> tuple[float, float]:
    """Assigns two distinct codes to two attributes, to maximize the smaller correlation.

    Args:
        codes: Shape (images, code_size).
        attributes: Shape (images, 2): the slant and the thickness.

    Returns:
        The absolute Spearman correlation of each attribute with its code.
    """
    slant, thickness = np.nan_to_num(abs(spearmanr(codes, attributes)[0][-2:, :-2]))
    pair_scores = np.minimum.outer(slant, thickness) + 1e-6 * np.add.outer(slant, thickness)
    best_index = (pair_scores - np.eye(len(slant))).argmax()
    slant_code, thickness_code = np.unravel_index(best_index, pair_scores.shape)
    return slant[slant_code], thickness[thickness_code]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks morphometry", description=__doc__)
    parser.add_argument("table", help="Morpho-MNIST's t10k-morpho.csv (Castro et al. 2019)")
    parser.add_argument("--mnist", default="mnist", help="the value of data.source")
    parser.add_argument("--workdir", default="runs/morphometry")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    args = parser.parse_args(argv)
    configure_runtime()

    table = np.genfromtxt(args.table, delimiter=",", names=True)
    overrides = {"data.source": args.mnist, "seed": FIRST_RECIPE_SEED}
    overrides |= dict(assignment.split("=") for assignment in args.set)
    base_config = updated(presets.load("recommended"), overrides)
    seeds = range(base_config.seed, base_config.seed + args.seeds)
    configs = [updated(base_config, {"seed": seed}) for seed in seeds]
    runs = prepare_runs(configs, [f"{args.workdir}/{seed}" for seed in seeds])
    train_runs(runs)
    attributes = np.c_[table["slant"], table["thickness"]]
    print("| Seed | Slant | Thickness |\n|--:|--:|--:|")
    for run in runs:
        codes = load(run.workdir).encode(run.dataset.held_out.images)
        slant, thickness = correlate_best_code_pair(codes, attributes)
        print(f"| {run.config.seed} | {slant:.2f} | {thickness:.2f} |")
