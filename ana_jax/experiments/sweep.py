"""A sweep: the runs of a grid, each in its own workdir, and the files that compare them."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from ana_jax.analysis import flatten_scores
from ana_jax.analysis.code_usage import encode_for_agreement
from ana_jax.errors import UserError
from ana_jax.evaluation.selection import MIN_MODELS, agreement
from ana_jax.experiments.grid import Grid
from ana_jax.experiments.prepare import prepare_runs
from ana_jax.experiments.run import execute_runs
from ana_jax.inference import load
from ana_jax.report import sweep_results
from ana_jax.report.sweep_index import render_index
from ana_jax.storage import Workdir
from ana_jax.storage.workdir import SWEEP_FILE
from ana_jax.training import distributed
from ana_jax.training.run_state import RunState

Row = dict[str, Any]


def run_sweep(
    grid: Grid,
    location: str,
    models_per_device: int | None = None,
    after_training: Callable[[], None] = lambda: None,
) -> list[RunState]:
    """Trains, scores and reports every member of `grid`, in subdirectories of `location`."""
    workdir = Workdir(location)

    def check_directory() -> None:
        if not (workdir.directory.is_empty() or workdir.is_sweep):
            raise UserError(f"{location} holds other files. Choose a new or empty --workdir.")

    def write_member_list() -> None:
        with workdir.directory.acquire_lock():
            workdir.directory.write_text(SWEEP_FILE, _format_member_list(grid, best=None))

    distributed.run_on_leader(check_directory)
    locations = [f"{location}/{name}" for name in grid.members]
    runs = prepare_runs(list(grid.members.values()), locations)
    distributed.run_on_leader(write_member_list)
    execute_runs(runs, models_per_device, after_training)
    return runs


def compare_members(grid: Grid, runs: Sequence[RunState], location: str) -> str:
    """Writes the files that compare the finished `runs` of a sweep. Returns the summary table."""
    rows = [_build_row(name, run, grid) for name, run in zip(grid.members, runs, strict=True)]
    _add_agreement(rows, runs)
    summary, workdir = sweep_results.format_summary(rows, grid.varied_keys), Workdir(location)
    directory = workdir.directory
    with directory.acquire_lock():
        directory.write_text(
            SWEEP_FILE, _format_member_list(grid, sweep_results.find_best_member(rows))
        )
        directory.write_text("results.csv", sweep_results.format_csv(rows))
        directory.write_text("summary.txt", summary + "\n")
        sweep_results.plot_scores(rows, grid.varied_keys).savefig(directory.path / "results.png")
        directory.write_text("index.html", render_index(rows, grid.varied_keys, workdir.name))
    return summary


def _format_member_list(grid: Grid, best: str | None) -> str:
    return json.dumps({"members": list(grid.members), "best": best}, indent=1) + "\n"


def _build_row(name: str, run: RunState, grid: Grid) -> Row:
    row: Row = {"member": name, "status": run.failure or sweep_results.FINISHED}
    row |= {key: run.config[key] for key in (*grid.varied_keys, "seed")}
    if run.failure:
        return row
    if metrics := run.workdir.read_metrics():
        row["final_loss"] = metrics[-1]["loss"]
    return row | flatten_scores(run.workdir.read_scores())


def _add_agreement(rows: Sequence[Row], runs: Sequence[RunState]) -> None:
    """Sets each scored row's "agreement", if there are enough rows and they share a dataset."""
    scored = [(row, run) for row, run in zip(rows, runs, strict=True) if "active_codes" in row]
    if len(scored) < MIN_MODELS or len({run.dataset.fingerprint for _, run in scored}) > 1:
        return
    codes = [
        encode_for_agreement(load(run.workdir), run.dataset, run.workdir.read_scores()["codes"])
        for _, run in scored
    ]
    for (row, _), score in zip(scored, agreement(codes), strict=True):
        row["agreement"] = float(score)
