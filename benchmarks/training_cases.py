"""The models of the training benchmarks, with random images instead of their datasets."""

from typing import Any

import numpy as np

from ana_jax import presets
from ana_jax.config import updated
from ana_jax.experiments.prepare import resolve_precisions
from ana_jax.methods import ModelSpec

Overrides = dict[str, Any]  # Values of settings by dotted key.

PAPER_CASES = "mnist_anavae", "mnist_anagan", "celeba_anavae", "celeba_anagan"
_GRAYSCALE_SOURCES = "mnist", "sprites"
_CLASS_COUNT = 10


def build_spec(preset: str, overrides: Overrides | None = None) -> ModelSpec:
    """Returns a preset at the platform's defaults, with analogical training from the first step."""
    config = updated(presets.load(preset), {"analogy.start": 0} | (overrides or {}))
    (config,) = resolve_precisions([config], [None])
    image_size = config.data.image_size or (28 if config.data.source == "mnist" else 64)
    channel_count = 1 if config.data.source in _GRAYSCALE_SOURCES else 3
    return ModelSpec(config, image_size, channel_count, _CLASS_COUNT * config.data.labels)


def generate_images(spec: ModelSpec, image_count: int) -> np.ndarray:
    """Returns uniformly random uint8 images with shape (image_count, *spec.image_shape)."""
    return np.random.default_rng(0).integers(0, 256, (image_count, *spec.image_shape), np.uint8)
