"""Benchmarks ana_jax and its peers. With no suite, runs all the timed suites for any device."""

import argparse
import importlib

from ana_jax.cli.process import run_command

# Each name is that of a module with a `main(argv)`.
DEFAULT_SUITES = (
    "training",
    "commands",
    "interfaces",
    "pinning",
    "report",
    "subspace",
    "factor_metrics",
    "reading",
    "vmf_table",
    "vmf_sne",
)
STUDY_SUITES = "disentanglement", "selection", "morphometry", "table1"  # These train for hours.
ACCELERATOR_SUITES = "kernels", "gpu"  # These require a GPU, or the description of one.


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    all_suites = DEFAULT_SUITES + STUDY_SUITES + ACCELERATOR_SUITES
    parser.add_argument("suite", nargs="?", choices=all_suites)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="listed by SUITE --help")
    args = parser.parse_args()
    for suite in [args.suite] if args.suite else DEFAULT_SUITES:
        print(f"\n## {suite}\n", flush=True)
        with run_command():
            importlib.import_module(f"benchmarks.{suite}").main(args.flags)


if __name__ == "__main__":
    main()
