"""AnaGAN on Flowers-102, with the paper's settings.

python -m ana_jax.main --config=flowers_anagan
"""

from ml_collections import ConfigDict

from ana_jax.presets import build_preset


def get_config() -> ConfigDict:
    return build_preset("flowers", "anagan")
