"""Reproduces Table 1 of Li et al. (2018): each method's subspace score, beside the paper's."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ana_jax import presets
from ana_jax.cli.process import configure_runtime
from ana_jax.config import updated
from ana_jax.errors import UserError
from ana_jax.experiments.prepare import load_data, prepare_runs
from ana_jax.experiments.run import execute_runs

_DATASETS = "mnist_labels", "mnist", "celeba", "flowers", "cub", "chairs"
# In the order of _DATASETS. The paper's heading for the first two columns is "MNIST (w/o labels)".
_PAPER_SCORES = {
    "untrained": (0.208, 0.417, 0.095, 0.132, 0.145, 0.085),
    "vae": (0.552, 0.608, 0.546, 0.551, 0.555, 0.565),
    "infogan": (0.389, 0.482, 0.484, 0.445, 0.452, 0.198),
    "betavae": (0.508, 0.582, 0.512, 0.510, 0.508, 0.538),
    "dipvae": (0.552, 0.608, 0.542, 0.550, 0.552, 0.561),
    "anagan": (0.403, 0.495, 0.541, 0.478, 0.491, 0.536),
    "anavae": (0.504, 0.587, 0.586, 0.603, 0.599, 0.580),
}


def _evaluate_method(dataset: str, method: str, overrides: dict[str, str], directory: Path) -> str:
    """Trains and scores `method` in `directory`/METHOD. Returns its row of the table."""
    config = updated(presets.build_preset(dataset, method.replace("untrained", "vae")), overrides)
    config = updated(config, {"train.steps": 0} if method == "untrained" else {})
    (run,) = prepare_runs([config], [directory / method])
    execute_runs([run])
    cells = [method, f"{_PAPER_SCORES[method][_DATASETS.index(dataset)]:.3f}"]
    if run.failure:
        return f"| {' | '.join(cells)} | {run.failure} |"
    scores = run.workdir.read_scores()["subspace"]
    chance = (scores["nmi_chance"] + scores["closeness"]) / 2
    parts = (scores[name] for name in ("nmi", "nmi_chance", "closeness", "closeness_fixed_rank"))
    cells += [f"{value:.3f}" for value in (scores["score"], chance, *parts)]
    return f"| {' | '.join(cells)} |"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks table1", description=__doc__)
    parser.add_argument(
        "datasets",
        nargs="*",
        default=_DATASETS,
        metavar="NAME[=SOURCE]",
        help=f"any of {', '.join(_DATASETS)} (default: all that can be read or downloaded)",
    )
    parser.add_argument("--workdir", type=Path, default=Path("runs/table1"))
    parser.add_argument("--only", nargs="+", choices=_PAPER_SCORES, default=list(_PAPER_SCORES))
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="KEY=VALUE", help="such as train.epochs=1"
    )
    args = parser.parse_args(argv)
    configure_runtime()

    lines = []
    for dataset, _, source in (argument.partition("=") for argument in args.datasets):
        if dataset not in _DATASETS:
            parser.error(f"NAME must be one of {', '.join(_DATASETS)}, not {dataset!r}")
        overrides = dict(assignment.split("=") for assignment in args.set)
        overrides |= {"data.source": source} if source else {}
        try:
            load_data(updated(presets.build_preset(dataset, "vae"), overrides))
        except UserError as error:
            lines += ["", f"No `{dataset}` column: {error}"]
            continue
        headings = "Paper | Score | Chance | NMI | NMI by chance | Closeness | Fixed rank"
        lines += ["", f"| `{dataset}` | {headings} |", "|---" + "|--:" * 7 + "|"]
        directory = args.workdir / dataset
        lines += [_evaluate_method(dataset, method, overrides, directory) for method in args.only]
    print("\n".join(lines))
