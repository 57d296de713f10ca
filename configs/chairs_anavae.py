"""AnaVAE on 3D Chairs, with the paper's settings.

python -m ana_jax.main --config=chairs_anavae --config.data.source=PATH
"""

from ml_collections import ConfigDict

from ana_jax.presets import build_preset


def get_config() -> ConfigDict:
    return build_preset("chairs", "anavae")
