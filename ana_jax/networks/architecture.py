"""The interface of an architecture, which `model.networks` selects by its registered name."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp

from ana_jax.errors import UserError
from ana_jax.networks.network import Network
from ana_jax.registry import ARCHITECTURES

register_architecture = ARCHITECTURES.register
Role = Literal["encoder", "critic", "relation"]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Builds a model's Flax modules. A subclass defines `build_generator` and `build_encoder`.

    Each module is called as `module(inputs, train=...)`, and may use `nn.BatchNorm` and
    `nn.Dropout`. Images are float32 NHWC, from `min_pixel_value` to 1.

    Attributes:
        name: The registered name.
        image_size: The side of the square images.
        channels: The number of image channels.
        width: The value of `model.width`, a multiplier for hidden sizes.
        dtype: The value of `train.precision`, for activations.
        min_pixel_value: 0 for a VAE, and -1 for a GAN.
        settings: The values of the settings that were registered with the architecture.
        has_per_sample_critic: Whether each output of the critic depends on one image alone. If
            not, as with batch norm, every pass through it includes the real batch.
        prefers_bfloat16: Whether `train.precision` defaults to bfloat16 on an accelerator.
    """

    name: str
    image_size: int
    channels: int
    width: float
    dtype: jnp.dtype
    min_pixel_value: float
    settings: Mapping[str, Any]

    has_per_sample_critic: ClassVar[bool] = False
    prefers_bfloat16: ClassVar[bool] = False

    def build_generator(self) -> nn.Module:
        """Returns a module from (n, latent_size) to (n, image_size, image_size, channels) logits.

        The base objective applies the final sigmoid or tanh.
        """
        raise UserError(f"the architecture {self.name!r} must define build_generator")

    def build_encoder(self, output_size: int) -> nn.Module:
        """Returns a module from images to (n, output_size)."""
        raise UserError(f"the architecture {self.name!r} must define build_encoder")

    def build_critic(self, output_size: int) -> nn.Module:
        """Returns a GAN's critic, from images to (n, output_size). By default, an encoder."""
        return self.build_encoder(output_size)

    def build_relation(self, output_size: int) -> nn.Module:
        """Returns the relation classifier, whose input is two images joined on the channel axis."""
        return self.build_encoder(output_size)

    def build_generator_network(self, latent_size: int) -> Network:
        """Returns `build_generator`'s module with its shapes."""
        image_shape = self.image_size, self.image_size, self.channels
        description = f"the generator of the architecture {self.name!r}"
        return Network(self.build_generator(), (latent_size,), image_shape, description=description)

    def build_image_network(self, role: Role, output_sizes: Mapping[str, int]) -> Network:
        """Returns a network from images to a dict with an (n, size) array for each output."""
        total_size = sum(output_sizes.values())
        return Network(
            getattr(self, f"build_{role}")(total_size),
            self.get_input_shape(role),
            (total_size,),
            tuple(output_sizes.items()),
            description=f"the {role} of the architecture {self.name!r}",
        )

    def get_input_shape(self, role: Role) -> tuple[int, int, int]:
        return self.image_size, self.image_size, self.channels * (2 if role == "relation" else 1)

    def count_relation_dropout_units(self) -> int:
        """Returns the length of the relation classifier's `dropout_mask`, or 0 if it takes none."""
        return 0
