"""Which custom components a run uses. Those that are merely registered are no part of it."""

from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict

from ana_jax.config.defaults import build_config
from ana_jax.config.overrides import flatten_config
from ana_jax.methods import get_enabled_losses
from ana_jax.registry import REGISTRIES

ComponentNames = Mapping[str, Sequence[str]]  # By the kind of component, such as "loss".


def find_custom_components(config: ConfigDict) -> dict[str, list[str]]:
    """Returns the names of the custom components that training with `config` uses, by kind."""
    used = {
        "base": [config.model.base],
        "architecture": [config.model.networks],
        "dataset": [config.data.source.lower()],
        "loss": get_enabled_losses(config),
    }
    custom = {
        kind: [each.name for each in REGISTRIES[kind] if each.name in names and not each.is_builtin]
        for kind, names in used.items()
    }
    return {kind: sorted(names) for kind, names in custom.items() if names}


def remove_unused_settings(config: ConfigDict, used: ComponentNames) -> ConfigDict:
    """Returns `config` without the settings of the custom components that are not in `used`."""
    unused_keys = {
        key
        for kind, registry in REGISTRIES.items()
        for component in registry
        if not component.is_builtin and component.name not in used.get(kind, ())
        for key in component.settings
    }
    values = flatten_config(config)
    return build_config({key: values[key] for key in values if key not in unused_keys})


def require_components(names: ComponentNames) -> None:
    """Raises UserError for the first of `names` that is not registered. It imports nothing."""
    for kind, kind_names in names.items():
        for name in kind_names:
            REGISTRIES[kind][name]
