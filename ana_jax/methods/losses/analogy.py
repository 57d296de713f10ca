"""Analogical training (Li et al. 2018, equation 6), for any base.

Two latents differ in one code. The relation classifier R predicts that code from their two
images, and the generator is trained to make the prediction easy.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from ana_jax.errors import UserError
from ana_jax.methods.context import Arrays, Phase, StepContext
from ana_jax.methods.likelihoods import compute_classification_loss
from ana_jax.methods.sharding import concatenate_batches, split_batches
from ana_jax.methods.spec import ModelSpec
from ana_jax.methods.term import Term, register_loss
from ana_jax.networks import DROPOUT_RATE, Network
from ana_jax.settings import Setting

# Near-duplicates of fewer images than this would bias the generator's batch statistics.
_MIN_ANCHORS = 16

_SETTINGS = {
    "weight": Setting(1.0, minimum=0),
    "start": Setting(0.5, minimum=0, maximum=1, is_static=True),
    "pairs_per_code": Setting(8, minimum=1, maximum=4096),
    "pairs_per_anchor": Setting(4, minimum=1, maximum=1024),
}


def count_anchors(code_size: int, pairs_per_code: int, pairs_per_anchor: int) -> int:
    """Returns the fewest anchors that divide the pairs equally, with distinct codes in each."""
    pair_count = code_size * pairs_per_code
    group_sizes = range(1, min(pairs_per_anchor, code_size, pair_count // _MIN_ANCHORS) + 1)
    return pair_count // max((size for size in group_sizes if pair_count % size == 0), default=1)


def sample_dropout_mask(key: Array, spec: ModelSpec, pair_count: int) -> Arrays:
    """Returns {"dropout_mask": (pair_count, units) booleans}, or {} if R takes no mask."""
    if not (unit_count := spec.architecture.count_relation_dropout_units()):
        return {}
    return {"dropout_mask": jax.random.bernoulli(key, 1 - DROPOUT_RATE, (pair_count, unit_count))}


def classify_pairs(
    context: StepContext, pairs: Array, codes: Array, random_inputs: Arrays, update_stats: bool
) -> tuple[Array, Array]:
    """Returns R's cross-entropy and accuracy on `pairs` that differ in the (n,) `codes`."""
    mask: dict[str, Any] = {name: x for name, x in random_inputs.items() if name == "dropout_mask"}
    outputs = context.apply_network("relation", pairs, update_stats=update_stats, **mask)
    return compute_classification_loss(outputs["main"], codes)


@register_loss("analogy", _SETTINGS)
class AnalogyLoss(Term):
    """-weight E log R(k | G(z), G(z + s e_k)), with |s| uniform in [1, 2].

    Pair i shifts code i mod code_size. Consecutive pairs share an anchor z.

    Attributes:
        anchor_count: The number of distinct anchors in a step.
        shifted_codes: (pairs,): the code k of each pair.
    """

    rng_stream = "Analogy"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        settings = spec.config.analogy
        self.anchor_count = count_anchors(
            spec.code_size, settings.pairs_per_code, settings.pairs_per_anchor
        )
        pair_indices = np.arange(spec.code_size * settings.pairs_per_code)
        self._repetitions, self.shifted_codes = np.divmod(pair_indices, spec.code_size)

    @classmethod
    def validate_config(cls, config: ConfigDict) -> None:
        if config.analogy.weight and config.model.code_size < 2:
            raise UserError("analogy.weight > 0 needs model.code_size of 2 or more, not 1")

    def is_active(self, phase: Phase) -> bool:
        return phase.is_analogical

    def build_networks(self) -> dict[str, Network]:
        output_sizes = {"main": self.spec.code_size}
        return {"relation": self.spec.architecture.build_image_network("relation", output_sizes)}

    def sample_random_inputs(self, key: Array) -> Arrays:
        spec, pair_count = self.spec, len(self.shifted_codes)
        anchor_key, label_key, sign_key, shift_key, dropout_key = jax.random.split(key, 5)
        anchors = jax.random.normal(
            anchor_key, (self.anchor_count, spec.code_size + spec.noise_size)
        )
        labels = jax.random.randint(label_key, (self.anchor_count,), 0, max(spec.label_count, 1))
        # Each code's shifts alternate in sign. Of an odd number, the last has a random sign.
        signs = 1.0 - 2 * (self._repetitions % 2)
        if spec.config.analogy.pairs_per_code % 2:
            random_sign = jax.random.rademacher(sign_key, (pair_count,))
            signs = jnp.where(self._repetitions == self._repetitions[-1], random_sign, signs)
        return {
            "anchors": spec.append_labels(anchors, labels),
            "shifts": signs * jax.random.uniform(shift_key, (pair_count,), minval=1, maxval=2),
            **sample_dropout_mask(dropout_key, spec, pair_count),
        }

    def build_latents(self, context: StepContext | None, random_inputs: Arrays) -> Array:
        """Returns the anchors and the shifted latents as one batch."""
        anchors = random_inputs["anchors"]
        directions = jax.nn.one_hot(self.shifted_codes, self.spec.latent_size)
        shifts = random_inputs["shifts"][:, None] * directions
        return concatenate_batches([anchors, self._repeat_anchors(anchors) + shifts])

    def build_pairs(self, logits: Array, random_inputs: Arrays) -> Array:
        """Returns R's input: the two images of each pair, concatenated on the channel axis."""
        batches = [random_inputs["anchors"], random_inputs["shifts"]]
        anchors, shifted = split_batches(self.spec.apply_output_activation(logits), batches)
        return jnp.concatenate([self._repeat_anchors(anchors), shifted], -1)

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: Array
    ) -> tuple[Array, Arrays]:
        pairs, codes = self.build_pairs(logits, random_inputs), jnp.asarray(self.shifted_codes)
        loss, accuracy = classify_pairs(context, pairs, codes, random_inputs, update_stats=True)
        metrics = {"analogy": loss, "analogy_accuracy": accuracy}
        return context.hyperparameters["analogy.weight"] * loss, metrics

    def _repeat_anchors(self, anchors: Array) -> Array:
        return jnp.repeat(anchors, len(self.shifted_codes) // self.anchor_count, 0)
