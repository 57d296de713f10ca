"""The core settings, and the default config, which adds those of every registered component."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

import ana_jax.methods  # noqa: F401  Registers the built-in bases, losses and architectures.
from ana_jax.registry import iter_components
from ana_jax.settings import Setting

_MAX_INT32 = 2**31 - 1

_CORE_SETTINGS = {
    "seed": Setting(0, minimum=0, maximum=_MAX_INT32),
    "data.source": Setting(""),
    "data.image_size": Setting(None, minimum=8, maximum=1024, dtype=int),
    "data.labels": Setting(False),
    "data.stream": Setting(None, dtype=bool, affects_training=False),
    "data.skip_unreadable": Setting(False, affects_training=False),
    "model.base": Setting("vae"),
    "model.networks": Setting("dcgan"),
    "model.width": Setting(1.0, minimum=1 / 64, maximum=16),
    "model.code_size": Setting(32, minimum=1, maximum=1024),
    "train.epochs": Setting(200.0, minimum=0, maximum=1e7),
    "train.steps": Setting(None, minimum=0, maximum=_MAX_INT32, dtype=int),
    "train.batch_size": Setting(32, minimum=2, maximum=65_536),
    "train.learning_rate": Setting(1e-4, minimum=0),
    "train.cooldown": Setting(0.0, minimum=0, maximum=1),
    "train.adam_b1": Setting(0.5, minimum=0, maximum=0.99999),
    "train.adam_b2": Setting(0.99, minimum=0, maximum=0.99999),
    "train.precision": Setting(None, choices=("float32", "bfloat16"), dtype=str),
    "train.log_every": Setting(100, minimum=1, affects_training=False),
    "train.checkpoint_every": Setting(None, minimum=1, dtype=int, affects_training=False),
    "train.steps_per_call": Setting(
        None, minimum=1, maximum=10_000, dtype=int, affects_training=False
    ),
    "eval.rounds": Setting(5, minimum=0, maximum=1000, affects_training=False),
}


def get_settings() -> dict[str, Setting]:
    """Returns the declaration of every config key: the core ones and each component's."""
    settings = dict(_CORE_SETTINGS)
    for component in iter_components():
        settings |= component.settings
    return settings


def get_default_config() -> ConfigDict:
    """Returns the paper's AnaVAE on its 64x64 networks, which presets modify."""
    settings = get_settings()
    return build_config(
        {key: each.parse_value(key, each.default) for key, each in settings.items()}
    )


def build_config(values: Mapping[str, Any]) -> ConfigDict:
    """Returns a locked, type-checked `ConfigDict` of exactly the given dotted keys."""
    config, settings = ConfigDict(), get_settings()
    for key, value in values.items():
        section_name, _, name = key.rpartition(".")
        if section_name and section_name not in config:
            config[section_name] = ConfigDict()
        section = config[section_name] if section_name else config
        if key in settings and settings[key].default is None:
            section[name] = placeholder(settings[key].scalar_type)
        section[name] = value
    return config.lock()
