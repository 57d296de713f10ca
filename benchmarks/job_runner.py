"""Prepares jobs in parallel in worker processes, then measures them sequentially.

Compilation takes minutes of CPU time. Measurement takes seconds, but needs an idle accelerator.
"""

import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any

Result = dict[str, Any]
Job = Callable[[], Callable[[], Result]]  # Compiles, and returns the measurement function.

_MEASURE_TIMEOUT_SECONDS = 120


def run_jobs(
    jobs: Mapping[str, Job], worker_count: int, prepare_timeout_seconds: float
) -> Iterator[tuple[str, Result]]:
    """Runs `jobs` in batches of `worker_count`, with one process for each job.

    Args:
        jobs: Picklable jobs by name.
        worker_count: The maximum number of concurrent processes.
        prepare_timeout_seconds: The timeout for the preparation of one batch.

    Yields:
        Each job's name and result. If the job failed or timed out, the result has an "error".
    """
    names, context = list(jobs), multiprocessing.get_context("spawn")
    for start in range(0, len(names), worker_count):
        workers = {}
        try:
            for name in names[start : start + worker_count]:
                connection, child_connection = context.Pipe()
                process = context.Process(target=_serve_job, args=(jobs[name], child_connection))
                process.start()
                child_connection.close()
                workers[name] = process, connection
            deadline, results = time.monotonic() + prepare_timeout_seconds, {}
            for name, (process, connection) in workers.items():
                results[name] = _receive_result(connection, deadline - time.monotonic())
                if "error" in results[name]:
                    process.kill()
            for name, (process, connection) in workers.items():
                if "error" not in results[name]:
                    connection.send(None)
                    results[name] |= _receive_result(connection, _MEASURE_TIMEOUT_SECONDS)
                if "error" in results[name]:
                    process.kill()
                yield name, results[name]
        finally:
            for process, _ in workers.values():
                process.kill()
                process.join()


def _receive_result(connection: Connection, timeout_seconds: float) -> Result:
    try:
        return (
            connection.recv() if connection.poll(max(timeout_seconds, 0)) else {"error": "timeout"}
        )
    except EOFError:
        return {"error": "the worker process died"}


def _serve_job(job: Job, connection: Connection) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers share the device.
    try:
        start_time = time.perf_counter()
        measure_job = job()
        connection.send({"prepare_seconds": time.perf_counter() - start_time})
        connection.recv()
        connection.send(measure_job())
    except Exception:
        connection.send({"error": traceback.format_exc()})
    connection.recv()  # Waits to be killed: an exit would disturb the next measurement.
