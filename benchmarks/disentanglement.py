"""Compares the recipe with tuned baselines and with its ablations, on known factors."""

from collections.abc import Sequence

import numpy as np

from benchmarks.study import ScoredRun, parse_study_flags

# The heading, scale and format spec of each score.
_COLUMNS = {
    "dci_disentanglement": ("DCI", 1, ".2f"),
    "mig": ("MIG", 1, ".2f"),
    "reconstruction_error": ("Error x 1,000", 1000, ".1f"),
    "active_codes": ("Codes in use", 1, "g"),
}


def _format_row(title: str, runs: Sequence[ScoredRun]) -> str:
    """Returns a table row with the median and the range of each score."""
    cells = [title, str(len(runs))]
    for name, (_, scale, format_spec) in _COLUMNS.items():
        values = [scale * run.scores[name] for run in runs if name in run.scores]
        quantiles = np.quantile(values or np.nan, (0.5, 0, 1))
        median, minimum, maximum = (format(value, format_spec) for value in quantiles)
        cells.append(f"{median} ({minimum} to {maximum})")
    return f"| {' | '.join(cells)} |"


def main(argv: Sequence[str] | None = None) -> None:
    study, methods_by_dataset = parse_study_flags("disentanglement", __doc__, argv)
    headings = " | ".join(heading for heading, *_ in _COLUMNS.values())
    lines = []
    for dataset, methods in methods_by_dataset.items():
        lines += ["", f"| `{dataset}` | Seeds | {headings} |", "|---" + "|--:" * 5 + "|"]
        tuning_rows = []
        for method in methods:
            results = study.evaluate_method(dataset, method)
            lines.append(_format_row(f"{method} {results.best_weight}".strip(), results.runs))
            for weight, runs in results.tuning_runs.items():
                tuning_rows.append(_format_row(f"Tuning: {method} {weight}", runs))
        lines += tuning_rows
    print("\n".join(lines))
