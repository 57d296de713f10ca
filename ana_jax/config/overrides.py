"""Overrides by dotted key, from Python values or from the text of flags."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from ana_jax.config.defaults import build_config, get_settings
from ana_jax.errors import UserError


def flatten_config(config: Mapping[str, Any] | ConfigDict) -> dict[str, Any]:
    """Returns the values of a nested config by sorted dotted key, with lists as tuples."""
    nested = config.to_dict() if isinstance(config, ConfigDict) else dict(config)
    items = sorted(flatten_dict(nested, sep=".").items())
    return {key: tuple(value) if isinstance(value, list) else value for key, value in items}


def updated(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """Returns a copy of `config` with new values, and with defaults for any keys that it lacks.

    Args:
        config: The config to copy.
        changes: New values by dotted key. A string is parsed as the key's type.

    Raises:
        UserError: A key is unknown, or a value has the wrong type.

    >>> updated(ConfigDict(), {"train.steps": "1e3"}).train.steps
    1000
    """
    settings = get_settings()
    values = {key: setting.default for key, setting in settings.items()}
    values |= flatten_config(config) | dict(changes)
    for key in values.keys() - settings.keys():
        raise UserError(f"there is no setting {key!r}. {_suggest_key(key, settings)}")
    return build_config(
        {key: settings[key].parse_value(key, value) for key, value in values.items()}
    )


def _suggest_key(key: str, known_keys: Collection[str]) -> str:
    section, _, name = key.rpartition(".")
    matches = [known for known in known_keys if known.endswith(f".{name}")]
    matches = matches or difflib.get_close_matches(key, known_keys, n=1)
    hint = f"Did you mean {' or '.join(matches)}?" if matches else "See docs/config.md."
    if section and not any(known.startswith(f"{section}.") for known in known_keys):
        hint += f" If {section!r} is your own component, import the module that registers it."
    return hint
