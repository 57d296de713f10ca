"""Tests of launch/slurm.sh and launch/slurm_job.sh."""

import os
import signal
import subprocess

import pytest


def count_requeues(sandbox):
    return sandbox.read_arguments("scontrol").count(["requeue", "77"])


@pytest.mark.parametrize("entry_point", ["main", "sweep"])
def test_one_task_per_gpu_receives_flags(sandbox, metacharacter_flags, entry_point):
    options = ["--nodes=2", "--gpus-per-node=a100:2", "--cpus-per-task=6", "--comment=two words"]
    sandbox.run_script("slurm.sh", *options, entry_point, *metacharacter_flags)
    expected_args = ["-u", "-m", f"ana_jax.{entry_point}", "--distributed", *metacharacter_flags]
    assert sandbox.read_arguments("trainer_started") == [expected_args] * 4
    assert {*options, "--open-mode=append", "--signal=TERM@180"} < set(
        sandbox.read_arguments("sbatch")[0]
    )
    assert sandbox.read_arguments("srun")[0][:2] == ["--kill-on-bad-exit=0", "--cpus-per-task=6"]
    assert not count_requeues(sandbox)


def test_time_limit_signal_checkpoints_requeues_and_resumes(sandbox, metacharacter_flags):
    sandbox.keep_running_file.touch()
    with sandbox.start_script("slurm.sh", "--gpus-per-node=2", "main", *metacharacter_flags) as job:
        for pid in sandbox.wait_for_trainers(2):
            os.kill(pid, signal.SIGTERM)
        sandbox.wait_for_trainers(4)
        sandbox.keep_running_file.unlink()
        assert job.wait() == 0
    event_names = [event["name"] for event in sandbox.read_events()]
    actual = [name for name in event_names if name not in ("python", "trainer_started")]
    assert actual == ["sbatch", "srun", *["checkpoint_saved"] * 2, "scontrol", "scontrol", "srun"]
    actual_flags = [args[4:] for args in sandbox.read_arguments("trainer_started")]
    assert actual_flags == [metacharacter_flags] * 4


def test_canceled_job_checkpoints_and_is_not_requeued(sandbox):
    sandbox.keep_running_file.touch()
    with sandbox.start_script("slurm.sh", "main", "--config=x") as job:
        task_pids = sandbox.wait_for_trainers(1)
        (sandbox.directory / "job_state").write_text("COMPLETING")
        for pid in [int((sandbox.directory / "batch_pid").read_text()), *task_pids]:
            os.kill(pid, signal.SIGTERM)
        assert job.wait() == 143
        assert len(sandbox.read_events("checkpoint_saved")) == 1
    assert not count_requeues(sandbox)


@pytest.mark.parametrize("exit_status", [1, 130, 137])
def test_failed_job_is_not_requeued(sandbox, exit_status):
    sandbox.run_script(
        "slurm.sh", "main", f"--exit_status={exit_status}", expected_status=exit_status
    )
    assert not count_requeues(sandbox)


def test_requeue_count_is_limited_by_max_requeues(sandbox):
    result = sandbox.run_script(
        "slurm.sh", "main", "--exit_status=143", expected_status=143, MAX_REQUEUES="2"
    )
    assert count_requeues(sandbox) == 2
    assert "MAX_REQUEUES=2" in result.stderr


def test_dry_run_output_matches_real_submission(sandbox, metacharacter_flags):
    dry_run_output = sandbox.run_script(
        "slurm.sh", "--dry-run", "main", *metacharacter_flags
    ).stdout
    assert not sandbox.read_events()
    subprocess.run(["bash", "-c", dry_run_output], env=sandbox.environment, check=True)
    sandbox.run_script("slurm.sh", "main", *metacharacter_flags)
    actual, expected = sandbox.read_arguments("sbatch")
    assert actual == expected
