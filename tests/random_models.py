"""Tiny models with random weights, created without compiling a training step."""

import jax
import numpy as np

from ana_jax.config import get_default_config, updated
from ana_jax.experiments.prepare import create_run
from ana_jax.inference import Model
from ana_jax.methods import Base
from ana_jax.storage import Workdir

GAINS = 0.4, 0.0, 1.5, 0.8  # The strength of each code's effect. Code 1 is inactive.
TINY = {"model.width": 1 / 16, "model.code_size": len(GAINS), "train.steps": 100}
GAN = {"model.base": "gan", "gan.noise_size": 3, "data.labels": True}


def create_random_model(dataset, changes=None, gains=GAINS, seed=0, workdir=None):
    """Returns a model for `dataset`, and also saves it if a `workdir` is given."""
    config = updated(get_default_config(), TINY | (changes or {}))
    run, rng = create_run(config, dataset, Workdir(workdir or "")), np.random.default_rng(seed)

    def sample_leaf(path, leaf):
        if getattr(path[-1], "key", None) in ("scale", "variance"):
            return rng.uniform(0.8, 1.2, leaf.shape).astype(leaf.dtype)
        deviation = 1.5 / np.sqrt(np.prod(leaf.shape[:-1])) if leaf.ndim > 1 else 0.05
        return np.asarray(rng.normal(0, deviation, leaf.shape), leaf.dtype)

    state = jax.tree.map_with_path(sample_leaf, run.metadata.build_method().get_state_shapes())
    state.params["generator"]["spread"]["kernel"][..., : len(gains)] *= 3 * np.array(gains)
    for weights in state.params["encoder"]["main"].values():  # Means, then a VAE's log variances.
        weights *= 3 * np.resize(gains, weights.shape[-1])
    if workdir:
        with run.workdir.directory.acquire_lock():
            run.workdir.begin_run(run.metadata)
            run.workdir.save_state(100, state)
    return Model(run.metadata, 100, state.params, state.stats)


def generate_blobs(count, image_size=16, channels=3):
    """Returns uint8 images of one Gaussian blob each, and the blobs' (count, 2) positions."""
    rng = np.random.default_rng(0)
    positions = rng.integers(0, 4, (count, 2))
    y, x = (np.arange(image_size)[None] * 3 / image_size - positions.T[..., None]) ** 2
    blobs = np.exp(-y[:, :, None] - x[:, None])[..., None]
    return (blobs * rng.uniform(60, 255, (count, 1, 1, channels))).astype(np.uint8), positions


class Autoencoder(Base):
    """A minimal base that is neither a VAE nor a GAN."""

    def build_networks(self):
        sizes = {"main": self.spec.code_size, **self.head_sizes}
        return {"encoder": self.spec.architecture.build_image_network("encoder", sizes)}

    def build_latents(self, context, random_inputs):
        context.real_outputs = context.apply_network("encoder", context.batch.images / 255)
        context.codes = context.real_outputs["main"]
        return context.codes

    def compute_loss(self, context, random_inputs, logits):
        return jax.numpy.sum((jax.nn.sigmoid(logits) - context.batch.images / 255) ** 2), {}


class CompileCounter:
    """Counts the XLA compilations inside a `with` block, cached ones included."""

    def __enter__(self):
        self.count = 0
        jax.monitoring.register_event_duration_secs_listener(self._record_event)
        return self

    def __exit__(self, *_):
        jax.monitoring.unregister_event_duration_listener(self._record_event)

    def _record_event(self, event, *_, **__):
        self.count += event.endswith("backend_compile_duration")
