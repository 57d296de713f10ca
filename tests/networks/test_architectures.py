"""Kernel shapes against Tables 2 to 5 of the paper, and every preset built without running it."""

import chex
import jax
import numpy as np
import pytest

from ana_jax import presets
from ana_jax.config import updated, validate_config
from ana_jax.methods import Batch, Method, ModelSpec, Phase, get_hyperparameters


def get_conv_shapes(*channels):
    return [(4, 4, *channels[i : i + 2]) for i in range(len(channels) - 1)]


def get_mnist_generator_shapes(inputs):
    return [(inputs, 1024), (1024, 128 * 7 * 7), *get_conv_shapes(1, 64, 128)]


def get_mnist_encoder_shapes(channels, outputs):
    return [*get_conv_shapes(*channels), (channels[-1] * 7 * 7, 1024), (1024, outputs)]


def get_dcgan_shapes(name, latents, outputs, codes):
    return {
        "generator": get_conv_shapes(3, 64, 128, 256, 512, latents),
        name: get_conv_shapes(3, 64, 128, 256, 512, outputs),
        "relation": get_conv_shapes(6, 32, 64, 128, 256, codes),
    }


TABLES = {
    "mnist_anavae": {
        "generator": get_mnist_generator_shapes(16),
        "encoder": get_mnist_encoder_shapes((1, 64, 128), 32),
        "relation": get_mnist_encoder_shapes((2, 32, 64), 16),
    },
    "mnist_anagan": {
        "generator": get_mnist_generator_shapes(24),
        "critic": get_mnist_encoder_shapes((1, 64, 128), 1),
        "relation": get_mnist_encoder_shapes((2, 32, 64), 8),
    },
    **dict.fromkeys(["celeba_anavae", "chairs_anavae"], get_dcgan_shapes("encoder", 32, 64, 32)),
    **dict.fromkeys(["flowers_anavae", "cub_anavae"], get_dcgan_shapes("encoder", 64, 128, 64)),
    "celeba_anagan": get_dcgan_shapes("critic", 96, 1, 32),
}


def build_method(name, image_size=None, channels=None, changes=()):
    config = updated(presets.load(name), dict(changes))
    validate_config(config)
    image_size = image_size or config.data.image_size or (28 if "mnist" in name else 64)
    spec = ModelSpec(
        config, image_size, channels or (1 if "mnist" in name else 3), 10 * config.data.labels
    )
    method = Method(spec)
    return method, method.get_state_shapes()


def trace_step(method, state):
    spec, n = method.spec, method.spec.config.train.batch_size
    labels = np.zeros(n, np.int32) if spec.label_count else None
    batch = Batch(jax.ShapeDtypeStruct((n, *spec.image_shape), np.uint8), labels)
    return jax.eval_shape(
        lambda state, batch: method.step(
            state, get_hyperparameters(spec.config), batch, 0, Phase(True)
        ),
        state,
        batch,
    )


@pytest.mark.parametrize("name", TABLES)
def test_kernel_shapes_match_paper(name):
    params = build_method(name)[1].params
    for network, expected in TABLES[name].items():
        actual = [layer["kernel"].shape for layer in params[network].values() if "kernel" in layer]
        assert sorted(actual) == sorted(expected)


def test_every_preset_builds():
    for name in presets.list_presets():
        method, state = build_method(name)
        assert ("relation" in state.params) == (method.spec.config.analogy.weight > 0)
        assert {"generator", "encoder"} <= state.params.keys()


@pytest.mark.parametrize(
    ("name", "image_size", "channels", "precision"),
    [
        ("celeba_anavae", 256, 3, "float32"),
        ("celeba_anagan", 45, 1, "bfloat16"),
        ("mnist_labels_anavae", 30, 3, "bfloat16"),
        ("mnist_labels_infogan", 8, 1, "float32"),
        ("recommended", 45, 3, "bfloat16"),
    ],
)
def test_step_preserves_state_shapes_at_any_image_size(name, image_size, channels, precision):
    method, state = build_method(
        name, image_size, channels, {"train.precision": precision, "model.width": 0.3}
    )
    new_state, metrics = trace_step(method, state)
    chex.assert_trees_all_equal_shapes_and_dtypes(new_state, state)
    assert all(x.shape == () and x.dtype == np.float32 for x in metrics.values())
