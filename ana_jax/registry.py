"""Components by name: base objectives, losses, architectures, datasets and metrics.

The built-in components register in the same way as a user's. A workdir stores only their names.
"""

import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ana_jax.errors import UserError
from ana_jax.settings import Setting

# The core sections of a config, and the other top-level keys of config.json.
_RESERVED_SECTIONS = (
    *("seed", "data", "model", "train", "eval"),
    *("format_version", "resolved", "versions"),
)
_IDENTIFIER = re.compile(r"[a-z][a-z0-9_]*")


@dataclasses.dataclass(frozen=True)
class Component:
    """One registration.

    Attributes:
        name: The name that configs and workdirs use.
        definition: The registered class or function.
        settings: The component's settings, by dotted key.
        origin: The file and qualified name of the registration.
        is_builtin: Whether this package registered it.
    """

    name: str
    definition: Any
    settings: dict[str, Setting]
    origin: str
    is_builtin: bool

    def get_values(self, config: Any) -> dict[str, Any]:
        """Returns this component's values in `config`, by their keys within the section."""
        return {key.partition(".")[2]: config[key] for key in self.settings}


class Registry:
    """The components of one kind, in order of registration."""

    def __init__(self, kind: str, reserved_names: tuple[str, ...] = ()) -> None:
        self.kind, self.reserved_names = kind, set(reserved_names)
        self._components: dict[str, Component] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._components

    def __iter__(self) -> Iterator[Component]:
        return iter(list(self._components.values()))

    def __getitem__(self, name: str) -> Component:
        if name not in self._components:
            raise UserError(
                f"no {self.kind} is registered as {name!r} (registered: {', '.join(self.names)}). "
                "Import the module that registers it, or pass that file as --config."
            )
        return self._components[name]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._components)

    def register[T](
        self, name: str, defaults: Mapping[str, Any] | None = None, *, section: str | None = None
    ) -> Callable[[T], T]:
        """Returns a decorator that registers a class or function as `name`.

        Running the same definition again, as a config file or a notebook cell does, replaces it.

        Args:
            name: Lowercase letters, digits and underscores.
            defaults: The component's settings, as default values or as `Setting`s. Each becomes
                the config key `SECTION.KEY`.
            section: The config section of those settings. By default `name`.

        Raises:
            UserError: Another definition has the name or one of the config keys.
        """
        if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
            raise UserError(
                f"a {self.kind} name must be lowercase letters, digits and underscores, as in "
                f'@register_{self.kind}("my_{self.kind}"), not {name!r}'
            )
        if name in self.reserved_names:
            raise UserError(f"the {self.kind} name {name!r} is reserved")
        settings = _declare_settings(section or name, defaults or {})
        caller = sys._getframe(1).f_globals
        path = os.path.realpath(caller["__file__"]) if "__file__" in caller else "__main__"
        is_builtin = caller.get("__name__", "").startswith("ana_jax.")

        def add_component(definition: T) -> T:
            origin = f"{getattr(definition, '__qualname__', name)} in {path}"
            self._store_component(Component(name, definition, settings, origin, is_builtin))
            return definition

        return add_component

    def unregister(self, name: str) -> None:
        """Removes a component and its settings."""
        del self._components[self[name].name]

    def _store_component(self, component: Component) -> None:
        previous = self._components.get(component.name)
        if previous and previous.origin != component.origin:
            raise UserError(
                f"the {self.kind} name {component.name!r} is already registered by "
                f"{previous.origin}. Choose another name."
            )
        for other in iter_components():
            if other is not previous and (keys := other.settings.keys() & component.settings):
                raise UserError(f"the setting {min(keys)} is already declared by {other.origin}")
        self._components[component.name] = component


def _declare_settings(section: str, defaults: Mapping[str, Any]) -> dict[str, Setting]:
    if defaults and section in _RESERVED_SECTIONS:
        raise UserError(f"the config section {section!r} is reserved. Choose another name.")
    settings = {}
    for name, default in defaults.items():
        key = f"{section}.{name}"
        if not all(_IDENTIFIER.fullmatch(str(part)) for part in (section, name)):
            raise UserError(
                f"the setting {key!r} must be lowercase letters, digits and underscores"
            )
        settings[key] = default if isinstance(default, Setting) else Setting(default)
        settings[key].check_declaration(key)
    return settings


BASES = Registry("base")
LOSSES = Registry("loss", reserved_names=("base",))
ARCHITECTURES = Registry("architecture")
DATASETS = Registry("dataset")
METRICS = Registry("metric")
REGISTRIES = {each.kind: each for each in (BASES, LOSSES, ARCHITECTURES, DATASETS, METRICS)}


def iter_components() -> Iterator[Component]:
    """Yields every registered component, of every kind."""
    for registry in REGISTRIES.values():
        yield from registry
