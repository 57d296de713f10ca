"""A run's directory: its files, and the checks that keep one run from overwriting another."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ana_jax.errors import UserError
from ana_jax.methods import TrainState
from ana_jax.methods.context import Tree
from ana_jax.storage import checkpoints
from ana_jax.storage.directories import Directory, open_directory
from ana_jax.storage.metadata import RunMetadata
from ana_jax.storage.metrics_writer import read_metrics

CONFIG_FILE, SCORES_FILE, REPORT_FILE = "config.json", "scores.json", "report.html"
SWEEP_FILE = "sweep.json"  # Marks a sweep's directory, and lists its "members" and the "best" one.


class Workdir:
    """The directory of one run. Creating the object performs no I/O.

    `begin_run`, `save_state` and `directory.write_text` need `directory.acquire_lock()`.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location)

    def __str__(self) -> str:
        return self.location

    @functools.cached_property
    def directory(self) -> Directory:
        return open_directory(self.location)

    @property
    def path(self) -> Path:
        return self.directory.path

    @property
    def name(self) -> str:
        return self.location.rstrip("/").rpartition("/")[2]

    @property
    def step(self) -> int | None:
        """The step of the checkpoint, if there is one."""
        return checkpoints.find_latest_step(self.path / "checkpoints")

    @property
    def is_sweep(self) -> bool:
        return (self.path / SWEEP_FILE).exists()

    def find_best_member(self) -> "Workdir":
        """Returns the best member of the sweep in this directory."""
        try:
            sweep = json.loads((self.path / SWEEP_FILE).read_bytes())
            best, first = sweep.get("best"), sweep["members"][0]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(f"the {SWEEP_FILE} in {self} is corrupt. Name one member.") from None
        parent = self.location.rstrip("/")
        if not best:
            raise UserError(
                f"{self} is a sweep with no best member, which needs a finished sweep of three "
                f"scored runs or more. Name one member, such as {parent}/{first}"
            )
        return Workdir(f"{parent}/{best}")

    def read_metadata(self) -> RunMetadata:
        try:
            return RunMetadata.from_json((self.path / CONFIG_FILE).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(f"{self} is not a workdir: it has no {CONFIG_FILE}") from None
        except UserError as error:
            raise UserError(f"cannot open {self}: {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"the {CONFIG_FILE} in {self} is corrupt, or not ana_jax's") from None

    def check_config(self, config: ConfigDict) -> RunMetadata | None:
        """Returns the stored metadata, or None if the directory is empty.

        Raises:
            UserError: The directory holds other files, or a run with other settings.
        """
        if self.directory.is_empty():
            return None
        if not (self.path / CONFIG_FILE).exists():
            raise UserError(f"{self} holds other files. Choose a new or empty --workdir.")
        stored = self.read_metadata()
        with self._explain_mismatch():
            stored.check_config(config)
        return stored

    def plan_run(self, config: ConfigDict, new: RunMetadata) -> RunMetadata:
        """Returns `new`, which describes `config`, on the stored schedule if there is one."""
        stored = self.check_config(config)
        with self._explain_mismatch():
            return stored.plan_continuation(new) if stored else new

    def begin_run(self, metadata: RunMetadata) -> None:
        """Writes the result of `plan_run`, and removes the files that describe the old weights."""
        self.directory.write_text(CONFIG_FILE, metadata.to_json())
        for name in SCORES_FILE, REPORT_FILE:
            (self.path / name).unlink(missing_ok=True)
        self.directory.upload_changes()

    def save_state(self, step: int, state: TrainState) -> None:
        checkpoints.save_checkpoint(self.path / "checkpoints", step, _get_items(state))
        self.directory.upload_changes()

    def restore_state(self, template: TrainState) -> TrainState:
        items = self._restore_items(_get_items(template), allow_extra=False)
        return TrainState(**items["model"], optimizer=items["optimizer"])

    def restore_model(self, template: TrainState) -> dict[str, Tree]:
        """Returns only the "params" and "stats" that `template` has."""
        templates = {"model": _get_items(template)["model"]}
        return self._restore_items(templates, allow_extra=True)["model"]

    def read_scores(self) -> dict[str, Any]:
        path = self.path / SCORES_FILE
        return json.loads(path.read_bytes()) if path.exists() else {}

    def read_metrics(self) -> list[dict[str, Any]]:
        """Returns the rows of metrics.jsonl up to the checkpoint's step."""
        step = self.step or 0
        return [row for row in read_metrics(self.path) if row["step"] <= step]

    def _restore_items(self, templates: dict[str, Tree], allow_extra: bool) -> dict[str, Tree]:
        if (step := self.step) is None:
            raise UserError(f"{self} has no checkpoint yet. Run its training command again.")
        directory = self.path / "checkpoints"
        return checkpoints.restore_checkpoint(directory, step, templates, allow_extra=allow_extra)

    @contextlib.contextmanager
    def _explain_mismatch(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            cause = str(error).rstrip(".")
            raise UserError(
                f"{self} holds a different run: {cause}. For a new run, choose a new --workdir."
            ) from None


def _get_items(state: TrainState) -> dict[str, Tree]:
    return {"model": {"params": state.params, "stats": state.stats}, "optimizer": state.optimizer}
