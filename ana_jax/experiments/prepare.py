"""Checks the workdirs and reads the data of runs, without writing anything."""

import dataclasses
import hashlib
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from ana_jax import backend, data
from ana_jax.config import flatten_config, get_settings, updated, validate_config
from ana_jax.config.components import (
    find_custom_components,
    remove_unused_settings,
    require_components,
)
from ana_jax.errors import UserError
from ana_jax.methods import Schedule
from ana_jax.registry import ARCHITECTURES, DATASETS
from ana_jax.storage import RunMetadata, Workdir
from ana_jax.storage.workdir import CONFIG_FILE
from ana_jax.training import distributed
from ana_jax.training.run_state import RunState

_LOGGER = logging.getLogger(__name__)


def prepare_runs(
    configs: Sequence[ConfigDict],
    locations: Sequence[str | os.PathLike[str]],
    dataset: data.Dataset | None = None,
) -> list[RunState]:
    """Returns a run for each config, which starts or continues in the workdir at its location.

    Args:
        configs: Valid configs.
        locations: A path or URL for each.
        dataset: The data of every run, in place of `data.source`.

    Raises:
        UserError: The data is unreadable, or a workdir holds something else.
    """
    workdirs = list(map(Workdir, locations))
    # The settings are checked first, because reading the data may take minutes.
    stored_precisions = distributed.run_on_leader(
        lambda: list(map(_check_workdir, workdirs, configs))
    )
    configs = resolve_precisions(configs, stored_precisions)
    runs = distributed.run_with_shared_errors(lambda: _create_runs(configs, workdirs, dataset))
    first, *others = distributed.run_and_allgather(
        lambda: [run.metadata.fingerprint + run.metadata.pairs_fingerprint for run in runs]
    )
    if any(other != first for other in others):
        raise UserError("the processes read different data. Give every host the same data.source.")
    if distributed.is_leader():
        count, *shape = runs[0].dataset.train.images.shape
        size, devices = "x".join(map(str, shape)), distributed.describe_devices()
        _LOGGER.info(f"{count:,} images of {size}, on {devices}.")
        for kind, names in runs[-1].metadata.custom_components.items():
            _LOGGER.info(f"Custom {kind}: {', '.join(names)}.")
    plans = distributed.run_on_leader(lambda: list(map(_plan_run, runs)))
    for run, (schedule, saved_step) in zip(runs, plans, strict=True):
        run.metadata = dataclasses.replace(run.metadata, schedule=Schedule(**schedule))
        run.saved_step = saved_step
    return runs


def load_data(config: ConfigDict, images: data.SourceLike | None = None) -> data.Dataset:
    """Returns the dataset that `data.source` names, or `images` read by the config's settings."""
    if images is None and not config.data.source:
        raise UserError("data.source is empty. Pass --config.data.source=NAME_OR_PATH.")
    return data.load_dataset(
        config.data.source if images is None else images,
        image_size=config.data.image_size,
        labels=config.data.labels,
        skip_unreadable=config.data.skip_unreadable,
        settings=_get_dataset_settings(config) if images is None else None,
    )


def create_run(config: ConfigDict, dataset: data.Dataset, workdir: Workdir) -> RunState:
    """Returns the state of a new run of `config` on `dataset`."""
    pairs, pairs_fingerprint = None, ""
    if config.pairs.factors:
        pairs = data.load_pairs(
            config.pairs.table,
            dataset,
            factors=config.pairs.factors,
            per_factor=config.pairs.per_factor,
            seed=config.seed,
        )
        if config.pairs.table:
            content = b"".join(array.tobytes() for array in dataclasses.astuple(pairs))
            pairs_fingerprint = hashlib.sha256(content).hexdigest()[:20]
    _, image_size, _, channels = dataset.train.images.shape
    custom_components = find_custom_components(config)
    metadata = RunMetadata(
        remove_unused_settings(config, custom_components),
        Schedule.from_config(config, len(dataset.train)),
        image_size=image_size,
        channels=channels,
        label_names=dataset.label_names,
        decoding=dataset.decoding,
        source=dataset.source,
        fingerprint=dataset.fingerprint,
        pairs_fingerprint=pairs_fingerprint,
        custom_components=custom_components,
    )
    return RunState(config, dataset, pairs, workdir, metadata)


def load_stored_config(location: str, overrides: Mapping[str, Any]) -> ConfigDict:
    """Returns the config that resumes the run at `location`, with `overrides` applied."""

    def read_metadata_json() -> str:
        workdir = Workdir(location)
        if workdir.is_sweep:
            raise UserError(f"{workdir} is a sweep. Run its command again, or name one member.")
        if not (workdir.path / CONFIG_FILE).exists():
            raise UserError(f"{workdir} has no {CONFIG_FILE}. Pass --config to start a run.")
        return workdir.read_metadata().to_json()

    metadata = RunMetadata.from_json(distributed.run_on_leader(read_metadata_json))
    metadata.require_training_components()
    if "train.epochs" in overrides:  # A stored train.steps would take precedence over it.
        overrides = {"train.steps": None, **overrides}
    return restore_config(metadata, overrides)


def restore_config(metadata: RunMetadata, overrides: Mapping[str, Any]) -> ConfigDict:
    """Returns a stored run's config, with its data's resolved source and with `overrides`.

    The settings of components that are not registered are left out.
    """
    if "data.source" not in overrides:
        require_components({"dataset": metadata.custom_components.get("dataset", [])})
        if not metadata.source:
            raise UserError(
                "this run was trained on images passed from Python. Call ana_jax.train again, or "
                "pass the same images as --config.data.source."
            )
        if re.match(r"tfds:.*:", metadata.source):  # TFDS would fetch and import its builder.
            raise UserError(
                f"the stored source {metadata.source!r} runs third-party code. If you trust it, "
                "pass it as --config.data.source."
            )
    known_keys = get_settings()
    values = {k: v for k, v in flatten_config(metadata.config).items() if k in known_keys}
    config = updated(ConfigDict(), {**values, "data.source": metadata.source, **overrides})
    validate_config(config)
    return config


def _check_workdir(workdir: Workdir, config: ConfigDict) -> str | None:
    """Returns the precision of the stored run, if there is one."""
    stored = workdir.check_config(config)
    return stored.config.train.precision if stored else None


def resolve_precisions(
    configs: Sequence[ConfigDict], stored_precisions: Sequence[str | None]
) -> list[ConfigDict]:
    """Sets each `train.precision` that is unset: to the stored run's, or else to the default.

    A sweep's new members follow its stored ones of the same architecture, to stay comparable.
    """
    items = list(zip(configs, stored_precisions, strict=True))
    by_architecture = {config.model.networks: stored for config, stored in items if stored}
    resolved = []
    for config, stored in items:
        name = config.model.networks
        is_bfloat16 = ARCHITECTURES[name].definition.prefers_bfloat16 and not backend.is_cpu()
        default = by_architecture.get(name, "bfloat16" if is_bfloat16 else "float32")
        resolved.append(
            updated(config, {"train.precision": config.train.precision or stored or default})
        )
    return resolved


def _get_dataset_settings(config: ConfigDict) -> dict[str, Any] | None:
    source = config.data.source.lower()
    return DATASETS[source].get_values(config) if source in DATASETS else None


def _create_runs(
    configs: Sequence[ConfigDict], workdirs: Sequence[Workdir], dataset: data.Dataset | None
) -> list[RunState]:
    """Runs with equal data settings share one dataset."""
    datasets: dict[str, data.Dataset] = {}
    runs = []
    for config, workdir in zip(configs, workdirs, strict=True):
        key = json.dumps([config.data.to_dict(), _get_dataset_settings(config)])
        if key not in datasets:
            datasets[key] = dataset or load_data(config)
        runs.append(create_run(config, datasets[key], workdir))
    return runs


def _plan_run(run: RunState) -> tuple[dict[str, Any], int | None]:
    """Returns the fields of the schedule to train by, and the step of the checkpoint."""
    schedule, step = run.workdir.plan_run(run.config, run.metadata).schedule, run.workdir.step
    if step is not None:
        status = "has finished" if step == schedule.steps else "resumes"
        _LOGGER.info(f"{run.workdir} {status} at step {step:,} of {schedule.steps:,}.")
    if schedule.analogy_start != run.metadata.schedule.analogy_start:
        _LOGGER.info(f"Analogical training starts at the stored step, {schedule.analogy_start:,}.")
    return vars(schedule), step
