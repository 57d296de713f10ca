"""beta-TCVAE (Chen et al. 2018)."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logsumexp

from ana_jax.methods.context import Arrays, Posterior, StepContext
from ana_jax.methods.sharding import replicate_array, shard_rows
from ana_jax.methods.term import Term, register_loss
from ana_jax.settings import Setting


def estimate_total_correlation(codes: Array, posterior: Posterior) -> Array:
    """Returns E[log q(z) - sum_i log q(z_i)], where q is the mixture of the batch's posteriors.

    Up to a constant, this is the minibatch-weighted estimate of Chen et al. (2018).

    Args:
        codes: (n, code_size): one sample z from each posterior.
        posterior: The batch's posteriors.
    """
    chex.assert_equal_shape([codes, *posterior])
    batch_size, code_size = codes.shape
    # Each device takes its own samples against every posterior. If XLA shards the posteriors
    # instead, each logsumexp needs two all-reduces, and its gradient another.
    mean, log_variance = map(replicate_array, posterior)
    distance = (shard_rows(codes)[:, None] - mean[None]) ** 2 * jnp.exp(-log_variance)[None]
    log_density = -(distance + log_variance[None]) / 2  # The log(2 pi) terms cancel below.
    joint, marginals = logsumexp(log_density.sum(2), 1), logsumexp(log_density, 1).sum(1)
    return jnp.mean(joint - marginals) + (code_size - 1) * jnp.log(batch_size)


@register_loss("total_correlation", {"tc_weight": Setting(0.0, minimum=0)}, section="vae")
class TotalCorrelationLoss(Term):
    """tc_weight TC(z). The KL term contains TC once, so tc_weight is beta-TCVAE's beta - 1."""

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: None
    ) -> tuple[Array, Arrays]:
        assert context.posterior
        estimate = estimate_total_correlation(context.codes, context.posterior)
        return context.hyperparameters["vae.tc_weight"] * estimate, {"total_correlation": estimate}
