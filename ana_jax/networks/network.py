"""A Flax module together with the shapes that it must accept and return."""

import dataclasses
import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ana_jax.errors import UserError

Variables = dict[str, Any]  # The Flax collections "params" and "batch_stats".


@dataclasses.dataclass(frozen=True)
class Network:
    """One trainable network of a model.

    Attributes:
        module: Called as `module(inputs, train=...)`, or as `module(inputs)` if it takes nothing
            else. It may use the "batch_stats" collection and the "dropout" random stream.
        input_shape: The shape of one input, without the batch axis.
        output_shape: The shape of one output, which is checked if given.
        output_sizes: Names and sizes, in order, by which to split a flat output into a dict.
        learning_rate_key: The config key of the network's learning rate.
        description: Names the network in error messages.
    """

    # A module with a list attribute is unhashable, and a Network is a static argument of jit.
    module: nn.Module = dataclasses.field(hash=False)
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...] | None = None
    output_sizes: tuple[tuple[str, int], ...] = ()
    learning_rate_key: str = "train.learning_rate"
    description: str = "a network"

    def init(self, key: Array) -> Variables:
        """Returns the initial variables, without computing a forward pass."""
        inputs = jax.ShapeDtypeStruct((2, *self.input_shape), jnp.float32)
        variables = dict(self.module.lazy_init(key, inputs, **self._get_mode_argument(False)))
        if unsupported := variables.keys() - {"params", "batch_stats"}:
            raise UserError(
                f"{self.description} uses the Flax collection {min(unsupported)!r}, but only "
                '"params" and "batch_stats" are trained and saved'
            )
        return {"params": {}, "batch_stats": {}} | variables

    def apply_inference(self, variables: Variables, inputs: Array) -> Any:
        """Returns the output with running statistics and no dropout."""
        output = self.module.apply(variables, inputs, **self._get_mode_argument(False))
        return self._convert_output(output, inputs)

    def apply_training(
        self, variables: Variables, inputs: Array, dropout_key: Array, **arguments: Any
    ) -> tuple[Any, Any]:
        """Returns the output in training mode, and the updated "batch_stats" collection."""
        output, updated = self.module.apply(
            variables,
            inputs,
            **arguments,
            **self._get_mode_argument(True),
            mutable="batch_stats",
            rngs={"dropout": dropout_key},
        )
        return self._convert_output(output, inputs), updated.get("batch_stats", {})

    def _get_mode_argument(self, train: bool) -> dict[str, Any]:
        parameters = inspect.signature(self.module.__call__).parameters
        if "train" in parameters:
            return {"train": train}
        if len(parameters) > 1:
            raise UserError(
                f"{self.description} takes ({', '.join(parameters)}), but must take its inputs "
                "alone, or with a `train` flag"
            )
        return {}

    def _convert_output(self, output: Any, inputs: Array) -> Any:
        if self.output_shape is None:
            return output
        expected = len(inputs), *self.output_shape
        if not isinstance(output, Array) or output.shape != expected:
            actual = output.shape if isinstance(output, Array) else f"a {type(output).__name__}"
            raise UserError(
                f"{self.description} must map inputs of shape {inputs.shape} to {expected}, but "
                f"returned {actual}"
            )
        output = output.astype(jnp.float32)
        if not self.output_sizes:
            return output
        names, sizes = zip(*self.output_sizes, strict=True)
        return dict(zip(names, jnp.split(output, np.cumsum(sizes)[:-1], 1), strict=True))
