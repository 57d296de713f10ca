"""TensorBoard event files."""

import subprocess
import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ana_jax.storage.events import EventFile


def test_tensorboard_reads_resumed_run_without_superseded_steps(tmp_path):
    first = EventFile(tmp_path, first_step=1)
    first.append_scalars(4, {"loss": 2.5})
    first.append_scalars(8, {"loss": 9.0})
    EventFile(tmp_path, first_step=5).append_scalars(7, {"loss": 1.5})
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == [(4, 2.5), (7, 1.5)]


def test_writing_events_does_not_import_pytorch(tmp_path):
    (tmp_path / "torch.py").write_text("print('imported')")
    code = (
        "from pathlib import Path; from ana_jax.storage.events import EventFile\n"
        "EventFile(Path(), 1); print('written'); import torch"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.split() == ["written", "imported"]
