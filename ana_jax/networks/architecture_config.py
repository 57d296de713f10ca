"""The sizes that the built-in networks of one model share."""

import dataclasses

import jax.numpy as jnp


@dataclasses.dataclass(frozen=True)
class ArchitectureConfig:
    """The layer sizes of a built-in architecture.

    Attributes:
        family: "mnist" has two convolutions. "dcgan" and "plain" have as many as reduce the side
            to between 4 and 8, with channels that double from 64 to at most 512.
        image_size: The side of the square images.
        channels: The number of image channels.
        width: Multiplies every hidden size.
        precision: The dtype of activations.
        min_pixel_value: Pixels range from this to 1.
    """

    family: str
    image_size: int
    channels: int
    width: float = 1.0
    precision: str = "float32"
    min_pixel_value: float = 0.0

    @property
    def uses_normalization(self) -> bool:
        return self.family != "plain"

    @property
    def dtype(self) -> jnp.dtype:
        return jnp.dtype(self.precision)

    @property
    def depth(self) -> int:
        """The number of stride-2 convolutions."""
        return 2 if self.family == "mnist" else max(1, self.image_size.bit_length() - 3)

    @property
    def smallest_map_size(self) -> int:
        """The side of the smallest feature map."""
        return -(-self.image_size // 2**self.depth)

    @property
    def padding(self) -> int:
        """Pixels added at the bottom and right, so that the side can be halved `depth` times."""
        return self.smallest_map_size * 2**self.depth - self.image_size

    @property
    def negative_slope(self) -> float:
        """The slope of the leaky ReLU below zero."""
        return 0.2 if self.family == "mnist" else 0.1

    @property
    def dense_size(self) -> int:
        """The size of the dense hidden layer, or 0 if there is none."""
        return 0 if self.family == "dcgan" else self._scale_size(1024)

    def get_channel_counts(self, multiplier: float = 1.0) -> tuple[int, ...]:
        """Returns the channels of each hidden feature map, from the largest to the smallest."""
        counts = (multiplier * min(64 * 2**index, 512) for index in range(self.depth))
        return tuple(map(self._scale_size, counts))

    def _scale_size(self, size: float) -> int:
        return max(1, round(size * self.width))
