"""Coordination between the processes of one run, on jax.distributed.

Every process must call the `run_*` and `broadcast_*` functions at the same point. With one
process they reduce to plain calls.
"""

import json
import logging
import os
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np
from jax.experimental import multihost_utils

from ana_jax.errors import UserError

_LOGGER = logging.getLogger(__name__)
_HEARTBEAT_SECONDS = 40
_MESSAGE_BLOCK_BYTES = 4096  # Messages are padded to multiples of this, so that few sizes compile.


def initialize_distributed(
    coordinator: str | None,
    process_count: int | None,
    process_index: int | None,
    timeout_seconds: float,
) -> None:
    """Connects to the other processes. With no coordinator, JAX detects a TPU pod or Slurm."""
    # JAX's own timeout aborts with a stack dump, so this one expires first.
    message = (
        f"not every process connected within --wait_for_hosts={timeout_seconds:g} seconds. Check "
        f"that all were started, and can reach {coordinator or 'process 0'}."
    )
    watchdog = threading.Timer(timeout_seconds, abort_process, [message])
    watchdog.daemon = True
    watchdog.start()
    jax.config.update("jax_enable_preemption_service", False)  # The loop handles signals itself.
    try:
        jax.distributed.initialize(
            coordinator,
            process_count,
            process_index,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,
            initialization_timeout=round(timeout_seconds) + 30,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
        wait_for_processes()  # Connects the devices now, while every process is at this line.
    except ValueError as error:
        raise UserError(
            f"found no cluster ({error}). Pass --coordinator, --num_processes and --process_id."
        ) from error
    finally:
        watchdog.cancel()


def shutdown_distributed() -> None:
    """Disconnects, after which each process may continue alone or exit."""
    if jax.distributed.is_initialized():
        jax.distributed.shutdown()


def abort_process(message: str) -> NoReturn:
    """Exits at once. A normal exit would wait for processes that may never reach it."""
    _LOGGER.error(message)
    os._exit(1)


def is_leader() -> bool:
    """Whether this is process 0, the only one that reads and writes workdirs."""
    return jax.process_index() == 0


def run_and_allgather(function: Callable[[], Any]) -> list[Any]:
    """Returns every process's JSON-serializable result. An input error on one is raised on all."""
    if jax.process_count() == 1:
        return [function()]
    try:
        message = {"result": function()}
    except (UserError, OSError) as error:
        message = {"error": f"{error} (process {jax.process_index()})"}
    data = json.dumps(message).encode()
    block_count = multihost_utils.process_allgather(len(data) // _MESSAGE_BLOCK_BYTES + 1).max()
    padded = np.frombuffer(data.ljust(block_count * _MESSAGE_BLOCK_BYTES), np.uint8)
    messages = [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]
    for message in messages:
        if "error" in message:
            raise UserError(message["error"])
    return [message["result"] for message in messages]


def run_on_leader(function: Callable[[], Any]) -> Any:
    """Calls `function` on the leader, and returns its JSON-serializable result on every process."""
    return run_and_allgather(lambda: function() if is_leader() else None)[0]


def run_with_shared_errors[Result](function: Callable[[], Result]) -> Result:
    """Returns this process's own result, of any type. An input error on one is raised on all."""
    results: list[Result] = []
    run_and_allgather(lambda: results.append(function()))
    return results[0]


def wait_for_processes() -> None:
    """Blocks until every process has reached this call."""
    run_and_allgather(lambda: None)


def broadcast_from_leader(function: Callable[[], Any], template: Any) -> Any:
    """Calls `function` on the leader, and returns its arrays, shaped as `template`, everywhere."""

    def get_local_arrays() -> Any:
        if is_leader():
            return function()
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), template)

    arrays = run_with_shared_errors(get_local_arrays)
    return arrays if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(arrays)


def describe_devices() -> str:
    """Returns text such as "4 x cpu in 2 processes"."""
    devices, process_count = jax.devices(), jax.process_count()
    processes = f" in {process_count} processes" if process_count > 1 else ""
    return f"{len(devices)} x {devices[0].device_kind}{processes}"
