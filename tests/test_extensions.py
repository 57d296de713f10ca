"""A user's own loss, architecture, dataset, metric and callbacks, through the public interface."""

import csv
import json
import logging
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_digits

import ana_jax
from ana_jax import UserError, main, presets, sweep
from ana_jax.config import validate_config
from ana_jax.methods import register_base
from ana_jax.registry import LOSSES
from ana_jax.storage import Workdir
from tests.random_models import Autoencoder

EXAMPLES = Path(__file__).parent.parent / "examples"
DIGITS = load_digits().images[..., None].astype(np.float32) / 16
SMALL = {"model.networks": "dcgan", "model.width": 0.05, "model.code_size": 4}
SMALL |= {"train.steps": 4, "eval.rounds": 0}

STUDY = """
import custom_architecture, custom_dataset, custom_loss, custom_metric
from ana_jax import config, presets

def get_config():
    changes = {"data.source": "Discs", "discs.count": 200, "data.image_size": 8}
    changes |= {"model.networks": "mlp", "mlp.hidden_size": 32, "model.code_size": 3}
    changes |= {"sparsity.weight": 1.0, "vae.beta": 0.01, "train.learning_rate": 0.01}
    changes |= {"train.steps": 60, "train.log_every": 10, "eval.rounds": 1}
    return config.updated(presets.load("scenes_vae"), changes)
"""
LOAD_IN_NEW_PROCESS = """
import sys, numpy as np, ana_jax
from ana_jax import main
for open_workdir in ana_jax.load, lambda workdir: main.main([f"--workdir={workdir}"]):
    try:
        open_workdir(sys.argv[1])
    except (ana_jax.UserError, SystemExit) as error:
        print(error)
assert not any(name.startswith(("custom_", "study")) for name in sys.modules)
import custom_architecture
model = ana_jax.load(sys.argv[1])
assert model.config.sparsity.weight == 30
np.save("codes.npy", model.encode(np.load("images.npy")))
"""


@pytest.fixture(autouse=True)
def _user_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "project"))
    yield
    for path in EXAMPLES.glob("*.py"):
        sys.modules.pop(path.stem, None)


def train_on_digits(preset="mnist_vae", changes=None, **options):
    return ana_jax.train(preset, DIGITS, "run", SMALL | (changes or {}), **options)


def test_custom_components_sweep_resume_and_load_in_new_process(commands):
    Path("study.py").write_text(STUDY)
    sweep.main(["--config=study.py", "--workdir=sweep", "--vary=sparsity.weight=0.01,30"])
    with open("sweep/results.csv", encoding="utf-8") as file:
        weak, strong = csv.DictReader(file)
    assert 0 <= float(weak["code_correlation"]) <= 1
    assert float(weak["mig"]) >= 0  # The dataset's factors were used.
    member = f"sweep/{strong['member']}"
    first, second = (Workdir(f"sweep/{row['member']}").read_metrics()[-1] for row in (weak, strong))
    assert second["sparsity"] < first["sparsity"] / 3
    expected_loss = second["reconstruction"] + 0.01 * second["kl"] + 30 * second["sparsity"]
    assert second["loss"] == pytest.approx(expected_loss, rel=1e-4)

    flags = ["--config=study.py", "--config.sparsity.weight=30", "--config.eval.rounds=0"]
    for workdir, step_counts in ("resumed", (20, 60)), ("uninterrupted", (60,)):
        for count in step_counts:
            main.main([*flags, f"--workdir={workdir}", f"--config.train.steps={count}"])
    commands.assert_runs_equal("resumed", "uninterrupted")
    main.main([*flags, f"--workdir={member}", "--config.train.steps=70"])
    for key, value in ("sparsity.weight", 2.0), ("mlp.dropout_rate", 0.5), ("discs.count", 100):
        with pytest.raises(SystemExit, match=f"{key}={value} differs from the stored value"):
            main.main([*flags, f"--workdir={member}", f"--config.{key}={value}"])

    model = ana_jax.load(member)
    assert model.step == 70
    assert model.variables["encoder"]["batch_stats"]["BatchNorm_0"]["mean"].any()
    np.save("images.npy", images := model.sample(5))
    output = subprocess.check_output([sys.executable, "-c", LOAD_IN_NEW_PROCESS, member], text=True)
    assert output.count("no architecture is registered as 'mlp'") == 2
    np.testing.assert_allclose(np.load("codes.npy"), model.encode(images), atol=1e-5)
    assert "custom_loss" not in Path(member, "config.json").read_text()


def test_metric_settings_trigger_rescoring_and_scores_outlive_registration(commands):
    @ana_jax.register_metric("constant", defaults={"value": 1.0})
    def get_constants(analysis, value):
        return {"value": np.float32(value), "codes": analysis.model.code_size}

    def read_scores():
        return ana_jax.analysis.flatten_scores(Workdir("run").read_scores())

    for value in 2, 3:
        commands.train_model("run", "--config.eval.rounds=1", f"--config.constant.value={value}")
        assert (read_scores()["constant/value"], read_scores()["constant/codes"]) == (value, 4)
    assert "constant" not in json.loads(Path("run/config.json").read_text())
    ana_jax.registry.METRICS.unregister("constant")
    main.main(["--mode=evaluate", "--workdir=run"])
    assert read_scores()["constant/value"] == 3


def test_loss_with_own_network_is_needed_to_resume_but_not_to_load(skip_reports, single_device):
    class ProbeLoss(ana_jax.Term):
        def get_head_sizes(self):
            return {"brightness": 1}

        def build_networks(self):
            return {"probe": ana_jax.Network(nn.Dense(1), (self.spec.code_size,))}

        def compute_loss(self, context, random_inputs, logits):
            error = (
                context.apply_network("probe", context.codes) - context.real_outputs["brightness"]
            )
            return jnp.mean(error**2), {}

    ana_jax.register_loss("probe")(ProbeLoss)
    expected = train_on_digits()
    assert expected.variables["probe"]["params"]["bias"].any()
    LOSSES.unregister("probe")
    actual = ana_jax.load("run")
    np.testing.assert_array_equal(actual.reconstruct(DIGITS[:5]), expected.reconstruct(DIGITS[:5]))
    with pytest.raises(UserError, match="no loss is registered as 'probe'"):
        train_on_digits(changes={"train.steps": 8})


def test_later_registration_does_not_change_stored_run(commands):
    commands.train_model("run")
    ana_jax.register_loss("always_on", {"scale": 1.0})(ana_jax.Term)
    assert "always_on" not in ana_jax.load("run").config
    with pytest.raises(SystemExit, match=r"losses \['always_on'\] differ from the stored \[\]"):
        commands.train_model("run", steps=20)


def test_gan_learns_with_batch_norm_and_dropout_and_exports(skip_reports, single_device):
    runpy.run_path("custom_architecture.py")
    changes = {"model.networks": "mlp", "mlp.hidden_size": 64, "gan.noise_size": 2}
    changes |= {"analogy.start": 0, "train.learning_rate": 1e-3, "train.steps": 600}
    model = train_on_digits("mnist_anagan", changes)
    assert np.mean((model.sample(500).mean(0) - DIGITS.mean(0)) ** 2) < 0.1 * DIGITS.var(0).mean()
    assert Workdir("run").read_metrics()[-1]["analogy_accuracy"] > 0.5  # Chance is 1/4.
    encoder = jax.export.deserialize((model.export("export") / "encoder.jaxexport").read_bytes())
    np.testing.assert_allclose(encoder.call(DIGITS[:3]), model.encode(DIGITS[:3]), atol=1e-4)


def test_dropout_masks_differ_between_steps_and_calls(skip_reports, single_device):
    class Dropout(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.Dropout(0.5, deterministic=not train)(x)

    @ana_jax.register_loss("masks")
    class MaskLoss(ana_jax.Term):
        def build_networks(self):
            return {"dropout": ana_jax.Network(Dropout(), (1000,))}

        def compute_loss(self, context, random_inputs, logits):
            inputs = jnp.arange(1000.0)[None]
            return 0.0, {name: context.apply_network("dropout", inputs).sum() for name in "ab"}

    sums = []
    callbacks = [lambda step, metrics: sums.extend([metrics["a"], metrics["b"]])]
    train_on_digits(changes={"train.log_every": 1}, callbacks=callbacks)
    assert len(set(sums)) == 8


def test_third_base_needs_one_class(skip_reports, single_device):
    register_base("autoencoder")(Autoencoder)
    changes = {"model.base": "autoencoder", "train.learning_rate": 5e-3, "eval.rounds": 1}
    train_on_digits(changes=changes | {"model.width": 0.25, "train.steps": 300})
    scores = Workdir("run").read_scores()
    assert "errors" not in scores
    held_out = scores["held_out"]
    assert held_out["reconstruction_error"] < 0.8 * held_out["reconstruction_error_chance"]


class Reshape(nn.Module):
    shape: list[int]  # A list makes the module unhashable.

    @nn.compact
    def __call__(self, x):
        return nn.Dense(np.prod(self.shape))(x.reshape(len(x), -1)).reshape(-1, *self.shape)


@pytest.mark.parametrize(
    ("image_shape", "extra_outputs", "cause"),
    [
        ([8, 8], 0, r"generator of the architecture 'wrong' .* \(32, 8, 8, 1\), .* \(32, 8, 8\)"),
        ([8, 8, 1], 1, r"encoder of the architecture 'wrong' .* \(32, 8\), but returned \(32, 9\)"),
    ],
)
def test_wrong_output_shape_is_refused_before_writing(image_shape, extra_outputs, cause):
    @ana_jax.register_architecture("wrong")
    class WrongArchitecture(ana_jax.Architecture):
        def build_generator(self):
            return Reshape(image_shape)

        def build_encoder(self, output_size):
            return Reshape([output_size + extra_outputs])

    with pytest.raises(UserError, match=cause):
        train_on_digits(changes={"model.networks": "wrong"})
    assert not Path("run").exists()


def test_checkpoint_of_changed_network_is_refused(skip_reports, single_device):
    layer_sizes = [3]

    @ana_jax.register_architecture("changing")
    class ChangingArchitecture(ana_jax.Architecture):
        def build_generator(self):
            return Reshape([8, 8, 1])

        def build_encoder(self, output_size):
            layers = [Reshape([size]) for size in (*layer_sizes, output_size)]
            return SequentialWithoutFlags(layers)

    expected = train_on_digits(changes={"model.networks": "changing"})
    assert expected.encode(DIGITS[:2]).shape == (2, 4)
    for layer_sizes[:] in [5], [3, 8]:
        with pytest.raises(UserError, match=r"(?i)a registered network has changed"):
            ana_jax.load("run")


class SequentialWithoutFlags(nn.Module):
    layers: list[nn.Module]

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


@pytest.mark.parametrize(
    ("compute_result", "error", "cause"),
    [
        (lambda term, context: (context.codes, {}), UserError, r"'wrong' .* has shape \(32, 4\)"),
        (lambda term, context: context.codes.sum(), UserError, "'wrong' must return .loss, dict"),
        (lambda term, context: (0.0, {"kl": 0.0}), UserError, "'wrong' has a metric named 'kl'"),
        (lambda term, context: term.spec.config.wrong.weight, AttributeError, "weight"),
    ],
)
def test_invalid_loss_is_refused_before_writing(compute_result, error, cause):
    @ana_jax.register_loss("wrong", {"weight": 1.0})
    class WrongLoss(ana_jax.Term):
        def compute_loss(self, context, random_inputs, logits):
            return compute_result(self, context)

    with pytest.raises(error, match=cause):
        train_on_digits()
    assert not Path("run").exists()


def test_callback_receives_rows_and_its_exception_keeps_progress(
    commands, single_device, capfd, caplog
):
    rows = []

    def stop_at_step_4(step, metrics):
        rows.append({"step": step, **metrics})
        if step == 4:
            raise StopIteration

    changes = {"train.steps": 20, "train.log_every": 2}
    with pytest.raises(StopIteration):
        train_on_digits(changes=changes, callbacks=[stop_at_step_4])
    assert rows == Workdir("run").read_metrics()[:2]
    assert 4 <= Workdir("run").step < 20
    assert capfd.readouterr() == ("", "")
    with caplog.at_level(logging.INFO, "ana_jax"):
        resumed = train_on_digits(changes=changes)
    assert "run resumes at step" in caplog.text
    uninterrupted = ana_jax.train("mnist_vae", DIGITS, "uninterrupted", SMALL | changes)
    chex.assert_trees_all_equal(resumed.variables, uninterrupted.variables)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("custom_*.py")), ids=lambda path: path.stem)
def test_example_config_is_valid(path):
    config = presets.load(path.name)
    validate_config(config)
    assert config.train.steps == 1000


def test_example_scripts_learn(skip_reports, single_device, capsys):
    runpy.run_path("train_on_arrays.py", run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9
    runpy.run_path("callbacks.py", run_name="__main__")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(losses) == 5
    assert losses[-1] < losses[0]
