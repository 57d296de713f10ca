"""The manual's benchmark commands, at sizes that take seconds. Only their output format matters."""

import contextlib
import importlib
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import ana_jax
from ana_jax import presets
from ana_jax.config import updated
from ana_jax.data import load_dataset
from ana_jax.data.synthetic import WORLDS
from benchmarks import __main__ as benchmarks
from benchmarks import commands, measurement

ROOT = Path(__file__).parent.parent
DOCUMENTED_COMMANDS = sorted(
    {
        command.strip()
        for page in ROOT.glob("docs/*.md")
        for command in re.findall(r"python -m benchmarks ([^`#\n]+)", page.read_text())
        if command.split()[0] not in benchmarks.ACCELERATOR_SUITES  # These have their own tests.
    }
)
DATA_FILE = "factors.npz"
SMALL_OVERRIDES = {
    "data.image_size": 8,
    "model.width": 0.05,
    "model.code_size": 6,
    "eval.rounds": 0,
}
# Replacements for the placeholders and the large datasets in the manual's commands.
SUBSTITUTIONS = {
    "DIR": "run",
    "TABLE": "table.csv",
    "[NAME[=SOURCE] ...]": f"cub={DATA_FILE}",
    "flowers102": DATA_FILE,
    "--examples mnist": f"--examples {DATA_FILE}",
}
STUDY_FLAGS = f"--datasets {DATA_FILE} --only recommended --steps 2"


class SuiteCase(NamedTuple):
    extra_flags: str
    constants: dict[str, object]  # New values for the constants of the suite's module.
    expected_pattern: str


SUITE_CASES = {
    "commands": SuiteCase("", {}, r"peak 0\.\d\d GB"),
    "disentanglement": SuiteCase(
        f"{STUDY_FLAGS} --seeds 1", {}, r"\| recommended \| 1 \| 0\.\d\d \("
    ),
    "factor_metrics": SuiteCase(
        "--points 200 --codes blurred", {}, r"scenes, blurred \| 0\.\d+ \|"
    ),
    "interfaces": SuiteCase(
        "--images 360", {"_IMAGE_SIZE": 8, "_IMAGES_PER_STEP": 36}, r"transform` \| \d"
    ),
    "morphometry": SuiteCase(
        f"--mnist {DATA_FILE} --seeds 1 --set train.steps=2", {}, r"\| 15 \| 0\.\d\d \|"
    ),
    "pinning": SuiteCase("--only pinned --seeds 0 --steps 2", {}, r"pinned \| 0 \| \d of 6"),
    "reading": SuiteCase(
        "--repeats 1 --images 10", {"COUNTS_BY_RESOLUTION": {(200, 150): 3}}, r"\| 100 \| 1 \| \d"
    ),
    "report": SuiteCase("--images=20", {}, r"sweep: report [\d.]+ s and [\d.]+ MB"),
    "selection": SuiteCase(f"{STUDY_FLAGS} --seeds 5", {}, r"Pooled \| 5 \| 0\.\d\d to"),
    "subspace": SuiteCase(
        "--cases small --repeats 1 --fits 2",
        {"_CASES": {"small": ((8, 8, 3), 2)}, "_EXAMPLE_CODE_SIZE": 4},
        r"8x8x3 \| 2 \| [\d.]+ s \| [\d.]+ s|rotation \| 4 \| 0\.\d\d",
    ),
    "table1": SuiteCase(
        "--only vae --set train.steps=2 eval.rounds=1", {}, r"vae \| 0.555 \| 0\.\d+ \|"
    ),
    "training": SuiteCase(
        "--windows 1 --only tuned plain default",
        {"WINDOW_STEPS": {"mnist_anavae": (2, 2)}},
        r"ana_jax default \| [\d.]+ \| [\d.]+x",
    ),
    "vmf_sne": SuiteCase(
        "--mnist digits.npz --rows 200 --seeds 1 --methods ana_jax",
        {},
        r"MNIST \| 200 \| ana_jax \| \d",
    ),
    "vmf_table": SuiteCase(
        "--seeds 1", {"POINT_COUNT": 200, "CASES": [(4, 40)]}, r"vMF kernel \| (9\d|100)\."
    ),
}


def call_in_process(function, *args, tune_allocator=True):
    return function(*args)


def run_command_in_process(name, *flags):
    """Replaces `time_command`, and returns a fixed duration."""
    with contextlib.suppress(SystemExit) if "--help" in flags else contextlib.nullcontext():
        importlib.import_module(f"ana_jax.{name}").main(flags)
    return 1.0


@pytest.fixture
def small_inputs(tmp_path, monkeypatch, skip_reports, single_device):
    """Changes to a directory of small data files, and reduces the size of every preset."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    rng, scenes = np.random.default_rng(0), WORLDS["scenes"]
    factors = rng.integers(scenes.factor_sizes, size=(600, 6))
    images, labels = rng.integers(0, 256, (600, 8, 8, 3), np.uint8), factors[:, 0]
    np.savez(DATA_FILE, images=images, factors=factors, factor_names=scenes.factor_names)
    np.savez("digits.npz", images=images, labels=labels)
    np.savez("clinc.npz", x=rng.standard_normal((200, 50)), fine_labels=labels[:200])
    attributes = rng.random((len(load_dataset(DATA_FILE).held_out), 2))
    np.savetxt("table.csv", attributes, delimiter=",", header="slant,thickness", comments="")

    def add_overrides(get_config):
        overrides = SMALL_OVERRIDES | {"data.source": DATA_FILE}
        return lambda *names: updated(get_config(*names), overrides)

    monkeypatch.setattr(presets, "load", add_overrides(presets.load))
    monkeypatch.setattr(presets, "build_preset", add_overrides(presets.build_preset))


def shrink_commands_suite(monkeypatch):
    """Starts one subprocess per preset for `measure_until_first_log`, and none for the rest."""
    measure_run, write_source = commands.measure_until_first_log, commands.write_random_source
    small_flags = [f"--config.{key}={value}" for key, value in SMALL_OVERRIDES.items()]
    small_flags.append("--config.train.log_every=1")
    results = {}

    def measure_once_per_preset(directory, config_flag, *flags):
        if config_flag not in results:
            results[config_flag] = measure_run(directory, config_flag, *flags, *small_flags)
        return results[config_flag]

    def write_small_source(directory, image_count, *image_shape):
        return write_source(directory, 100, *image_shape)

    def run_short_command(name, *flags):
        return run_command_in_process(name, *flags, "--config.train.steps=2")

    monkeypatch.setattr(commands, "measure_until_first_log", measure_once_per_preset)
    monkeypatch.setattr(commands, "write_random_source", write_small_source)
    monkeypatch.setattr(commands, "time_command", run_short_command)


@pytest.mark.filterwarnings("ignore:Orthogonal matching pursuit ended prematurely")
@pytest.mark.parametrize("command", DOCUMENTED_COMMANDS)
def test_documented_command_prints_results(command, small_inputs, monkeypatch, capsys):
    for placeholder, replacement in SUBSTITUTIONS.items():
        command = command.replace(placeholder, replacement)
    suite = command.split()[0]
    case = SUITE_CASES[suite]
    if suite == "training":
        pytest.importorskip("torch")
    module = importlib.import_module(f"benchmarks.{suite}")
    for name, value in case.constants.items():
        monkeypatch.setattr(module, name, value)
    if suite in ("commands", "interfaces", "training", "vmf_sne"):
        monkeypatch.setattr(module, "run_in_subprocess", call_in_process)
    if suite == "interfaces":
        monkeypatch.setattr(module, "time_command", run_command_in_process)
    if suite == "commands":
        shrink_commands_suite(monkeypatch)
    if suite == "report":
        monkeypatch.setattr("ana_jax.report.embeddings.POINT_COUNT", 40)
        monkeypatch.setattr("jax.clear_caches", lambda: None)
        ana_jax.train("recommended", workdir="run", changes={"train.steps": 2})
    monkeypatch.setattr(sys, "argv", ["benchmarks", *shlex.split(f"{command} {case.extra_flags}")])
    benchmarks.main()
    assert re.search(case.expected_pattern, capsys.readouterr().out)


def test_manual_documents_every_suite():
    actual = {command.split()[0] for command in DOCUMENTED_COMMANDS}
    assert actual == {*benchmarks.DEFAULT_SUITES, *benchmarks.STUDY_SUITES}
    page = (ROOT / "CONTRIBUTING.md").read_text()
    assert all(f"python -m benchmarks {name}" in page for name in benchmarks.ACCELERATOR_SUITES)


def test_time_command_raises_on_failure():
    with pytest.raises(SystemExit, match="neither a file nor a preset"):
        measurement.time_command("main", "--config=missing")
