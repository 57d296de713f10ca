"""What a command does to its process: logging, runtime settings and the cluster."""

import argparse
import contextlib
import logging
import sys
from collections.abc import Iterator

from ana_jax import runtime
from ana_jax.errors import Interrupted, UserError


class _ConsoleHandler(logging.Handler):
    """Prints information to stdout, and warnings and errors to stderr after their level."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            print(record.getMessage(), flush=True)
        else:
            print(f"{record.levelname.lower()}: {record.getMessage()}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def run_command() -> Iterator[None]:
    """Prints the package's log messages, and exits with one line on an input error."""
    logger, handler = logging.getLogger("ana_jax"), _ConsoleHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with runtime.short_errors():
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def configure_runtime() -> None:
    """Applies the process-wide settings. It must precede JAX's first computation."""
    runtime.keep_freed_memory()
    runtime.use_compile_cache()


@contextlib.contextmanager
def join_cluster(args: argparse.Namespace) -> Iterator[None]:
    """Connects to the cluster that the flags describe, if there is one."""
    if not (args.distributed or args.coordinator):
        yield
        return

    import jax

    from ana_jax.training import distributed

    distributed.initialize_distributed(
        args.coordinator, args.num_processes, args.process_id, args.wait_for_hosts
    )
    try:
        yield
    except (Interrupted, UserError):  # Every process raises these, at the same point.
        distributed.shutdown_distributed()
        raise
    except BaseException as error:
        if not jax.distributed.is_initialized():
            raise
        cause = str(error).partition("\n")[0] or repr(error)
        distributed.abort_process(
            f"this process or another has failed ({cause}). The same command resumes."
        )
    distributed.shutdown_distributed()
