"""Analogies between real images, made by swapping codes.

Two images a and d swap a random half of their codes, which gives b and c. Then a : b :: c : d.
One set of codes changes along the edges ab and cd, and the other set along ac and bd.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from ml_collections import ConfigDict

from ana_jax.errors import UserError
from ana_jax.methods.context import Arrays, StepContext
from ana_jax.methods.losses.total_correlation import estimate_total_correlation
from ana_jax.methods.sharding import concatenate_batches, split_batches
from ana_jax.methods.term import Term, register_loss
from ana_jax.networks.linear import run_unfused
from ana_jax.settings import Setting

_IMAGES_PER_ANALOGY = 4
# The mismatch converges to 0.03 to 0.06 on `scenes`, and to 0.15 to 0.25 on `sprites` and MNIST.
_GATE_START, _GATE_END = 0.09, 0.12
_ANNEALING_START, _ANNEALING_END = 0.1, 0.35  # Fractions of the run.

_WEIGHT_NAMES = "overlap_weight", "mismatch_weight", "profile_weight", "size_weight"
_SETTINGS = dict.fromkeys(_WEIGHT_NAMES, Setting(0.0, minimum=0))
_SETTINGS["release"] = Setting(0.0, minimum=0, maximum=1)


def compute_overlap(a: Array, b: Array, c: Array, d: Array) -> Array:
    """Returns the batch mean of the sum over pixels of |b - a| |d - c| |c - a| |d - b|.

    The arguments are (n, channels, pixels), and each norm is over the channels. The product is
    large only where both sets of codes change a pixel whatever the other set's value, as when two
    codes share one factor. An object that moves or occludes another leaves some edge at zero.
    """
    ab, cd, ac, bd = _compute_squared_edges(a, b, c, d)
    return jnp.sqrt(ab * cd * ac * bd).sum(1).mean()


def compute_mismatch(a: Array, b: Array, c: Array, d: Array, real_change: Array) -> Array:
    """Returns (|a + d - b - c|^2 + s) / (|a - d|^2 + |b - c|^2 + s), with norms over the batch.

    It is near 0 if the two changes are additive in each pixel. s = 0.02 |real_change|^2 makes it 1
    for a generator whose changes are still small beside `real_change`, the real d - a.
    """
    stabilizer = 0.02 * jnp.sum(real_change**2) + 1e-6
    error, diagonals = (a + d - b - c) ** 2, (a - d) ** 2 + (b - c) ** 2
    return (error.sum() + stabilizer) / (diagonals.sum() + stabilizer)


def compute_profiles(images: Array) -> Array:
    """Maps (n, channels, height, width) to row and column means, (n, channels, height + width)."""
    return jnp.concatenate([images.mean(3), images.mean(2)], 2)


def compute_profile_mismatch(a: Array, b: Array, c: Array, d: Array) -> Array:
    """Returns |a + d - b - c|^2 over half the sum of the squared edges, for four profiles.

    A horizontal translation preserves the row means, and a vertical one the column means. So the
    two are additive in profiles if each has its own code, although they never are in pixels.
    """
    edges = sum(_compute_squared_edges(a, b, c, d)) / 2
    return jnp.sum((a + d - b - c) ** 2) / jnp.sum(edges + 1e-5)


def compute_log_size(images: Array) -> Array:
    """Maps (n, channels, height, width) to (n, 1) object sizes, log(area / perimeter).

    The area is the mean absolute deviation of the pixels, and the perimeter their total variation.
    """
    area = abs(images - images.mean((2, 3), keepdims=True)).mean((1, 2, 3))
    inner = images[..., 1:, 1:]
    squared_gradient = (inner - images[..., :-1, 1:]) ** 2 + (inner - images[..., 1:, :-1]) ** 2
    perimeter = jnp.sqrt(squared_gradient + 1e-6).mean((1, 2, 3))
    return jnp.log((area + 1e-3) / (perimeter + 1e-3))[:, None]


def compute_size_overlap(a: Array, b: Array, c: Array, d: Array) -> Array:
    """Returns the geometric over the arithmetic mean of the two sets' squared changes in log size.

    It is near 0 if only one set of codes changes the size, and 1 if both change it equally.
    """
    ab, cd, ac, bd = _compute_squared_edges(a, b, c, d)
    return jnp.sqrt((ab + cd) * (ac + bd)).sum() / jnp.sum((ab + cd + ac + bd) / 2 + 1e-4)


def compute_annealing_factor(progress: Array, release: Array) -> Array:
    """Returns 1 until 10% of training, then decays linearly to `1 - release` at 35%.

    The codes are assigned to factors early, and a weaker penalty then lets detail be learned.
    """
    fraction = (progress - _ANNEALING_START) / (_ANNEALING_END - _ANNEALING_START)
    return 1 - release * jnp.clip(fraction, 0, 1)


def _compute_squared_edges(a: Array, b: Array, c: Array, d: Array) -> list[Array]:
    """Returns the squared lengths of ab, cd, ac and bd, each summed over axis 1."""
    return [jnp.sum(edge**2, 1) + 1e-6 for edge in (b - a, d - c, c - a, d - b)]


def _select_endpoints(batch: Array) -> tuple[Array, Array]:
    """Returns the rows that serve as a and d. They are adjacent, so that one device has both."""
    count = len(batch) // _IMAGES_PER_ANALOGY
    groups = batch[: count * _IMAGES_PER_ANALOGY].reshape(count, -1, *batch.shape[1:])
    return groups[:, 0], groups[:, 1]


@register_loss("crossover", _SETTINGS, section="vae")
class CrossoverLoss(Term):
    """f (w_o overlap + g (f w_m TC + w_p profile_mismatch + w_s size_overlap)).

    f is the annealing factor. The gate g rises from 0 to 1 as the mismatch goes from 0.09 to 0.12.
    Overlap does not detect moving objects. The three gated losses separate those, but on additive
    data they would suppress the codes of low-contrast factors.
    """

    rng_stream = "Crossover"

    @classmethod
    def validate_config(cls, config: ConfigDict) -> None:
        weights = [name for name in _WEIGHT_NAMES if config.vae[name]]
        if weights and config.train.batch_size < _IMAGES_PER_ANALOGY:
            raise UserError(
                f"vae.{weights[0]} > 0 needs train.batch_size of {_IMAGES_PER_ANALOGY} or more, "
                f"not {config.train.batch_size}"
            )

    def sample_random_inputs(self, key: Array) -> Arrays:
        shape = self.spec.batch_size // _IMAGES_PER_ANALOGY, self.spec.code_size
        return {"swap_mask": jax.random.bernoulli(key, 0.5, shape)}

    def build_latents(self, context: StepContext, random_inputs: Arrays) -> Array:
        """Returns b and c. The step has already reconstructed a and d."""
        (a, d), swap_mask = (
            _select_endpoints(stop_gradient(context.codes)),
            random_inputs["swap_mask"],
        )
        swapped = [jnp.where(swap_mask, d, a), jnp.where(swap_mask, a, d)]
        if context.batch.labels is None:
            return concatenate_batches(swapped)
        labels, _ = _select_endpoints(
            context.batch.labels
        )  # So d is generated again, with a's label.
        return concatenate_batches([self.spec.append_labels(x, labels) for x in (*swapped, d)])

    def compute_loss(
        self, context: StepContext, random_inputs: Arrays, logits: Array
    ) -> tuple[Array, Arrays]:
        assert context.posterior
        assert context.reconstruction_logits is not None
        a, d = _select_endpoints(context.reconstruction_logits)
        b, c, *relabeled = split_batches(logits, [a] * (len(logits) // len(a)))
        a, b, c, d = map(self._compute_pixels, (a, b, c, *(relabeled or [d])))
        real_a, real_d = map(self.spec.to_network_range, _select_endpoints(context.batch.images))
        metrics = {
            "overlap": compute_overlap(a, b, c, d),
            "mismatch": compute_mismatch(a, b, c, d, real_d - real_a),
        }
        excess = stop_gradient(metrics["mismatch"] - _GATE_START)
        gate = jnp.clip(excess / (_GATE_END - _GATE_START), 0, 1)
        images = [x.reshape(*x.shape[:2], *self.spec.image_shape[:2]) for x in (a, b, c, d)]
        metrics["profile_mismatch"] = compute_profile_mismatch(*map(compute_profiles, images))
        metrics["size_overlap"] = compute_size_overlap(*map(compute_log_size, images))
        total_correlation = estimate_total_correlation(context.codes, context.posterior)
        weights = context.hyperparameters
        factor = compute_annealing_factor(context.progress, weights["vae.release"])
        # Total correlation is annealed twice, because it keeps unused codes from becoming active.
        loss = weights["vae.overlap_weight"] * metrics["overlap"] + gate * (
            factor * weights["vae.mismatch_weight"] * total_correlation
            + weights["vae.profile_weight"] * metrics["profile_mismatch"]
            + weights["vae.size_weight"] * metrics["size_overlap"]
        )
        return factor * loss, metrics

    def _compute_pixels(self, logits: Array) -> Array:
        """Maps NHWC logits to (n, channels, pixels) in [0, 1]."""
        return run_unfused(jax.nn.sigmoid, logits.reshape(len(logits), -1, self.spec.channels).mT)
