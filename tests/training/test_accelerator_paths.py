"""The accelerator's layers, loop and defaults, run on CPU devices."""

import json
import signal

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ana_jax import backend, presets, sweep
from ana_jax.config import updated
from ana_jax.data import load_dataset
from ana_jax.experiments.prepare import create_run, load_data, prepare_runs
from ana_jax.methods import Method, ModelSpec, Phase, Schedule
from ana_jax.storage import Workdir
from ana_jax.training import groups, packing
from ana_jax.training.chunks import StepChunk, get_steps_per_call
from ana_jax.training.input_pipeline import InputPipeline, describe_inputs
from ana_jax.training.mesh import DeviceMesh
from ana_jax.training.metric_sums import NO_FAILURE, MetricTable, sum_metrics

FROM_START, FLOAT32 = "--config.analogy.start=0", "--config.train.precision=float32"
SHORT_CHUNKS = "--config.train.steps_per_call=4"


@pytest.fixture(autouse=True)
def _gpu_paths():
    with backend.use_platform("gpu"):
        yield


# The first has a critic's warm-up, and the second an inner loop and a head on the critic.
@pytest.mark.parametrize(
    ("method", "step_count", "flags"),
    [("anagan", 12, []), ("infogan", 8, ["--config.gan.critic_steps=4"])],
)
def test_chunks_match_single_cpu_steps(commands, tmp_path, method, step_count, flags):
    options = {"method": method, "steps": step_count}
    commands.train_model(tmp_path / "gpu", FROM_START, FLOAT32, SHORT_CHUNKS, *flags, **options)
    with backend.use_platform("cpu"):
        commands.train_model(tmp_path / "cpu", FROM_START, *flags, **options)
    actual_rows, expected_rows = (
        Workdir(tmp_path / name).read_metrics() for name in ("gpu", "cpu")
    )
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        expected["steps_per_second"] = actual["steps_per_second"]
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-4)
    states = [commands.restore_state(tmp_path / name) for name in ("gpu", "cpu")]
    chex.assert_trees_all_close(*states, rtol=1e-3, atol=2e-4)


def test_default_is_bfloat16_and_interrupted_run_resumes_exactly(commands, tmp_path, monkeypatch):
    uninterrupted, resumed = tmp_path / "uninterrupted", tmp_path / "resumed"
    flags, options = [SHORT_CHUNKS, "--config.train.log_every=3"], {"method": "vae", "steps": 21}
    commands.train_model(uninterrupted, *flags, **options)
    assert (
        json.loads((uninterrupted / "config.json").read_text())["train"]["precision"] == "bfloat16"
    )
    with monkeypatch.context() as patch:
        patch.setattr("tqdm.tqdm.update", lambda *_: signal.raise_signal(signal.SIGINT))
        with pytest.raises(SystemExit, match="130"):
            commands.train_model(resumed, *flags, **options)
    assert 4 < Workdir(resumed).step < 21
    with backend.use_platform("cpu"), pytest.raises(SystemExit, match="stored value 'bfloat16'"):
        commands.train_model(resumed, *flags, FLOAT32, **options)
    commands.train_model(resumed, *flags, **options)
    assert [row["step"] for row in Workdir(resumed).read_metrics()] == list(range(3, 22, 3))
    chex.assert_trees_all_equal(
        commands.restore_state(resumed), commands.restore_state(uninterrupted)
    )


def test_stack_fills_memory_and_survives_one_divergence(commands, tmp_path, monkeypatch):
    sizes, train_group = [], groups.loop.train_group

    def record_size(train_step, runs, description):
        sizes.append(len(runs))
        train_group(train_step, runs, description)

    monkeypatch.setattr(groups.loop, "train_group", record_size)
    monkeypatch.setattr(groups, "get_device_memory", lambda: 10**9)
    flags = FLOAT32, SHORT_CHUNKS, "--seeds=3", "--vary=vae.beta=1,3e38"
    sweep.main(commands.build_flags(tmp_path / "sweep", *flags, method="vae", steps=6))
    assert sizes == [6]
    assert "non-finite" in (tmp_path / "sweep/results.csv").read_text()
    with backend.use_platform("cpu"):
        commands.train_model(tmp_path / "single", "--config.seed=2", method="vae", steps=6)
    expected = pytest.approx(commands.read_losses(tmp_path / "single"), rel=1e-5)
    assert commands.read_losses(tmp_path / "sweep/vae.beta=1.0,seed=2") == expected


def test_stack_size_follows_compiled_memory(monkeypatch):
    config = updated(presets.load("mnist_vae"), {"model.width": 0.05})
    method = Method(ModelSpec(config, 8, 1))
    state = jax.tree.leaves(method.get_state_shapes())
    state_bytes = sum(x.size * x.dtype.itemsize for x in state)
    counts = []
    for memory in 1, 10**9:
        monkeypatch.setattr(groups, "get_device_memory", lambda memory=memory: memory)
        counts.append(groups.count_models_that_fit(method, Schedule(10, None)))
    monkeypatch.setattr("os.sysconf", {"SC_PAGE_SIZE": state_bytes, "SC_PHYS_PAGES": 40}.get)
    assert groups.count_models_that_fit(method, Schedule(10, None)) == 40 // 4 // jax.device_count()
    assert counts[0] == 1
    assert 16 < counts[1] < 0.5 * 10**9 / state_bytes


def test_default_precision_follows_platform_networks_and_stored_members(commands, tmp_path):
    def get_precisions(*presets_and_names):
        configs = [presets.load(preset) for preset, _ in presets_and_names]
        locations = [tmp_path / name for _, name in presets_and_names]
        runs = prepare_runs(configs, locations, load_dataset(np.load(commands.data_path)))
        with runs[0].workdir.directory.acquire_lock():
            runs[0].workdir.begin_run(runs[0].metadata)
        return [run.config.train.precision for run in runs]

    assert get_precisions(("mnist_vae", "a"), ("celeba_vae", "b")) == ["bfloat16"] * 2
    assert get_precisions(("mnist_vae", "a"), ("recommended", "b")) == ["bfloat16", "float32"]
    with backend.use_platform("cpu"):
        assert get_precisions(("mnist_vae", "a")) == ["bfloat16"]
        assert get_precisions(("mnist_vae", "c")) == ["float32"]
    assert get_precisions(("mnist_vae", "c"), ("mnist_vae", "d")) == ["float32"] * 2


def test_large_batches_shorten_chunks():
    config = presets.load("celeba_anavae")
    assert get_steps_per_call(ModelSpec(config, 64, 3)) == 100
    assert get_steps_per_call(ModelSpec(config, 1024, 3)) == 2


@pytest.mark.parametrize(("model_count", "stream"), [(1, False), (2, True)])
def test_described_inputs_match_real_ones(tmp_path, model_count, stream):
    factors = np.indices((4, 5)).reshape(2, -1).T
    arrays = {"images": np.zeros((20, 8, 8), np.uint8), "labels": factors[:, 0]}
    np.savez(tmp_path / "data.npz", factors=factors, factor_names=["a", "b"], **arrays)
    changes = {"data.source": str(tmp_path / "data.npz"), "data.labels": True}
    changes |= {"data.stream": stream, "pairs.factors": "a", "pairs.batch_size": 4}
    config = updated(presets.load("mnist_vae"), changes)
    run, mesh = create_run(config, load_data(config), Workdir(tmp_path)), DeviceMesh(model_count)
    pipeline = InputPipeline([run], mesh)
    chunk = StepChunk(range(3), ((Phase(False), 1),), np.ones(3, bool))
    described = describe_inputs(run.metadata.spec, mesh, 3, None if stream else 19)
    actual, expected = (
        jax.tree.map(lambda x: (x.shape, x.dtype, x.sharding), inputs)
        for inputs in (described, (pipeline.resident_images, pipeline.build_inputs(chunk)))
    )
    assert actual == expected


@given(st.integers(0, 50), st.sampled_from([1, 3, 10**12]), st.data())
def test_metric_sums_match_python_loop(start, log_every, data):
    is_active = np.array([True, *data.draw(st.lists(st.booleans(), min_size=6, max_size=6))])
    value = st.sampled_from([1.0, 2.5, -4.0, 0.0, np.nan, np.inf])
    values = np.float32(data.draw(st.lists(st.tuples(value, value), min_size=7, max_size=7)))
    steps = StepChunk(range(start, start + sum(is_active)), (), is_active).slot_steps
    table = MetricTable(("kl", "loss"), values)
    sums = jax.jit(sum_metrics, static_argnums=3)(table, steps, is_active, log_every)
    expected, failures = np.zeros(sums.totals.shape), []
    for step, row in zip(steps[is_active].tolist(), values[is_active], strict=True):
        is_finite = np.isfinite(row)
        expected[:, step // log_every - start // log_every] += (
            np.where(is_finite, row, 0),
            is_finite,
        )
        failures += [] if is_finite[1] else [step]
    np.testing.assert_array_equal(sums.totals, expected)
    assert sums.failure_step == min(failures, default=NO_FAILURE)


def test_packing_round_trips():
    config = updated(presets.load("celeba_anagan"), {"model.width": 0.05})
    shapes, rng = Method(ModelSpec(config, 16, 3)).get_state_shapes(), np.random.default_rng(0)
    state = jax.tree.map(lambda x: np.asarray(9 * rng.random(x.shape), x.dtype), shapes)
    actual = jax.jit(lambda state: packing.unpack_state(packing.pack_state(state), state))(state)
    chex.assert_trees_all_equal(actual, state)
