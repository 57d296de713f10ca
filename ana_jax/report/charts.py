"""Training curves and heatmaps, as Plotly figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from ana_jax.methods.method import Method
from ana_jax.report.text import escape_plotly_text

_MAX_CURVE_POINTS = 300
_MAX_ANNOTATED_SIZE = 12  # The cells of a heatmap with more rows or columns cannot fit their text.
_TEXT_COLOR, _GRID_COLOR, _ACCENT_COLOR = "#566070", "#eceef2", "#2b59c3"
_COLOR_SCALE = (0, "#f6f8fc"), (0.5, "#7f9fe3"), (1, "#16337f")
_LAYOUT = {
    "template": "none",
    "font": {"family": "system-ui, sans-serif", "size": 11, "color": _TEXT_COLOR},
    "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
    "dragmode": False,
}
_AXIS = {"automargin": True, "fixedrange": True, "zeroline": False, "gridcolor": _GRID_COLOR}
_POSTERIOR_TITLES = {
    "negative_elbo": "Negative ELBO",
    "reconstruction": "Reconstruction loss",
    "kl": "KL from the prior",
}
_CRITIC_TITLES = {
    "wasserstein": "Wasserstein distance",
    "penalty": "Gradient penalty",
    "generator": "Generator loss",
}
_TITLES_BY_LOSS = {
    "encoder_regression": {"encoder": "Encoder error"},
    "infogan": {"info": "InfoGAN error"},
    "dip": {"dip": "DIP penalty"},
    "total_correlation": {"total_correlation": "Total correlation"},
    "crossover": {
        "overlap": "Analogy overlap",
        "mismatch": "Analogy mismatch",
        "profile_mismatch": "Row and column profile mismatch",
        "size_overlap": "Size overlap",
    },
    "labels": {"label": "Label loss", "label_accuracy": "Label accuracy"},
    "analogy": {"analogy": "Analogical loss", "analogy_accuracy": "Accuracy of R"},
    "supervised_pair": {"pin": "Supervised pair loss", "pin_generated": "Generated pair loss"},
    "supervised_relation": {
        "supervised_analogy": "Supervised analogical loss",
        "supervised_accuracy": "Accuracy of R on supervised pairs",
    },
}


def get_curve_titles(method: Method) -> dict[str, str]:
    """Returns the title of each metric that the built-in terms of `method` log, in display order.

    Other terms' titles are left out, since a custom loss may reuse a name such as "penalty".
    """
    titles = {"loss": "Total loss"}
    if method.spec.traits.has_gaussian_posterior:
        titles |= _POSTERIOR_TITLES
    if method.spec.traits.critic_steps is not None:
        titles |= _CRITIC_TITLES
    for loss_name, loss_titles in _TITLES_BY_LOSS.items():
        if loss_name in method.terms:
            titles |= loss_titles
    return titles | {"steps_per_second": "Steps per second"}


def plot_training_curves(
    metrics: Sequence[dict[str, Any]], titles: Mapping[str, str], analogy_start: int | None
) -> list[tuple[str, go.Figure]]:
    """Plots each logged metric that has a finite value.

    Args:
        metrics: The rows of metrics.jsonl.
        titles: Titles by metric name. Any other metric's title is its name.
        analogy_start: The step to mark with a dotted line, if any.

    Returns:
        (title, figure) pairs: those of `titles` in order, the others by name, and the speed last.
    """
    logged_names = {name for row in metrics for name in row} - {"step"}
    names = [*titles, *sorted(logged_names - titles.keys())]
    curves = []
    for name in sorted(names, key=lambda name: name == "steps_per_second"):
        points = [
            (row["step"], row[name]) for row in metrics if math.isfinite(row.get(name, np.nan))
        ]
        if points:
            downsampled = _downsample_curve(np.array(points))
            figure = _plot_curve(downsampled, metrics[-1]["step"], analogy_start)
            curves.append((titles.get(name, name), figure))
    return curves


def plot_factor_importance(factor_scores: dict[str, Any], codes: np.ndarray) -> go.Figure:
    """Plots each code's importance for each factor, with columns in the order of `codes`."""
    importance = np.array(factor_scores["importance"])[codes].T
    return _plot_heatmap(importance, factor_scores["factor_names"], codes, "", "code")


def plot_confusion_matrix(relation_scores: dict[str, Any], codes: np.ndarray) -> go.Figure:
    """Plots the relation classifier's row-normalized confusion matrix, in the order of `codes`."""
    counts = np.array(relation_scores["confusion"])
    fractions = (counts / np.maximum(counts.sum(1, keepdims=True), 1))[np.ix_(codes, codes)]
    return _plot_heatmap(fractions, codes.tolist(), codes, "changed code", "predicted code")


def _downsample_curve(points: np.ndarray) -> np.ndarray:
    """Reduces (n, 2) `points` to at most 300, each the mean of consecutive ones."""
    chunks = np.array_split(points, min(len(points), _MAX_CURVE_POINTS))
    return np.array([chunk.mean(0) for chunk in chunks])


def _plot_curve(points: np.ndarray, last_step: int, marked_step: int | None) -> go.Figure:
    steps, values = points.astype(np.float32).T
    trace = go.Scatter(
        x=steps,
        y=values,
        mode="lines" if len(steps) > 12 else "lines+markers",
        line={"color": _ACCENT_COLOR, "width": 1.6},
        hovertemplate="step %{x:,.0f}: %{y:.4g}<extra></extra>",
    )
    use_log_scale = values.max() > 30 * values.min() > 0
    layout = {
        "xaxis": _AXIS | {"range": (0, 1.03 * last_step), "showgrid": False, "nticks": 5},
        "yaxis": _AXIS | ({"type": "log", "dtick": 1} if use_log_scale else {"nticks": 5}),
        "hovermode": "x",
    }
    figure = go.Figure(trace, _LAYOUT | layout)
    if marked_step and marked_step < last_step:
        style = {"color": _TEXT_COLOR, "width": 1, "dash": "dot"}
        figure.add_shape(
            type="line", x0=marked_step, x1=marked_step, y0=0, y1=1, yref="paper", line=style
        )
    return figure


def _plot_heatmap(
    fractions: np.ndarray, row_names: Sequence[Any], codes: np.ndarray, y_title: str, x_title: str
) -> go.Figure:
    # Rows are keyed by index, so that Plotly does not merge those whose labels are equal.
    row_labels = {
        f"row {index}": escape_plotly_text(str(name)[:24]) for index, name in enumerate(row_names)
    }
    is_annotated = max(fractions.shape) <= _MAX_ANNOTATED_SIZE
    percentages = np.round(100 * fractions).astype(np.uint8)
    trace = go.Heatmap(
        z=percentages,
        x=list(map(str, codes)),
        y=list(row_labels),
        zmin=0,
        zmax=100,
        colorscale=_COLOR_SCALE,
        showscale=not is_annotated,
        colorbar={"thickness": 8, "outlinewidth": 0, "ticksuffix": "%"},
        text=np.where(percentages, percentages.astype(str), "") if is_annotated else None,
        texttemplate="%{text}" if is_annotated else None,
        textfont={"size": 11},
        xgap=is_annotated * 2,
        ygap=is_annotated * 2,
        hovertemplate=f"{y_title} %{{y}}, {x_title} %{{x}}: %{{z}}%<extra></extra>",
    )
    axis = _AXIS | {"type": "category", "showgrid": False, "ticks": "", "ticklabelstandoff": 4}
    y_axis = {
        "labelalias": row_labels,
        "autorange": "reversed",
        "title": {"text": y_title, "standoff": 8},
    }
    return go.Figure(trace, _LAYOUT | {"xaxis": axis | {"title": x_title}, "yaxis": axis | y_axis})
