"""The interfaces of a loss term and of a base objective."""

from collections.abc import Mapping
from typing import Any, ClassVar

from jax import Array
from ml_collections import ConfigDict

from ana_jax.errors import UserError
from ana_jax.methods.context import Arrays, Phase, StepContext
from ana_jax.methods.spec import BaseTraits, ModelSpec
from ana_jax.networks import Network
from ana_jax.registry import BASES, LOSSES, Component

register_base, register_loss = BASES.register, LOSSES.register


class Term:
    """One term of the training loss. A subclass defines `compute_loss`; the rest is optional.

    A step collects every term's latents, runs the generator once on all of them, and passes each
    term its own rows of the output.

    Attributes:
        spec: The model's sizes. `spec.config` has only the static settings: the traced ones are
            in `StepContext.hyperparameters`.
        rng_stream: Names the term's random stream, by default after its registered name.
            Changing it changes seeded results.
    """

    rng_stream: ClassVar[str | None] = None

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    @classmethod
    def is_enabled(cls, config: ConfigDict) -> bool:
        """Whether a run with `config` uses the term, provided that its weights are not all 0."""
        return True

    @classmethod
    def validate_config(cls, config: ConfigDict) -> None:
        """Raises UserError for settings that conflict. It is called even if the term is unused."""

    def is_active(self, phase: Phase) -> bool:
        """Whether the term applies to steps of `phase`."""
        return True

    def get_head_sizes(self) -> dict[str, int]:
        """Returns the name and size of each output to add to a VAE's encoder or a GAN's critic."""
        return {}

    def build_networks(self) -> dict[str, Network]:
        """Returns the term's own networks, which are updated on the steps where it is active."""
        return {}

    def sample_random_inputs(self, key: Array) -> Arrays:
        """Returns all of the term's random arrays for one step, each with a leading batch axis."""
        return {}

    def build_latents(self, context: StepContext, random_inputs: Arrays) -> Array | None:
        """Returns (n, latent_size) inputs for the generator, if the term needs any."""
        return None

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: Any
    ) -> tuple[Array, Arrays]:
        """Returns the weighted scalar loss, and a dict of scalars to log.

        Args:
            context: The step's inputs, and the base objective's results.
            random_inputs: The result of `sample_random_inputs`.
            logits: The generator's output for the result of `build_latents`, or None.
        """
        raise UserError(f"{type(self).__name__} must define compute_loss")


class Base(Term):
    """The term that defines the kind of model. It runs first, and fills in the `StepContext`.

    Its `build_latents` sets `context.codes`. It or an enabled loss builds an "encoder", whose
    output "main" starts with the codes.

    Attributes:
        head_sizes: The outputs that the loss terms add to the network `traits.label_network`.
    """

    def __init__(self, spec: ModelSpec, head_sizes: Mapping[str, int]) -> None:
        super().__init__(spec)
        self.head_sizes = head_sizes

    @classmethod
    def get_traits(cls, config: ConfigDict) -> BaseTraits:
        return BaseTraits()


def has_nonzero_weight(component: Component, config: ConfigDict) -> bool:
    """False if the component has settings named `weight` or `*_weight`, and all of them are 0."""
    keys = [key for key in component.settings if key.endswith((".weight", "_weight"))]
    return not keys or any(config[key] for key in keys)


def get_enabled_losses(config: ConfigDict, *, builtin_only: bool = False) -> tuple[str, ...]:
    """Returns the names of the losses that `config` enables, in the order of summation.

    Custom losses come last and by name, so that a result does not depend on the order of imports.
    """
    builtin = [component for component in LOSSES if component.is_builtin]
    custom = [LOSSES[name] for name in sorted(LOSSES.names) if not LOSSES[name].is_builtin]
    return tuple(
        component.name
        for component in (builtin if builtin_only else builtin + custom)
        if has_nonzero_weight(component, config) and component.definition.is_enabled(config)
    )
