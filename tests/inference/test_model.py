"""The Model API, its export, and the encode command."""

import csv
import dataclasses
import json
import os
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest
from PIL import Image
from scipy.special import expit

import ana_jax
from ana_jax import backend, data, encode
from ana_jax.analysis.metrics import score_held_out_images
from tests.random_models import GAN, CompileCounter, create_random_model, generate_blobs

IMAGES, _ = generate_blobs(150)
UNIT = IMAGES / np.float32(255)
FILES = ["=1+1/a.png", '=1+1/b, "c".png', "plain/naïve 日本.png", "plain/z.png"]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=1e-4)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    for name, image in zip(FILES, IMAGES, strict=False):
        (directory / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / "photos" / name)
    return directory


@pytest.fixture(scope="module")
def vae():
    return create_random_model(data.load_dataset(IMAGES))


@pytest.fixture(scope="module")
def gan(directory):
    """A model with noise and labels, saved and loaded again."""
    dataset = data.load_dataset(directory / "photos", image_size=16, labels=True)
    saved = create_random_model(dataset, GAN, workdir=directory / "run")
    loaded = ana_jax.load(directory / "run")
    chex.assert_trees_all_equal(saved.variables, loaded.variables)
    return loaded


def apply_unbatched(model, name, inputs):
    """Makes one unpadded call, through XLA's own convolutions."""
    with backend.use_platform("gpu"):
        return jax.jit(model.method.networks[name].apply_inference)(model.variables[name], inputs)


def test_batched_calls_match_unbatched_call(vae, gan):
    rng = np.random.default_rng(0)
    codes, noise = rng.normal(size=(150, 4)), rng.normal(size=(150, 3))
    labels = np.arange(150) % 2
    assert_close(vae.encode(IMAGES), apply_unbatched(vae, "encoder", UNIT)["main"][:, :4])
    assert_close(vae.decode(codes), expit(apply_unbatched(vae, "generator", codes)))
    assert_close(gan.encode(IMAGES), apply_unbatched(gan, "encoder", 2 * UNIT - 1)["main"])
    logits = apply_unbatched(gan, "generator", np.c_[codes, noise, np.eye(2)[labels]])
    assert_close(gan.decode(codes, noise, labels), (np.tanh(logits) + 1) / 2)
    assert (
        gan.classify(IMAGES) == apply_unbatched(gan, "critic", 2 * UNIT - 1)["label"].argmax(1)
    ).all()
    assert vae.classify(IMAGES) is None


def test_labeled_vae_encodes_and_classifies_in_one_pass(directory):
    dataset = data.load_dataset(directory / "photos", image_size=16, labels=True)
    model = create_random_model(dataset, {"data.labels": True})
    heads = apply_unbatched(model, "encoder", UNIT)
    codes, labels = model.encode_and_classify(IMAGES)
    assert_close(codes, heads["main"][:, :4])
    assert (labels == heads["label"].argmax(1)).all()


def test_edit_adds_decoded_change_to_image(gan, directory):
    codes, labels = gan.encode(IMAGES[:4]), gan.classify(IMAGES[:4])
    shifted = gan.decode(codes + np.array([[-1, 0, 0.5, 0]]), labels=labels)
    change, shifts = shifted - gan.decode(codes, labels=labels), {2: 0.5, 0: -1}
    assert abs(change).max() > 0.05
    for images in IMAGES[:4], UNIT[:4], directory / "photos":
        assert_close(gan.edit(images, shifts), (UNIT[:4] + change).clip(0, 1))
    assert_close(gan.edit(IMAGES[0], {}), UNIT[:1])
    for size in 7, 40:
        real = ana_jax.read_images(directory / "photos", size) / 255
        scaled = jax.image.resize(change, real.shape, "linear")
        assert_close(
            gan.edit(directory / "photos", shifts, size), (real + np.asarray(scaled)).clip(0, 1)
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1.5],), "must map codes"),
        (({4: 1},), "from 0 to 3"),
        (({0: np.nan},), "finite"),
        (({0: [1, 2]},), "shifts must have shape"),
        (({0: 1}, 32), "an array is not resized"),
    ],
)
def test_invalid_edit_is_refused(vae, arguments, message):
    with pytest.raises(ana_jax.UserError, match=message):
        vae.edit(IMAGES[:2], *arguments)


def test_files_and_pillow_images_keep_their_order(gan, directory):
    paths = [directory / "photos" / FILES[i] for i in (3, 0, 3)]
    mixed = [str(paths[0]), Image.fromarray(IMAGES[0]), paths[2]]
    for images in paths, mixed:
        assert_close(gan.encode(images), gan.encode(IMAGES[[3, 0, 3]]))


def test_picture_tiles_images():
    assert (np.asarray(ana_jax.picture(UNIT[0])) == IMAGES[0]).all()
    assert (np.asarray(ana_jax.picture(IMAGES[:3, ..., :1])) == np.hstack(IMAGES[:3, ..., 0])).all()
    rows = [UNIT[:3], UNIT[3:6]]
    assert (np.asarray(ana_jax.picture(rows))[16:, 32:] == IMAGES[5]).all()
    for invalid in UNIT[0, 0], UNIT[:0], 255 * UNIT, np.nan * UNIT:
        with pytest.raises(ana_jax.UserError, match="images must"):
            ana_jax.picture(invalid)


def test_input_types_give_same_codes(gan, directory):
    codes = gan.encode(IMAGES[:4])
    for images in UNIT[:4], UNIT[:4].astype(float), list(IMAGES[:4]), jax.numpy.array(UNIT[:4]):
        assert_close(gan.encode(images), codes)
    assert_close(gan.encode(directory / "photos"), codes)
    for image in IMAGES[0], Image.fromarray(IMAGES[0]), str(directory / "photos" / FILES[0]):
        assert_close(gan.encode(image), codes[:1])
    large_and_gray = IMAGES[:2, :, :, 0].repeat(2, 1).repeat(2, 2)
    assert gan.read_images(large_and_gray).shape == (2, 16, 16, 3)


def test_decode_defaults_to_zero_noise_and_first_label(gan):
    codes = np.ones((2, 4))
    assert_close(gan.decode(codes), gan.generate([[1, 1, 1, 1, 0, 0, 0, 1, 0]] * 2))
    assert_close(gan.decode(codes, [1, 2, 3], "plain"), gan.decode(codes, [[1, 2, 3]] * 2, [1, 1]))


def test_samples_are_seeded(vae, gan):
    for model in vae, gan:
        images = model.sample(5)
        assert (images.shape, images.dtype) == ((5, 16, 16, 3), np.float32)
        assert 0 <= images.min() < images.max() <= 1
        assert_close(model.sample(70)[:5], images)
        assert np.abs(model.sample(5, seed=1) - images).max() > 0.01
    assert_close(gan.sample(3), gan.sample(3, labels=[0, 1, 0]))


def test_traverse_changes_one_code_at_a_time(vae, gan):
    grid = vae.traverse(IMAGES[0], [2, 0], [-1, 0.5, 3])
    assert grid.shape == (2, 3, 16, 16, 3)
    for row, code in enumerate([2, 0]):
        codes = vae.encode(IMAGES[[0, 0, 0]])
        codes[:, code] = -1, 0.5, 3
        assert_close(grid[row], vae.decode(codes))
    assert gan.traverse().shape == (4, 9, 16, 16, 3)
    assert_close(gan.traverse(None, 3, 2, "plain")[0], gan.decode([0, 0, 0, 2], labels=1))


def test_analogy_adds_code_difference(vae, gan):
    a, b, c = IMAGES[0], IMAGES[1], IMAGES[2:7]
    assert_close(vae.analogy(a, b, c), vae.decode(vae.encode(c) + vae.encode(b) - vae.encode(a)))
    assert_close(gan.analogy(a, a, c), gan.reconstruct(c))
    assert_close(vae.analogy(a, c, a), vae.reconstruct(c))


def test_empty_input_gives_empty_output(vae, gan):
    for model in vae, gan:
        assert model.encode(IMAGES[:0]).shape == (0, 4)
        assert model.reconstruct(IMAGES[:0]).shape == model.sample(0).shape == (0, 16, 16, 3)


def test_new_input_size_compiles_nothing(gan):
    gan.reconstruct(IMAGES[:3])
    with CompileCounter() as compiles:
        for count in 1, 17, 64, 65, 150:
            gan.analogy(IMAGES[0], UNIT[1], IMAGES[:count])
            gan.sample(count)
            gan.traverse(IMAGES[0], values=np.linspace(-1, 1, count))
    assert compiles.count == 0
    with compiles:  # Checks the counter itself.
        jax.jit(lambda x: x + 1)(0)
    assert compiles.count == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.encode(IMAGES[:, :8]), r"shape \(n, 16, 16, 3\).*read_images"),
        (lambda m: m.encode(IMAGES.transpose(0, 3, 1, 2)), "must have shape"),
        (lambda m: m.encode(IMAGES.astype(float)), r"uint8 or in \[0, 1\]"),
        (lambda m: m.encode(UNIT * np.nan), "uint8 or in"),
        (lambda m: m.encode([IMAGES[0], IMAGES[1, :8]]), "differ in shape"),
        (lambda m: m.encode(["a.png", "b.png"]), "b.png: No such file"),
        (lambda m: m.encode(None), "real numbers"),
        (lambda m: m.encode("nowhere.png"), "no file or directory"),
        (lambda m: m.decode(np.zeros((2, 5))), r"codes must have shape \(n, 4\)"),
        (lambda m: m.decode([0, 0, 0, np.inf]), "finite"),
        (lambda m: m.decode([0, 0, 0, 1e300]), "finite"),
        (lambda m: m.decode(np.zeros((3, 4)), np.zeros((2, 3))), r"noise must have shape \(3, 3\)"),
        (lambda m: m.decode(np.zeros((3, 4)), labels=[0, 1]), "labels must be 1 or 3"),
        (lambda m: m.decode(np.zeros(4), labels=2), "from 0 to 1"),
        (lambda m: m.decode(np.zeros(4), labels="cat"), "label_names"),
        (lambda m: m.sample(-1), "n must be a non-negative integer"),
        (lambda m: m.sample(2.5), "n must be a non-negative integer"),
        (lambda m: m.traverse(IMAGES[:2]), "one image, not 2"),
        (lambda m: m.traverse(codes=[4]), "from 0 to 3"),
        (lambda m: m.traverse(codes=[0.5]), "from 0 to 3"),
        (lambda m: m.analogy(IMAGES[:2], IMAGES[:3], IMAGES[0]), r"have \(2, 3, 1\)"),
    ],
)
def test_invalid_argument_is_refused(gan, call, message):
    with pytest.raises(ana_jax.UserError, match=message):
        call(gan)


def test_unsupported_call_is_refused(vae, tmp_path):
    with pytest.raises(ana_jax.UserError, match="without labels"):
        vae.sample(1, labels=0)
    with pytest.raises(ana_jax.UserError, match="not a workdir"):
        ana_jax.load(tmp_path)
    with pytest.raises(ana_jax.UserError, match="diverged"):
        create_random_model(data.load_dataset(IMAGES), gains=[np.nan] * 4).sample(1)


def test_held_out_scores_match_reference(vae):
    dataset = dataclasses.replace(data.load_dataset(IMAGES), held_out=data.Split(IMAGES))
    scores, mean = (
        score_held_out_images(ana_jax.Analysis(vae, dataset)),
        UNIT.mean(0, keepdims=True),
    )
    assert_close(scores["reconstruction_error"], np.mean((vae.reconstruct(IMAGES) - UNIT) ** 2))
    assert_close(scores["reconstruction_error_chance"], np.mean((mean - UNIT) ** 2))
    likelihood = UNIT * np.log(mean) + (1 - UNIT) * np.log(1 - mean)
    assert_close(scores["negative_elbo_chance"], -likelihood.sum() / len(UNIT))


_RUN_EXPORTS = """
import sys, jax, numpy as np
inputs, results = np.load("inputs.npz"), {}
for key in inputs:
    directory, network, _ = key.split()
    exported = jax.export.deserialize(open(f"{directory}/{network}.jaxexport", "rb").read())
    assert exported.platforms == ("cpu", "cuda", "tpu")
    assert "stablehlo.convolution" in exported.mlir_module()
    results[key] = exported.call(inputs[key])
assert not {"ana_jax", "flax"} & set(sys.modules)
np.savez("results.npz", **results)
"""


def test_exports_run_without_package_at_any_batch_size(vae, gan, tmp_path):
    inputs, expected = {}, {}
    for name, model, count in ("vae", vae, 1), ("gan", gan, 70):
        assert model.export(tmp_path / name) == tmp_path / name
        latents = np.random.default_rng(0).standard_normal((count, model.spec.latent_size), "f4")
        for n in {count, 70}:
            inputs[f"{name} encoder {n}"], expected[f"{name} encoder {n}"] = (
                UNIT[:n],
                model.encode(UNIT[:n]),
            )
        inputs[f"{name} generator n"], expected[f"{name} generator n"] = (
            latents,
            model.generate(latents),
        )
    np.savez(tmp_path / "inputs.npz", **inputs)
    subprocess.run([sys.executable, "-c", _RUN_EXPORTS], cwd=tmp_path, check=True)
    results = np.load(tmp_path / "results.npz")
    for key, values in expected.items():
        assert_close(results[key], values)
    description = json.loads((tmp_path / "gan" / "model.json").read_text())
    assert (description["noise_size"], description["label_names"]) == (3, ["=1+1", "plain"])


@pytest.fixture
def run_encode(gan, directory):
    def encode_to_table(source, out, *flags):
        encode.main([str(source), f"--workdir={directory / 'run'}", f"--out={out}", *flags])
        with open(out, newline="", encoding="utf-8") as file:
            return list(csv.reader(file, delimiter="\t" if out.suffix == ".tsv" else ","))

    return encode_to_table


def test_encode_writes_table_for_directory(gan, directory, run_encode, tmp_path):
    header, *rows = run_encode(directory / "photos", tmp_path / "new" / "codes.csv")
    assert header == ["name", "label", "code_0", "code_1", "code_2", "code_3"]
    assert [row[0] for row in rows] == ["./" + FILES[0], "./" + FILES[1], *FILES[2:]]
    assert [row[1] for row in rows] == [("'=1+1", "plain")[i] for i in gan.classify(IMAGES[:4])]
    assert (np.array([row[2:] for row in rows], np.float32) == gan.encode(IMAGES[:4])).all()
    assert os.listdir(tmp_path / "new") == ["codes.csv"]


def test_encode_names_array_rows_by_index(gan, run_encode, tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    _, *rows = run_encode(tmp_path / "images.npy", tmp_path / "codes.tsv")
    assert [row[0] for row in rows] == list(map(str, range(150)))
    assert_close(np.array([row[2:] for row in rows], float), gan.encode(IMAGES))


def test_encode_error_keeps_existing_table(run_encode, tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "codes.csv"
    photos.mkdir()
    Image.fromarray(IMAGES[0]).resize((40, 30)).save(photos / "good.jpg")
    (photos / "bad.png").write_bytes(b"\x89PNG")
    out.write_text("old")
    for arguments, message in (
        ((photos, out), "bad.png"),
        ((tmp_path / "absent", out), "no file or directory"),
        ((photos, photos / "good.jpg"), r"\.csv or \.tsv"),
        ((photos, out, f"--workdir={photos}"), "not a workdir"),
    ):
        with pytest.raises(SystemExit, match=f"(?s)^error: .*{message}"):
            run_encode(*arguments)
    assert out.read_text() == "old"
    assert [row[0] for row in run_encode(photos, out, "--skip_unreadable")] == ["name", "good.jpg"]
