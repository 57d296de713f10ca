"""The encoder and the generator as `jax.export` files, which run without this package."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from ana_jax import backend
from ana_jax.methods import Method
from ana_jax.networks.network import Variables

PLATFORMS = ("cpu", "cuda", "tpu")


def export_networks(
    method: Method, variables: Mapping[str, Variables]
) -> dict[str, jax.export.Exported]:
    """Returns both networks, with their weights, for any batch size.

    "encoder" maps float32 images in [0, 1] to codes, as `Model.encode` does. "generator" maps
    latents to such images, as `Model.generate` does.
    """
    spec, host_variables = method.spec, jax.device_get(variables)

    def apply_network(name: str, row: Array) -> Any:
        return method.networks[name].apply_inference(host_variables[name], row[None])

    def encode_image(image: Array) -> Array:
        return apply_network("encoder", spec.to_network_range(image))["main"][0, : spec.code_size]

    def generate_image(latent: Array) -> Array:
        logits = apply_network("generator", latent)[0]
        return spec.to_unit_range(spec.apply_output_activation(logits))

    return {
        "encoder": _export_batched(encode_image, spec.image_shape),
        "generator": _export_batched(generate_image, (spec.latent_size,)),
    }


def write_export(
    directory: Path, networks: Mapping[str, jax.export.Exported], description: Mapping[str, Any]
) -> None:
    """Writes NAME.jaxexport for each network, and `description` as model.json."""
    files = {f"{name}.jaxexport": network.serialize() for name, network in networks.items()}
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)
    description = {**description, "jax_version": jax.__version__}
    (directory / "model.json").write_text(json.dumps(description, indent=1) + "\n")


def _export_batched(
    function: Callable[[Array], Array], input_shape: tuple[int, ...]
) -> jax.export.Exported:
    """The layers need a static batch size. Under vmap it is 1, while the real one is symbolic."""
    inputs = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *input_shape), np.float32)
    with backend.use_platform("gpu"), jax.default_matmul_precision("highest"):
        return jax.export.export(jax.jit(jax.vmap(function)), platforms=PLATFORMS)(inputs)
