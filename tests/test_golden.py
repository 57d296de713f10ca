"""Workdirs written by commit 6b2107d give the same outputs, and train on to the same losses.

stored/write_golden_runs.py wrote them, with jax 0.10.2. They must never be written again. These
tests use only the commands and the stored files, so that no refactoring has to change them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ana_jax
from ana_jax import backend, main, presets

GOLDEN = Path(__file__).parent / "stored" / "golden"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _golden_copy(tmp_path, monkeypatch, skip_reports):
    monkeypatch.chdir(shutil.copytree(GOLDEN, tmp_path / "golden"))


def read_config(workdir):
    return json.loads(Path(workdir, "config.json").read_text())


def assert_run_matches(name):
    """Resuming rewrites config.json from the data as it is read today."""
    for key in "fingerprint", "decoding":
        assert read_config(name)["resolved"][key] == read_config(GOLDEN / name)["resolved"][key]
    actual_rows = map(json.loads, Path(name, "metrics.jsonl").read_text().splitlines()[-3:])
    for actual, expected in zip(actual_rows, EXPECTED["runs"][name]["metrics"], strict=True):
        assert actual.keys() == expected.keys()
        for key in expected.keys() - {"steps_per_second"}:
            assert actual[key] == pytest.approx(expected[key], rel=2e-4, abs=2e-5), key


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_outputs_match(name):
    model, expected = ana_jax.load(name), np.load(f"{name}.npz")
    np.testing.assert_allclose(model.encode(expected["images"]), expected["codes"], atol=1e-5)
    np.testing.assert_allclose(model.sample(4), expected["samples"], atol=1e-5)


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_original_command_resumes_to_same_losses(name):
    main.main([*EXPECTED["runs"][name]["flags"], f"--workdir={name}"])
    assert_run_matches(name)


@pytest.mark.parametrize("name", ["recommended", "labelled_vae"])
def test_workdir_alone_resumes_after_its_preset_changed(name, monkeypatch):
    monkeypatch.setattr(presets, "load", lambda name: pytest.fail("a preset was read"))
    moved = ["--config.data.source=labelled.npz"] if name == "labelled_vae" else []
    main.main([f"--workdir={name}", *moved])
    assert_run_matches(name)


def test_stored_precision_survives_accelerator_defaults():
    with backend.use_platform("gpu"):
        main.main([*EXPECTED["runs"]["labelled_vae"]["flags"], "--workdir=labelled_vae"])
    assert read_config("labelled_vae")["train"]["precision"] == "float32"
    assert_run_matches("labelled_vae")


@pytest.mark.parametrize(("flags", "expected"), EXPECTED["default_workdirs"])
def test_default_workdir_name_matches(flags, expected):
    with pytest.raises(SystemExit, match=f"^error: {expected} is not a workdir"):
        main.main([*flags, "--mode=evaluate"])
