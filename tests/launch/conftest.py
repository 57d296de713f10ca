"""A sandbox directory in which the launchers run with a fake of every external command."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).parent
LAUNCH_DIRECTORY = TEST_DIRECTORY.parent.parent / "launch"
FAKE_COMMAND_NAMES = ("gcloud", "sbatch", "srun", "scontrol", "python", "python3")
START_TIMEOUT_SECONDS = 60


class Sandbox:
    def __init__(self, directory):
        self.directory = directory
        self.worker_homes = [directory / "workers" / f"worker {index}" for index in range(2)]
        self.keep_running_file = directory / "keep_running"  # Trainers run while it exists.
        bin_directory = directory / "bin"
        for subdirectory in (bin_directory, *self.worker_homes):
            subdirectory.mkdir(parents=True)
        dispatcher = shlex.join([sys.executable, "-IS", str(TEST_DIRECTORY / "fake_commands.py")])
        for name in FAKE_COMMAND_NAMES:
            (bin_directory / name).write_text(f'#!/bin/sh\nexec {dispatcher} "${{0##*/}}" "$@"\n')
            (bin_directory / name).chmod(0o755)
        (directory / "events.jsonl").touch()
        self.environment = {
            "PATH": f"{bin_directory}:{os.environ['PATH']}",
            "SANDBOX_DIRECTORY": str(directory),
            "HOME": str(directory),
        }

    def start_script(self, script, *args, **environment):
        return subprocess.Popen(
            [LAUNCH_DIRECTORY / script, *args],
            cwd=self.directory,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run_script(self, script, *args, expected_status=0, **environment):
        process = self.start_script(script, *args, **environment)
        stdout, stderr = process.communicate()
        assert process.returncode == expected_status, stdout + stderr
        return subprocess.CompletedProcess(args, expected_status, stdout, stderr)

    def read_events(self, name=None):
        """Returns the events that fake_commands.py recorded: all, or those with `name`."""
        lines = (self.directory / "events.jsonl").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if name in (None, event["name"])]

    def read_arguments(self, name):
        return [event["args"] for event in self.read_events(name)]

    def wait_for_trainers(self, trainer_count):
        """Waits until `trainer_count` trainers have set signal handlers, and returns their PIDs."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while len(self.read_events("trainer_started")) < trainer_count:
            assert time.monotonic() < deadline, self.read_events()
            time.sleep(0.01)
        return [event["pid"] for event in self.read_events("trainer_started")]


@pytest.fixture
def sandbox(tmp_path):
    sandbox = Sandbox(tmp_path)
    yield sandbox
    sandbox.keep_running_file.unlink(missing_ok=True)


@pytest.fixture
def metacharacter_flags():
    """Flags that a shell would split, expand or execute if they were not quoted."""
    return [
        "--config=celeba_anavae_pod",
        '--config.data.source=/data/Ann\'s  "best" photos (2024)/',
        "--config.train.betas=(0.5, 0.999)",
        "--vary=analogy.weight=0,{1,2}",
        "--config.a=$HOME ${x} $(echo no) `echo no`; echo no & * ~ ! # %s \\",
        "--config.b=größe 写真\n\tsecond line\n",
        "",
        "*",
    ]
