"""Trains seeds crossed with varied settings, and compares them. The same command again resumes."""

import argparse
from collections.abc import Sequence

from ana_jax.cli.flags import create_parser, load_config, parse_flags
from ana_jax.cli.process import configure_runtime, join_cluster, run_command
from ana_jax.errors import UserError


def main(argv: Sequence[str] | None = None) -> None:
    parser = create_parser("sweep", __doc__)
    parser.add_argument(
        "--seeds", type=int, default=1, metavar="N", help="N consecutive seeds, from the config's"
    )
    parser.add_argument(
        "--vary", action="extend", nargs="+", default=[], metavar="KEY=A,B", help="may be repeated"
    )
    parser.add_argument(
        "--models_per_device", type=int, metavar="N", help="(default: 1 on a CPU, else what fits)"
    )
    with run_command():
        args = parse_flags(parser, argv)
        if args.models_per_device is not None and args.models_per_device < 1:
            raise UserError(f"--models_per_device={args.models_per_device} must be at least 1")
        configure_runtime()
        with join_cluster(args):
            _run_grid(args)


def _run_grid(args: argparse.Namespace) -> None:
    from ana_jax.experiments.grid import Grid
    from ana_jax.experiments.naming import get_default_workdir
    from ana_jax.training import distributed

    config = distributed.run_with_shared_errors(lambda: load_config(args))
    grid = Grid.from_flags(config, args.seeds, args.vary)
    default_workdir = get_default_workdir(args.config, config, sorted(grid.varied_keys))
    location = (args.workdir or f"{default_workdir}-sweep").rstrip("/")

    from ana_jax.experiments.sweep import compare_members, run_sweep

    runs = run_sweep(grid, location, args.models_per_device, distributed.shutdown_distributed)
    if distributed.is_leader():
        print(compare_members(grid, runs, location))
        print(f"Results: {location}/results.csv and {location}/index.html")
    if all(run.failure for run in runs):
        raise UserError(f"every member failed. In the first, {runs[0].failure}")
