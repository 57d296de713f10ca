"""The relation classifier's loss on supervised pairs (Li et al. 2018, equation 15)."""

from jax import Array
from ml_collections import ConfigDict

from ana_jax.methods.context import Arrays, Phase, StepContext
from ana_jax.methods.losses.analogy import classify_pairs, sample_dropout_mask
from ana_jax.methods.term import Term, register_loss


@register_loss("supervised_relation")
class SupervisedRelationLoss(Term):
    """-analogy.weight E log R(k | x, x'), for real images that differ in the factor of code k."""

    rng_stream = "SupervisedRelation"

    @classmethod
    def is_enabled(cls, config: ConfigDict) -> bool:
        return bool(config.pairs.factors and config.analogy.weight)

    def is_active(self, phase: Phase) -> bool:
        return phase.is_analogical

    def sample_random_inputs(self, key: Array) -> Arrays:
        return sample_dropout_mask(key, self.spec, self.spec.config.pairs.batch_size)

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: None
    ) -> tuple[Array, Arrays]:
        batch = context.batch
        assert batch.pairs is not None
        assert batch.pair_codes is not None
        pairs = self.spec.to_network_range(batch.pairs)
        loss, accuracy = classify_pairs(
            context, pairs, batch.pair_codes, random_inputs, update_stats=False
        )
        metrics = {"supervised_analogy": loss, "supervised_accuracy": accuracy}
        return context.hyperparameters["analogy.weight"] * loss, metrics
