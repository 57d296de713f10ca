"""Many devices and many processes, which connect on loopback."""

import math
import re
import signal

import jax
import pytest

from ana_jax import backend, presets
from ana_jax.config import updated
from ana_jax.methods import Method, ModelSpec, Phase
from ana_jax.storage import Workdir
from ana_jax.training.compiled_step import CompiledTrainStep
from ana_jax.training.mesh import DeviceMesh


@pytest.mark.parametrize(
    ("method", "device_count", "process_count"),
    [("anavae", 1, 1), ("anavae", 2, 2), ("anagan", 4, 1)],
)
def test_losses_do_not_depend_on_device_or_process_count(
    commands, tmp_path, method, device_count, process_count
):
    """The reference is this process, which has two devices."""
    arguments, options = ["--config.analogy.start=0"], {"method": method, "steps": 6}
    commands.train_model(tmp_path / "expected", *arguments, **options)
    flags = commands.build_flags(tmp_path / "actual", *arguments, **options)
    if process_count == 1:
        output = commands.wait_for_exit(commands.start_process(flags, device_count))
    else:
        output = "".join(map(commands.wait_for_exit, commands.start_two_processes(flags)))
        assert "in 2 processes" in output
    assert f"on {device_count} x cpu" in output
    expected = pytest.approx(commands.read_losses(tmp_path / "expected"), rel=1e-5, abs=1e-5)
    assert commands.read_losses(tmp_path / "actual") == expected


def test_run_resumes_on_any_process_count_after_kill_or_preemption(commands, tmp_path):
    extra_flags = "--config.analogy.start=0", "--config.train.checkpoint_every=5"
    flags = commands.build_flags(tmp_path / "run", *extra_flags, steps=100_000)
    workdir = Workdir(tmp_path / "run")

    first, second = commands.start_two_processes(flags)
    commands.wait_for_step(workdir.path, 5, first)
    second.kill()
    commands.wait_for_exit(second, -signal.SIGKILL)
    output = commands.wait_for_exit(first, 1)
    assert "The same command resumes" in output
    assert "Traceback" not in output

    for start_processes in (
        lambda: [commands.start_process(flags, 1)],
        lambda: commands.start_two_processes(flags),
    ):
        saved_step, processes = workdir.step, start_processes()
        commands.wait_for_step(workdir.path, saved_step + 5, processes[0])
        processes[-1].terminate()
        outputs = [commands.wait_for_exit(process, 128 + signal.SIGTERM) for process in processes]
        assert f"resumes at step {saved_step}" in outputs[0]
        assert all(f"saved at step {workdir.step}" in output for output in outputs)

    commands.train_model(tmp_path / "uninterrupted", extra_flags[0], steps=workdir.step)
    assert commands.read_losses(workdir.path) == pytest.approx(
        commands.read_losses(tmp_path / "uninterrupted"), rel=1e-3
    )


def test_initialize_times_out_without_peer(commands, tmp_path):
    flags = commands.build_flags(
        tmp_path, *commands.build_cluster_flags(), "--process_id=0", "--wait_for_hosts=1"
    )
    assert "not every process connected" in commands.wait_for_exit(commands.start_process(flags), 1)


def test_invalid_array_on_one_host_stops_both(commands, tmp_path):
    prelude = f"""
import numpy as np, ana_jax
from ana_jax.cli import flags, process
args = flags.parse_flags(flags.create_parser("main", None), None)
with process.run_command(), process.join_cluster(args):
    images = np.full((20, 28, 28), np.nan if args.process_id else 0.5)
    ana_jax.train(images=images, workdir={str(tmp_path)!r})
"""
    for process in commands.start_two_processes([], prelude=prelude):
        assert re.search(
            r"error: some pixels are NaN.*\(process 1\)", commands.wait_for_exit(process, 1)
        )


def test_indivisible_batch_size_is_refused(commands, tmp_path):
    with pytest.raises(SystemExit, match="=7 is not divisible by the 2 devices"):
        commands.train_model(tmp_path / "run", "--config.train.batch_size=7")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("preset", ["mnist_anavae", "mnist_anagan", "recommended"])
def test_no_images_move_between_devices(preset, platform):
    """Devices exchange sums over the batch, no larger than the weights, and at most its codes."""
    changes = {"model.width": 0.05, "train.batch_size": 512}
    config = updated(presets.load(preset), changes)
    with backend.use_platform(platform):
        train_step = CompiledTrainStep(Method(ModelSpec(config, 16, 1)), DeviceMesh())
        state = train_step.method.get_state_shapes()
        lowered = train_step.lower_chunk(((Phase(True), 1),), 1 if platform == "cpu" else 2, 1024)
    text = lowered.compile().as_text()
    pattern = r" = (.*?) (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)\("
    value_counts = dict.fromkeys(["all-reduce", "other"], 0)
    for result, kind in re.findall(pattern, text):
        for shape in re.findall(r"\[([\d,]+)\]", result):
            value_counts[kind if kind in value_counts else "other"] += math.prod(
                map(int, shape.split(","))
            )
    weight_count = sum(x.size for x in jax.tree.leaves(state.params))
    code_count = 4 * 512 * config.model.code_size * (preset == "recommended")
    assert value_counts["other"] <= code_count  # Total correlation needs every image's posterior.
    assert (
        weight_count / 2
        < value_counts["all-reduce"]
        < 3 * weight_count + code_count
        < 512 * 16 * 16
    )
