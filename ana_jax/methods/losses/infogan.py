"""InfoGAN (Chen et al. 2016)."""

from jax import Array

from ana_jax.methods.context import Arrays, StepContext
from ana_jax.methods.likelihoods import compute_code_error
from ana_jax.methods.term import Term, register_loss
from ana_jax.settings import Setting


@register_loss("infogan", {"info_weight": Setting(0.0, minimum=0)}, section="gan")
class InfoGANLoss(Term):
    """info_weight E |Q(G(c, z)) - c|^2 / 2, where Q is a head of the critic."""

    def get_head_sizes(self) -> dict[str, int]:
        return {"info": self.spec.code_size}

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: None
    ) -> tuple[Array, Arrays]:
        error = compute_code_error(context.generated_outputs["info"], context.codes)
        return context.hyperparameters["gan.info_weight"] * error, {"info": error}
