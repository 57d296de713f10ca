"""config.json: a run's settings, what its data determined, and which runs may continue it."""

import dataclasses
import importlib.metadata
import json
import platform
from typing import Any

from ml_collections import ConfigDict

import ana_jax
from ana_jax.config import build_config, flatten_config, get_settings, updated
from ana_jax.config.components import (
    find_custom_components,
    remove_unused_settings,
    require_components,
)
from ana_jax.errors import UserError
from ana_jax.methods import Method, ModelSpec, Schedule, get_enabled_losses
from ana_jax.registry import LOSSES, REGISTRIES

FORMAT_VERSION = 1
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
# These are compared by their effect: the number of steps, and the fingerprints of the data.
_INDIRECT_KEYS = ("train.epochs", "train.steps", "data.source", "data.image_size", "pairs.table")


@dataclasses.dataclass(frozen=True)
class RunMetadata:
    """The contents of config.json. All fields but `config` are stored by name under "resolved".

    Attributes:
        config: The settings, without those of custom components that the run does not use.
        schedule: The run's length and phases.
        image_size: The side of the training images.
        channels: The number of image channels.
        label_names: The class names, or none for a model without labels.
        decoding: How the training images were converted to uint8.
        source: The dataset's name or absolute path. Empty for images passed from Python.
        fingerprint: A hash of the images, their split and their labels.
        pairs_fingerprint: A hash of the pairs of `pairs.table`, or empty.
        custom_components: The names of the custom components in use, by kind. Stored only if
            there are any.
    """

    config: ConfigDict
    schedule: Schedule
    image_size: int
    channels: int
    label_names: tuple[str, ...]
    decoding: dict[str, Any]
    source: str
    fingerprint: str
    pairs_fingerprint: str
    custom_components: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec(self.config, self.image_size, self.channels, len(self.label_names))

    @property
    def loss_names(self) -> tuple[str, ...]:
        """The run's losses, except custom ones that are not registered in this process."""
        custom = [name for name in self.custom_components.get("loss", ()) if name in LOSSES]
        return *get_enabled_losses(self.config, builtin_only=True), *custom

    def build_method(self) -> Method:
        return Method(self.spec, self.loss_names)

    def to_json(self) -> str:
        resolved = vars(self) | {"schedule": vars(self.schedule)}
        del resolved["config"]
        if not self.custom_components:
            del resolved["custom_components"]
        versions = {"ana_jax": ana_jax.__version__, "python": platform.python_version()}
        versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}
        stored = {"format_version": FORMAT_VERSION, **self.config.to_dict()}
        return json.dumps(stored | {"resolved": resolved, "versions": versions}, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> "RunMetadata":
        """Parses config.json. It needs no registration, and imports nothing that the file names."""
        stored = json.loads(text)
        if (version := stored.pop("format_version")) > FORMAT_VERSION:
            raise UserError(f"its format version, {version}, needs a later release of ana_jax")
        resolved = stored.pop("resolved")
        del stored["versions"]
        resolved["schedule"] = Schedule(**resolved["schedule"])
        resolved["label_names"] = tuple(resolved["label_names"])
        custom = resolved.get("custom_components", {})
        if not custom.keys() <= REGISTRIES.keys():
            raise ValueError(f"unknown kinds of component: {list(custom)}")
        values = flatten_config(stored)
        unregistered_keys = values.keys() - get_settings().keys() if custom else ()
        unregistered = {key: values.pop(key) for key in unregistered_keys}
        config = remove_unused_settings(updated(ConfigDict(), values), custom)
        return cls(build_config(flatten_config(config) | unregistered), **resolved)

    def require_training_components(self) -> None:
        """Raises UserError unless the run's base, architecture and losses are registered.

        Its dataset need not be: data is compared by fingerprint, and may have another source.
        """
        require_components(self.custom_components | {"dataset": []})

    def check_config(self, config: ConfigDict) -> None:
        """Raises UserError if `config` would train a different model. It needs no data."""
        self.require_training_components()
        names = find_custom_components(config)
        losses, stored_losses = names.get("loss", []), self.custom_components.get("loss", [])
        if losses != stored_losses:
            raise UserError(
                f"the enabled custom losses {losses} differ from the stored {stored_losses}"
            )
        stored, settings = flatten_config(self.config), get_settings()
        values = flatten_config(remove_unused_settings(config, names))
        values["train.precision"] = values["train.precision"] or stored["train.precision"]
        differences = [
            f"{key}={value!r} differs from the stored value {stored[key]!r}"
            for key, value in values.items()
            if value != stored.get(key, value)
            and settings[key].affects_training
            and key not in _INDIRECT_KEYS
        ]
        if differences:
            raise UserError("; ".join(differences))

    def check_fingerprint(self, fingerprint: str) -> None:
        """Raises UserError unless `fingerprint` is that of the training data."""
        if fingerprint != self.fingerprint:
            source = f"data.source={self.source}" if self.source else "images passed from Python"
            raise UserError(
                f"dataset fingerprint {fingerprint} does not match the stored fingerprint "
                f"{self.fingerprint} ({source})"
            )

    def plan_continuation(self, new: "RunMetadata") -> "RunMetadata":
        """Returns `new` on this run's schedule, extended to the length of `new`.

        Raises:
            UserError: `new` has other data, or fewer steps.
        """
        if new.image_size != self.image_size:
            raise UserError(
                f"data.image_size={new.image_size} differs from the stored value {self.image_size}"
            )
        self.check_fingerprint(new.fingerprint)
        if new.pairs_fingerprint != self.pairs_fingerprint:
            raise UserError(f"pairs.table={new.config.pairs.table!r} differs from the stored pairs")
        if new.schedule.steps < self.schedule.steps:
            raise UserError(
                f"{new.schedule.steps} steps are fewer than the stored {self.schedule.steps}"
            )
        schedule = dataclasses.replace(self.schedule, steps=new.schedule.steps)
        return dataclasses.replace(new, schedule=schedule)
