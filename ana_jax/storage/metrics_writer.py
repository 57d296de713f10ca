"""metrics.jsonl and TensorBoard events: each metric's mean over every interval of steps."""

import collections
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ana_jax.storage.events import EventFile

METRICS_FILE = "metrics.jsonl"


def read_metrics(directory: Path) -> list[dict[str, Any]]:
    """Returns the complete rows of metrics.jsonl. A killed run may have left a partial line."""
    path = directory / METRICS_FILE
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line.strip()]


class MetricsWriter:
    """Writes a row at every multiple of `log_every`, and at `last_step`.

    It removes the stored rows after `start_step`, because those steps will be run again.
    """

    def __init__(self, directory: Path, start_step: int, last_step: int, log_every: int) -> None:
        self._last_step, self._log_every = last_step, log_every
        self._path = directory / METRICS_FILE
        row_count = sum(row["step"] <= start_step for row in read_metrics(directory))
        with open(self._path, "a+b") as file:
            file.seek(0)
            file.truncate(sum(map(len, file.readlines()[:row_count])))
        self._events = EventFile(directory, first_step=start_step + 1)
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._counts: dict[str, float] = collections.defaultdict(float)
        self._seconds = 0.0

    def add_totals(
        self, step: int, totals: Iterable[tuple[str, float, float]], seconds: float
    ) -> dict[str, float] | None:
        """Accumulates the steps since the last call. Returns the means if it wrote a row.

        Args:
            step: The number of completed steps.
            totals: Each metric's name, sum and count over those steps.
            seconds: The time that those steps took.
        """
        for name, total, count in totals:
            if count:
                self._sums[name] += total
                self._counts[name] += count
        self._seconds += seconds
        if step % self._log_every and step != self._last_step:
            return None
        means = {name: total / self._counts[name] for name, total in sorted(self._sums.items())}
        means["steps_per_second"] = self._counts["loss"] / self._seconds
        self._seconds = 0.0
        self._sums.clear()
        self._counts.clear()
        with open(self._path, "a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **means}) + "\n")
        self._events.append_scalars(step, means)
        return means
