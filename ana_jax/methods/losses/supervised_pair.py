"""Pins named factors to codes, with pairs of real images that differ in one factor."""

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from ana_jax.errors import UserError
from ana_jax.methods.context import Arrays, Phase, StepContext
from ana_jax.methods.likelihoods import compute_code_error
from ana_jax.methods.sharding import concatenate_batches, split_batches
from ana_jax.methods.term import Term, register_loss
from ana_jax.settings import Setting

_SETTINGS = {
    "factors": Setting((), dtype=str),
    "codes": Setting((), dtype=int),
    "table": Setting(""),
    "per_factor": Setting(200, minimum=1, maximum=100_000),
    "batch_size": Setting(32, minimum=1, maximum=65_536),
    "weight": Setting(100.0, minimum=0),
}


def get_pinned_codes(config: ConfigDict) -> tuple[int, ...]:
    """Returns the code for each of `pairs.factors`."""
    return config.pairs.codes or tuple(range(len(config.pairs.factors)))


def compute_pair_loss(first: Array, second: Array, pinned_codes: Array, variance: Array) -> Array:
    """Returns the batch mean of exp(-m_k) / 2 + the sum of m_j over j != k.

    m_j = (first_j - second_j)^2 / (2 variance_j) is 0 for a code that does not change, and 1 on
    average for one that is resampled. The bounded reward, and a variance that comes from other
    images, keep the encoder from gaining by memorizing the few pairs.

    Args:
        first: (n, code_size) codes of each pair's first image.
        second: (n, code_size) codes of each pair's second image.
        pinned_codes: (n,): the code k that should change in each pair.
        variance: (code_size,): each code's variance over the training batch.
    """
    change = (first - second) ** 2 / (2 * variance[None] + 1e-3)
    is_pinned = jax.nn.one_hot(pinned_codes, first.shape[1], dtype=bool)
    return jnp.where(is_pinned, jnp.exp(-change) / 2, change).sum(1).mean()


@register_loss("supervised_pair", _SETTINGS, section="pairs")
class SupervisedPairLoss(Term):
    """Trains the encoder to change only the pinned code between the two images of a pair."""

    @classmethod
    def is_enabled(cls, config: ConfigDict) -> bool:
        return bool(config.pairs.factors)

    @classmethod
    def validate_config(cls, config: ConfigDict) -> None:
        factors, codes = config.pairs.factors, get_pinned_codes(config)
        if config.pairs.table and not factors:
            raise UserError(
                "pairs.table needs pairs.factors, as in --config.pairs.factors=size,hue"
            )
        if not len(set(factors)) == len(factors) == len(set(codes)) == len(codes):
            raise UserError(
                f"pairs.factors={factors} and pairs.codes={codes} must have the same length and "
                "no duplicates"
            )
        if not all(0 <= code < config.model.code_size for code in codes):
            raise UserError(
                f"pairs.codes={codes} must be from 0 to {config.model.code_size - 1}, because "
                f"model.code_size={config.model.code_size}"
            )

    def is_active(self, phase: Phase) -> bool:
        return phase.updates_generator

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: None
    ) -> tuple[Array, Arrays]:
        batch = context.batch
        assert batch.pairs is not None
        assert batch.pair_codes is not None
        images = jnp.split(self.spec.to_network_range(batch.pairs), 2, -1)
        outputs = context.apply_network("encoder", concatenate_batches(images), update_stats=False)
        first, second = split_batches(outputs["main"][:, : self.spec.code_size], images)
        variance = (context.posterior.mean if context.posterior else context.codes).var(0)
        losses = {"pin": compute_pair_loss(first, second, batch.pair_codes, variance)}
        if context.generated_images is not None:
            # This generator is not trained on the encoder's codes, so it needs its own loss.
            pinned = jnp.array(get_pinned_codes(self.spec.config))
            predictions = context.apply_network(
                "encoder", context.generated_images, frozen=True, update_stats=False
            )["main"]
            error = compute_code_error(predictions[:, pinned], context.codes[:, pinned])
            losses["pin_generated"] = error
        return context.hyperparameters["pairs.weight"] * sum(losses.values()), losses
