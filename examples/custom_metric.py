"""Adds a metric, which appears in scores.json, in the report and in a sweep's results.csv.

python -m ana_jax.main --config=examples/custom_metric.py
"""

import numpy as np
from ml_collections import ConfigDict

import ana_jax
from ana_jax import config, presets


@ana_jax.register_metric("code_correlation", defaults={"image_count": 1000})
def compute_code_correlation(analysis: ana_jax.Analysis, image_count: int) -> float:
    """Returns the mean absolute correlation between two active codes, on training images."""
    active = analysis.code_usage["active"]
    if len(active) < 2:
        raise ana_jax.UserError(f"it needs 2 active codes, but the model has {len(active)}")
    codes = analysis.model.encode(analysis.dataset.train.images[:image_count])[:, active]
    return float(np.abs(np.corrcoef(codes.T))[np.triu_indices(len(active), 1)].mean())


def get_config() -> ConfigDict:
    return config.updated(presets.load("quickstart"), {"train.steps": 1000})


if __name__ == "__main__":
    print(ana_jax.train(get_config()))
