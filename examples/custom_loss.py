"""Adds a loss term: an L1 penalty on the codes.

python -m ana_jax.main --config=examples/custom_loss.py
python -m ana_jax.sweep --config=examples/custom_loss.py --vary=sparsity.weight=0,0.1,1
"""

import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

import ana_jax
from ana_jax import config, presets


@ana_jax.register_loss("sparsity", defaults={"weight": 0.0})
class SparsityLoss(ana_jax.Term):
    """weight E |z|_1. A run with sparsity.weight=0 leaves the term out."""

    def compute_loss(
        self, context: ana_jax.StepContext, random_inputs: dict[str, Array], logits: None
    ) -> tuple[Array, dict[str, Array]]:
        penalty = jnp.abs(context.codes).sum(1).mean()
        return context.hyperparameters["sparsity.weight"] * penalty, {"sparsity": penalty}


def get_config() -> ConfigDict:
    return config.updated(presets.load("quickstart"), {"sparsity.weight": 0.1, "train.steps": 1000})


if __name__ == "__main__":
    print(ana_jax.train(get_config()))
