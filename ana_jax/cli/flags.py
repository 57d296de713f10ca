"""The flags that the training commands share.

`ml_collections.config_flags` cannot parse the documented forms `a,b` and `None`, and it loads the
config, and so JAX, before `--help`. So overrides are split off here and parsed by their `Setting`.
"""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ana_jax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_OVERRIDE_PREFIX = "--config."


def create_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    """Returns a parser with the flags for the config, the workdir and the cluster."""
    epilog = "--config.KEY=VALUE overrides a setting: --config.train.epochs=2 (docs/config.md)."
    parser = argparse.ArgumentParser(
        f"python -m ana_jax.{command}", description=description, epilog=epilog, allow_abbrev=False
    )
    parser.add_argument("--config", help="a preset's name, such as mnist_anavae, or a Python file")
    parser.add_argument("--workdir", help="a directory or gs:// URL (default: one under runs/)")
    group = parser.add_argument_group("multiple hosts")
    group.add_argument("--distributed", action="store_true", help="detect a TPU pod or Slurm job")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or the address of process 0")
    group.add_argument("--num_processes", type=int, metavar="N")
    group.add_argument("--process_id", type=int, metavar="I")
    group.add_argument(
        "--wait_for_hosts",
        type=float,
        default=300,
        metavar="SECONDS",
        help="timeout (default: 300)",
    )
    return parser


def parse_flags(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Returns the flags, with the text of each --config.KEY=VALUE in the dict `overrides`."""
    overrides, flags = {}, []
    remaining = list(sys.argv[1:] if argv is None else argv)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith(_OVERRIDE_PREFIX):
            flags.append(argument)
            continue
        key, equals, value = argument.removeprefix(_OVERRIDE_PREFIX).partition("=")
        if not equals:  # As with any flag, the value may be the next argument. Alone, it is True.
            value = remaining.pop(0) if remaining and not remaining[0].startswith("--") else "True"
        overrides[key] = value
    args, unknown = parser.parse_known_args(flags, argparse.Namespace(overrides=overrides))
    if unknown:
        raise UserError(f"{unknown[0]!r} is not a flag. {_suggest_flag(unknown[0])}")
    cluster_flags = args.coordinator, args.num_processes, args.process_id
    if cluster_flags.count(None) in (1, 2):
        raise UserError("--coordinator, --num_processes and --process_id must be given together")
    if args.coordinator and not 0 <= args.process_id < args.num_processes:
        raise UserError(
            f"--process_id={args.process_id} must be from 0 to {args.num_processes - 1}"
        )
    return args


def load_config(args: argparse.Namespace) -> "ConfigDict":
    """Returns the validated config of --config, with the overrides applied."""
    if not args.config:
        raise UserError("pass --config=PRESET_OR_FILE, such as --config=quickstart")

    from ana_jax import presets
    from ana_jax.config import updated, validate_config

    config = updated(presets.load(args.config), args.overrides)
    validate_config(config)
    return config


def _suggest_flag(argument: str) -> str:
    if os.path.exists(argument):
        return f"Pass images as {_OVERRIDE_PREFIX}data.source={shlex.quote(argument)}"

    from ana_jax.config import get_settings

    override = argument.lstrip("-").removeprefix("config.")
    if "config." in argument or override.partition("=")[0] in get_settings():
        return f"Write it as {_OVERRIDE_PREFIX}{override}"
    return "See --help."
