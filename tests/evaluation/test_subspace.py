"""The subspace score, against a scikit-learn reference and generators of known quality."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import ana_jax
from ana_jax.data import DiskImages
from ana_jax.errors import UserError
from ana_jax.evaluation import subspace_score
from ana_jax.evaluation.image_inputs import RealImageSample
from benchmarks import subspace as benchmark
from benchmarks import subspace_reference as reference

IMAGE_SHAPE = (12, 12, 2)
GENERATOR = benchmark.build_random_generator(IMAGE_SHAPE, 3)
REAL_IMAGES = np.random.default_rng(0).integers(256, size=(200, *IMAGE_SHAPE), dtype=np.uint8)


def compute_score(generate=GENERATOR, real_images=REAL_IMAGES, code_size=3, rounds=1, **kwargs):
    return subspace_score(generate, real_images, code_size, rounds=rounds, **kwargs)


def record_calls(generate):
    calls = []
    return calls, lambda inputs: calls.append(inputs) or generate(inputs)


def generate_linear(inputs):
    directions = np.random.default_rng(1).standard_normal((inputs.shape[1], *IMAGE_SHAPE))
    return (0.5 + 0.02 * np.tensordot(inputs, directions, 1)).astype(np.float32)


@pytest.mark.parametrize("shape", [IMAGE_SHAPE, (10, 10)])
def test_score_matches_scikit_learn_reference(shape):
    network = benchmark.build_random_generator(shape, 7)
    real = np.random.default_rng(0).random((200, *shape))
    calls, generate = record_calls(network)
    result = compute_score(generate, real, noise_size=2, num_labels=2, rounds=2, seed=4)
    rounds = []
    for batches in (calls[:3], calls[3:]):
        images = np.concatenate([network(z) for z in batches])
        samples, real_samples = reference.normalize_images(images, real)
        nmi = reference.compute_nmi(reference.fit_coefficients(samples, range(150)), seed=4)
        closeness = reference.compute_closeness(samples, real_samples)
        fixed_rank = reference.compute_closeness(samples, real_samples, rank=64)
        rounds.append(((nmi + closeness) / 2, nmi, closeness, fixed_rank))
    names = ("score", "nmi", "closeness", "closeness_fixed_rank")
    for name, values in zip(names, np.transpose(rounds), strict=True):
        assert getattr(result, name) == pytest.approx(values.mean(), abs=1e-7)
        assert getattr(result, f"{name}_std") == pytest.approx(values.std(ddof=1), abs=1e-7)


def test_only_the_traversed_code_changes_within_a_sequence():
    calls, generate = record_calls(generate_linear)
    compute_score(generate, noise_size=2, num_labels=4)
    assert {(call.shape, call.dtype.name) for call in calls} == {((50, 9), "float32")}
    for code, call in enumerate(calls):
        sequences = call.reshape(10, 5, 9)
        assert (sequences[..., code] == [-2, -1, 0, 1, 2]).all()
        assert not np.ptp(np.delete(sequences, code, axis=2), axis=1).any()
        assert len(np.unique(sequences[:, 0, 3])) == 10
        assert (np.sort(call[:, 5:]) == [0, 0, 0, 1]).all()


def test_independent_subspaces_have_nmi_of_one():
    bases = np.random.default_rng(2).standard_normal((3, 3, *IMAGE_SHAPE))

    def generate_images(inputs):
        code_indices = (inputs == inputs.round()).argmax(axis=1)
        offsets = np.einsum("nk,nk...->n...", inputs, bases[code_indices])
        return REAL_IMAGES.mean(axis=0) / 255 + 0.01 * offsets

    result = compute_score(generate_images)
    assert result.nmi == pytest.approx(1)
    assert 0.02 < result.nmi_chance < 0.15


def test_noise_has_full_closeness_but_low_fixed_rank_closeness_and_chance_nmi():
    rng = np.random.default_rng(3)
    result = compute_score(lambda z: rng.random((len(z), *IMAGE_SHAPE)), code_size=6, rounds=2)
    assert result.closeness == pytest.approx(1, abs=1e-6)
    assert result.closeness_fixed_rank < 0.2
    assert result.nmi == pytest.approx(result.nmi_chance, abs=0.02)


def test_float32_rounding_does_not_increase_rank():
    assert compute_score(generate_linear, code_size=6).closeness < 0.03
    generated = generate_linear(np.random.default_rng(0).standard_normal((100, 6)))
    assert compute_score(generate_linear, generated, code_size=6).closeness > 0.9999


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("code_mask", [(1, 1, 0), (1, 0, 0)])
def test_generator_with_unused_codes_is_scored(code_mask):
    calls, generate = record_calls(lambda z: GENERATOR(z * np.float32(code_mask)))
    result = compute_score(generate)
    images = np.concatenate([generate(z) for z in calls[:3]])
    expected = reference.compute_closeness(*reference.normalize_images(images, REAL_IMAGES / 255))
    assert result.closeness == pytest.approx(expected, abs=1e-6)
    assert all(0 <= value <= 1 for value in result.as_dict().values())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "image", [np.zeros(IMAGE_SHAPE), np.full(IMAGE_SHAPE, 0.5), REAL_IMAGES.mean(axis=0) / 255]
)
def test_constant_generator_scores_near_zero(image):
    result = compute_score(lambda z: np.tile(image, (len(z), 1, 1, 1)))
    assert result.nmi == result.nmi_chance == 0
    assert 0 <= result.closeness < 0.01


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1,), (4, 4, 1)])
def test_two_small_real_images_are_scored(shape):
    real = np.stack([np.full(shape, 0.2), np.full(shape, 0.7)])
    result = compute_score(benchmark.build_random_generator(shape, 2), real, code_size=2)
    assert all(0 <= value <= 1 for value in result.as_dict().values())


def test_result_is_deterministic_and_json_serializable():
    result = ana_jax.subspace_score(
        GENERATOR, REAL_IMAGES, code_size=np.int64(3), rounds=np.int64(1)
    )
    assert json.loads(json.dumps(result.as_dict(), allow_nan=False)) == compute_score().as_dict()
    float_result = compute_score(real_images=REAL_IMAGES / 255)
    assert float_result.score == pytest.approx(result.score, abs=1e-9)
    assert compute_score(seed=1).score != result.score


def test_sorted_memory_map_is_sampled_uniformly(tmp_path):
    real = np.lib.format.open_memmap(tmp_path / "real.npy", "w+", np.uint8, (20_000, *IMAGE_SHAPE))
    real[10_000:] = REAL_IMAGES[np.arange(10_000) % 200]
    sample = RealImageSample.from_images(real, np.random.default_rng(0))
    assert sum(map(len, sample.iter_normalized_blocks())) == 6400
    expected = compute_score(real_images=real[::7]).closeness
    actual = compute_score(real_images=np.load(real.filename, "r")).closeness
    assert actual == pytest.approx(expected, abs=0.01)


def test_images_on_disk_are_read_in_blocks(tmp_path, monkeypatch):
    REAL_IMAGES.tofile(tmp_path / "pixels")
    expected, read_sizes = compute_score(), []

    class RecordingImages(DiskImages):
        def __getitem__(self, index):
            rows = super().__getitem__(index)
            read_sizes.append(rows.size)
            return rows

    max_read_size = REAL_IMAGES[:64].size
    monkeypatch.setattr("ana_jax.evaluation.image_inputs._VALUES_PER_BLOCK", max_read_size)
    actual = compute_score(real_images=RecordingImages(tmp_path / "pixels", REAL_IMAGES.shape))
    assert actual.as_dict() == pytest.approx(expected.as_dict())
    assert max(read_sizes) == max_read_size


def test_jax_generator_runs_at_highest_precision():
    def generate_images(inputs):
        assert jax.config.jax_default_matmul_precision == "highest"
        return jnp.asarray(GENERATOR(inputs))

    assert compute_score(generate_images, jnp.asarray(REAL_IMAGES)) == compute_score()


def test_binary_output_is_not_rejected_as_quantized():
    assert 0 < compute_score(lambda z: GENERATOR(z).round()).score < 1


@pytest.mark.parametrize(
    ("corrupt_output", "message"),
    [
        (lambda x: np.where(x > 0.99, np.nan, x), "NaN or infinite"),
        (lambda x: 2 * x - 1, r"scale it to \[0, 1\]"),
        (lambda x: x.transpose(0, 3, 1, 2), "axis order"),
        (lambda x: x[:10], "for 50 inputs"),
        (lambda x: None, "returned shape"),
        (lambda x: (x, x[0]), "cannot be converted"),
        (lambda x: (255 * x).astype(np.uint8), "is uint8"),
        (lambda x: x.astype(jnp.bfloat16), "is bfloat16"),
        (lambda x: x.astype(jnp.bfloat16).astype(np.float32), "rounded to 16-bit"),
        (lambda x: x.astype(np.float16).astype(np.float64), "rounded to 16-bit"),
        (lambda x: (255 * x).round() / 255, "rounded to 256 levels"),
    ],
)
def test_invalid_generator_output_raises_user_error(corrupt_output, message):
    with pytest.raises(UserError, match=message):
        compute_score(lambda z: corrupt_output(GENERATOR(z)))


@pytest.mark.parametrize(
    ("real", "message"),
    [
        (REAL_IMAGES[:1], "at least 2 images"),
        (REAL_IMAGES[:0], "at least 2 images"),
        ("photos/", "at least 2 images"),
        (sparse.csr_array(np.eye(3)), "at least 2 images"),
        ([REAL_IMAGES[0], REAL_IMAGES[1, :5]], "cannot be converted"),
        (REAL_IMAGES[[0, 0, 0]], "are identical"),
        (REAL_IMAGES // 128, "only 0 and 1"),
        (REAL_IMAGES.astype(int), "must be uint8"),
        (REAL_IMAGES.astype(float), r"scale it to \[0, 1\]"),
        (np.where(REAL_IMAGES == 9, np.inf, 0.5), "NaN or infinite"),
        (REAL_IMAGES[:, :8], "same size"),
    ],
)
def test_invalid_real_images_raise_user_error(real, message):
    with pytest.raises(UserError, match=message):
        compute_score(real_images=real)


@pytest.mark.parametrize(
    ("name", "value"),
    [("code_size", 1), ("code_size", 10**6), ("rounds", 0), ("noise_size", 1.5), ("seed", -1)],
)
def test_invalid_arguments_raise_user_error(name, value):
    with pytest.raises(UserError, match=name):
        compute_score(**{name: value})


def test_too_many_generated_values_raise_user_error():
    with pytest.raises(UserError, match="downscale the images"):
        compute_score(real_images=np.eye(2, 10**6), code_size=64)


@pytest.mark.filterwarnings("ignore:Orthogonal matching pursuit ended")
def test_timing_benchmark_prints_result_row(capsys, monkeypatch):
    monkeypatch.setitem(benchmark._CASES, "small", ((8, 8, 3), 2))
    benchmark.main(["--cases", "small", "--repeats", "1", "--fits", "1"])
    assert "| 8x8x3 | 2 |" in capsys.readouterr().out


def test_examples_benchmark_prints_result_row(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(benchmark, "_EXAMPLE_CODE_SIZE", 4)
    np.save(tmp_path / "real.npy", REAL_IMAGES)
    benchmark.main(["--examples", str(tmp_path / "real.npy"), "--repeats", "1"])
    assert "| Uniform noise | 2 | 0." in capsys.readouterr().out
