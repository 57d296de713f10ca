"""Checks the manual against the code, and runs its examples."""

import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ana_jax
from ana_jax.config import get_settings

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def test_config_page_lists_every_setting_with_its_default():
    text = (ROOT / "docs/config.md").read_text().partition("## Every setting")[2]
    rows = re.findall(r"^\| `([a-z][\w.]*)`( \*)? \| ?(.*?) ?\|", text, re.MULTILINE)
    special_values = {None: "unset", (): ""}
    assert {key: (default, not star) for key, star, default in rows} == {
        key: (special_values.get(setting.default, str(setting.default)), setting.affects_training)
        for key, setting in get_settings().items()
    }


def test_public_names_resolve_and_are_documented():
    text = (ROOT / "docs/api.md").read_text()
    for name in ana_jax.__all__:
        assert getattr(ana_jax, name).__doc__
        assert name.startswith("register_") or re.search(rf"[`.]{name}\b", text), name


def test_links_resolve():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in slugs, (page.name, target, anchor)


@pytest.fixture
def example_directory(tmp_path, monkeypatch, single_device):
    """A working directory with only the files that the manual's examples refer to."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ana_jax.report.embeddings.POINT_COUNT", 96)
    rng, directory = np.random.default_rng(0), tmp_path / "my_photos/mugs"
    directory.mkdir(parents=True)
    for name in "red_1", "blue_1", "red_1_turned", *range(17):
        Image.fromarray(rng.integers(0, 256, (20, 24, 3), np.uint8)).save(directory / f"{name}.jpg")
    shutil.make_archive("my_photos", "zip", "my_photos")
    (pairs,) = (text for _, text in read_code_blocks("docs/data.md") if "mugs" in text)
    Path("pairs.csv").write_text(pairs)
    np.savetxt("vectors.csv", rng.standard_normal((30, 5)), delimiter=",")
    np.save("images.npy", rng.integers(0, 256, (20, 8, 8, 3), np.uint8))
    return tmp_path


def read_code_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def run_command(line):
    """Runs a command on a small model, with local data in place of a download."""
    module, *flags = shlex.split(line, comments=True)[2:]
    if any(flag.startswith("--config=") for flag in flags):
        overrides = {"data.image_size": 8, "model.width": 0.05, "model.code_size": 4}
        overrides |= {"train.steps": 1, "analogy.start": 0, "eval.rounds": 0}
        overrides |= {} if "my_photos" in line else {"data.source": "images.npy"}
        flags += [f"--config.{key}={value}" for key, value in overrides.items()]
    importlib.import_module(module).main(flags)


def run_page(page, **namespace):
    """Runs a page's Python and its ana_jax commands in order, given the names that it assumes."""
    namespace |= {"ana_jax": ana_jax, "__name__": "__main__"}
    for language, text in read_code_blocks(page):
        if language == "python":
            exec(text, namespace)
        for line in text.replace("\\\n", "").splitlines() if language == "sh" else ():
            if line.startswith("python -m ana_jax."):
                run_command(line)
    return namespace


def test_readme_examples_run(example_directory):
    run_page("README.md")
    assert (example_directory / "runs/photos/report.html").exists()
    assert (example_directory / "edited.png").exists()


@pytest.mark.parametrize("page", ["getting-started", "training", "data", "api", "extending"])
def test_training_examples_run(page, example_directory, skip_reports):
    run_page(f"docs/{page}.md")
    assert list(example_directory.glob("runs/**/checkpoints/*"))


def test_score_examples_run():
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    layers = torch.nn.Linear(16, 16), torch.nn.Sigmoid(), torch.nn.Unflatten(1, (1, 4, 4))
    factors = rng.integers(0, 3, (60, 2))
    arrays = {"codes": factors + 0.0, "factors": factors, "real_images": rng.random((20, 4, 4, 1))}
    results = run_page(
        "docs/scores.md", torch=torch, decoder=torch.nn.Sequential(*layers), **arrays
    )
    assert results["scores"]["mig"] > 0.9
    assert 0 < results["result"].score < 1


def test_vmf_sne_examples_run(example_directory):
    vectors = np.loadtxt("vectors.csv", delimiter=",")
    results = run_page("docs/vmf-sne.md", vectors=vectors, new_vectors=vectors[:3])
    np.testing.assert_allclose(np.load("map/embedding.npy"), results["points"], atol=1e-3)
    assert results["new_points"].shape == (3, 3)


def test_example_config_file_loads():
    assert run_page("docs/config.md")["get_config"]().model.code_size == 16


def test_installed_package_runs_from_any_directory(example_directory):
    ignored = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__", "tests")
    shutil.copytree(ROOT, "source", ignore=ignored)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--target=site", "./source"], check=True, capture_output=True)
    for directory, installed in ("ana_jax", "site/ana_jax"), ("configs", "site/ana_jax/configs"):
        files = (path for path in Path("source", directory).rglob("*") if path.is_file())
        assert all(Path(installed, *path.parts[2:]).exists() for path in files)
    code = (
        "import ana_jax; assert 'site' in ana_jax.__path__[0]\n"
        "changes = {'train.steps': 1, 'model.width': 0.05, 'eval.rounds': 0}\n"
        "ana_jax.train('quickstart', ana_jax.read_images('my_photos', 32), 'run', changes)"
    )
    # This is the only test that runs XLA at the optimization level that users get.
    env = os.environ | {"PYTHONPATH": str(example_directory / "site"), "XLA_FLAGS": ""}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
    assert (example_directory / "run/report.html").stat().st_size > 100_000
