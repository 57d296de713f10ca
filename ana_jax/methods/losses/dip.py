"""DIP-VAE (Kumar et al. 2018)."""

import jax.numpy as jnp
from jax import Array

from ana_jax.methods.context import Arrays, Posterior, StepContext
from ana_jax.methods.term import Term, register_loss
from ana_jax.settings import Setting

_SETTINGS = {"dip_weight": Setting(0.0, minimum=0), "dip_type": Setting(1, choices=(1, 2))}


def compute_dip_penalty(posterior: Posterior, dip_type: int) -> Array:
    """Returns the squared Frobenius norm |C - I|^2.

    Args:
        posterior: The batch's posteriors.
        dip_type: 1 for C = Cov(mean). 2 for the covariance of the sampled codes, which adds the
            mean posterior variance to the diagonal.
    """
    mean, log_variance = posterior
    centered = mean - mean.mean(0, keepdims=True)
    covariance = centered.T @ centered / len(mean)
    if dip_type == 2:
        covariance += jnp.diag(jnp.exp(log_variance).mean(0))
    return jnp.sum((covariance - jnp.eye(mean.shape[1])) ** 2)


@register_loss("dip", _SETTINGS, section="vae")
class DIPLoss(Term):
    """dip_weight |C - I|^2, with one weight for the diagonal and the off-diagonal entries."""

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: None
    ) -> tuple[Array, Arrays]:
        assert context.posterior
        penalty = compute_dip_penalty(context.posterior, self.spec.config.vae.dip_type)
        return context.hyperparameters["vae.dip_weight"] * penalty, {"dip": penalty}
