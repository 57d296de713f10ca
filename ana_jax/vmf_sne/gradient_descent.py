"""Gradient descent on the sphere: of a whole embedding, and of new points in a fixed one."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from sklearn.utils import gen_batches

from ana_jax.vmf_sne import gradients
from ana_jax.vmf_sne.gradients import Affinities, ChunkedAffinities, project_to_tangent
from ana_jax.vmf_sne.kernels import Kernel, compute_spectra
from ana_jax.vmf_sne.spherical_harmonics import (
    HarmonicBasis,
    SplineField,
    build_harmonic_basis,
    compute_kernel_field,
)

_MOMENTUM = 0.8
# R = 3. The kernel is then wide enough for clusters to pass through each other as they form.
_MAX_INITIAL_SCALE = 9.0
_TRANSFORM_STEPS, _TRANSFORM_BATCH_SIZE = 100, 1024


class DescentState(NamedTuple):
    """The embedding and the optimizer's state."""

    y: Array  # (n, 3) unit vectors
    velocity: Array  # (n, 3)
    gain: Array  # (n, 1). A gain per coordinate would depend on the choice of axes.


class StepParameters(NamedTuple):
    """The scalars that vary by step. In a schedule, each field has shape (steps,)."""

    scale: np.ndarray
    exaggeration: np.ndarray
    learning_rate: np.ndarray
    centering: np.ndarray  # 1 to subtract the embedding's mean, otherwise 0.


def build_schedule(
    scale: float, step_count: int, exaggeration: float, learning_rate: float
) -> StepParameters:
    """Builds the parameters of all `step_count` steps.

    In the first quarter, the attraction is multiplied by `exaggeration`, and `learning_rate` is
    divided by it. Those steps also center the embedding, which would otherwise contract until
    float32 could not resolve it. From 1/4 to 5/8 of the steps, the kernel's scale grows
    geometrically from min(`scale`, 9) to `scale`.
    """
    initial_scale = min(scale, _MAX_INITIAL_SCALE)
    is_early = np.arange(step_count) < step_count // 4
    progress = np.interp(np.arange(1, step_count + 1) / step_count, (1 / 4, 5 / 8), (0, 1))
    scales = initial_scale * (scale / initial_scale) ** progress
    exaggerations = np.where(is_early, exaggeration, 1)
    fields = scales, exaggerations, learning_rate / exaggerations, is_early
    return StepParameters(*(field.astype(np.float32) for field in fields))


def initialize_state(y: np.ndarray | Array) -> DescentState:
    """Returns the state at the (n, 3) unit vectors `y`, with zero velocity and unit gain."""
    fields = y, np.zeros(y.shape, y.dtype), np.ones((len(y), 1), y.dtype)
    return DescentState(*jax.device_put(fields))


def _apply_gradient(
    state: DescentState, gradient: Array, scale: Array, learning_rate: Array, centering: Array
) -> DescentState:
    """Takes a tangent step with t-SNE's momentum and adaptive gains, then renormalizes `y`."""
    y, velocity, gain = state
    gradient = project_to_tangent(y, gradient)
    is_descending = jnp.sum(gradient * velocity, axis=1, keepdims=True) < 0
    gain = jnp.maximum(jnp.where(is_descending, gain + 0.2, gain * 0.8), 0.01)
    velocity = _MOMENTUM * project_to_tangent(y, velocity) - learning_rate * gain * gradient
    max_step = jnp.minimum(5 * lax.rsqrt(scale), 0.5)  # Five kernel widths, or half a radian.
    velocity *= max_step / jnp.maximum(_compute_row_norms(velocity), max_step)
    y += velocity
    y -= centering * y.mean(axis=0, keepdims=True)
    y = jnp.where(_compute_row_norms(y) > 1e-6, y / _compute_row_norms(y), state.y)
    return DescentState(y, velocity, gain)


def _compute_row_norms(vectors: Array) -> Array:
    return jnp.linalg.norm(vectors, axis=1, keepdims=True)


@functools.partial(jax.jit, static_argnums=0)
def run_step(
    kernel: Kernel,
    state: DescentState,
    affinities: Affinities,
    parameters: StepParameters,
    basis: HarmonicBasis | None,
    spectrum: Array | None,
) -> tuple[DescentState, Array]:
    """Runs one step of gradient descent on KL(P || Q).

    Args:
        kernel: Defines Q.
        state: The current state.
        affinities: P.
        parameters: This step's scalars.
        basis: The basis for the repulsion, or None to sum over all pairs.
        spectrum: The kernel's eigenvalues at `parameters.scale`, or None without `basis`.

    Returns:
        The next state, and the normalizer Z of `state`.
    """
    chex.assert_shape([state.y, state.velocity], (len(state.y), 3))
    chex.assert_shape(state.gain, (len(state.y), 1))
    chex.assert_rank(list(parameters), 0)
    scale, exaggeration, learning_rate, centering = map(jnp.asarray, parameters)
    repulsion, normalizer = gradients.compute_repulsion(kernel, scale, state.y, basis, spectrum)
    gradient = exaggeration * affinities.compute_attraction(kernel, scale, state.y) - repulsion
    return _apply_gradient(state, gradient, scale, learning_rate, centering), normalizer


@functools.partial(jax.jit, static_argnums=0)
def _compute_kl_divergence(
    kernel: Kernel, scale: Array, y: Array, affinities: Affinities, normalizer: Array
) -> Array:
    return affinities.compute_unnormalized_kl(kernel, scale, y) + jnp.log(normalizer)


def optimize_embedding(
    kernel: Kernel,
    y: np.ndarray,
    affinities: Affinities,
    schedule: StepParameters,
    step_callback: Callable[[], object],
) -> tuple[np.ndarray, float]:
    """Minimizes KL(P || Q) over the embedding.

    Args:
        kernel: Defines Q.
        y: The initial embedding, as (n, 3) unit vectors.
        affinities: P. The repulsion is exact if it is dense, and interpolated if it is chunked.
        schedule: The result of `build_schedule`.
        step_callback: Called after each step.

    Returns:
        The final (n, 3) embedding, and its KL divergence.
    """
    state = initialize_state(y)
    # A wide kernel needs only a coarse grid. There are two grids, as each costs a compilation.
    is_wide = schedule.scale <= schedule.scale[-1] / 6
    for steps in filter(len, (np.flatnonzero(is_wide), np.flatnonzero(~is_wide))):
        basis, spectra = None, [None] * len(steps)
        if isinstance(affinities, ChunkedAffinities):
            basis, spectra = _build_basis_and_spectra(kernel, schedule.scale[steps])
        for step, spectrum in zip(steps, spectra, strict=True):
            parameters = StepParameters(*(values[step] for values in schedule))
            previous_state = state
            state, _ = run_step(kernel, state, affinities, parameters, basis, spectrum)
            previous_state.y.block_until_ready()  # Dispatch is at most one step ahead.
            step_callback()
    _, normalizer = run_step(kernel, state, affinities, parameters, basis, spectrum)
    divergence = _compute_kl_divergence(kernel, parameters.scale, state.y, affinities, normalizer)
    return np.array(state.y), float(divergence)


def _build_basis_and_spectra(kernel: Kernel, scales: np.ndarray) -> tuple[HarmonicBasis, list]:
    """Returns a basis that resolves all of `scales`, and the kernel's spectrum at each."""
    basis = build_harmonic_basis(*kernel.get_resolution(float(scales.max())))
    return basis, list(compute_spectra(kernel, scales, basis.degree_count))


def embed_new_points(
    kernel: Kernel,
    scale: float,
    y: np.ndarray,
    neighbor_indices: np.ndarray,
    p: np.ndarray,
    is_exact: bool,
) -> np.ndarray:
    """Embeds m new points independently, each at a local minimum of KL(p(.|i) || q(.|i)).

    Args:
        kernel: Defines q.
        scale: The kernel's scale.
        y: The fixed embedding, as (n, 3) unit vectors.
        neighbor_indices: (m, k) rows of `y` that neighbor each new point, nearest first.
        p: (m, k) conditional probabilities of those neighbors.
        is_exact: Whether to sum the repulsion over all of `y`, instead of interpolating it.

    Returns:
        (m, 3) float32 unit vectors.
    """
    field = spectrum = None
    if not is_exact:
        basis, (spectrum,) = _build_basis_and_spectra(kernel, np.array([scale]))
        field = jax.jit(compute_kernel_field)(y, basis, spectrum)
    device_y, points = jax.device_put(y), np.empty((len(p), 3), np.float32)
    for batch in gen_batches(len(p), _TRANSFORM_BATCH_SIZE):
        rows = np.arange(batch.start, batch.stop)
        # Padding to a power of two limits the number of compilations.
        padded = np.resize(rows, max(16, 1 << (len(rows) - 1).bit_length()))
        batch_points = _embed_batch(
            kernel,
            np.float32(scale),
            device_y,
            neighbor_indices[padded],
            p[padded],
            field,
            spectrum,
        )
        points[batch] = np.asarray(batch_points)[: len(rows)]
    return points


@functools.partial(jax.jit, static_argnums=0)
def _embed_batch(
    kernel: Kernel,
    scale: Array,
    y: Array,
    neighbor_indices: Array,
    p: Array,
    field: SplineField | None,
    spectrum: Array | None,
) -> Array:
    neighbors = y[neighbor_indices]

    def update_state(_: Array, state: DescentState) -> DescentState:
        if field is None or spectrum is None:
            sums, repulsion = gradients.compute_exact_repulsion(kernel, scale, state.y, y)
        else:
            sums, repulsion = gradients.interpolate_repulsion(
                field, len(y), spectrum, scale, state.y
            )
        gradient = gradients.compute_attraction(kernel, scale, state.y, neighbors, p)
        gradient -= repulsion / jnp.maximum(sums, 1e-3)[:, None]
        return _apply_gradient(state, gradient, scale, jnp.float32(0.1), jnp.float32(0))

    return lax.fori_loop(0, _TRANSFORM_STEPS, update_state, initialize_state(neighbors[:, 0])).y
