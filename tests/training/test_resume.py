"""Stopping, resuming and extending a run, and the ways in which a workdir is protected."""

import json
import shutil
import signal

import chex
import fsspec
import numpy as np
import pytest

import ana_jax
from ana_jax.storage import Workdir

# Sends this process a signal from inside the loop, at the given step.
SIGNAL_AT_STEP = """
import os
from ana_jax.storage.metrics_writer import MetricsWriter
add_totals = MetricsWriter.add_totals
def add_totals_and_signal(writer, step, *row):
    add_totals(writer, step, *row)
    if step == {}:
        os.kill(os.getpid(), {})
MetricsWriter.add_totals = add_totals_and_signal
"""
# Kills the process once step 8's files are written, just before their atomic rename.
KILL_IN_SAVE = """
import os, sys
def kill_on_rename(event, args):
    if event == "os.rename" and os.path.basename(args[1]) == "8":
        os.kill(os.getpid(), 9)
sys.addaudithook(kill_on_rename)
"""


@pytest.mark.parametrize("method", ["anavae", "anagan"])
def test_killed_run_resumes_to_identical_weights(commands, tmp_path, method):
    uninterrupted, resumed = tmp_path / "uninterrupted", tmp_path / "resumed"
    commands.train_model(uninterrupted, method=method)
    flags = commands.build_flags(resumed, "--config.train.checkpoint_every=4", method=method)
    commands.wait_for_exit(commands.start_process(flags, prelude=KILL_IN_SAVE), -signal.SIGKILL)
    assert Workdir(resumed).step == 4  # Analogical training starts at 6.
    assert len(list((resumed / "checkpoints").iterdir())) == 2
    if method == "anavae":
        commands.wait_for_exit(
            commands.start_process(flags, prelude=SIGNAL_AT_STEP.format(7, 9)), -signal.SIGKILL
        )
    commands.train_model(resumed, method=method)
    commands.assert_runs_equal(uninterrupted, resumed)
    assert [path.name for path in (resumed / "checkpoints").iterdir()] == ["12"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_and_exits(commands, tmp_path, signal_number):
    process = commands.start_process(
        commands.build_flags(tmp_path), prelude=SIGNAL_AT_STEP.format(2, int(signal_number))
    )
    output = commands.wait_for_exit(process, 128 + signal_number)
    step = Workdir(tmp_path).step
    assert 2 <= step < 12
    assert f"saved at step {step}" in output
    assert "Traceback" not in output


def test_extending_run_keeps_analogy_start(commands, tmp_path):
    short, long = tmp_path / "short", tmp_path / "long"
    commands.train_model(short, steps=6)
    commands.train_model(short)
    commands.train_model(long, "--config.analogy.start=0.25")
    commands.assert_runs_equal(short, long)
    assert len(commands.read_losses(short, "analogy")) == 9


def test_streaming_and_chunking_do_not_change_losses(commands, tmp_path):
    commands.train_model(tmp_path / "default")
    flags = "--config.data.stream=True", "--config.train.steps_per_call=4"
    commands.train_model(tmp_path / "other", *flags)
    for name in "loss", "analogy":
        actual, expected = (
            commands.read_losses(tmp_path / run, name) for run in ("other", "default")
        )
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_bucket_workdir_resumes_and_locks(commands, tmp_path):
    bucket = f"memory://{tmp_path.name}/run"
    commands.train_model(bucket, steps=6)
    fsspec.filesystem("memory").pipe(f"{bucket}/checkpoints/9/half-uploaded", b"x")
    commands.train_model(bucket)
    commands.train_model(tmp_path, "--config.analogy.start=0.25")
    commands.assert_runs_equal(bucket, tmp_path)
    assert not fsspec.filesystem("memory").find(f"{bucket}/checkpoints/6")
    with Workdir(bucket).directory.acquire_lock(), pytest.raises(SystemExit, match="another run"):
        commands.train_model(bucket, steps=20)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_workdir_refuses_different_run(commands, tmp_path):
    run = tmp_path / "run"
    commands.train_model(run)
    np.save(tmp_path / "other.npy", np.load(commands.data_path)[::-1])
    before = read_files(run)
    for flag, cause in [
        ("--config.seed=1", "seed=1 differs from the stored value 0"),
        ("--config.train.steps=5", "5 steps are fewer than the stored 12"),
        (f"--config.data.source={tmp_path / 'other.npy'}", "does not match the stored fingerprint"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            commands.train_model(run, flag)
    with (
        Workdir(run).directory.acquire_lock(),
        pytest.raises(SystemExit, match="another run is writing"),
    ):
        commands.train_model(run, steps=20)
    with pytest.raises(SystemExit, match="holds other files"):
        commands.train_model(tmp_path)
    shutil.copy(commands.data_path, tmp_path / "moved.npy")
    commands.train_model(run, f"--config.data.source={tmp_path / 'moved.npy'}")
    assert read_files(run) == before


def test_corrupt_checkpoint_and_newer_format_are_reported(commands, tmp_path):
    commands.train_model(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints/12/model")
    with pytest.raises(ana_jax.UserError, match="corrupt or incomplete"):
        ana_jax.load(tmp_path)
    stored = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(stored | {"format_version": 99}))
    with pytest.raises(ana_jax.UserError, match="later release"):
        ana_jax.load(tmp_path)


def test_divergence_reports_step_and_keeps_last_checkpoint(commands, tmp_path):
    with pytest.raises(SystemExit, match=r"non-finite (at|by) step 7. The checkpoint of step 4"):
        commands.train_model(
            tmp_path, "--config.analogy.weight=3e38", "--config.train.checkpoint_every=4"
        )
    assert Workdir(tmp_path).step == 4
    chex.assert_tree_all_finite(commands.restore_state(tmp_path))


def test_input_error_in_metric_is_warning_but_bug_propagates(commands, tmp_path, capsys):
    errors = [ZeroDivisionError(), ana_jax.UserError("too few images")]

    @ana_jax.register_metric("fragile")
    def raise_next_error(analysis):
        raise errors.pop(0)

    with pytest.raises(ZeroDivisionError):
        commands.train_model(tmp_path, "--config.eval.rounds=1")
    assert ana_jax.load(tmp_path).step == 12
    commands.train_model(tmp_path, "--config.eval.rounds=1")
    assert "warning: no fragile score" in capsys.readouterr().err
    scores = Workdir(tmp_path).read_scores()
    assert scores["errors"] == {"fragile": "too few images"}
    assert scores["held_out"]["reconstruction_error"] > 0
