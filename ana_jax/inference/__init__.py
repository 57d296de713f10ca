"""A trained model: loading it, running it and exporting it."""

from ana_jax.inference.loading import load
from ana_jax.inference.model import Model

__all__ = ["Model", "load"]
