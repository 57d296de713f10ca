"""What a term can read during a training step."""

import dataclasses
import zlib
from typing import Any, NamedTuple

import jax
from jax import Array

from ana_jax.networks import Network

Arrays = dict[str, Array]
Tree = Any


class Phase(NamedTuple):
    """The static kind of a step. Each phase is compiled separately, with no branch inside.

    Attributes:
        is_analogical: Whether analogical training has started.
        updates_generator: False on a GAN's critic-only steps.
    """

    is_analogical: bool
    updates_generator: bool = True


class Batch(NamedTuple):
    """The data of one step.

    Attributes:
        images: uint8 (n, height, width, channels).
        labels: int32 (n,), if `data.labels` is set.
        pairs: uint8 (pairs, height, width, 2 * channels), if `pairs.factors` is set.
        pair_codes: int32 (pairs,): the code of the factor in which each pair differs.
    """

    images: Array
    labels: Array | None = None
    pairs: Array | None = None
    pair_codes: Array | None = None


class Posterior(NamedTuple):
    """A diagonal Gaussian q(z | x) for each image. Both arrays are (n, code_size)."""

    mean: Array
    log_variance: Array


def fold_in_name(key: Array, name: str) -> Array:
    """Derives a key from a name, so that adding a term or a network changes no other's stream."""
    return jax.random.fold_in(key, zlib.crc32(name.encode()))


@dataclasses.dataclass
class StepContext:
    """The inputs of one forward pass, and the results that the base objective adds to them.

    Attributes:
        hyperparameters: The traced float settings, by dotted key.
        batch: The data.
        phase: The kind of step.
        progress: The fraction of the run that precedes this step.
        networks: Every network of the model, by name.
        params: Each network's weights.
        stats: Each network's running statistics, which `apply_network` updates.
        dropout_key: The step's source of dropout keys.
        codes: (n, code_size): a VAE's posterior samples, or a GAN's prior samples.
        posterior: A VAE's posterior. Otherwise None.
        reconstruction_logits: A VAE's generator output for `codes`. Otherwise None.
        generated_images: A GAN's images for `codes`, in the networks' range. Otherwise None.
        real_outputs: The encoder's or critic's outputs for the batch: "main" and each head.
        generated_outputs: The critic's outputs for `generated_images`. Empty without a critic.

    The base sets `codes` and `posterior` before any other term's `build_latents`, and the rest
    before any other term's `compute_loss`.
    """

    hyperparameters: Arrays
    batch: Batch
    phase: Phase
    progress: Array
    networks: dict[str, Network]
    params: dict[str, Tree]
    stats: dict[str, Tree]
    dropout_key: Array

    codes: Array = dataclasses.field(init=False)
    posterior: Posterior | None = None
    reconstruction_logits: Array | None = None
    generated_images: Array | None = None
    real_outputs: Arrays = dataclasses.field(default_factory=dict)
    generated_outputs: Arrays = dataclasses.field(default_factory=dict)
    _call_counts: dict[str, int] = dataclasses.field(default_factory=dict, init=False)

    def apply_network(
        self,
        name: str,
        inputs: Array,
        *,
        frozen: bool = False,
        update_stats: bool = True,
        **arguments: Any,
    ) -> Any:
        """Applies a network in training mode.

        Args:
            name: A key of `networks`.
            inputs: A batch of inputs. Images are in the networks' range.
            frozen: Whether to stop gradients to the network's weights.
            update_stats: Whether to add the batch to the running statistics. Pass False for
                inputs unlike those of inference, and inside a JAX transformation.
            **arguments: Further arguments of the module.

        Returns:
            The generator's logits; or, from a network that takes images, a dict of outputs.
        """
        params = jax.lax.stop_gradient(self.params[name]) if frozen else self.params[name]
        self._call_counts[name] = self._call_counts.get(name, 0) + 1
        key = fold_in_name(self.dropout_key, f"{name}/{self._call_counts[name]}")
        variables = {"params": params, "batch_stats": self.stats[name]}
        output, stats = self.networks[name].apply_training(variables, inputs, key, **arguments)
        if update_stats:
            self.stats = self.stats | {name: stats}
        return output
