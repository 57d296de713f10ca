"""Writes the scores and the report of a workdir's checkpoint."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from ana_jax.analysis import Analysis, compute_scores
from ana_jax.analysis.scores import Scores, are_scores_current
from ana_jax.config import get_settings
from ana_jax.data import Dataset
from ana_jax.errors import UserError
from ana_jax.experiments.prepare import load_data, restore_config
from ana_jax.inference import load
from ana_jax.report.grids import save_grids
from ana_jax.report.page import render_report
from ana_jax.storage import Workdir
from ana_jax.storage.workdir import REPORT_FILE, SCORES_FILE

_LOGGER = logging.getLogger(__name__)


def evaluate_and_report(
    workdir: Workdir, dataset: Dataset, config: ConfigDict, *, force: bool = False
) -> Scores:
    """Writes scores.json and the report, unless they are current. Returns the scores.

    Args:
        workdir: A run with a checkpoint.
        dataset: The data that it was trained on.
        config: Gives `eval.rounds`, where 0 skips scoring, and the settings of custom metrics.
        force: Whether to recompute current scores too.
    """
    with workdir.directory.acquire_lock():
        scores, rounds = workdir.read_scores(), config.eval.rounds
        needs_scores = rounds and (force or not are_scores_current(scores, workdir.step, config))
        if needs_scores or not (workdir.path / REPORT_FILE).exists():
            analysis = Analysis(load(workdir), dataset, rounds)
            scores = write_scores(workdir, analysis, config) if needs_scores else scores
            write_report(workdir, analysis, scores)
    return scores


def write_scores(workdir: Workdir, analysis: Analysis, config: ConfigDict) -> Scores:
    """Writes scores.json, and removes the report of any earlier scores."""
    scores = compute_scores(analysis, config, workdir.read_scores())
    (workdir.path / REPORT_FILE).unlink(missing_ok=True)
    workdir.directory.write_text(SCORES_FILE, json.dumps(scores, indent=1) + "\n")
    for name, error in scores.get("errors", {}).items():
        _LOGGER.warning(f"no {name} score for {workdir}: {error}")
    return scores


def write_report(workdir: Workdir, analysis: Analysis, scores: Scores) -> None:
    """Writes figures/ and report.html."""
    try:
        save_grids(analysis, workdir.path / "figures")
    except UserError as error:
        _LOGGER.warning(f"no figures for {workdir}: {error}")
    page = render_report(analysis, scores, workdir.read_metrics(), workdir.name)
    workdir.directory.write_text(REPORT_FILE, page)


def reevaluate_workdir(location: str, overrides: Mapping[str, Any]) -> Scores:
    """Scores a stored run again, and rewrites its report.

    Args:
        location: The run's path or URL.
        overrides: New values of `eval.rounds`, `data.source` or the settings of metrics.
    """
    workdir = Workdir(location)
    metadata = workdir.read_metadata()
    rounds = metadata.config.eval.rounds or get_settings()["eval.rounds"].default
    config = restore_config(metadata, {"eval.rounds": rounds, **overrides})
    dataset = load_data(config)
    try:
        metadata.check_fingerprint(dataset.fingerprint)
    except UserError as error:
        raise UserError(f"{error}. Pass the training data as --config.data.source.") from None
    return evaluate_and_report(workdir, dataset, config, force=True)
