"""The default name of a workdir."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ana_jax.config import flatten_config, get_settings
from ana_jax.config.components import find_custom_components, remove_unused_settings
from ana_jax.registry import iter_components


def get_default_workdir(config_name: str, config: ConfigDict, *extra: Any) -> str:
    """Returns runs/NAME-HASH, with a hash of `extra` and of the settings that affect training.

    Built-in settings count only where they differ from their defaults, so that a release with new
    settings finds the same workdir. Those of the custom components in use always count.
    """
    custom_components, settings = find_custom_components(config), get_settings()
    values = flatten_config(remove_unused_settings(config, custom_components))
    for key in "data.source", "pairs.table":
        if os.path.exists(path := os.path.expanduser(values[key])):
            values[key] = os.path.abspath(path)
    if values["train.precision"] == "float32":  # The names of stored runs omit it.
        values["train.precision"] = None
    custom_keys = {
        key for each in iter_components() if not each.is_builtin for key in each.settings
    }
    items = [
        (key, value)
        for key, value in values.items()
        if settings[key].affects_training and (key in custom_keys or value != settings[key].default)
    ]
    text = json.dumps([items, *extra, *custom_components.items()])
    return f"runs/{Path(config_name).stem}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
