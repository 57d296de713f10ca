"""Configs: their defaults, overrides and validation. docs/config.md describes every key."""

from ana_jax.config.defaults import build_config, get_default_config, get_settings
from ana_jax.config.overrides import flatten_config, updated
from ana_jax.config.validation import validate_config

__all__ = [
    "build_config",
    "flatten_config",
    "get_default_config",
    "get_settings",
    "updated",
    "validate_config",
]
