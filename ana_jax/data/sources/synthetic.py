"""Reads a synthetic dataset as a source: a fixed sample of its grid of factors."""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from ana_jax.data import cache
from ana_jax.data.images.channels import convert_channels
from ana_jax.data.metadata import DEFAULT_IMAGE_SIZE, DecodedSource, Decoding, SourceMetadata
from ana_jax.data.sources.base import Source

if TYPE_CHECKING:
    from ana_jax.data.synthetic import SyntheticDataset

NAMES = ("sprites", "scenes")  # The keys of `WORLDS`, available without importing JAX.
TRAIN_COUNT, HELD_OUT_COUNT = 60_000, 5_000
_PIXELS_PER_BLOCK = 1000 * 64 * 64


def get_synthetic_dataset(name: str) -> "SyntheticDataset":
    """Returns `WORLDS[name]`. The first call imports JAX."""
    from ana_jax.data.synthetic import WORLDS

    return WORLDS[name]


def open_synthetic(name: str) -> Source:
    """Opens the synthetic dataset `name`, without rendering it."""
    return Source(functools.partial(_read_synthetic, name), _compute_cache_key(name), name)


def render_images(name: str, factors: np.ndarray, image_size: int, channels: int) -> np.ndarray:
    """Renders (n, F) grid indices as (n, image_size, image_size, channels) uint8 images."""
    images = get_synthetic_dataset(name).render(factors, image_size)
    return convert_channels(np.asarray(images), channels)


def _compute_cache_key(name: str) -> str:
    """Returns the cache key. Fingerprints include it, so its inputs must not change."""
    return cache.hash_values(name, get_synthetic_dataset(name).version, TRAIN_COUNT, HELD_OUT_COUNT)


def _read_synthetic(name: str, image_size: int | None, decoding: Decoding) -> DecodedSource:
    """Renders distinct grid points, whatever the run's seed. RandomState's stream never changes."""
    size, dataset = image_size or DEFAULT_IMAGE_SIZE, get_synthetic_dataset(name)
    permutation = np.random.RandomState(0).permutation(math.prod(dataset.factor_sizes))
    columns = np.unravel_index(permutation[: TRAIN_COUNT + HELD_OUT_COUNT], dataset.factor_sizes)
    factors = np.stack(columns, axis=1).astype(np.int32)
    decoding = {"channels": dataset.channels, "crop": "centre", "uint8_range": [0, 255], **decoding}
    channels = decoding["channels"]
    metadata = SourceMetadata(
        shape=(len(factors), size, size, channels),
        decoding=decoding,
        # Not a hash of the pixels, whose rounding may differ between devices.
        content_hash=_compute_cache_key(name),
        is_test=np.arange(len(factors)) >= TRAIN_COUNT,
        no_labels_reason="it has factors, not classes",
        factors=factors,
        factor_names=tuple(dataset.factor_names),
    )
    step = max(1, _PIXELS_PER_BLOCK // size**2)
    blocks = (factors[i : i + step] for i in range(0, len(factors), step))
    return metadata, (render_images(name, block, size, channels) for block in blocks)
