"""Adds an architecture: multilayer perceptrons from ordinary Flax layers.

python -m ana_jax.main --config=examples/custom_architecture.py --config.mlp.dropout_rate=0.2
"""

import math

import flax.linen as nn
from jax import Array
from ml_collections import ConfigDict

import ana_jax
from ana_jax import config, presets


class MLP(nn.Module):
    """Maps (n, ...) inputs to (n, *output_shape)."""

    output_shape: tuple[int, ...]
    hidden_size: int
    dropout_rate: float = 0.0

    @nn.compact
    def __call__(self, inputs: Array, *, train: bool) -> Array:
        x = nn.Dense(self.hidden_size, use_bias=False)(inputs.reshape(len(inputs), -1))
        x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        x = nn.Dropout(self.dropout_rate, deterministic=not train)(x)
        return nn.Dense(math.prod(self.output_shape))(x).reshape(-1, *self.output_shape)


@ana_jax.register_architecture("mlp", defaults={"hidden_size": 256, "dropout_rate": 0.1})
class MLPArchitecture(ana_jax.Architecture):
    """The critic and the relation classifier default to `build_encoder`."""

    def build_generator(self) -> nn.Module:
        image_shape = self.image_size, self.image_size, self.channels
        return MLP(image_shape, self.settings["hidden_size"])

    def build_encoder(self, output_size: int) -> nn.Module:
        return MLP((output_size,), self.settings["hidden_size"], self.settings["dropout_rate"])


def get_config() -> ConfigDict:
    return config.updated(
        presets.load("scenes_vae"), {"model.networks": "mlp", "train.steps": 1000}
    )


if __name__ == "__main__":
    print(ana_jax.train(get_config()))
