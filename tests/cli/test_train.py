"""The flags of the training command, and its errors."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ana_jax import main
from ana_jax.storage import Workdir


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--config.train.epoch=2", "Did you mean train.epochs"),
        ("--config.batch_size=2", "Did you mean .*train.batch_size"),
        ("config.train.epochs=2", "Write it as --config.train.epochs=2"),
        ("train.epochs=2", "Write it as --config.train.epochs=2"),
        ("--config.train.steps=2.5", "must be an integer"),
        ("--config.train.learning_rate=nan", "must be at least 0"),
        ("--config.train.learning_rate=1e99", "too large"),
        ("--config.train.precision=float16", "float32 or bfloat16"),
        ("--config.gan.noise_size=3", "no effect with model.base=vae"),
        ("--config.model.networks=resnet", "no architecture is registered as 'resnet'"),
        ("--config.sparsity.weight=1", "import the module that registers it"),
        ("--config.model.code_size=1", "2 or more"),
        ("--config.data.labels=True", "has no labels"),
        ("--config.data.source=/no/such/path", "/no/such/path"),
        ("--config=mnist_anave", "Try mnist_anavae"),
        ("--process_id=0", "must be given together"),
        ("--mode=evaluate", "cannot change in evaluation"),
    ],
)
def test_invalid_input_prints_short_error_and_writes_nothing(commands, tmp_path, flag, cause):
    with pytest.raises(SystemExit, match=f"^error: .*{cause}"):
        commands.train_model(tmp_path / "run", flag)
    assert not (tmp_path / "run").exists()


def test_default_workdir_depends_only_on_training_settings():
    def get_workdir(*flags):
        with pytest.raises(SystemExit, match="is not a workdir") as exit_info:
            main.main(["--config=configs/mnist_anavae.py", "--mode=evaluate", *flags])
        return str(exit_info.value).split()[1]

    assert get_workdir().startswith("runs/mnist_anavae-")
    assert get_workdir() == get_workdir("--config.seed=0", "--config.train.log_every", "7")
    assert get_workdir() != get_workdir("--config.seed=1")


def test_evaluate_scores_unscored_run(commands, tmp_path, capsys):
    commands.train_model(tmp_path)
    assert not (tmp_path / "scores.json").exists()
    assert list(tmp_path.glob("events.out.tfevents.*"))
    main.main(["--mode=evaluate", f"--workdir={tmp_path}", "--config.eval.rounds=1"])
    assert "subspace_nmi_chance" in capsys.readouterr().out
    assert (tmp_path / "scores.json").exists()


@pytest.mark.parametrize("command", ["main", "sweep", "embed", "encode"])
def test_help_does_not_import_jax(command):
    arguments = [sys.executable, "-X", "importtime", "-m", f"ana_jax.{command}", "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("usage:")
    assert not {"jax", "numpy"} & set(result.stderr.split())


def test_workdir_alone_resumes_and_extends(commands, tmp_path, monkeypatch):
    monkeypatch.chdir(commands.data_path.parent)
    commands.train_model(tmp_path, f"--config.data.source={commands.data_path.name}", method="vae")
    monkeypatch.chdir(tmp_path)
    main.main([f"--workdir={tmp_path}", "--config.train.epochs=2"])
    assert Workdir(tmp_path).step == 24  # 95 training images, in batches of 8.
    with pytest.raises(SystemExit, match="holds a different run: seed=1"):
        main.main([f"--workdir={tmp_path}", "--config.seed=1"])


def test_workdir_alone_reports_missing_input(tmp_path):
    with pytest.raises(SystemExit, match="Pass --config to start a run"):
        main.main([f"--workdir={tmp_path / 'new'}"])
    assert not (tmp_path / "new").exists()
    from_array = shutil.copytree(Path(__file__).parents[1] / "stored/format1", tmp_path / "array")
    with pytest.raises(SystemExit, match="images passed from Python"):
        main.main([f"--workdir={from_array}"])
    stored = json.loads((from_array / "config.json").read_text())
    stored["resolved"]["source"] = "tfds:no_such_namespace:dataset"
    (from_array / "config.json").write_text(json.dumps(stored))
    with pytest.raises(SystemExit, match="runs third-party code"):
        main.main([f"--workdir={from_array}", "--mode=evaluate"])
    (tmp_path / "sweep.json").write_text("{}")
    with pytest.raises(SystemExit, match="is a sweep"):
        main.main([f"--workdir={tmp_path}"])
