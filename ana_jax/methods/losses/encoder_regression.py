"""An encoder for a GAN, fitted to generated images."""

import dataclasses

from jax import Array
from jax.lax import stop_gradient
from ml_collections import ConfigDict

from ana_jax.methods.context import Arrays, Phase, StepContext
from ana_jax.methods.likelihoods import compute_code_error
from ana_jax.methods.term import Term, register_loss
from ana_jax.networks import Network
from ana_jax.settings import Setting

_SETTINGS = {"encoder_learning_rate": Setting(2e-4, minimum=0)}


@register_loss("encoder_regression", _SETTINGS, section="gan")
class EncoderRegressionLoss(Term):
    """E |Q(G(c, z)) - c|^2 / 2, for the encoder Q. No gradient reaches the generator G."""

    @classmethod
    def is_enabled(cls, config: ConfigDict) -> bool:
        return config.model.base == "gan"

    def is_active(self, phase: Phase) -> bool:
        return phase.updates_generator

    def build_networks(self) -> dict[str, Network]:
        encoder = self.spec.architecture.build_image_network(
            "encoder", {"main": self.spec.code_size}
        )
        return {
            "encoder": dataclasses.replace(encoder, learning_rate_key="gan.encoder_learning_rate")
        }

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: None
    ) -> tuple[Array, Arrays]:
        assert context.generated_images is not None
        outputs = context.apply_network("encoder", stop_gradient(context.generated_images))
        error = compute_code_error(outputs["main"], context.codes)
        return error, {"encoder": error}
