"""The Wasserstein GAN with a gradient penalty (Gulrajani et al. 2017)."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient
from ml_collections import ConfigDict

from ana_jax import backend
from ana_jax.methods.context import Arrays, StepContext
from ana_jax.methods.sharding import concatenate_batches, split_batches
from ana_jax.methods.spec import BaseTraits
from ana_jax.methods.term import Base, register_base
from ana_jax.networks import Network
from ana_jax.settings import Setting

MAX_SHARED_CRITIC_VALUES = 2**17  # Pixel values in a batch. 32 images of 32x32x3 are within it.

_SETTINGS = {
    "noise_size": Setting(64, minimum=0, maximum=4096),
    "penalty_weight": Setting(0.25, minimum=0),
    "critic_steps": Setting(3, minimum=1, maximum=100),
}


def compute_gradient_penalty(input_gradients: Array) -> Array:
    """Returns E (|dD/dx| - 1)^2, given the critic's (n, ...) gradient dD/dx for each image."""
    norms = optax.safe_norm(input_gradients.reshape(len(input_gradients), -1), 0.0, axis=1)
    return jnp.mean((norms - 1) ** 2)


def differentiate_critic(critic: Callable[[Array], Arrays], images: Array) -> tuple[Array, Arrays]:
    """Returns dD/dx for each of `images`, and the critic's outputs."""

    def sum_scores(images: Array) -> tuple[Array, Arrays]:
        outputs = critic(images)
        return outputs["main"].sum(), outputs

    return jax.grad(sum_scores, has_aux=True)(images)


def _split_outputs(outputs: Arrays, batches: Sequence[Array]) -> list[Arrays]:
    parts = {name: split_batches(output, batches) for name, output in outputs.items()}
    return [{name: parts[name][index] for name in parts} for index in range(len(batches))]


@register_base("gan", _SETTINGS)
class GAN(Base):
    """The sum of both players' losses, in which each loss has gradients only to its own player.

    The critic D minimizes E D(G(z)) - E D(x) + penalty_weight E (|dD/dx| - 1)^2, with the penalty
    at random interpolations of x and G(z). The generator G minimizes -E D(G(z)).
    """

    rng_stream = "GAN"

    @classmethod
    def get_traits(cls, config: ConfigDict) -> BaseTraits:
        return BaseTraits(
            output_activation=jnp.tanh,
            min_pixel_value=-1.0,
            noise_size=config.gan.noise_size,
            label_network="critic",
            critic_steps=config.gan.critic_steps,
        )

    def build_networks(self) -> dict[str, Network]:
        output_sizes = {"main": 1, **self.head_sizes}
        return {"critic": self.spec.architecture.build_image_network("critic", output_sizes)}

    def sample_random_inputs(self, key: Array) -> Arrays:
        spec, (latent_key, interpolation_key) = self.spec, jax.random.split(key)
        latent_shape = spec.batch_size, spec.code_size + spec.noise_size
        return {
            "latents": jax.random.normal(latent_key, latent_shape),
            "interpolation": jax.random.uniform(interpolation_key, (spec.batch_size,)),
        }

    def build_latents(self, context: StepContext, random_inputs: Arrays) -> Array:
        context.codes = random_inputs["latents"][:, : self.spec.code_size]
        return self.spec.append_labels(random_inputs["latents"], context.batch.labels)

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: Array
    ) -> tuple[Array, Arrays]:
        real = self.spec.to_network_range(context.batch.images)
        context.generated_images = generated = self.spec.apply_output_activation(logits)
        constant = stop_gradient(generated)
        fraction = random_inputs["interpolation"][:, None, None, None]
        interpolated = constant + fraction * (real - constant)
        generated_gradients, interpolated_gradients = self._run_critic(
            context, real, constant, interpolated
        )
        outputs = context.generated_outputs
        distance = context.real_outputs["main"].mean() - outputs["main"].mean()
        penalty = compute_gradient_penalty(interpolated_gradients)
        loss = context.hyperparameters["gan.penalty_weight"] * penalty - distance
        metrics = {"wasserstein": distance, "penalty": penalty}
        if not context.phase.updates_generator:
            return loss, metrics

        if generated_gradients is not None and len(outputs) == 1:
            # dD/dx is known, so D's first-order expansion gives the generator's exact gradient.
            change = stop_gradient(generated_gradients) * (generated - constant)
            scores = stop_gradient(outputs["main"][:, 0]) + change.sum((1, 2, 3))
        else:
            frozen = self._apply_critic(context, real, generated, frozen=True)
            scores = frozen["main"]
            # The players cooperate on the other heads: same values, with gradients to both.
            for name, output in frozen.items():
                outputs[name] += output - stop_gradient(output)
        metrics["generator"] = -scores.mean()
        return loss + metrics["generator"], metrics

    def _run_critic(
        self, context: StepContext, real: Array, generated: Array, interpolated: Array
    ) -> tuple[Array | None, Array]:
        """Sets the context's outputs. Returns dD/dx at `generated`, if free, and `interpolated`."""
        critic = functools.partial(self._apply_critic, context, real)
        # One pass for all three launches a third fewer kernels but does 50% more arithmetic, which
        # suits only a small batch on an accelerator.
        is_small = math.prod(real.shape) <= MAX_SHARED_CRITIC_VALUES
        if self.spec.architecture.has_per_sample_critic and is_small and not backend.is_cpu():
            batches = [real, generated, interpolated]
            gradients, outputs = differentiate_critic(critic, concatenate_batches(batches))
            context.real_outputs, context.generated_outputs, _ = _split_outputs(outputs, batches)
            _, generated_gradients, interpolated_gradients = split_batches(gradients, batches)
            return generated_gradients, interpolated_gradients
        outputs = context.apply_network("critic", concatenate_batches([real, generated]))
        context.real_outputs, context.generated_outputs = _split_outputs(outputs, [real, generated])
        return None, differentiate_critic(critic, interpolated)[0]

    def _apply_critic(
        self, context: StepContext, real: Array, images: Array, frozen: bool = False
    ) -> Arrays:
        """Returns the outputs for `images`, which batch norm must normalize together with `real`.

        In a batch of their own it would subtract the very shift that the critic has to detect.
        """
        critic = functools.partial(
            context.apply_network, "critic", frozen=frozen, update_stats=False
        )
        if self.spec.architecture.has_per_sample_critic:
            return critic(images)
        return _split_outputs(critic(concatenate_batches([real, images])), [real, images])[1]
