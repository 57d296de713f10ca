"""The recipe for your own images: a small VAE, trained on analogies between pairs of them.

python -m ana_jax.main --config=recommended --config.data.source=my_photos/

docs/methods.md defines its losses, and docs/benchmarks.md has its scores against the baselines.
"""

from ml_collections import ConfigDict

from ana_jax.config import get_default_config, updated


def get_config() -> ConfigDict:
    return updated(
        get_default_config(),
        {
            "data.image_size": 32,
            "model.networks": "plain",
            "model.width": 0.125,
            "model.code_size": 10,
            "vae.beta": 0.5,
            "vae.tc_weight": 1.0,
            "vae.overlap_weight": 10.0,
            "vae.mismatch_weight": 5.0,
            "vae.profile_weight": 50.0,
            "vae.size_weight": 30.0,
            "vae.release": 0.8,
            "analogy.weight": 0.0,
            "train.steps": 6000,
            "train.learning_rate": 2e-3,
            "train.adam_b1": 0.9,
            "train.cooldown": 0.3,
        },
    )
