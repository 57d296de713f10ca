"""The training state, and Adam with traced hyperparameters."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ana_jax import backend
from ana_jax.methods.context import Arrays, Tree

_COOLDOWN_SCHEDULE = optax.linear_schedule(init_value=1.0, end_value=0.1, transition_steps=1)


class TrainState(NamedTuple):
    """Each field maps a network's name to a tree of arrays.

    Attributes:
        params: The weights.
        stats: The running statistics of batch norm.
        optimizer: An `optax.ScaleByAdamState`, which is the tree that checkpoints store.
    """

    params: dict[str, Tree]
    stats: dict[str, Tree]
    optimizer: dict[str, Tree]


def init_optimizer(params: dict[str, Tree]) -> dict[str, Tree]:
    """Returns a zero `optax.ScaleByAdamState` for each network."""
    return {name: optax.scale_by_adam().init(tree) for name, tree in params.items()}


def reset_optimizer(state: TrainState) -> TrainState:
    """Zeroes Adam's moments and count, as Li et al. (2018) do when analogical training starts."""
    return state._replace(optimizer=optax.tree.zeros_like(state.optimizer))


def compute_learning_rate_scale(progress: Array, cooldown: Array) -> Array:
    """Returns 1 until `progress` is 1 - `cooldown`, then decays linearly to 0.1 at 1."""
    return jnp.asarray(
        _COOLDOWN_SCHEDULE((progress - (1 - cooldown)) / jnp.maximum(cooldown, 1e-9))
    )


def apply_adam(
    state: TrainState,
    gradients: dict[str, Tree],
    learning_rates: Mapping[str, Array],
    hyperparameters: Arrays,
) -> TrainState:
    """Updates each network in `gradients` once, at its rate in `learning_rates`."""
    params, optimizer = dict(state.params), dict(state.optimizer)
    decay_rates = hyperparameters["train.adam_b1"], hyperparameters["train.adam_b2"]
    dependent_zero = _compute_dependent_zero(gradients)
    for name in gradients:
        adam = optax.adam(learning_rates[name] + dependent_zero, *decay_rates)
        # The second state of the chain is empty, and is not stored.
        updates, chain_state = adam.update(gradients[name], (optimizer[name], optax.EmptyState()))
        params[name], optimizer[name] = optax.apply_updates(params[name], updates), chain_state[0]
    return TrainState(params, state.stats, optimizer)


def _compute_dependent_zero(gradients: Tree) -> Array | float:
    """Returns a zero that has a data dependency on every gradient.

    XLA on a CPU copies a weight before updating it in place, unless the update depends on
    everything that reads the weight. Those copies would take a tenth of the step.
    """
    if not backend.is_cpu():
        return 0.0
    return 0 * sum(leaf[(0,) * leaf.ndim] for leaf in jax.tree.leaves(gradients) if leaf.size)
