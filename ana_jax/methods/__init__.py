"""Training methods as pure functions. Importing this registers the built-in bases and losses."""

from ana_jax.methods import bases, losses
from ana_jax.methods.context import Batch, Phase, Posterior, StepContext
from ana_jax.methods.hyperparameters import get_hyperparameters
from ana_jax.methods.method import Method
from ana_jax.methods.optimizer import TrainState, reset_optimizer
from ana_jax.methods.schedule import Schedule
from ana_jax.methods.spec import BaseTraits, ModelSpec
from ana_jax.methods.term import Base, Term, get_enabled_losses, register_base, register_loss

__all__ = [
    "Base",
    "BaseTraits",
    "Batch",
    "Method",
    "ModelSpec",
    "Phase",
    "Posterior",
    "Schedule",
    "StepContext",
    "Term",
    "TrainState",
    "bases",
    "get_enabled_losses",
    "get_hyperparameters",
    "losses",
    "register_base",
    "register_loss",
    "reset_optimizer",
]
