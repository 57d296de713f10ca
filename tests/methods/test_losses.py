"""Each loss against its formula, written out with NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from ana_jax import presets
from ana_jax.config import updated
from ana_jax.methods import (
    Batch,
    Method,
    ModelSpec,
    Phase,
    Posterior,
    Schedule,
    get_hyperparameters,
)
from ana_jax.methods.bases.gan import compute_gradient_penalty, differentiate_critic
from ana_jax.methods.likelihoods import (
    compute_bernoulli_cross_entropy,
    compute_classification_loss,
    compute_code_error,
    compute_gaussian_kl,
)
from ana_jax.methods.losses.analogy import AnalogyLoss, count_anchors
from ana_jax.methods.losses.dip import compute_dip_penalty
from ana_jax.methods.losses.supervised_pair import compute_pair_loss
from ana_jax.methods.losses.total_correlation import estimate_total_correlation
from ana_jax.methods.optimizer import compute_learning_rate_scale

CODES, MEAN, LOG_VARIANCE = np.random.default_rng(0).standard_normal((3, 6, 4), np.float32)
POSTERIOR = Posterior(MEAN, LOG_VARIANCE)


def approximate_value(value):
    return pytest.approx(float(value), rel=1e-5)


def test_reconstruction_matches_bernoulli_likelihood():
    logits, images = 3 * CODES.reshape(6, 2, 2, 1), (MEAN > 0).reshape(6, 2, 2, 1)
    expected = -stats.bernoulli.logpmf(images, special.expit(logits.astype(float))).sum((1, 2, 3))
    np.testing.assert_allclose(
        compute_bernoulli_cross_entropy(logits, images), expected, 1e-5, 1e-6
    )


def test_kl_matches_numerical_integral():
    q = stats.norm(0.7, np.exp(-0.4 / 2))
    expected = integrate.quad(lambda z: q.pdf(z) * (q.logpdf(z) - stats.norm.logpdf(z)), -12, 12)[0]
    assert compute_gaussian_kl(0.7, -0.4) == approximate_value(expected)


@pytest.mark.parametrize("dip_type", [1, 2])
def test_dip_penalty_matches_reference(dip_type):
    covariance = np.cov(MEAN.T, bias=True) + (dip_type == 2) * np.diag(np.exp(LOG_VARIANCE).mean(0))
    diagonal = np.diag(covariance)
    expected = np.sum((covariance - np.diag(diagonal)) ** 2) + np.sum((diagonal - 1) ** 2)
    assert compute_dip_penalty(POSTERIOR, dip_type) == approximate_value(expected)


def test_total_correlation_matches_reference():
    densities = [stats.norm.pdf(z, MEAN, np.exp(LOG_VARIANCE / 2)) for z in CODES]
    expected = np.mean([np.log(d.prod(1).mean() / d.mean(0).prod()) for d in densities])
    assert estimate_total_correlation(CODES, POSTERIOR) == pytest.approx(expected, abs=1e-5)


def test_code_error_matches_gaussian_likelihood():
    expected = np.mean(np.sum(stats.norm.logpdf(0) - stats.norm.logpdf(CODES, MEAN), 1))
    assert compute_code_error(MEAN, CODES) == approximate_value(expected)


def test_classification_and_pair_losses_match_reference():
    rows, targets = np.arange(6), np.arange(6) % 4
    loss, accuracy = compute_classification_loss(CODES, targets)
    assert loss == approximate_value(-np.log(special.softmax(CODES, 1)[rows, targets]).mean())
    assert accuracy == approximate_value(np.mean(CODES.argmax(1) == targets))
    change = (CODES - MEAN) ** 2 / (2 * np.arange(1, 5) + 1e-3)
    pinned = change[rows, targets]
    expected = np.mean(change.sum(1) - pinned + np.exp(-pinned) / 2)
    assert compute_pair_loss(CODES, MEAN, targets, np.arange(1, 5)) == approximate_value(expected)


def test_gradient_penalty_is_per_sample_and_finite_for_constant_critic():
    def compute_penalty(scale):
        gradients, _ = differentiate_critic(lambda x: {"main": scale * jnp.sum(x**2, 1)}, MEAN)
        return compute_gradient_penalty(gradients)

    assert compute_penalty(1.0) == approximate_value(
        np.mean((np.linalg.norm(2 * MEAN, axis=1) - 1) ** 2)
    )
    assert np.isfinite(jax.grad(compute_penalty)(0.0))


@pytest.mark.parametrize(
    ("preset", "changes", "weights"),
    [
        (
            "mnist_labels_anavae",
            {"vae.beta": 3, "vae.tc_weight": 5, "vae.dip_weight": 7},
            {"reconstruction": 1, "kl": 3, "total_correlation": 5, "dip": 7},
        ),
        (
            "mnist_labels_infogan",
            {"gan.info_weight": 3},
            {"wasserstein": -1, "penalty": 0.25, "generator": 1, "encoder": 1, "info": 3},
        ),
    ],
)
def test_loss_is_weighted_sum_of_terms(preset, changes, weights):
    changes |= {"model.width": 0.05, "analogy.weight": 2, "pairs.factors": "a,b", "pairs.weight": 4}
    config = updated(presets.load(preset), changes)
    method, rng = Method(ModelSpec(config, 8, 1, 3)), np.random.default_rng(0)
    shapes = method.get_state_shapes()
    state = jax.tree.map(lambda x: rng.uniform(-0.3, 0.3, x.shape).astype(x.dtype), shapes)
    batch = Batch(
        images=rng.integers(0, 256, (32, 8, 8, 1), np.uint8),
        labels=np.arange(32) % 3,
        pairs=rng.integers(0, 256, (32, 8, 8, 2), np.uint8),
        pair_codes=np.arange(32) % 2,
    )
    step = jax.jit(
        lambda state: method.step(state, get_hyperparameters(config), batch, 0, Phase(True))[1]
    )
    metrics = step(state)
    weights |= {"label": 1, "analogy": 2, "supervised_analogy": 2, "pin": 4}
    weights |= {"pin_generated": 4} if config.model.base == "gan" else {}
    assert metrics["loss"] == approximate_value(
        sum(weight * metrics[name] for name, weight in weights.items())
    )


@pytest.mark.parametrize("per_anchor", [1, 4])
def test_pair_differs_only_in_its_code(per_anchor):
    config = updated(presets.load("mnist_anagan"), {"analogy.pairs_per_anchor": per_anchor})
    term = AnalogyLoss(ModelSpec(config, 28, 1, 10))
    random_inputs = jax.jit(term.sample_random_inputs)(jax.random.key(0))
    anchors, shifted = np.split(
        np.asarray(term.build_latents(None, random_inputs)), [64 // per_anchor]
    )
    change = shifted - anchors.repeat(per_anchor, 0)
    rows, columns = change.nonzero()
    assert rows.tolist() == list(range(64))
    assert columns.tolist() == term.shifted_codes.tolist()
    assert np.all(abs(abs(change[rows, columns]) - 1.5) <= 0.5 + 1e-6)
    assert (change > 0).sum(0)[:8].tolist() == (change < 0).sum(0)[:8].tolist() == [4] * 8


@given(st.integers(2, 128), st.integers(1, 32), st.integers(1, 32))
def test_anchors_divide_pairs_equally(codes, per_code, per_anchor):
    anchors, pairs = count_anchors(codes, per_code, per_anchor), codes * per_code
    assert pairs % anchors == 0
    assert pairs // anchors <= min(per_anchor, codes)
    assert anchors >= min(16, pairs)


def test_gan_schedule_matches_paper():
    schedule = Schedule.from_config(presets.load("mnist_anagan"), 60_000)
    assert (schedule.steps, schedule.analogy_start) == (375_000, 187_500)
    updates = [step for step in range(2600) if schedule.get_phase(step).updates_generator]
    assert updates[:25] == list(range(99, 2500, 100))
    assert set(np.diff(updates[25:])) == {3}
    assert [schedule.get_phase(step).is_analogical for step in (187_499, 187_500)] == [False, True]


def test_learning_rate_decays_to_one_tenth():
    progress = np.linspace(0, 1, 11, dtype=np.float32)
    expected = np.interp(progress, [0.7, 1], [1, 0.1])
    np.testing.assert_allclose(compute_learning_rate_scale(progress, 0.3), expected, atol=1e-6)
    assert (compute_learning_rate_scale(progress, 0.0) == 1).all()
