"""The variational autoencoder (Kingma and Welling 2014), and beta-VAE (Higgins et al. 2017)."""

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from ana_jax.methods.context import Arrays, Posterior, StepContext
from ana_jax.methods.likelihoods import compute_bernoulli_cross_entropy, compute_gaussian_kl
from ana_jax.methods.spec import BaseTraits
from ana_jax.methods.term import Base, register_base
from ana_jax.networks import Network
from ana_jax.settings import Setting


@register_base("vae", {"beta": Setting(1.0, minimum=0)})
class VAE(Base):
    """-E log p(x | z) + beta KL(q(z | x) || N(0, I)): the negative ELBO if beta is 1."""

    rng_stream = "VAE"

    @classmethod
    def get_traits(cls, config: ConfigDict) -> BaseTraits:
        return BaseTraits(has_gaussian_posterior=True)

    def build_networks(self) -> dict[str, Network]:
        output_sizes = {"main": 2 * self.spec.code_size, **self.head_sizes}
        return {"encoder": self.spec.architecture.build_image_network("encoder", output_sizes)}

    def sample_random_inputs(self, key: Array) -> Arrays:
        return {"noise": jax.random.normal(key, (self.spec.batch_size, self.spec.code_size))}

    def build_latents(self, context: StepContext, random_inputs: Arrays) -> Array:
        images = self.spec.to_network_range(context.batch.images)
        context.real_outputs = context.apply_network("encoder", images)
        mean, log_variance = jnp.split(context.real_outputs["main"], 2, 1)
        context.posterior = Posterior(mean, log_variance)
        context.codes = mean + jnp.exp(log_variance / 2) * random_inputs["noise"]
        return self.spec.append_labels(context.codes, context.batch.labels)

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: Array
    ) -> tuple[Array, Arrays]:
        assert context.posterior
        context.reconstruction_logits = logits
        images = self.spec.to_network_range(context.batch.images)
        reconstruction = compute_bernoulli_cross_entropy(logits, images).mean()
        kl = compute_gaussian_kl(*context.posterior).sum(1).mean()
        metrics = {"negative_elbo": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}
        return reconstruction + context.hyperparameters["vae.beta"] * kl, metrics
