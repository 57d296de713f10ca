"""Tests of launch/local.sh."""

import os
import signal
import subprocess

import pytest


@pytest.mark.parametrize("entry_point", ["main", "sweep"])
def test_processes_receive_loopback_coordinator_and_flags(
    sandbox, metacharacter_flags, entry_point
):
    sandbox.run_script("local.sh", "--processes=3", entry_point, *metacharacter_flags)
    events = sorted(
        sandbox.read_events("trainer_started"), key=lambda event: event["JAX_LOCAL_DEVICE_IDS"]
    )
    port = int(events[0]["args"][2].removeprefix("--coordinator=127.0.0.1:"))
    common_args = [
        "-m",
        f"ana_jax.{entry_point}",
        f"--coordinator=127.0.0.1:{port}",
        "--num_processes=3",
    ]
    assert [(event["JAX_LOCAL_DEVICE_IDS"], event["args"]) for event in events] == [
        (str(index), [*common_args, f"--process_id={index}", *metacharacter_flags])
        for index in range(3)
    ]


@pytest.mark.parametrize("process_id", [0, 1])
def test_exit_status_is_that_of_failed_process(sandbox, process_id):
    sandbox.run_script(
        "local.sh",
        "main",
        "--exit_status=7",
        f"--failing_process_id={process_id}",
        expected_status=7,
    )
    assert len(sandbox.read_events("trainer_started")) == 2


@pytest.mark.parametrize(
    ("sent_signal", "expected_signal"),
    [(signal.SIGINT,) * 2, (signal.SIGTERM,) * 2, (signal.SIGHUP, signal.SIGTERM)],
)
def test_signal_is_forwarded_once_and_launcher_waits_for_checkpoints(
    sandbox, sent_signal, expected_signal
):
    sandbox.keep_running_file.touch()
    # A shell cannot trap a signal that is ignored on entry, as under nohup or in the background.
    previous_handler = signal.signal(sent_signal, signal.SIG_DFL)
    launcher = sandbox.start_script("local.sh", "main", "--config=x")
    signal.signal(sent_signal, previous_handler)
    with launcher:
        sandbox.wait_for_trainers(2)
        os.killpg(launcher.pid, sent_signal)  # A terminal signals the whole process group.
        assert launcher.wait() == 128 + expected_signal
        assert sandbox.read_arguments("checkpoint_saved") == [[expected_signal], [expected_signal]]


def test_dry_run_prints_executable_commands(sandbox, metacharacter_flags):
    dry_run_output = sandbox.run_script(
        "local.sh", "main", *metacharacter_flags, "--dry-run"
    ).stdout
    assert not sandbox.read_events()
    subprocess.run(["bash", "-c", dry_run_output + "wait"], env=sandbox.environment, check=True)
    actual_flags = [args[5:] for args in sandbox.read_arguments("trainer_started")]
    assert actual_flags == [metacharacter_flags] * 2
