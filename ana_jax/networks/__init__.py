"""Architectures: the Flax modules of a model. Importing this registers the built-in ones."""

from ana_jax.networks import builtin_architectures
from ana_jax.networks.architecture import Architecture, register_architecture
from ana_jax.networks.architecture_config import ArchitectureConfig
from ana_jax.networks.layers import DROPOUT_RATE
from ana_jax.networks.network import Network

__all__ = [
    "DROPOUT_RATE",
    "Architecture",
    "ArchitectureConfig",
    "Network",
    "builtin_architectures",
    "register_architecture",
]
