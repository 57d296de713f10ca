"""Losses, gradients and updates against PyTorch, from the same weights and random inputs."""

import jax
import numpy as np
import pytest

from ana_jax import backend, presets
from ana_jax.config import updated
from ana_jax.methods import Batch, Method, ModelSpec, Phase, get_hyperparameters

torch = pytest.importorskip("torch")
from benchmarks.torch_networks import convert_flax_params  # noqa: E402
from benchmarks.torch_peer import TorchPeer  # noqa: E402

SMALL_OVERRIDES = {
    "model.width": 0.125,
    "model.code_size": 4,
    "train.batch_size": 8,
    "analogy.weight": 0.7,
}


def build_model_pair(preset, image_size, channels):
    spec = ModelSpec(updated(presets.load(preset), SMALL_OVERRIDES), image_size, channels)
    method, peer, rng = Method(spec), TorchPeer(spec), np.random.default_rng(0)

    def sample_leaf(path, x):  # Randomizes scales and biases too, so that they are tested.
        return (path[-1].key == "scale") + rng.standard_normal(x.shape, np.float32) / 8

    shapes = method.get_state_shapes()
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    state = state._replace(params=jax.tree.map_with_path(sample_leaf, shapes.params))
    for name, network in peer.networks.items():
        weights = convert_flax_params(network, state.params[name])
        assert weights.keys() == dict(network.named_parameters()).keys()
        network.load_state_dict(weights, strict=False)
    return method, peer, state, rng.integers(0, 256, (8, *spec.image_shape), np.uint8)


def flatten_tensors(tensors):
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


ANALOGICAL_STEPS = [
    ("mnist_anavae", 28, 1, Phase(True)),
    ("mnist_anagan", 28, 1, Phase(True, updates_generator=False)),
    ("mnist_anagan", 28, 1, Phase(True)),
    ("celeba_anavae", 32, 3, Phase(True)),
    ("celeba_anagan", 32, 3, Phase(True)),
]


@pytest.mark.parametrize(
    ("preset", "image_size", "channels", "phase", "platform"),
    [
        ("mnist_anavae", 28, 1, Phase(False), "cpu"),
        *(("mnist_anagan", 28, 1, Phase(False, generator), "cpu") for generator in (False, True)),
        *((*step, platform) for step in ANALOGICAL_STEPS for platform in ("cpu", "gpu")),
    ],
)
def test_step_matches_pytorch(preset, image_size, channels, phase, platform):
    method, peer, state, images = build_model_pair(preset, image_size, channels)
    hyperparameters, batch = get_hyperparameters(method.spec.config), Batch(images)

    @jax.jit
    def run_step(state):
        random_inputs = method.sample_random_inputs(hyperparameters["seed"], 5, phase)
        return random_inputs, *method.step(state, hyperparameters, batch, 5, phase)

    with backend.use_platform(platform):
        random_inputs, new_state, metrics = run_step(state)
    random_inputs = {
        name: torch.tensor(np.array(x))
        for term in random_inputs.values()
        for name, x in term.items()
    }
    losses = peer.compute_losses(torch.tensor(images), random_inputs, True, *phase)
    losses["loss"].backward()
    for name, expected in losses.items():
        assert metrics[name] == pytest.approx(expected.item(), rel=2e-5, abs=1e-5), name

    for name, network in peer.networks.items():
        weights = dict(network.named_parameters())
        moment = convert_flax_params(network, new_state.optimizer[name].mu)
        if all(weight.grad is None for weight in weights.values()):
            assert not flatten_tensors(moment).any(), name
            continue
        for key, weight in weights.items():
            expected = torch.zeros_like(weight) if weight.grad is None else weight.grad
            actual = 2 * moment[key]  # Adam's first moment is (1 - b1) x gradient, with b1 = 0.5.
            assert (actual - expected).norm() <= 2e-4 * expected.norm() + 1e-6, (name, key)
        old_weights = flatten_tensors(weights).detach()
        peer.optimizers[name].step()
        expected = flatten_tensors(weights)
        actual = flatten_tensors(convert_flax_params(network, new_state.params[name]))
        assert (actual - expected).norm() < 0.03 * (expected - old_weights).norm(), name
