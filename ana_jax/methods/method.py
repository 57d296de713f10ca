"""A base objective and the enabled losses, composed into a pure `init` and a pure `step`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array

from ana_jax.errors import UserError
from ana_jax.methods.context import Arrays, Batch, Phase, StepContext, Tree, fold_in_name
from ana_jax.methods.hyperparameters import get_hyperparameters, remove_hyperparameters
from ana_jax.methods.optimizer import (
    TrainState,
    apply_adam,
    compute_learning_rate_scale,
    init_optimizer,
)
from ana_jax.methods.sharding import concatenate_batches, shard_rows, split_batches
from ana_jax.methods.spec import ModelSpec
from ana_jax.methods.term import Term, get_enabled_losses
from ana_jax.registry import BASES, LOSSES

RandomInputs = dict[str, Arrays]  # By the name of the term.

_RESERVED_METRICS = frozenset({"loss", "step", "steps_per_second"})


class Method:
    """A training algorithm. It holds no arrays, and its methods are pure functions.

    Args:
        spec: The model's config and sizes.
        loss_names: The registered losses to use. By default, those that the config enables.

    Attributes:
        terms: The base under the name "base", and then each loss under its registered name.
        networks: The generator and every term's networks, by name.
    """

    def __init__(self, spec: ModelSpec, loss_names: Sequence[str] | None = None) -> None:
        self.spec = spec
        static_spec = dataclasses.replace(spec, config=remove_hyperparameters(spec.config))
        if loss_names is None:
            loss_names = get_enabled_losses(spec.config)
        losses: dict[str, Term] = {
            name: LOSSES[name].definition(static_spec) for name in loss_names
        }
        head_sizes: dict[str, int] = {}
        for name, term in losses.items():
            _add_entries(head_sizes, term.get_head_sizes(), name, "head", frozenset({"main"}))
        base = BASES[spec.config.model.base].definition(static_spec, head_sizes)
        self.terms: dict[str, Term] = {"base": base} | losses

        self.networks = {"generator": spec.architecture.build_generator_network(spec.latent_size)}
        self._network_names = {}
        for name, term in self.terms.items():
            self._network_names[name] = list(networks := term.build_networks())
            _add_entries(self.networks, networks, name, "network")

    def init(self, hyperparameters: Arrays) -> TrainState:
        """Returns the initial state, which depends only on the seed."""
        key, params, stats = jax.random.key(hyperparameters["seed"]), {}, {}
        for name, network in self.networks.items():
            variables = network.init(fold_in_name(key, name))
            params[name], stats[name] = variables["params"], variables["batch_stats"]
        return TrainState(params, stats, init_optimizer(params))

    def get_state_shapes(self) -> TrainState:
        """Returns the state with a `jax.ShapeDtypeStruct` in place of each array."""
        return jax.eval_shape(self.init, get_hyperparameters(self.spec.config))

    def step(
        self, state: TrainState, hyperparameters: Arrays, batch: Batch, step: Array, phase: Phase
    ) -> tuple[TrainState, Arrays]:
        """Makes one joint Adam update of the networks that `phase` trains.

        Args:
            state: The state before the step.
            hyperparameters: The result of `get_hyperparameters`.
            batch: The data.
            step: The index of the step, from 0.
            phase: The kind of step, which must be static under jit.

        Returns:
            The new state, and scalar metrics, among them the total "loss".
        """
        random_inputs = self.sample_random_inputs(hyperparameters["seed"], step, phase)
        gradients, stats, metrics = self.compute_gradients(
            state, hyperparameters, batch, random_inputs, step, phase
        )
        state = state._replace(stats=stats)
        return self.apply_gradients(state, hyperparameters, gradients, step), metrics

    def sample_random_inputs(self, seed: Any, step: Any, phase: Phase) -> RandomInputs:
        """Returns each active term's random arrays, which depend only on the arguments."""
        key = _get_step_key(seed, step)
        random_inputs = {
            name: term.sample_random_inputs(fold_in_name(key, term.rng_stream or name))
            for name, term in self._get_active_terms(phase).items()
        }
        return jax.tree.map(shard_rows, random_inputs)

    def compute_gradients(
        self,
        state: TrainState,
        hyperparameters: Arrays,
        batch: Batch,
        random_inputs: RandomInputs,
        step: Array,
        phase: Phase,
    ) -> tuple[dict[str, Tree], dict[str, Tree], Arrays]:
        """Returns the gradients of the networks that `phase` trains, the statistics and metrics."""
        chex.assert_shape(batch.images, (None, *self.spec.image_shape))

        def compute_loss(trained: dict[str, Tree]) -> tuple[Array, tuple[dict[str, Tree], Arrays]]:
            context = StepContext(
                hyperparameters=hyperparameters,
                batch=batch,
                phase=phase,
                progress=step / hyperparameters["total_steps"],
                networks=self.networks,
                params=state.params | trained,
                stats=state.stats,
                dropout_key=fold_in_name(_get_step_key(hyperparameters["seed"], step), "Dropout"),
            )
            metrics = self._compute_terms(context, random_inputs)
            return metrics["loss"], (context.stats, metrics)

        names = [
            name for term in self._get_active_terms(phase) for name in self._network_names[term]
        ]
        names += ["generator"] if phase.updates_generator else []
        trained = {name: state.params[name] for name in names}
        gradients, (stats, metrics) = jax.grad(compute_loss, has_aux=True)(trained)
        return gradients, stats, metrics

    def apply_gradients(
        self, state: TrainState, hyperparameters: Arrays, gradients: dict[str, Tree], step: Array
    ) -> TrainState:
        """Updates each network in `gradients`, whose trees must match those of `state`."""
        progress = step / hyperparameters["total_steps"]
        scale = compute_learning_rate_scale(progress, hyperparameters["train.cooldown"])
        learning_rates = {
            name: scale * hyperparameters[self.networks[name].learning_rate_key]
            for name in gradients
        }
        return apply_adam(state, gradients, learning_rates, hyperparameters)

    def _compute_terms(self, context: StepContext, random_inputs: RandomInputs) -> Arrays:
        """Returns every active term's metrics, and their summed "loss"."""
        terms, latents = self._get_active_terms(context.phase), {}
        for name, term in terms.items():
            if (rows := term.build_latents(context, random_inputs[name])) is not None:
                if rows.shape[1:] != (self.spec.latent_size,):
                    raise UserError(
                        f"build_latents of the loss {name!r} must return shape "
                        f"(n, {self.spec.latent_size}), not {rows.shape}"
                    )
                latents[name] = rows
        batches = list(latents.values())
        all_logits = context.apply_network("generator", concatenate_batches(batches))
        logits = dict(zip(latents, split_batches(all_logits, batches), strict=True))

        total_loss = jnp.zeros(())
        metrics: Arrays = {}
        for name, term in terms.items():
            result = term.compute_loss(context, random_inputs[name], logits.get(name))
            _check_loss_result(name, result)
            total_loss += result[0]
            _add_entries(metrics, result[1], name, "metric", _RESERVED_METRICS)
        return metrics | {"loss": total_loss}

    def _get_active_terms(self, phase: Phase) -> dict[str, Term]:
        return {name: term for name, term in self.terms.items() if term.is_active(phase)}


def _get_step_key(seed: Any, step: Any) -> Array:
    return jax.random.fold_in(jax.random.key(seed), step)


def _add_entries[T](
    target: dict[str, T],
    entries: dict[str, T],
    loss_name: str,
    kind: str,
    reserved: frozenset[str] = frozenset(),
) -> None:
    if duplicates := entries.keys() & {*target, *reserved}:
        raise UserError(
            f"the loss {loss_name!r} has a {kind} named {min(duplicates)!r}, which is taken"
        )
    target.update(entries)


def _check_loss_result(name: str, result: Any) -> None:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise UserError(f"compute_loss of the loss {name!r} must return (loss, dict of metrics)")
    for key, value in [("loss", result[0]), *result[1].items()]:
        if jnp.shape(value):
            raise UserError(
                f"compute_loss of the loss {name!r} must return scalars, but {key!r} has shape "
                f"{jnp.shape(value)}"
            )
