"""What determines a model's shapes: its config, its base objective and its data."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from ana_jax.networks import Architecture
from ana_jax.registry import ARCHITECTURES, BASES


@dataclasses.dataclass(frozen=True)
class BaseTraits:
    """All that code outside a base objective knows about it.

    Attributes:
        output_activation: Maps the generator's logits to pixels.
        min_pixel_value: Networks see pixels from this value to 1.
        noise_size: The number of generator inputs beside the codes and the label.
        label_network: The network that has the extra heads, such as the label classifier.
        has_gaussian_posterior: Whether the encoder outputs log variances after the codes, and
            the pixels have a Bernoulli likelihood. Scores then include the KL and the ELBO.
        critic_steps: Steps per generator update, or None if there is no critic.
    """

    output_activation: Callable[[Array], Array] = jax.nn.sigmoid
    min_pixel_value: float = 0.0
    noise_size: int = 0
    label_network: str = "encoder"
    has_gaussian_posterior: bool = False
    critic_steps: int | None = None


def get_base_traits(config: ConfigDict) -> BaseTraits:
    """Returns the traits of the base that `model.base` names."""
    return BASES[config.model.base].definition.get_traits(config)


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """A config, with the sizes that the data determines.

    Attributes:
        config: The run's settings.
        image_size: The side of the square images.
        channels: The number of image channels.
        label_count: The number of classes, or 0 for a model without labels.
    """

    config: ConfigDict
    image_size: int
    channels: int
    label_count: int = 0

    @functools.cached_property
    def traits(self) -> BaseTraits:
        return get_base_traits(self.config)

    @functools.cached_property
    def architecture(self) -> Architecture:
        component = ARCHITECTURES[self.config.model.networks]
        return component.definition(
            name=component.name,
            image_size=self.image_size,
            channels=self.channels,
            width=self.config.model.width,
            dtype=self.dtype,
            min_pixel_value=self.traits.min_pixel_value,
            settings=component.get_values(self.config),
        )

    @property
    def dtype(self) -> jnp.dtype:
        """The dtype of activations."""
        return jnp.dtype(self.config.train.precision or "float32")

    @property
    def batch_size(self) -> int:
        return self.config.train.batch_size

    @property
    def code_size(self) -> int:
        return self.config.model.code_size

    @property
    def noise_size(self) -> int:
        return self.traits.noise_size

    @property
    def latent_size(self) -> int:
        """The generator's input size: the codes, then the noise, then a one-hot label."""
        return self.code_size + self.noise_size + self.label_count

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.image_size, self.image_size, self.channels

    def apply_output_activation(self, logits: Array) -> Array:
        """Maps the generator's logits to images in the networks' range."""
        return self.traits.output_activation(logits)

    def to_network_range(self, images: Array) -> Array:
        """Scales images that are uint8, or in [0, 1], to the range that the networks see."""
        images = images / 255 if images.dtype == jnp.uint8 else images
        minimum = self.traits.min_pixel_value
        return (1 - minimum) * images + minimum if minimum else images

    def to_unit_range(self, images: Array) -> Array:
        """Scales images from the networks' range to [0, 1]."""
        minimum = self.traits.min_pixel_value
        return (images - minimum) / (1 - minimum) if minimum else images

    def append_labels(self, latents: Array, labels: Array | None) -> Array:
        """Appends (n,) integer `labels`, one-hot, to (n, size) `latents`, if the model has any."""
        if labels is None or not self.label_count:
            return latents
        return jnp.concatenate([latents, jax.nn.one_hot(labels, self.label_count)], 1)
