"""TensorBoard event files, written with no thread and no file left open between rows.

A stack has hundreds of models, and a summary writer would keep a thread and a file for each.
"""

import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class EventFile:
    """A new event file in `directory`. It supersedes earlier files' events from `first_step` on."""

    def __init__(self, directory: Path, first_step: int) -> None:
        self._path = directory / f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"
        self._append_event(file_version="brain.Event:2")
        self._append_event(step=first_step, session_log={"status": "START"})

    def append_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
        self._append_event(step=step, summary={"value": values})

    def _append_event(self, **fields: Any) -> None:
        # Imported here so that loading a model does not wait for it.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with open(self._path, "ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
