"""AnaVAE on CelebA for a TPU pod of about 16 chips. It has never run on one: see docs/launch.md.

The batch is 32 times the paper's, and the learning rate grows with its square root.
"""

from ml_collections import ConfigDict

from ana_jax.config import updated
from ana_jax.presets import build_preset


def get_config() -> ConfigDict:
    return updated(
        build_preset("celeba", "anavae"),
        {
            "train.batch_size": 1024,
            "train.learning_rate": 5.6e-4,
            "train.checkpoint_every": 2000,
            "analogy.pairs_per_code": 64,
        },
    )
