"""The settings that reach a step as traced values, so that changing one compiles nothing."""

import copy
import math
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from ana_jax.registry import BASES, LOSSES

_OPTIMIZER_KEYS = ("train.learning_rate", "train.cooldown", "train.adam_b1", "train.adam_b2")


def get_traced_keys(config: ConfigDict) -> list[str]:
    """Returns the keys of the optimizer's settings, and of the bases' and losses' floats."""
    return [*_OPTIMIZER_KEYS] + [
        key
        for component in (*BASES, *LOSSES)
        for key, setting in component.settings.items()
        if isinstance(config.get(key), float) and not setting.is_static
    ]


def get_hyperparameters(config: ConfigDict, total_steps: float = math.inf) -> dict[str, Any]:
    """Returns the traced settings by dotted key, "seed" and "total_steps", as NumPy scalars."""
    floats = {key: np.float32(config[key]) for key in get_traced_keys(config)}
    return floats | {"seed": np.int32(config.seed), "total_steps": np.float32(total_steps)}


def remove_hyperparameters(config: ConfigDict) -> ConfigDict:
    """Returns a copy of `config` without the seed and the traced settings.

    Runs that differ only in those share a compiled program. A term that read one from its config
    would silently apply one run's value to all of them; without the key it fails instead.
    """
    static_config = copy.deepcopy(config).unlock()
    for key in "seed", *get_traced_keys(config):
        del static_config[key]
    return static_config.lock()
