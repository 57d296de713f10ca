"""Measures time and memory, in this process or in a subprocess.

Importing this module does not import JAX, because some suites include imports in their timings.
"""

import contextlib
import logging
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from ana_jax import runtime


def time_call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    """Returns the seconds that `function(*args, **kwargs)` takes, and its result."""
    start_time = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start_time, result


def read_peak_memory(pid: int | str = "self") -> int:
    """Returns the peak resident bytes of a process. Linux only.

    `getrusage` is unsuitable, because a child process inherits the peak of its parent.
    """
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def find_devices() -> tuple[str, str]:
    """Returns JAX's platform and a description of its devices. This initializes the devices."""
    import jax

    from ana_jax.training import distributed

    return jax.default_backend(), distributed.describe_devices()


def run_in_subprocess(function: Callable[..., Any], *args: Any, tune_allocator: bool = True) -> Any:
    """Returns `function(*args)`, computed in a new process that has exclusive use of the device.

    With `tune_allocator`, the process has the allocator settings of the ana_jax commands.
    """
    context = multiprocessing.get_context("spawn")
    initializer = runtime.keep_freed_memory if tune_allocator else None
    with ProcessPoolExecutor(1, context, initializer) as executor:
        return executor.submit(function, *args).result()


@contextlib.contextmanager
def start_command(name: str, *flags: str) -> Iterator[subprocess.Popen]:
    """Yields the process of `python -m ana_jax.NAME FLAGS`, and then waits for it to exit.

    Raises:
        SystemExit: The exit status is positive. The message is the command's output.
    """
    command = [sys.executable, "-m", f"ana_jax.{name}", *flags]
    with tempfile.TemporaryFile("w+") as output:
        with subprocess.Popen(command, stdout=output, stderr=output) as process:
            yield process
        if process.returncode > 0:
            output.seek(0)
            raise SystemExit(output.read())


def time_command(name: str, *flags: str) -> float:
    """Returns the seconds from the start of `python -m ana_jax.NAME FLAGS` to its exit."""
    start_time = time.perf_counter()
    with start_command(name, *flags):
        pass
    return time.perf_counter() - start_time


@contextlib.contextmanager
def suppress_progress() -> Iterator[None]:
    """Disables the progress bars and INFO messages of ana_jax, which would interrupt a table."""
    logger = logging.getLogger("ana_jax")
    previous_level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
