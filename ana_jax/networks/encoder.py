"""The built-in network that takes images: the encoder, the critic and the relation classifier."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from ana_jax.networks.architecture_config import ArchitectureConfig
from ana_jax.networks.layers import Dense, StridedConv, apply_activation, leaky_relu
from ana_jax.networks.normalization import BatchNorm, standardize

_HEAD_HIDDEN_SIZE = 128


class ConvEncoder(nn.Module):
    """Maps NHWC images to a dict of float32 outputs. Checkpoints store the layer names.

    Attributes:
        config: The layer sizes.
        output_size: The size of the output "main".
        heads: The name and size of each further output. Each has its own hidden layer.
        is_per_sample: Use instance and layer norm in place of batch norm, so that each output
            depends on one image alone, as the gradient penalty assumes.
        channel_multiplier: Multiplies the channels of the feature maps.
    """

    config: ArchitectureConfig
    output_size: int
    heads: tuple[tuple[str, int], ...] = ()
    is_per_sample: bool = False
    channel_multiplier: float = 1.0

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        """The number of channels of each hidden layer."""
        dense_sizes = (self.config.dense_size,) if self.config.dense_size else ()
        return self.config.get_channel_counts(self.channel_multiplier) + dense_sizes

    @nn.compact
    def __call__(
        self, images: Array, dropout_mask: Array | None = None, *, train: bool
    ) -> dict[str, Array]:
        """`dropout_mask`, (n, sum(hidden_sizes)) booleans, is True for the channels to keep."""
        config, slope = self.config, self.config.negative_slope
        offsets = np.cumsum((0, *self.hidden_sizes))

        def apply_block(layer: nn.Module, x: Array, index: int) -> Array:
            x, columns = layer(x), slice(offsets[index], offsets[index + 1])
            mask = None if dropout_mask is None else dropout_mask[:, columns]
            if index and config.uses_normalization:
                if not self.is_per_sample:
                    return BatchNorm(slope, name=f"{layer.name}_norm")(x, mask, train=train)
                x = standardize(x, (1, 2) if x.ndim == 4 else (1,))
            return apply_activation(x, slope, mask)

        if not config.uses_normalization:  # Scales the pixels to about unit variance.
            images = 4 * (images - config.min_pixel_value) / (1 - config.min_pixel_value) - 2
        x = jnp.pad(images.astype(config.dtype), [(0, 0), *[(0, config.padding)] * 2, (0, 0)])
        for index in range(config.depth):
            use_bias = index == 0 or not config.uses_normalization
            layer = StridedConv(self.hidden_sizes[index], use_bias, name=f"down{index}")
            x = apply_block(layer, x, index)
        if config.dense_size:
            use_bias = self.is_per_sample or not config.uses_normalization
            dense = Dense(config.dense_size, use_bias, name="hidden")
            x = apply_block(dense, x.reshape(len(x), -1), config.depth)

        outputs = {"main": Dense(self.output_size, name="main")(x)}
        for name, size in self.heads:
            hidden = Dense(_HEAD_HIDDEN_SIZE, name=f"{name}_hidden")(x.reshape(len(x), -1))
            outputs[name] = Dense(size, name=name)(leaky_relu(hidden, slope))
        return {name: output.astype(jnp.float32) for name, output in outputs.items()}
