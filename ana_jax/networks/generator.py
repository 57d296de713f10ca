"""The built-in generator."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from ana_jax.networks.architecture_config import ArchitectureConfig
from ana_jax.networks.layers import (
    Dense,
    DenseToFeatureMap,
    RandomBiasDense,
    StridedConvTranspose,
    leaky_relu,
)
from ana_jax.networks.normalization import BatchNorm


class ConvGenerator(nn.Module):
    """Maps (n, latent_size) latents to float32 NHWC logits. Checkpoints store the layer names."""

    config: ArchitectureConfig

    @nn.compact
    def __call__(self, latents: Array, *, train: bool) -> Array:
        config = self.config
        map_size = config.smallest_map_size
        *channel_counts, first_channels = config.get_channel_counts()
        use_bias = not config.uses_normalization

        def apply_block(layer: nn.Module, x: Array) -> Array:
            slope = 0.0 if config.family == "mnist" else config.negative_slope
            if config.uses_normalization:
                return BatchNorm(slope, name=f"{layer.name}_norm")(layer(x), train=train)
            return leaky_relu(layer(x), slope)

        x = latents.astype(config.dtype)
        if config.family == "plain":
            x = apply_block(RandomBiasDense(config.dense_size, name="hidden"), x)
        if config.family == "mnist":
            x = apply_block(Dense(config.dense_size, use_bias, name="hidden"), x)
            x = apply_block(Dense(map_size**2 * first_channels, use_bias, name="spread"), x)
            x = x.reshape(len(x), map_size, map_size, first_channels)
        else:
            x = apply_block(DenseToFeatureMap(first_channels, use_bias, map_size, name="spread"), x)
        for index, features in enumerate(reversed(channel_counts)):
            x = apply_block(StridedConvTranspose(features, use_bias, name=f"up{index}"), x)
        x = StridedConvTranspose(config.channels, name="image")(x)
        return x[:, : config.image_size, : config.image_size].astype(jnp.float32)
