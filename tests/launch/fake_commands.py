"""Fakes of gcloud, the Slurm commands, uv and Python: `fake_commands.py NAME ARGUMENTS...`.

Each call is recorded as an event in $SANDBOX_DIRECTORY/events.jsonl. The fake trainer also records
"trainer_started" and "checkpoint_saved". No fake opens a network connection.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

SANDBOX_DIRECTORY = Path(os.environ["SANDBOX_DIRECTORY"])
JOB_STATE_FILE = SANDBOX_DIRECTORY / "job_state"
TRAINER_TIMEOUT_SECONDS = 60


def record_event(name, args):
    environment = {key: os.environ.get(key) for key in ("HOME", "JAX_LOCAL_DEVICE_IDS")}
    event = {"name": name, "args": args, "pid": os.getpid(), "cwd": os.getcwd(), **environment}
    with (SANDBOX_DIRECTORY / "events.jsonl").open("a") as file:
        file.write(json.dumps(event) + "\n")


def parse_arguments(args):
    """Returns the last value of each --name=value option, and the positional arguments."""
    options = dict(arg[2:].partition("=")[::2] for arg in args if arg.startswith("--"))
    return options, [arg for arg in args if not arg.startswith("--")]


def parse_leading_options(args):
    """Returns the options that precede a command, and that command with its arguments."""
    command_index = next(index for index, arg in enumerate(args) if not arg.startswith("--"))
    return parse_arguments(args[:command_index])[0], args[command_index:]


def install_fake_command(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(SANDBOX_DIRECTORY / "bin" / "python", path)  # It dispatches on its file name.


def run_gcloud(args):
    options, (_, _, _, subcommand, *operands) = parse_arguments(args)
    worker_homes = sorted((SANDBOX_DIRECTORY / "workers").iterdir())
    if options.get("worker", "0") != "all":
        worker_homes = [worker_homes[int(options.get("worker", "0"))]]
    if subcommand == "scp":
        for home in worker_homes:
            for source in operands[:-1]:
                shutil.copy(source, home / operands[-1].partition(":")[2])
    if subcommand != "ssh":
        return 0
    environment = {key: os.environ[key] for key in ("PATH", "SANDBOX_DIRECTORY")}
    sessions = [
        subprocess.Popen(
            ["bash", "-c", options["command"]],
            cwd=home,
            env=environment | {"HOME": str(home)},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        for home in worker_homes
    ]
    for session in sessions:
        session.wait()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(session.pid, signal.SIGHUP)  # Simulates the SSH disconnect.
    return max(session.returncode for session in sessions)


def run_uv(args):
    if args[0] == "venv":
        install_fake_command(Path(args[-1]) / "bin" / "python")
        return 0
    return int(not Path(args[-1].rpartition("[")[0]).is_file())


def run_python(args):
    if args[0] == "-c":
        exec(args[1])
    elif args[:3] == ["-m", "pip", "wheel"]:
        wheel_directory = parse_arguments(args)[0]["wheel-dir"]
        Path(wheel_directory, "ana_jax-1.0-py3-none-any.whl").write_text("built")
    elif args[:3] == ["-m", "pip", "install"]:
        install_fake_command(Path(args[args.index("--target") + 1]) / "bin" / "uv")
    else:
        return run_trainer(args)
    return 0


def run_trainer(args):
    """Runs while the keep_running file exists. On a signal, simulates a slow checkpoint and exits.

    Without a signal, returns --exit_status: in every process, or only in --failing_process_id.
    """
    received_signals = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda number, _: received_signals.append(number))
    os.write(1, f"training in {Path.cwd().name}\n".encode())
    record_event("trainer_started", args)
    deadline = time.monotonic() + TRAINER_TIMEOUT_SECONDS
    keep_running_file = SANDBOX_DIRECTORY / "keep_running"
    while keep_running_file.exists() and not received_signals and time.monotonic() < deadline:
        time.sleep(0.01)
    options = parse_arguments(args)[0]
    process_id = options.get("process_id", "0")
    if received_signals:
        time.sleep(0.1 * (1 + int(process_id)))
        record_event("checkpoint_saved", received_signals)
        return 128 + received_signals[0]
    if options.get("failing_process_id", process_id) == process_id:
        return int(options.get("exit_status", 0))
    return 0


def run_sbatch(args):
    """Runs a spooled copy of the batch script immediately, and again after each requeue."""
    options, (script, *script_args) = parse_leading_options(args)
    spooled_script = shutil.copy(script, SANDBOX_DIRECTORY / "slurm_script")
    environment = os.environ | {
        "SLURM_JOB_ID": "77",
        "SLURM_NTASKS": str(int(options["nodes"]) * int(options["ntasks-per-node"])),
        "SLURM_CPUS_PER_TASK": options["cpus-per-task"],
    }
    for restart_count in range(1, 10):
        JOB_STATE_FILE.write_text("RUNNING")
        with subprocess.Popen([spooled_script, *script_args], env=environment) as batch_process:
            (SANDBOX_DIRECTORY / "batch_pid").write_text(str(batch_process.pid))
        if JOB_STATE_FILE.read_text() != "PENDING" or "requeue" not in options:
            break
        environment["SLURM_RESTART_COUNT"] = str(restart_count)
    return batch_process.returncode


def run_srun(args):
    _, command = parse_leading_options(args)
    tasks = [subprocess.Popen(command) for _ in range(int(os.environ["SLURM_NTASKS"]))]
    return max([task.wait() for task in tasks])


def run_scontrol(args):
    if args[0] == "requeue":
        JOB_STATE_FILE.write_text("PENDING")
    else:
        print(f"JobId=77 JobName=ana_jax\n   JobState={JOB_STATE_FILE.read_text()} Reason=None")
    return 0


COMMAND_HANDLERS = {
    "gcloud": run_gcloud,
    "python": run_python,
    "python3": run_python,
    "sbatch": run_sbatch,
    "scontrol": run_scontrol,
    "srun": run_srun,
    "uv": run_uv,
}

if __name__ == "__main__":
    command_name, *arguments = sys.argv[1:]
    record_event(command_name, arguments)
    sys.exit(COMMAND_HANDLERS[command_name](arguments))
