"""Tests of launch/tpu.sh and launch/tpu_worker.sh."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("flock"), reason="workers need Linux's flock")

WORKDIR_FLAG = "--workdir=gs://bucket/my run"


@pytest.fixture
def run_on_pod(sandbox):
    """Runs `setup`, and returns a function that runs a tpu.sh subcommand on that pod."""

    def run_subcommand(subcommand, *args, expected_status=0):
        return sandbox.run_script(
            "tpu.sh", "--zone=z", subcommand, "pod", *args, expected_status=expected_status
        )

    run_subcommand("setup")
    return run_subcommand


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        (
            "create pod v5litepod-16 --spot",
            "tpu-vm create pod --accelerator-type=v5litepod-16"
            " --version=v2-alpha-tpuv5-lite --spot",
        ),
        (
            "create pod v4-32",
            "tpu-vm create pod --accelerator-type=v4-32 --version=tpu-ubuntu2204-base",
        ),
        (
            "queue pod v6e-16 --spot",
            "queued-resources create pod --node-id=pod --accelerator-type=v6e-16"
            " --runtime-version=v2-alpha-tpuv6e --spot",
        ),
        ("delete pod", "tpu-vm delete pod"),
        ("dequeue pod --quiet", "queued-resources delete pod --force --quiet"),
    ],
)
def test_create_and_delete_pass_expected_gcloud_arguments(sandbox, command_line, expected):
    sandbox.run_script("tpu.sh", "--zone=z", "--project=p", *command_line.split())
    assert sandbox.read_arguments("gcloud") == [
        f"compute tpus {expected} --zone=z --project=p".split()
    ]


def test_tpu_runtime_sets_version_of_unknown_type(sandbox):
    sandbox.run_script("tpu.sh", "create", "pod", "v3-32", TPU_RUNTIME="custom")
    assert "--version=custom" in sandbox.read_arguments("gcloud")[0]


def test_setup_installs_checkout_or_wheel_on_every_worker(sandbox, run_on_pod):
    assert Path(sandbox.read_arguments("python")[0][-1]).samefile(Path(__file__).parents[2])
    wheel = sandbox.directory / "my wheels" / "ana_jax-2.0-py3-none-any.whl"
    wheel.parent.mkdir()
    wheel.touch()
    run_on_pod("setup", wheel)
    assert sorted(args[-1] for args in sandbox.read_arguments("uv") if args[0] == "pip") == [
        f"{home}/ana_jax_pod/ana_jax-{version}-py3-none-any.whl[tpu]"
        for home in sandbox.worker_homes
        for version in ("1.0", "2.0")
    ]


@pytest.mark.parametrize("entry_point", ["main", "sweep"])
def test_every_worker_receives_flags(sandbox, run_on_pod, metacharacter_flags, entry_point):
    assert not run_on_pod("run", entry_point, WORKDIR_FLAG, *metacharacter_flags).stderr
    assert run_on_pod("wait").stdout.count("exited with status 0") == 2
    expected_args = [
        "-u",
        "-m",
        f"ana_jax.{entry_point}",
        "--distributed",
        WORKDIR_FLAG,
        *metacharacter_flags,
    ]
    assert sorted(
        (event["HOME"], event["args"]) for event in sandbox.read_events("trainer_started")
    ) == [(str(home), expected_args) for home in sandbox.worker_homes]
    assert all("--zone=z" in args for args in sandbox.read_arguments("gcloud"))


def test_config_file_is_uploaded_to_every_worker(sandbox, run_on_pod):
    (sandbox.directory / "my config.py").write_text("settings")
    run_on_pod("run", "main", f"--config={sandbox.directory}/my config.py")
    run_on_pod("wait")
    paths = [
        Path(event["cwd"], event["args"][-1].removeprefix("--config="))
        for event in sandbox.read_events("trainer_started")
    ]
    assert sorted(paths) == [home / "ana_jax_pod" / "my config.py" for home in sandbox.worker_homes]
    assert [path.read_text() for path in paths] == ["settings"] * 2


def test_job_runs_after_disconnect_checkpoints_on_stop_and_resumes(sandbox, run_on_pod):
    sandbox.keep_running_file.touch()
    run_on_pod("run", "main", WORKDIR_FLAG)
    sandbox.wait_for_trainers(2)
    assert run_on_pod("status").stdout.count(": running") == 2
    with sandbox.start_script("tpu.sh", "logs", "pod", "1") as logs_process:
        assert logs_process.stdout.readline() == "training in worker 1\n"
        assert logs_process.poll() is None
        assert run_on_pod("stop").stdout.count("exited with status 143") == 2
        assert sandbox.read_arguments("checkpoint_saved") == [[signal.SIGTERM]] * 2
        assert logs_process.wait() == 0
    sandbox.keep_running_file.unlink()
    run_on_pod("run", "main", WORKDIR_FLAG)
    run_on_pod("wait")
    assert run_on_pod("logs").stdout == "training in worker 0\n" * 2


def test_run_and_setup_fail_while_one_worker_is_busy(sandbox, run_on_pod):
    sandbox.keep_running_file.touch()
    run_on_pod("run", "main", WORKDIR_FLAG)
    os.kill(sandbox.wait_for_trainers(2)[0], signal.SIGKILL)
    assert "already running" in run_on_pod("run", "main", WORKDIR_FLAG, expected_status=2).stderr
    assert "already running" in run_on_pod("setup", expected_status=1).stderr
    stop_output = run_on_pod("stop").stdout
    assert "status 137" in stop_output
    assert "status 143" in stop_output
    assert len(sandbox.read_events("trainer_started")) == 2


def test_run_warns_of_local_workdir_and_wait_reports_failure(run_on_pod):
    assert "deleted with the pod" in run_on_pod("run", "main", "--exit_status=1").stderr
    assert run_on_pod("wait", expected_status=1).stdout.count("exited with status 1") == 2


def test_stop_logs_and_wait_report_missing_job(run_on_pod):
    assert run_on_pod("stop").stdout.count("not running") == 2
    assert "no job has been started" in run_on_pod("logs", expected_status=1).stderr
    run_on_pod("wait", expected_status=1)


def test_run_before_setup_reports_missing_setup(sandbox):
    result = sandbox.run_script("tpu.sh", "run", "pod", "main", WORKDIR_FLAG, expected_status=2)
    assert "see setup" in result.stderr


def test_exec_runs_in_every_home_directory(sandbox):
    sandbox.run_script("tpu.sh", "exec", "pod", "touch", "a $b (c)")
    assert all((home / "a $b (c)").exists() for home in sandbox.worker_homes)


@pytest.mark.parametrize(
    "command_line", ["create pod v5p-16", "setup pod", "logs pod", "stop pod", "delete pod"]
)
def test_dry_run_executes_no_command(sandbox, command_line):
    assert (
        "gcloud compute tpus tpu-vm"
        in sandbox.run_script("tpu.sh", *command_line.split(), "--dry-run").stdout
    )
    assert not sandbox.read_events()


def test_dry_run_prints_executable_commands(sandbox, run_on_pod, metacharacter_flags):
    setup_events = sandbox.read_events()
    dry_run_output = run_on_pod("run", "main", *metacharacter_flags, "--dry-run").stdout
    assert sandbox.read_events() == setup_events
    subprocess.run(["bash", "-ec", dry_run_output], env=sandbox.environment, check=True)
    run_on_pod("wait")
    actual_flags = [args[4:] for args in sandbox.read_arguments("trainer_started")]
    assert actual_flags == [metacharacter_flags] * 2
