"""Alternatives to the accelerator defaults, which `benchmarks gpu` compares with them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ana_jax.networks.accelerator_linear import apply_transpose
from ana_jax.training.compiled_step import GPU_COMPILER_OPTIONS


class Variant(NamedTuple):
    """A deviation from the defaults.

    Attributes:
        overrides: New values of settings, by dotted key.
        patches: New values of module attributes, by dotted name under `ana_jax`. A patch takes
            effect only if the attribute is read from its own module when the step is built.
    """

    overrides: Mapping[str, Any] = {}
    patches: Mapping[str, Any] = {}


def _extract_patches(x: Array) -> Array:
    """Returns the 4x4 patches at stride 2: (N, 2S, 2S, C) to (N, S, S, 16C)."""
    batch_size, side, _, channel_count = x.shape
    x = jnp.pad(x.reshape(batch_size, side, -1), [(0, 0), (1, 1), (channel_count, channel_count)])
    x = x.reshape(batch_size, side // 2 + 1, 2, side // 2 + 1, -1)
    slices = slice(None, -1), slice(1, None)
    parts = [x[:, slices[i], row, slices[j]] for i, row, j in np.ndindex(2, 2, 2)]
    return jnp.concatenate(parts, -1)


def convolve_by_product(x: Array, kernel: Array) -> Array:
    """Computes `linear.convolve_down` as a matrix product of the patches and the kernel."""
    return _extract_patches(x) @ kernel.reshape(-1, kernel.shape[3])


def transpose_by_product(y: Array, kernel: Array) -> Array:
    """Computes `linear.convolve_up` as the transpose of `convolve_by_product`."""
    shape = len(y), 2 * y.shape[1], 2 * y.shape[2], kernel.shape[2]
    return apply_transpose(_extract_patches, shape, y @ kernel.reshape(-1, kernel.shape[3]).T)


def _set_compiler_options(**options: Any) -> Variant:
    merged_options = GPU_COMPILER_OPTIONS | options
    return Variant({}, {"training.compiled_step.GPU_COMPILER_OPTIONS": merged_options})


VARIANTS = {
    "default": Variant(),
    "equal-work": Variant({"analogy.pairs_per_anchor": 1}),
    "float32": Variant({"train.precision": "float32"}),
    "no-graphs": _set_compiler_options(xla_gpu_enable_command_buffer=""),
    "concurrent-graphs": _set_compiler_options(xla_gpu_command_buffer_scheduling_mode="CONCURRENT"),
    "direct-image-layers": Variant({}, {"networks.accelerator_linear.MIN_DIRECT_CHANNELS": 0}),
    "shared-critic": Variant({}, {"methods.bases.gan.MAX_SHARED_CRITIC_VALUES": 2**62}),
    "separate-critic": Variant({}, {"methods.bases.gan.MAX_SHARED_CRITIC_VALUES": 0}),
    "products": Variant(
        {},
        {
            "networks.accelerator_linear.convolve_down": convolve_by_product,
            "networks.accelerator_linear.convolve_up": transpose_by_product,
        },
    ),
}
