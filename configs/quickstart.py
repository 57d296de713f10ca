"""A first run that needs no download: `recommended` on the built-in `scenes`.

python -m ana_jax.main --config=quickstart

It takes a few minutes on two CPU cores. Expect a DCI near 0.6: a code for each of three hues,
and others that share shape, size and viewpoint.
"""

from ml_collections import ConfigDict

from ana_jax import presets
from ana_jax.config import updated


def get_config() -> ConfigDict:
    return updated(presets.load("recommended"), {"data.source": "scenes", "eval.rounds": 1})
