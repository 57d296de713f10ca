"""A workdir of each released format version, kept in stored/, must load and resume."""

import shutil
from pathlib import Path

import numpy as np

import ana_jax

STORED = Path(__file__).parent / "stored"


def test_format_1_loads_and_resumes(tmp_path, skip_reports):
    images = np.random.RandomState(0).randint(0, 256, (20, 8, 8, 1), np.uint8)
    workdir = shutil.copytree(STORED / "format1", tmp_path / "run")
    model, expected = ana_jax.load(workdir), np.load(STORED / "format1_outputs.npz")
    np.testing.assert_allclose(model.encode(images), expected["codes"], atol=1e-5)
    np.testing.assert_allclose(model.decode(3 * np.eye(2)), expected["images"], atol=1e-5)
    assert ana_jax.train(model.config, images, workdir, {"train.steps": 7}).step == 7
