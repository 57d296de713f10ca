"""A narrow model of each method learns scikit-learn's digits."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import ana_jax
from ana_jax.storage import Workdir

pytestmark = pytest.mark.usefixtures("single_device")

DIGITS = load_digits()
IMAGES = (DIGITS.images[..., None] * 255 / 16).astype(np.uint8)
VARIANCE = (IMAGES / 255).var(0).mean()


@pytest.fixture
def train_on_digits(skip_reports, tmp_path):
    np.savez(tmp_path / "digits.npz", images=IMAGES, labels=DIGITS.target)

    def train_model(preset, steps, **changes):
        changes = {key.replace("__", "."): value for key, value in changes.items()}
        narrow = {"model.width": 0.125, "model.code_size": 6, "train.learning_rate": 2e-3}
        short = {
            "data.source": str(tmp_path / "digits.npz"),
            "train.steps": steps,
            "eval.rounds": 0,
        }
        model = ana_jax.train(preset, workdir=tmp_path / "run", changes=narrow | short | changes)
        return model, Workdir(tmp_path / "run").read_metrics()[-1]

    return train_model


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("vae", {"train__precision": "bfloat16", "vae__beta": 1.5}),
        ("dipvae", {}),
        ("tcvae", {"vae__tc_weight": 1}),
        ("anavae", {"analogy__start": 0}),
    ],
)
def test_vae_learns_to_reconstruct(train_on_digits, method, changes):
    model, metrics = train_on_digits(f"mnist_{method}", 500, **changes)
    assert np.mean((model.reconstruct(IMAGES) - IMAGES / 255) ** 2) < 0.8 * VARIANCE
    assert method != "anavae" or metrics["analogy_accuracy"] > 0.6  # Chance is 1/6.


def test_labeled_anagan_generates_requested_digit(train_on_digits):
    model, metrics = train_on_digits(
        "mnist_labels_anagan", 900, analogy__start=0, model__code_size=3, gan__noise_size=2
    )
    classifier = LogisticRegression(max_iter=300).fit(IMAGES.reshape(-1, 64) / 255, DIGITS.target)
    assert classifier.score(model.sample(500).reshape(-1, 64), np.arange(500) % 10) > 0.8
    assert metrics["analogy_accuracy"] > 0.6


def test_infogan_matches_data_and_encoder_recovers_codes(train_on_digits):
    model, _ = train_on_digits("mnist_infogan", 900, gan__encoder_learning_rate=2e-3)
    samples = model.sample(1000)
    assert np.mean((samples.mean(0) - IMAGES.mean(0) / 255) ** 2) < 0.1 * VARIANCE
    assert 0.5 < samples.var(0).mean() / VARIANCE < 1.5
    codes = np.random.default_rng(0).standard_normal((200, 6))
    assert np.mean((model.encode(model.decode(codes)) - codes) ** 2) < 0.3


def test_crossover_loss_gives_each_hue_one_code(skip_reports, tmp_path):
    hues = np.random.default_rng(0).uniform(0, 4, (1000, 2))
    colors = 0.5 + 0.45 * np.cos(hues[..., None] + np.array([0, 2.1, 4.2]))
    images = colors[:, :, None].repeat(4, 1).repeat(8, 2)
    changes = {"data.image_size": 8, "model.code_size": 4, "train.steps": 500, "eval.rounds": 0}
    changes |= {"vae.tc_weight": 0, "vae.beta": 0.1, "train.learning_rate": 5e-3}
    changes |= {"vae.release": 0, "vae.profile_weight": 0, "vae.size_weight": 0}  # Overlap alone.

    def count_codes_per_hue(name, overrides):
        model = ana_jax.train("recommended", images, tmp_path / name, changes | overrides)
        assert np.mean((model.reconstruct(images) - images) ** 2) < 0.1 * images.var(0).mean()
        codes = model.encode(images)
        shuffled = [np.where(mask, codes[::-1], codes) for mask in np.eye(4, dtype=bool)]
        change = np.array([(model.decode(c) - model.decode(codes)) ** 2 for c in shuffled])
        return (change.reshape(4, 1000, 2, -1).mean((1, 3)) > 0.01).sum(0).tolist()

    assert count_codes_per_hue("with", {"vae.overlap_weight": 30}) == [1, 1]
    assert min(count_codes_per_hue("without", {"vae.overlap_weight": 0})) > 1


def test_supervised_pairs_pin_factor_to_code(skip_reports, tmp_path):
    factors = np.indices((10, 10, 6)).reshape(3, -1).T
    x, y = np.linspace(-3, 12, 8)[None, :] - factors.T[:2, :, None]
    images = np.exp(-(x[:, None, :] ** 2 + y[:, :, None] ** 2) / 40)
    images *= 0.5 + factors[:, 2, None, None] / 10
    names = ["x", "y", "brightness"]
    np.savez(tmp_path / "blobs.npz", images=images, factors=factors, factor_names=names)
    changes = {"data.source": str(tmp_path / "blobs.npz"), "train.steps": 300, "eval.rounds": 0}
    changes |= {"model.width": 0.125, "model.code_size": 3, "train.learning_rate": 2e-3}
    changes |= {"pairs.factors": ("y", "x"), "pairs.codes": (2, 1)}
    codes = ana_jax.train("mnist_vae", workdir=tmp_path / "run", changes=changes).encode(images)
    correlation = abs(np.corrcoef(factors.T, codes.T)[:2, 3:])
    assert correlation.argmax(1).tolist() == [1, 2]
    assert correlation.max(1).min() > 0.8
