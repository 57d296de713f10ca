"""The sequence of every run, whether from a command, from Python or in a sweep."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from ana_jax import presets
from ana_jax.config import updated, validate_config
from ana_jax.data import SourceLike
from ana_jax.errors import UserError
from ana_jax.experiments.naming import get_default_workdir
from ana_jax.experiments.prepare import load_data, prepare_runs
from ana_jax.inference import Model, load
from ana_jax.progress import create_progress_bar
from ana_jax.training import distributed
from ana_jax.training.groups import train_runs
from ana_jax.training.run_state import Callback, RunState


def train(
    config: str | os.PathLike[str] | ConfigDict = "mnist_anavae",
    images: SourceLike | None = None,
    workdir: str | os.PathLike[str] | None = None,
    changes: Mapping[str, Any] | None = None,
    *,
    callbacks: Sequence[Callback] = (),
) -> Model:
    """Trains a model, scores it and writes its report. The same call again resumes.

    It prints nothing: messages go to the `ana_jax` logger.

    Args:
        config: A preset's name, a config file, or a ConfigDict.
        images: A `Dataset`, an array, a path or a list of images, in place of `data.source`.
        workdir: Where the run is stored. By default a directory under runs/, named after the
            settings and the images.
        changes: New values of settings by dotted key, such as {"train.steps": 1000}.
        callbacks: Each is called in process 0 as `callback(step, metrics)`, for every row of
            metrics.jsonl. An exception in one propagates after a checkpoint has been saved.

    Returns:
        The trained model.

    Raises:
        UserError: An argument or the data is invalid, or training diverged.
    """
    if callable(callbacks) or not all(map(callable, callbacks := list(callbacks))):
        raise UserError(f"callbacks must be a list of functions of (step, metrics): {callbacks!r}")
    name = "run" if isinstance(config, ConfigDict) else os.fspath(config)
    overrides = {**(changes or {}), **({} if images is None else {"data.source": ""})}
    config = updated(config if isinstance(config, ConfigDict) else presets.load(name), overrides)
    validate_config(config)
    dataset = None
    if images is not None:
        dataset = distributed.run_with_shared_errors(lambda: load_data(config, images))
    if workdir is None:
        workdir = get_default_workdir(name, config, *([dataset.fingerprint] if dataset else []))
    (run,) = prepare_runs([config], [workdir], dataset)
    run.callbacks = callbacks
    execute_runs([run])
    if run.failure:
        raise UserError(run.failure)
    distributed.wait_for_processes()  # The others wait until the leader has written its files.
    return load(run.workdir)


def execute_runs(
    runs: Sequence[RunState],
    models_per_device: int | None = None,
    after_training: Callable[[], None] = lambda: None,
) -> None:
    """Trains prepared runs. The leader then scores and reports those that have no `failure`.

    Args:
        runs: The result of `prepare_runs`.
        models_per_device: See `train_runs`.
        after_training: Called on every process, once the others have nothing more to do.
    """
    train_runs(runs, models_per_device)
    after_training()
    if not distributed.is_leader():
        return
    # Imported here so that the first step does not wait for scikit-learn and the plot libraries.
    from ana_jax.experiments.evaluate import evaluate_and_report

    for run in create_progress_bar(
        iterable=runs, desc="scoring", unit="run", is_enabled=len(runs) > 1
    ):
        if not run.failure:
            evaluate_and_report(run.workdir, run.dataset, run.config)
