"""Runs the registered metrics, to give the contents of scores.json."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from ana_jax.analysis.analysis import Analysis
from ana_jax.errors import UserError
from ana_jax.registry import METRICS

register_metric = METRICS.register
Scores = dict[str, Any]

# Each built-in column of a sweep's table, with its metric and its key in that metric's result.
_COLUMNS = {
    prefix + key: (metric, key)
    for metric, prefix, keys in [
        ("held_out", "", ("reconstruction_error", "negative_elbo")),
        ("relation", "relation_", ("accuracy",)),
        ("subspace", "subspace_", ("score", "nmi", "nmi_chance", "closeness")),
        ("subspace", "subspace_", ("closeness_fixed_rank",)),
        ("factors", "", ("mig", "dci_disentanglement", "dci_completeness")),
        ("factors", "", ("dci_informativeness", "sap", "factor_vae")),
    ]
    for key in keys
}
# The other keys of scores.json, and the other columns of a sweep's table.
METRICS.reserved_names |= {"step", "rounds", "errors", "custom_metrics", *_COLUMNS}
METRICS.reserved_names |= {"member", "status", "seed", "final_loss", "active_codes", "agreement"}


def compute_scores(analysis: Analysis, config: ConfigDict, previous: Scores) -> Scores:
    """Runs every registered metric.

    A metric that returns None does not apply. One that raises UserError is listed under "errors".
    Any other exception is a bug, and propagates.

    Args:
        analysis: The model and its data.
        config: Holds the settings of the custom metrics.
        previous: The earlier scores. If they are of the same step, the results of custom metrics
            that are not registered in this process are kept.

    Returns:
        The "step", the "rounds", and each metric's result under its name. If there are custom
        metrics, "custom_metrics" has the settings of each.
    """
    scores: Scores = {"step": analysis.model.step, "rounds": analysis.rounds}
    for metric in METRICS:
        try:
            result = metric.definition(analysis, **metric.get_values(config))
            if result is not None:
                scores[metric.name] = result if metric.is_builtin else _convert_result(result)
        except UserError as error:
            scores.setdefault("errors", {})[metric.name] = str(error)
    custom_metrics = _get_custom_metric_settings(config)
    if previous.get("step") == scores["step"]:
        for name, settings in previous.get("custom_metrics", {}).items():
            if name in previous and name not in METRICS:
                scores[name], custom_metrics[name] = previous[name], settings
    return scores | ({"custom_metrics": custom_metrics} if custom_metrics else {})


def are_scores_current(scores: Scores, step: int | None, config: ConfigDict) -> bool:
    """Whether `scores` are of `step`, with the rounds and the custom metrics of `config`."""
    stored = scores.get("custom_metrics", {})
    return (scores.get("step"), scores.get("rounds")) == (step, config.eval.rounds) and all(
        stored.get(name) == settings
        for name, settings in _get_custom_metric_settings(config).items()
    )


def flatten_scores(scores: Scores) -> dict[str, float]:
    """Returns the scalar scores by flat names, as the columns of a sweep's table."""
    columns = {"active_codes": len(scores["codes"]["active"])} if "codes" in scores else {}
    for column, (metric, key) in _COLUMNS.items():
        if key in scores.get(metric, ()):
            columns[column] = scores[metric][key]
    return columns | flatten_custom_scores(scores)


def flatten_custom_scores(scores: Scores) -> dict[str, float]:
    """Returns each custom metric's number as NAME, or its dict's numbers as NAME/KEY."""
    columns: dict[str, float] = {}
    for name in scores.get("custom_metrics", ()):
        result = scores.get(name, {})
        if isinstance(result, dict):
            columns |= {f"{name}/{key}": value for key, value in result.items()}
        else:
            columns[name] = result
    return columns


def _get_custom_metric_settings(config: ConfigDict) -> dict[str, dict[str, Any]]:
    """Returns the settings of each registered custom metric, with lists as JSON stores them."""
    return {
        metric.name: {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in metric.get_values(config).items()
        }
        for metric in METRICS
        if not metric.is_builtin
    }


def _convert_result(result: Any) -> float | dict[str, float]:
    if isinstance(result, Mapping):
        return {str(key): _convert_number(value) for key, value in result.items()}
    return _convert_number(result)


def _convert_number(value: Any) -> float:
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
        raise UserError(f"a metric must return a number or a dict of numbers, not {value!r:.80}")
    if not math.isfinite(value):
        raise UserError(f"the result is {value}, which is not finite")
    return float(value)
