"""report.html: a self-contained, interactive page about a trained model."""

import json
import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from ana_jax.analysis import Analysis
from ana_jax.analysis.sampling import select_example_images
from ana_jax.analysis.scores import Scores, flatten_custom_scores
from ana_jax.config import flatten_config
from ana_jax.data import Dataset
from ana_jax.errors import UserError
from ana_jax.inference import Model
from ana_jax.methods.losses.supervised_pair import get_pinned_codes
from ana_jax.registry import BASES, LOSSES
from ana_jax.report import charts, embeddings
from ana_jax.report.analogy_selection import select_analogy
from ana_jax.report.globe import render_plotly_script
from ana_jax.report.grids import generate_traversals
from ana_jax.report.score_table import build_score_table
from ana_jax.report.templating import render_template
from ana_jax.report.tiling import MAX_TILE_SIZE, encode_sprite_sheet

_SLIDER_VALUES = np.linspace(-2, 2, 17)
_MAX_SLIDERS = 128
_MAX_SLIDER_PIXELS = 3300 * 64**2
_SAMPLE_COUNT, _RECONSTRUCTION_COUNT, _MAX_ANALOGIES = 48, 24, 6
_MIN_REPORTED_CORRELATION = 0.5
# Base64 adds a third, and Plotly and its figures 6 MB, so these limits keep a page under 15 MB.
_MAX_SHEET_BYTES = {
    "sliders": 3_000_000,
    "directions": 1_400_000,
    "data": 900_000,
    "samples": 170_000,
    "reconstructions": 170_000,
    "analogies": 150_000,
    "start_images": 50_000,
}


def render_report(
    analysis: Analysis, scores: Scores, metrics: Sequence[dict[str, Any]], title: str
) -> str:
    """Renders report.html.

    Args:
        analysis: The model and its dataset.
        scores: The contents of scores.json, or an empty dict if the run was not scored.
        metrics: The rows of metrics.jsonl.
        title: The page's heading.

    Returns:
        The HTML. If the model's outputs are not finite, it has that error in place of the images.
    """
    model = analysis.model
    try:
        outputs, model_error = _compute_model_outputs(analysis, scores), ""
    except UserError as error:  # The training curves of a diverged model are still useful.
        outputs, model_error = None, str(error)
    curve_titles = charts.get_curve_titles(model.method)
    curves = charts.plot_training_curves(metrics, curve_titles, model.schedule.analogy_start)
    errors, custom_names = scores.get("errors", {}), scores.get("custom_metrics", ())
    return render_template(
        "report.html",
        title=title,
        model=model,
        summary=_summarize_run(model, analysis.dataset),
        outputs=outputs,
        model_error=model_error,
        score_table=build_score_table(scores, model.code_size, math.prod(model.image_shape)),
        score_errors={name: error for name, error in errors.items() if name not in custom_names},
        custom_scores=flatten_custom_scores(scores),
        custom_errors={name: error for name, error in errors.items() if name in custom_names},
        curves=[(name, json.loads(figure.to_json())) for name, figure in curves],
        settings=_select_settings(model),
        plotly_script=render_plotly_script(),
    )


def _summarize_run(model: Model, dataset: Dataset) -> list[str]:
    size, _, channels = model.image_shape
    source = f" from {PurePath(dataset.source).name}" if dataset.source else ""
    return [
        model.config.model.base.upper()
        + " with analogical training" * ("relation" in model.variables),
        f"{len(dataset.train):,} training images{source}",
        f"{size} \N{MULTIPLICATION SIGN} {size} {'grayscale' if channels == 1 else 'color'}",
        *[f"{len(model.label_names):,} labels"] * bool(model.label_names),
        f"{model.step:,} steps",
    ]


def _select_settings(model: Model) -> list[tuple[str, Any]]:
    """Returns the config without the other bases' sections, except for enabled losses' keys."""
    unused_sections = tuple(f"{name}." for name in BASES.names if name != model.config.model.base)
    loss_keys = {key for loss in LOSSES if loss.name in model.method.terms for key in loss.settings}
    return [
        (key, value)
        for key, value in flatten_config(model.config).items()
        if key in loss_keys or not key.startswith(unused_sections)
    ]


def _compute_model_outputs(analysis: Analysis, scores: Scores) -> dict[str, Any]:
    """Returns the template's context for the sections that run the model."""
    model, dataset, usage = analysis.model, analysis.dataset, analysis.code_usage
    is_inactive = ~np.isin(np.arange(model.code_size), usage["active"])
    slider_codes = np.lexsort((-analysis.code_effects, is_inactive))[:_MAX_SLIDERS]
    leading_codes = slider_codes[: len(usage["active"]) or None]  # All, if none is active.

    tile_size = min(model.image_shape[0], MAX_TILE_SIZE)
    pixels_per_start = len(slider_codes) * len(_SLIDER_VALUES) * tile_size**2
    start_images = analysis.traversal_images[: max(1, _MAX_SLIDER_PIXELS // pixels_per_start)]
    offsets = model.encode(start_images)[:, slider_codes, None] - _SLIDER_VALUES[None, None]
    initial_indices = np.abs(offsets).argmin(2)
    traversals = [
        generate_traversals(model, image, slider_codes, _SLIDER_VALUES) for image in start_images
    ]

    real_images = select_example_images(dataset, _RECONSTRUCTION_COUNT)
    sample = embeddings.encode_sample(model, dataset)
    analogy_codes = leading_codes[:_MAX_ANALOGIES].tolist()
    direction_globe, direction_thumbnails = embeddings.build_direction_globe(model, leading_codes)
    images_by_sheet = {
        "sliders": np.stack(traversals),
        "start_images": model.reconstruct(start_images),
        "samples": model.sample(_SAMPLE_COUNT),
        "reconstructions": np.stack([real_images, model.reconstruct(real_images)], 1),
        "analogies": _generate_analogies(model, sample, analogy_codes),
        "data": sample.thumbnails,
        "directions": direction_thumbnails,
    }
    plotters = {"factors": charts.plot_factor_importance, "relation": charts.plot_confusion_matrix}
    return {
        "sprite_sheets": {
            name: encode_sprite_sheet(images, _MAX_SHEET_BYTES[name])
            for name, images in images_by_sheet.items()
        },
        "image_counts": {name: len(images) for name, images in images_by_sheet.items()},
        "code_cards": [
            _build_code_card(code, analysis, scores.get("factors"))
            for code in slider_codes.tolist()
        ],
        "active_count": len(usage["active"]),
        "sliders": {"values": _SLIDER_VALUES.tolist(), "initialIndices": initial_indices.tolist()},
        "analogy_codes": analogy_codes,
        "globes": {
            "data": embeddings.build_data_globe(sample, leading_codes),
            "directions": direction_globe,
        },
        "heatmaps": {
            metric: json.loads(plot_heatmap(scores[metric], slider_codes).to_json())
            for metric, plot_heatmap in plotters.items()
            if metric in scores
        },
    }


def _generate_analogies(
    model: Model, sample: embeddings.EncodedSample, codes: list[int]
) -> np.ndarray:
    """Returns (codes, 4, h, w, c): the real images a, b and c, and the model's result."""
    triples = np.array([select_analogy(sample.codes, sample.labels, code) for code in codes])
    a, b, c = (sample.split.images[sample.indices[rows]] / np.float32(255) for rows in triples.T)
    return np.stack([a, b, c, model.analogy(a, b, c)], 1)


def _build_code_card(
    code: int, analysis: Analysis, factor_scores: dict[str, Any] | None
) -> dict[str, Any]:
    config, usage = analysis.model.config, analysis.code_usage
    is_active, note = code in usage["active"], ""
    pinned_factors = dict(zip(get_pinned_codes(config), config.pairs.factors, strict=True))
    if code in pinned_factors:
        note = f"pinned to {pinned_factors[code]}"
    elif factor_scores and is_active:
        correlations = factor_scores["spearman"][code]
        if max(correlations) >= _MIN_REPORTED_CORRELATION:
            note = f"predicts {factor_scores['factor_names'][np.argmax(correlations)]}"
    return {
        "code": code,
        "is_active": is_active,
        "note": note,
        "effect": usage["effect"][code],
        "relative_effect": usage["effect"][code] / (max(usage["effect"]) or 1),
        "kl": usage["kl"][code] if "kl" in usage else None,
    }
