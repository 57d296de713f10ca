"""Tests of scripts/create_venv.sh, with fake interpreters and a fake uv that log their calls."""

import shutil
import subprocess
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parent.parent
REQUIRED_VERSION = (REPOSITORY_ROOT / ".python-version").read_text().strip()
FAKE_COMMAND_TEMPLATE = """#!/bin/sh
if [ "$1" = --version ]; then echo "Python {version}.1"; exit; fi
echo "{name} $*" >>"{log_file}"
exit {exit_status}
"""


@pytest.fixture
def create_venv(tmp_path):
    def run_script(*fake_commands, **environment):
        """Each fake command is (name, version, exit_status). Returns the result and the calls."""
        for name in "bash", "dirname", "mktemp", "rm":
            (tmp_path / name).symlink_to(shutil.which(name))
        log_file = tmp_path / "log"
        log_file.touch()
        for name, version, exit_status in fake_commands:
            script = FAKE_COMMAND_TEMPLATE.format(
                name=name, version=version, log_file=log_file, exit_status=exit_status
            )
            (tmp_path / name).write_text(script)
            (tmp_path / name).chmod(0o755)
        command = [REPOSITORY_ROOT / "scripts/create_venv.sh", "env"]
        environment["PATH"] = str(tmp_path)
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        return result, log_file.read_text().splitlines()

    return run_script


def test_prefers_installed_interpreter(create_venv):
    result, calls = create_venv(
        ("python3", "3.99", 0), (f"python{REQUIRED_VERSION}", REQUIRED_VERSION, 0), ("uv", 0, 0)
    )
    assert (result.returncode, calls) == (0, [f"python{REQUIRED_VERSION} -m venv --clear env"])


def test_uses_uv_when_version_is_missing(create_venv):
    result, (call,) = create_venv(("python3", "3.99", 0), ("uv", 0, 0))
    assert result.returncode == 0
    assert call.startswith("uv venv")
    assert call.endswith(f"--python {REQUIRED_VERSION} env")


def test_missing_interpreter_and_uv_give_one_line_error(create_venv):
    result, calls = create_venv(("python3", "3.99", 1))
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith(f"error: install Python {REQUIRED_VERSION}")
    assert "pip install" in calls[0]


def test_rejects_explicit_interpreter_of_another_version(create_venv):
    result, calls = create_venv(("python3", "3.99", 0), PYTHON="python3")
    assert result.stderr == f"error: PYTHON=python3 is not Python {REQUIRED_VERSION}\n"
    assert not calls
