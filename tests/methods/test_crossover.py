"""Crossover analogies, on images with known results."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from ana_jax import UserError, presets
from ana_jax.config import updated, validate_config
from ana_jax.methods import Batch, ModelSpec, Phase, Posterior, StepContext, get_hyperparameters
from ana_jax.methods.losses.crossover import (
    CrossoverLoss,
    compute_log_size,
    compute_mismatch,
    compute_overlap,
    compute_profile_mismatch,
    compute_profiles,
    compute_size_overlap,
)
from ana_jax.methods.losses.total_correlation import estimate_total_correlation


def render_corners(render):
    return [np.float32(render(u, v)).reshape(1, 1, -1) for u, v in ((0, 0), (1, 0), (0, 1), (1, 1))]


@pytest.mark.parametrize(
    ("render", "has_overlap", "is_additive"),
    [
        (lambda u, v: [u, v], False, True),
        (lambda u, v: [u + v, u - v], True, True),
        (lambda u, v: np.outer([u, 1 - u], [v, 1 - v]), False, False),
        (lambda u, v: [1 if u else v], False, False),
    ],
    ids=["separate pixels", "mixed", "translation", "occlusion"],
)
def test_overlap_and_mismatch_on_known_cases(render, has_overlap, is_additive):
    assert (compute_overlap(*render_corners(render)) > 0.01) == has_overlap
    assert (compute_mismatch(*render_corners(render), np.zeros(1)) < 1e-5) == is_additive


def render_squares(get_geometry):
    """Returns the four corners, given a map from two codes to a square's left, top and side."""
    images = np.zeros((2, 2, 1, 1, 24, 24), np.float32)
    for u, v in np.ndindex(2, 2):
        left, top, side = get_geometry(u, v)
        images[v, u, ..., top : top + side, left : left + side] = 1
    return images.reshape(4, 1, 1, 24, 24)


def test_profiles_are_additive_only_for_axis_aligned_codes():
    axis_aligned = render_squares(lambda u, v: (2 + 9 * u, 2 + 9 * v, 4))
    diagonal = render_squares(lambda u, v: (2 + 5 * (u + v), 7 + 5 * (u - v), 4))
    assert compute_profile_mismatch(*map(compute_profiles, axis_aligned)) < 1e-6
    assert compute_profile_mismatch(*map(compute_profiles, diagonal)) > 1


def test_size_overlap_needs_both_codes_to_change_size():
    separate = render_squares(lambda u, v: (2 + 9 * u, 2, 3 + 6 * v))
    shared = render_squares(lambda u, v: (2 + 9 * u, 2, 3 + 3 * (u + v)))
    assert compute_size_overlap(*map(compute_log_size, separate)) < 0.01
    assert compute_size_overlap(*map(compute_log_size, shared)) > 0.99


def test_log_size_ignores_inversion_and_contrast():
    image = render_squares(lambda u, v: (2, 2, 8))[0]
    for other in 1 - image, image / 2:
        np.testing.assert_allclose(compute_log_size(other), compute_log_size(image), atol=0.03)


def test_constant_generator_has_mismatch_of_one():
    assert compute_mismatch(*render_corners(lambda u, v: [0.5]), np.ones(1)) == 1


@given(st.integers(0, 2**32 - 1))
def test_measures_are_invariant_to_symmetries_of_square(seed):
    a, b, c, d = np.random.default_rng(seed).random((4, 2, 3, 5), np.float32)
    for order in (d, c, b, a), (a, c, b, d), (b, a, d, c):
        assert compute_overlap(*order) == pytest.approx(
            float(compute_overlap(a, b, c, d)), rel=1e-5
        )
        assert compute_mismatch(*order, a) == pytest.approx(
            float(compute_mismatch(a, b, c, d, a)), rel=1e-5
        )
        for measure in compute_profile_mismatch, compute_size_overlap:
            assert measure(*order) == pytest.approx(float(measure(a, b, c, d)), rel=1e-5)


@pytest.mark.parametrize(
    ("label_count", "nonlinearity", "progress", "annealing_factor"),
    [(0, 0, 0.05, 1), (0, 3, 0.225, 0.6), (3, 0.3, 1, 0.2)],
)
def test_crossover_loss_matches_formula(label_count, nonlinearity, progress, annealing_factor):
    changes = {"train.batch_size": 9, "model.code_size": 6}
    config, rng = updated(presets.load("recommended"), changes), np.random.default_rng(0)
    spec = ModelSpec(config, 8, 3, label_count)
    weights = rng.normal(0, 0.2, (2, 6 + label_count, 192))

    def generate_logits(z):
        z = np.asarray(z)
        return np.float32(z @ weights[0] + nonlinearity * np.sin(9 * z @ weights[1])).reshape(
            -1, 8, 8, 3
        )

    codes, mean, log_variance = rng.standard_normal((3, 9, 6), np.float32)
    batch = Batch(
        rng.random((9, 8, 8, 3), np.float32) / 9, np.arange(9) % 3 if label_count else None
    )
    context = StepContext(
        get_hyperparameters(config), batch, Phase(False), progress, {}, {}, {}, None
    )
    context.codes, context.posterior = codes, Posterior(mean, log_variance)
    context.reconstruction_logits = generate_logits(spec.append_labels(codes, batch.labels))
    term = CrossoverLoss(spec)
    random_inputs = term.sample_random_inputs(jax.random.key(0))
    logits = generate_logits(term.build_latents(context, random_inputs))
    loss, _ = term.compute_loss(context, random_inputs, logits)

    first, last, swap_mask = codes[[0, 4]], codes[[1, 5]], np.asarray(random_inputs["swap_mask"])
    corners = first, first + swap_mask * (last - first), last + swap_mask * (first - last), last
    a, b, c, d = (expit(generate_logits(spec.append_labels(z, np.array([0, 1])))) for z in corners)
    edges = np.linalg.norm([b - a, d - c, c - a, d - b], axis=-1)
    stabilizer = 0.02 * np.sum((batch.images[[0, 4]] - batch.images[[1, 5]]) ** 2)
    ratio = (np.sum((b - a - d + c) ** 2) + stabilizer) / (
        np.sum([(a - d) ** 2, (b - c) ** 2]) + stabilizer
    )
    gate = np.interp(ratio, [0.09, 0.12], [0, 1])
    assert label_count or gate == (nonlinearity > 0)
    images = np.moveaxis([a, b, c, d], -1, 2)
    gated = annealing_factor * 5 * estimate_total_correlation(codes, context.posterior)
    gated += 50 * compute_profile_mismatch(*map(compute_profiles, images))
    gated += 30 * compute_size_overlap(*map(compute_log_size, images))
    expected = annealing_factor * (10 * edges.prod(0).sum() / 2 + gate * gated)
    assert loss == pytest.approx(float(expected), rel=2e-3)


def test_batch_smaller_than_one_analogy_is_refused():
    with pytest.raises(UserError, match="batch_size of 4"):
        validate_config(updated(presets.load("recommended"), {"train.batch_size": 2}))
