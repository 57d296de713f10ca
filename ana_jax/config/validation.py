"""Checks a config's values, each alone and against each other."""

from ml_collections import ConfigDict

from ana_jax.config.defaults import get_settings
from ana_jax.config.overrides import flatten_config
from ana_jax.errors import UserError
from ana_jax.methods import Base, Term
from ana_jax.networks import Architecture
from ana_jax.registry import ARCHITECTURES, BASES, LOSSES, Component


def validate_config(config: ConfigDict) -> None:
    """Raises UserError for an invalid value, a missing registration or conflicting settings."""
    settings, base = get_settings(), BASES[config.model.base]
    _check_subclass(base, Base)
    _check_subclass(ARCHITECTURES[config.model.networks], Architecture)
    for key, value in flatten_config(config).items():
        settings[key].validate_value(key, value)
        section = key.partition(".")[0]
        if section in BASES and section != base.name and value != settings[key].default:
            raise UserError(f"{key}={value} has no effect with model.base={base.name}. Remove it.")
    for component in base, *LOSSES:
        _check_subclass(component, Term)
        component.definition.validate_config(config)


def _check_subclass(component: Component, expected: type) -> None:
    if not (isinstance(component.definition, type) and issubclass(component.definition, expected)):
        raise UserError(
            f"{component.origin}, registered as {component.name!r}, must be a subclass of "
            f"{expected.__name__}"
        )
