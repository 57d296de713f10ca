"""AnaVAE on MNIST with labels, with the paper's settings.

python -m ana_jax.main --config=mnist_labels_anavae
"""

from ml_collections import ConfigDict

from ana_jax.presets import build_preset


def get_config() -> ConfigDict:
    return build_preset("mnist_labels", "anavae")
