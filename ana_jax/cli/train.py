"""Trains a model, scores it and writes its report.

The same command again resumes. So does --workdir with no --config, from the stored settings.
"""

import argparse
from collections.abc import Sequence
from typing import Any

from ana_jax.cli.flags import create_parser, load_config, parse_flags
from ana_jax.cli.process import configure_runtime, join_cluster, run_command
from ana_jax.errors import UserError


def main(argv: Sequence[str] | None = None) -> None:
    parser = create_parser("main", __doc__)
    parser.add_argument("--mode", choices=("train", "evaluate"), default="train")
    with run_command():
        args = parse_flags(parser, argv)
        configure_runtime()
        with join_cluster(args):
            if args.mode == "train":
                _train_model(args)
            else:
                _evaluate_model(args)


def _train_model(args: argparse.Namespace) -> None:
    from ana_jax.experiments.naming import get_default_workdir
    from ana_jax.experiments.prepare import load_stored_config, prepare_runs
    from ana_jax.experiments.run import execute_runs
    from ana_jax.training import distributed

    if args.workdir and not args.config:
        config = load_stored_config(args.workdir, args.overrides)
    else:
        config = distributed.run_with_shared_errors(lambda: load_config(args))
    (run,) = prepare_runs([config], [args.workdir or get_default_workdir(args.config, config)])

    def finish_training() -> None:
        distributed.shutdown_distributed()
        if run.failure:
            raise UserError(run.failure)
        if distributed.is_leader():
            print(f"The model is saved in {run.workdir}.", flush=True)

    execute_runs([run], after_training=finish_training)
    if distributed.is_leader():
        _print_scores(run.workdir.location, run.workdir.read_scores())


def _evaluate_model(args: argparse.Namespace) -> None:
    """With --workdir, --config only registers components and sets the metrics' settings."""
    from ana_jax.experiments.evaluate import reevaluate_workdir
    from ana_jax.experiments.naming import get_default_workdir
    from ana_jax.registry import METRICS

    config = load_config(args) if args.config or not args.workdir else None
    metric_keys = [key for metric in METRICS for key in metric.settings]
    allowed_keys = "eval.rounds", "data.source", "data.skip_unreadable", *metric_keys
    overrides = {key: value for key, value in args.overrides.items() if key in allowed_keys}
    if args.workdir and (other_keys := args.overrides.keys() - overrides.keys()):
        raise UserError(
            f"{min(other_keys)} cannot change in evaluation. These can: {', '.join(allowed_keys)}"
        )
    location = args.workdir
    if config is not None:
        overrides |= {key: config[key] for key in metric_keys}
        location = location or get_default_workdir(args.config, config)
    _print_scores(location, reevaluate_workdir(location, overrides))


def _print_scores(location: str, scores: dict[str, Any]) -> None:
    from ana_jax.analysis import flatten_scores

    for name, value in flatten_scores(scores).items():
        print(f"  {name:<30} {value:.4g}")
    print(f"Report: {location}/report.html")
