"""Tests that apply to every launcher."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_shellcheck_passes():
    scripts = sorted(REPOSITORY_ROOT.glob("launch/*.sh"))
    result = subprocess.run(
        ["shellcheck", "-x", *scripts], cwd=REPOSITORY_ROOT, capture_output=True
    )
    assert result.returncode == 0, result.stdout.decode()


@given(
    st.lists(
        st.text(" \t\n'\"\\$`!&*()~#={},;a")
        | st.text(st.characters(codec="utf-8", min_codepoint=1)),
        min_size=1,
    ),
    st.sampled_from(["C", "C.UTF-8"]),
)
def test_quoted_arguments_round_trip_through_bash(arguments, locale):
    script = (
        'source launch/common.sh; LC_ALL=C bash -c "$(quote_arguments printf "%s\\0" "${@:2}")"'
    )
    command = ["env", f"LC_ALL={locale}", "bash", "-c", script, "test", "first", *arguments]
    output = subprocess.check_output(command, cwd=REPOSITORY_ROOT).decode()
    assert output.split("\0")[:-1] == arguments


@pytest.mark.parametrize("script", ["local.sh", "slurm.sh", "tpu.sh"])
def test_help_prints_header_comment(sandbox, script):
    usage = sandbox.run_script(script, "--help").stdout
    assert f"launch/{script} [--dry-run]" in usage
    assert "shellcheck" not in usage
    assert sandbox.run_script(script).stdout == usage


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("local.sh --config=x", "expected main or sweep"),
        ("local.sh --processes=0 main --config=x", "from 1 to 99"),
        ("local.sh --processes=2", "expected main or sweep"),
        ("slurm.sh --partition main main --config=x", "--name=value"),
        ("slurm.sh -N 2 main --config=x", "--name=value"),
        ("slurm.sh --gpus-per-node=a100 main --config=x", "N or TYPE:N"),
        ("slurm.sh --gpus-per-task=1 main --config=x", "one task per GPU"),
        ("slurm.sh --ntasks=8 main --config=x", "one task per GPU"),
        ("tpu.sh create", "expected COMMAND and POD"),
        ("tpu.sh delete --quiet", "expected COMMAND and POD"),
        ("tpu.sh create pod", "invalid argument count 0"),
        ("tpu.sh create pod v9-8", "TPU_RUNTIME"),
        ("tpu.sh destroy pod", "unknown command 'destroy'"),
        ("tpu.sh stop pod --zone=elsewhere", "invalid argument count 1"),
        ("tpu.sh setup pod missing.whl", "existing .whl file, got 'missing.whl'"),
        ("tpu.sh run pod --config=x", "expected main or sweep"),
    ],
)
def test_invalid_arguments_fail_before_any_command_runs(sandbox, command_line, expected_message):
    stderr = sandbox.run_script(*command_line.split(), expected_status=2).stderr
    assert expected_message in stderr
    assert stderr.count("\n") == 1
    assert not sandbox.read_events()


@pytest.mark.parametrize("script", ["local.sh", "slurm.sh"])
def test_missing_interpreter_is_reported(sandbox, script):
    result = sandbox.run_script(
        script, "main", "--config=x", expected_status=2, PYTHON="no-such-python"
    )
    assert "no-such-python was not found" in result.stderr


def test_documented_commands_pass_dry_run(sandbox):
    (sandbox.directory / "launch").symlink_to(REPOSITORY_ROOT / "launch")
    manual = (REPOSITORY_ROOT / "docs/launch.md").read_text()
    code_blocks = re.findall(r"^```sh\n(.*?)^```", manual, re.M | re.S)
    expected_substrings = "gcloud", "sbatch", "--coordinator"
    for block, expected in zip(code_blocks, expected_substrings, strict=True):
        script = re.sub(r"launch/\w+\.sh", r"\g<0> --dry-run", block)
        options = {"cwd": sandbox.directory, "env": sandbox.environment, "text": True}
        assert expected in subprocess.check_output(["bash", "-ec", script], **options)
