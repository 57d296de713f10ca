"""The networks of Li et al. (2018) in PyTorch. Layers have the same names as in Flax."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ana_jax.networks import DROPOUT_RATE, ArchitectureConfig


class ConvGenerator(nn.ModuleDict):
    """Maps (n, latent_size) latents to float32 NCHW logits."""

    def __init__(self, config: ArchitectureConfig, latent_size: int) -> None:
        super().__init__()
        self.config = config
        channels, map_size = config.get_channel_counts()[::-1], config.smallest_map_size
        if config.dense_size:
            feature_count = map_size * map_size * channels[0]
            self["hidden"] = nn.Linear(latent_size, config.dense_size, bias=False)
            self["hidden_norm"] = nn.BatchNorm1d(config.dense_size)
            self["spread"] = nn.Linear(config.dense_size, feature_count, bias=False)
            self["spread_norm"] = nn.BatchNorm1d(feature_count)
        else:
            self["spread"] = nn.ConvTranspose2d(latent_size, channels[0], map_size, bias=False)
            self["spread_norm"] = nn.BatchNorm2d(channels[0])
        for i in range(config.depth - 1):
            self[f"up{i}"] = nn.ConvTranspose2d(channels[i], channels[i + 1], 4, 2, 1, bias=False)
            self[f"up{i}_norm"] = nn.BatchNorm2d(channels[i + 1])
        self["image"] = nn.ConvTranspose2d(channels[-1], config.channels, 4, 2, 1)

    def _apply_block(self, name: str, x: Tensor) -> Tensor:
        x = self[f"{name}_norm"](self[name](x))
        if self.config.dense_size:
            return x.relu_()
        return functional.leaky_relu_(x, self.config.negative_slope)

    def forward(self, x: Tensor) -> Tensor:
        map_size = self.config.smallest_map_size
        if self.config.dense_size:
            x = self._apply_block("spread", self._apply_block("hidden", x))
            x = x.view(len(x), map_size, map_size, -1).permute(0, 3, 1, 2)
        else:
            x = self._apply_block("spread", x[:, :, None, None])
        for i in range(self.config.depth - 1):
            x = self._apply_block(f"up{i}", x)
        return self["image"](x).float()


class ConvEncoder(nn.ModuleDict):
    """Maps NCHW images, and an optional (n, sum(hidden_sizes)) dropout mask, to float32 outputs.

    Args:
        config: The layer sizes.
        input_channels: The number of image channels.
        output_size: The number of outputs for each image.
        channel_multiplier: Scales the channels of the hidden feature maps.
        is_per_sample: Whether to use instance and layer norm instead of batch norm.
    """

    def __init__(
        self,
        config: ArchitectureConfig,
        input_channels: int,
        output_size: int,
        channel_multiplier: float = 1,
        is_per_sample: bool = False,
    ) -> None:
        super().__init__()
        self.config, dense_size = config, config.dense_size
        channels = input_channels, *config.get_channel_counts(channel_multiplier)
        feature_count = config.smallest_map_size**2 * channels[-1]
        self.hidden_sizes = [*channels[1:], dense_size] if dense_size else list(channels[1:])
        norm_class = nn.InstanceNorm2d if is_per_sample else nn.BatchNorm2d
        for i in range(config.depth):
            self[f"down{i}"] = nn.Conv2d(channels[i], channels[i + 1], 4, 2, 1, bias=i == 0)
            self[f"down{i}_norm"] = norm_class(channels[i + 1]) if i else nn.Identity()
        if dense_size:
            self["hidden"] = nn.Linear(feature_count, dense_size, bias=is_per_sample)
            self["hidden_norm"] = (
                nn.LayerNorm(dense_size, elementwise_affine=False)
                if is_per_sample
                else nn.BatchNorm1d(dense_size)
            )
        self["main"] = nn.Linear(dense_size or feature_count, output_size)

    def _apply_block(self, name: str, x: Tensor, scale: Tensor | None) -> Tensor:
        x = functional.leaky_relu(self[f"{name}_norm"](self[name](x)), self.config.negative_slope)
        return x if scale is None else x * scale.to(x.dtype).view(*scale.shape, *[1] * (x.ndim - 2))

    def forward(self, x: Tensor, dropout_mask: Tensor | None = None) -> Tensor:
        dropout_scales = (
            [None] * len(self.hidden_sizes)
            if dropout_mask is None
            else (dropout_mask / (1 - DROPOUT_RATE)).split(self.hidden_sizes, 1)
        )
        for i in range(self.config.depth):
            x = self._apply_block(f"down{i}", x, dropout_scales[i])
        x = x.permute(0, 2, 3, 1).flatten(1)
        if self.config.dense_size:
            x = self._apply_block("hidden", x, dropout_scales[-1])
        return self["main"](x).float()


def convert_flax_params(
    network: nn.ModuleDict, params: dict[str, dict[str, Any]]
) -> dict[str, Tensor]:
    """Converts a Flax tree of weights or gradients to the names and layouts of `network`."""
    tensors = {}
    for layer, arrays in params.items():
        for name, array in arrays.items():
            tensor = torch.from_numpy(np.array(array))
            if name == "kernel" and isinstance(network[layer], nn.Linear):
                tensor = tensor.flatten(0, -2).T
            elif name == "kernel":
                tensor = tensor.permute(3, 2, 0, 1)
            tensors[f"{layer}.{'bias' if name == 'bias' else 'weight'}"] = tensor
    return tensors
