"""A trained model, for use from Python."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ana_jax import data
from ana_jax.config import build_config, flatten_config
from ana_jax.errors import UserError
from ana_jax.inference import arguments
from ana_jax.inference.export import export_networks, write_export
from ana_jax.methods.context import Tree
from ana_jax.networks import Network
from ana_jax.storage import RunMetadata

ImagesLike = ArrayLike | data.DiskImages | data.SourceLike
_MAX_BATCH_IMAGES, _MAX_BATCH_PIXELS = 64, 2**20


@functools.partial(jax.jit, static_argnums=0)
def apply_in_float32(network: Network, variables: Tree, inputs: Array) -> Any:
    """Applies a network in inference mode, with no reduced-precision matrix products."""
    with jax.default_matmul_precision("highest"):
        return network.apply_inference(variables, inputs)


class Model:
    """Encodes and generates images in inference mode, at full float32 precision.

    An `images` argument is one image or n: NHWC, uint8 or floats in [0, 1], at the model's size.
    It may also be a path, a Pillow image or a list of those, which are read as the training data
    was. Returned images are float32 NumPy arrays in [0, 1], NHWC. Invalid arguments and
    non-finite network outputs raise `UserError`.

    Attributes:
        config: The settings of the run.
        step: The number of steps that the model was trained for.
        schedule: The run's planned length and phases.
        code_size: The number of codes.
        noise_size: The number of noise inputs, which is 0 for a VAE.
        label_names: The class names, or none for a model without labels.
        image_shape: (height, width, channels).
        batch_size: Inputs are split and padded to this size, so that a new size compiles nothing.
        decoding: How the training images were read, for the functions of `ana_jax.data`.
        variables: Each network's Flax variables, by its name.
    """

    def __init__(
        self, metadata: RunMetadata, step: int, params: dict[str, Tree], stats: dict[str, Tree]
    ) -> None:
        float32 = build_config(flatten_config(metadata.config) | {"train.precision": "float32"})
        self.method = dataclasses.replace(metadata, config=float32).build_method()
        self.spec, self.config, self.step = self.method.spec, metadata.config, step
        self.code_size, self.noise_size = self.spec.code_size, self.spec.noise_size
        self.label_names, self.image_shape = metadata.label_names, self.spec.image_shape
        self.schedule, self.decoding = metadata.schedule, metadata.decoding
        self.batch_size = max(
            1, min(_MAX_BATCH_IMAGES, _MAX_BATCH_PIXELS // metadata.image_size**2)
        )
        variables = {name: {"params": params[name], "batch_stats": stats[name]} for name in params}
        self.variables = jax.device_put(variables, jax.local_devices()[0])

    def __repr__(self) -> str:
        base, shape = self.config.model.base.upper(), "x".join(map(str, self.image_shape))
        return f"<Model: {base} with {self.code_size} codes for {shape} images, step {self.step}>"

    def encode(self, images: ImagesLike) -> np.ndarray:
        """Returns (n, code_size) codes: a VAE's posterior means, or a GAN encoder's estimates."""
        return self.apply_image_network("encoder", images)[:, : self.code_size]

    def classify(self, images: ImagesLike) -> np.ndarray | None:
        """Returns (n,) predicted indices into `label_names`, or None if there are no labels."""
        if not self.label_names:
            return None
        return self.apply_image_network(self.spec.traits.label_network, images, "label").argmax(1)

    def encode_and_classify(self, images: ImagesLike) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the results of `encode` and `classify`, in one pass for a VAE."""
        images = self._prepare_images(images)
        if self.spec.traits.label_network != "encoder" or not self.label_names:
            return self.encode(images), self.classify(images)
        outputs = self.apply_network(
            "encoder", images, self._scale_images, lambda y: np.c_[y["main"], y["label"]]
        )
        return outputs[:, : self.code_size], outputs[:, -len(self.label_names) :].argmax(1)

    def decode(
        self, codes: ArrayLike, noise: ArrayLike | None = None, labels: ArrayLike | None = None
    ) -> np.ndarray:
        """Returns the (n, h, w, c) images of the given codes.

        Args:
            codes: (n, code_size), or one row.
            noise: (n, noise_size), or one row for all. By default zero.
            labels: n names or indices into `label_names`, or one for all. By default the first.
        """
        codes = arguments.to_rows("codes", codes, self.code_size)
        count = len(codes)
        conditions = np.zeros((count, self.noise_size + len(self.label_names)), np.float32)
        if noise is not None:
            conditions[:, : self.noise_size] = arguments.to_rows(
                "noise", noise, self.noise_size, count
            )
        if self.label_names or labels is not None:
            indices = arguments.to_label_indices(labels, self.label_names, count)
            conditions[np.arange(count), self.noise_size + indices] = 1
        return self.generate(np.concatenate([codes, conditions], 1))

    def reconstruct(self, images: ImagesLike) -> np.ndarray:
        """Returns each image decoded from its own codes and predicted label."""
        codes, labels = self.encode_and_classify(images)
        return self.decode(codes, labels=labels)

    def sample(self, n: int, seed: int = 0, labels: ArrayLike | None = None) -> np.ndarray:
        """Returns (n, h, w, c) images, with codes and noise from the standard normal prior.

        Args:
            n: The number of images.
            seed: Seeds the codes and the noise.
            labels: As in `decode`. By default the images cycle through the classes.
        """
        for name, value in ("n", n), ("seed", seed):
            if not isinstance(value, int | np.integer) or value < 0:
                raise UserError(f"{name} must be a non-negative integer, not {value!r}")
        latents = np.random.default_rng(seed).standard_normal((n, self.code_size + self.noise_size))
        if labels is None and self.label_names:
            labels = np.arange(n) % len(self.label_names)
        return self.decode(latents[:, : self.code_size], latents[:, self.code_size :], labels)

    def traverse(
        self,
        image: ImagesLike | None = None,
        codes: ArrayLike | None = None,
        values: ArrayLike = (-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2),
        label: int | str | None = None,
    ) -> np.ndarray:
        """Sets each code in turn to each value, while the other codes stay fixed.

        Args:
            image: One image that gives the fixed codes. By default they are zero.
            codes: The indices of the codes to traverse. By default all.
            values: The values that each of those codes takes.
            label: The class to generate. By default the image's predicted label.

        Returns:
            (codes, values, h, w, c) images.
        """
        indices = arguments.to_code_indices(
            np.arange(self.code_size) if codes is None else codes, self.code_size
        )
        fixed_codes, labels = np.zeros((1, self.code_size)), None
        if image is not None:
            if len(image := self._prepare_images(image)) != 1:
                raise UserError(f"traverse takes one image, not {len(image)}")
            fixed_codes, labels = self.encode_and_classify(image)
        values = arguments.to_finite_array("values", values).ravel()
        grid = np.tile(fixed_codes, (len(indices), len(values), 1))
        grid[np.arange(len(indices)), :, indices] = values
        images = self.decode(
            grid.reshape(-1, self.code_size), labels=labels if label is None else label
        )
        return images.reshape(*grid.shape[:2], *self.image_shape)

    def analogy(self, a: ImagesLike, b: ImagesLike, c: ImagesLike) -> np.ndarray:
        """Returns d in a : b :: c : d, as decode(encode(c) + encode(b) - encode(a)).

        Each argument is one image or n. The result has the predicted label of `c`.
        """
        codes_a, codes_b = self.encode(a), self.encode(b)
        codes_c, labels = self.encode_and_classify(c)
        counts = len(codes_a), len(codes_b), len(codes_c)
        if len(set(counts) - {1}) > 1:
            raise UserError(f"a, b and c must each have 1 or n images, but have {counts}")
        return self.decode(codes_c + codes_b - codes_a, labels=labels)

    def edit(
        self, images: ImagesLike, shifts: Mapping[int, float], size: int | None = None
    ) -> np.ndarray:
        """Returns x + decode(encode(x) + shift) - decode(encode(x)) for each image x.

        The result keeps the detail that the codes do not represent.

        Args:
            images: The images to edit.
            shifts: The amount to add to each code, by its index.
            size: The side of the result, for paths and Pillow images. By default the model's.
        """
        if not isinstance(shifts, Mapping):
            raise UserError(f"shifts must map codes to amounts, as {{3: 1.5}} does, not {shifts!r}")
        shift = np.zeros(self.code_size, np.float32)
        amounts = arguments.to_rows("shifts", list(shifts.values()), len(shifts))[0]
        shift[arguments.to_code_indices(list(shifts), self.code_size)] = amounts
        inputs = self._prepare_images(images)
        codes, labels = self.encode_and_classify(inputs)
        edited = self.decode(codes + shift, labels=labels) - self.decode(codes, labels=labels)
        originals = (inputs if size is None else self._prepare_images(images, size))[:]
        edited = edited if size is None else data.resample_images(edited, size)
        edited += originals / np.float32(255 if originals.dtype == np.uint8 else 1)
        return edited.clip(0, 1, out=edited)

    def read_images(self, source: Any) -> np.ndarray:
        """Returns `ana_jax.read_images` at the size, channels and range of the training data."""
        return data.read_images(source, self.spec.image_size, decoding=self.decoding)

    def export(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the encoder and the generator as files that need only JAX. Returns their path."""
        directory = Path(folder).expanduser()
        names = "image_shape", "code_size", "noise_size", "label_names", "step"
        description = {name: getattr(self, name) for name in names}
        write_export(directory, export_networks(self.method, self.variables), description)
        return directory

    def generate(self, latents: ArrayLike) -> np.ndarray:
        """Returns images for (n, code_size + noise_size + classes) latents, the label one-hot."""
        spec = self.spec
        return self.apply_network(
            "generator",
            arguments.to_rows("latents", latents, spec.latent_size),
            postprocess=lambda logits: spec.to_unit_range(spec.apply_output_activation(logits)),
        )

    def apply_image_network(self, name: str, images: ImagesLike, head: str = "main") -> np.ndarray:
        """Returns the (n, size) output `head` of the "encoder" or the "critic"."""
        images = self._prepare_images(images)
        return self.apply_network(name, images, self._scale_images, lambda outputs: outputs[head])

    def apply_network(
        self,
        name: str,
        inputs: np.ndarray | data.DiskImages,
        preprocess: Callable[[Any], Any] = lambda x: x,
        postprocess: Callable[[Any], Any] = lambda y: y,
    ) -> np.ndarray:
        """Returns `postprocess(network(preprocess(inputs)))`, computed one batch at a time."""
        network, variables, outputs = self.method.networks[name], self.variables[name], None
        for start in range(0, max(len(inputs), 1), self.batch_size):
            batch = inputs[start : start + self.batch_size]
            padded = np.pad(
                batch, [(0, self.batch_size - len(batch))] + [(0, 0)] * (batch.ndim - 1)
            )
            result = postprocess(apply_in_float32(network, variables, preprocess(padded)))
            result = np.asarray(result)[: len(batch)]
            if not np.isfinite(result).all():
                raise UserError(
                    f"the {name}'s output is not finite. Unless its input was very large, training "
                    "has diverged: try a lower train.learning_rate."
                )
            if outputs is None:
                outputs = np.empty((len(inputs), *result.shape[1:]), np.float32)
            outputs[start : start + len(batch)] = result
        assert outputs is not None
        return outputs

    def _prepare_images(self, images: Any, size: int | None = None) -> np.ndarray | data.DiskImages:
        """Reads or reshapes `images` to NHWC at a side of `size`, by default the model's."""
        size = self.spec.image_size if size is None else size
        if isinstance(images, str | os.PathLike | data.Dataset) or data.get_image_items(images):
            return data.read_named_images(images, size, decoding=self.decoding)[1]
        if size != self.spec.image_size:
            raise UserError(f"size={size} needs paths or Pillow images: an array is not resized")
        if not isinstance(images, data.DiskImages):
            images = arguments.to_real_array("images", images)
        if images.shape[1:] == self.image_shape:
            return images
        shapes = [self.image_shape, *[self.image_shape[:2]] * (self.spec.channels == 1)]
        if images.shape in shapes or images.shape[1:] in shapes:
            return np.reshape(images, (-1, *self.image_shape))
        raise UserError(
            f"images must have shape (n, {', '.join(map(str, self.image_shape))}), not "
            f"{images.shape}. Model.read_images converts them."
        )

    def _scale_images(self, images: Any) -> np.ndarray:
        if images.dtype != np.uint8 and not (images.min() >= -1e-3 and images.max() <= 1.001):
            raise UserError("images must be uint8 or in [0, 1]. Model.read_images converts others.")
        return np.asarray(self.spec.to_network_range(images), np.float32)
