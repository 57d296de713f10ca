"""The built-in architectures, all convolutional, for any image size and width."""

from collections.abc import Mapping
from typing import ClassVar

from ana_jax.networks.architecture import Architecture, Role, register_architecture
from ana_jax.networks.architecture_config import ArchitectureConfig
from ana_jax.networks.encoder import ConvEncoder
from ana_jax.networks.generator import ConvGenerator
from ana_jax.networks.network import Network


class ConvArchitecture(Architecture):
    """`ConvGenerator` and `ConvEncoder`, sized by `ArchitectureConfig`."""

    family: ClassVar[str]
    has_per_sample_critic = True

    @property
    def config(self) -> ArchitectureConfig:
        sizes = self.image_size, self.channels, self.width
        return ArchitectureConfig(self.family, *sizes, self.dtype.name, self.min_pixel_value)

    def build_generator(self) -> ConvGenerator:
        return ConvGenerator(self.config)

    def build_image_network(self, role: Role, output_sizes: Mapping[str, int]) -> Network:
        return Network(self._build_conv_encoder(role, output_sizes), self.get_input_shape(role))

    def count_relation_dropout_units(self) -> int:
        return sum(self._build_conv_encoder("relation", {"main": 1}).hidden_sizes)

    def _build_conv_encoder(self, role: Role, output_sizes: Mapping[str, int]) -> ConvEncoder:
        return ConvEncoder(
            self.config,
            output_sizes["main"],
            heads=tuple(item for item in output_sizes.items() if item[0] != "main"),
            is_per_sample=role == "critic",
            channel_multiplier=0.5 if role == "relation" else 1.0,
        )


@register_architecture("dcgan")
class DCGANArchitecture(ConvArchitecture):
    """Tables 4 and 5 of Li et al. (2018), with more or fewer layers at other image sizes."""

    family = "dcgan"
    prefers_bfloat16 = True


@register_architecture("mnist")
class MNISTArchitecture(ConvArchitecture):
    """Tables 2 and 3 of Li et al. (2018): two convolutions and a dense hidden layer."""

    family = "mnist"
    prefers_bfloat16 = True


@register_architecture("plain")
class PlainArchitecture(ConvArchitecture):
    """`dcgan` with a dense hidden layer and no batch norm. It scores lower in bfloat16.

    The noise of batch statistics would blur small differences in a code.
    """

    family = "plain"
