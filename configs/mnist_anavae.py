"""AnaVAE on MNIST without labels, with the paper's settings.

python -m ana_jax.main --config=mnist_anavae
"""

from ml_collections import ConfigDict

from ana_jax.presets import compose


def get_config() -> ConfigDict:
    return compose("mnist", "anavae")
