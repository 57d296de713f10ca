"""Label conditioning as in AC-GAN (Odena et al. 2017), for any base."""

from jax import Array
from ml_collections import ConfigDict

from ana_jax.methods.context import Arrays, StepContext
from ana_jax.methods.likelihoods import compute_classification_loss
from ana_jax.methods.term import Term, register_loss


@register_loss("labels")
class LabelLoss(Term):
    """The cross-entropy of a class head. A critic's head also learns from generated images."""

    @classmethod
    def is_enabled(cls, config: ConfigDict) -> bool:
        return config.data.labels

    def get_head_sizes(self) -> dict[str, int]:
        return {"label": self.spec.label_count}

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: None
    ) -> tuple[Array, Arrays]:
        labels = context.batch.labels
        assert labels is not None
        loss, accuracy = compute_classification_loss(context.real_outputs["label"], labels)
        if context.generated_outputs:
            loss += compute_classification_loss(context.generated_outputs["label"], labels)[0]
        return loss, {"label": loss, "label_accuracy": accuracy}
