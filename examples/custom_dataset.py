"""Adds a dataset by name: discs with a known position and radius.

python -m ana_jax.main --config=examples/custom_dataset.py --config.discs.count=5000
"""

import numpy as np
from ml_collections import ConfigDict

import ana_jax
from ana_jax import config, presets


@ana_jax.register_dataset("discs", defaults={"count": 2000})
def generate_discs(count: int) -> ana_jax.Dataset:
    """Must return the same images at every call, or the run cannot resume."""
    factors = np.random.RandomState(0).randint((8, 8, 3), (24, 24, 8), (count, 3))
    x, y, radius = factors.T[:, :, None, None]
    rows, columns = np.indices((32, 32))
    images = np.clip(radius - np.hypot(columns - x, rows - y), 0, 1)
    return ana_jax.Dataset.from_arrays(images, factors=factors, factor_names=["x", "y", "radius"])


def get_config() -> ConfigDict:
    changes = {"data.source": "discs", "train.steps": 1000, "eval.rounds": 1}
    return config.updated(presets.load("recommended"), changes)


if __name__ == "__main__":
    print(ana_jax.train(get_config()))
