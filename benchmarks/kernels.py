"""Compiles the accelerator programs for a described GPU, which need not be present.

It prints the kernels and the bytes moved per training step, and the memory of each program. These
are counts, not timings. It needs the `cuda` extra.
"""

import argparse
import functools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from ana_jax import backend, presets
from ana_jax.errors import UserError
from ana_jax.inference.model import apply_in_float32
from ana_jax.methods import Method, Schedule
from ana_jax.training.chunks import get_steps_per_call, plan_chunks
from ana_jax.training.compiled_step import CompiledTrainStep
from ana_jax.training.mesh import DeviceMesh, count_program_bytes
from ana_jax.vmf_sne import affinities, gradient_descent, neighbors, spherical_harmonics
from ana_jax.vmf_sne.gradients import ChunkedAffinities
from ana_jax.vmf_sne.kernels import KERNELS
from benchmarks.hlo_kernels import list_kernels
from benchmarks.training_cases import build_spec

Devices = tuple[jax.Device, ...]
Program = tuple[jax.stages.Lowered, int]  # The program, and the number of steps per call.

IMAGE_COUNT, POINT_COUNT, MESH_SIZE = 60_000, 1_000_000, 8
_NO_AUTOTUNING = {"xla_gpu_autotune_level": 0}  # Autotuning runs kernels, so it needs a GPU.


def lower_training(preset: str, devices: Devices, model_count: int = 1) -> Program:
    """Lowers the call that the training loop makes in the last phase of the schedule."""
    spec = build_spec(preset)
    schedule = Schedule.from_config(spec.config, IMAGE_COUNT)
    chunk = next(plan_chunks(schedule, schedule.steps - 1, get_steps_per_call(spec), 2**30))
    train_step = CompiledTrainStep(Method(spec), DeviceMesh(model_count, devices))
    slot_count = len(chunk.is_active)
    return train_step.lower_chunk(chunk.cycle, slot_count, IMAGE_COUNT), slot_count


def _lower_call(function: Any, devices: Devices, *args: Any) -> Program:
    """Lowers a jitted `function`. Of the arrays in `args`, only shapes and dtypes are used."""

    def describe_leaf(x: Any) -> Any:
        return DeviceMesh(1, devices).describe_array(x.shape, x.dtype) if hasattr(x, "dtype") else x

    return function.lower(*jax.tree.map(describe_leaf, args)), 1


def _describe_shape(*shape: int, dtype: type = np.float32) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype)


def lower_inference(name: str, devices: Devices) -> Program:
    """Lowers the network `name` of celeba_anavae as `Model` applies it, for a batch of 64."""
    method = Method(build_spec("celeba_anavae", {"train.precision": "float32"}))
    state = method.get_state_shapes()
    variables = {"params": state.params[name], "batch_stats": state.stats[name]}
    network = method.networks[name]
    inputs = _describe_shape(64, *network.input_shape)
    return _lower_call(apply_in_float32, devices, network, variables, inputs)


def lower_neighbor_search(devices: Devices) -> Program:
    """Lowers vMF-SNE's exact neighbor search, for a fifth of POINT_COUNT."""
    vectors = _describe_shape(POINT_COUNT // 5, 50)
    return _lower_call(neighbors._search_exact, devices, vectors, 91, vectors)


def lower_affinities(devices: Devices) -> Program:
    """Lowers vMF-SNE's perplexity calibration, for POINT_COUNT points."""
    return _lower_call(
        affinities.compute_conditional_probabilities,
        devices,
        _describe_shape(POINT_COUNT, 90),
        _describe_shape(),
    )


def lower_descent_step(devices: Devices) -> Program:
    """Lowers one step of vMF-SNE's gradient descent, for POINT_COUNT points."""
    kernel, chunk_count = KERNELS["heavy"], 5 * POINT_COUNT
    basis = spherical_harmonics.build_harmonic_basis(*kernel.get_resolution(60.0**2))
    state = gradient_descent.DescentState(
        *(_describe_shape(POINT_COUNT, size) for size in (3, 3, 1))
    )
    probabilities = ChunkedAffinities(
        _describe_shape(1, chunk_count, dtype=np.int32),
        _describe_shape(1, chunk_count, 32, dtype=np.int32),
        _describe_shape(1, chunk_count, 32),
    )
    step_parameters = gradient_descent.StepParameters(*[_describe_shape()] * 4)
    spectrum = _describe_shape(basis.degree_count)
    arguments = kernel, state, probabilities, step_parameters, basis, spectrum
    return _lower_call(gradient_descent.run_step, devices, *arguments)


def list_programs() -> dict[str, tuple[int, Callable[[Devices], Program]]]:
    """Maps each program's name to its number of devices and the function that lowers it."""
    partial = functools.partial
    return {name: (1, partial(lower_training, name)) for name in presets.list_presets()} | {
        "stack-of-64": (1, partial(lower_training, "quickstart", model_count=64)),
        "gan-stack-of-8": (1, partial(lower_training, "mnist_anagan", model_count=8)),
        "mesh": (MESH_SIZE, partial(lower_training, "celeba_anavae_pod")),
        "gan-mesh": (MESH_SIZE, partial(lower_training, "mnist_anagan")),
        "stack-on-mesh": (MESH_SIZE, partial(lower_training, "quickstart", model_count=64)),
        "encode": (1, partial(lower_inference, "encoder")),
        "decode": (1, partial(lower_inference, "generator")),
        "vmf-neighbours": (1, lower_neighbor_search),
        "vmf-affinities": (1, lower_affinities),
        "vmf-step": (1, lower_descent_step),
    }


def describe_devices(target: str, count: int) -> Devices:
    """Returns `count` compile-only devices, given the text of an XLA GpuTargetConfigProto."""
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # This registers the CUDA plugin.
    try:
        topology = topologies.get_topology_desc(
            platform="cuda", target_config=target, topology=f"1x1x{count}"
        )
    except (RuntimeError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"cannot describe the GPU ({cause}). This needs the `cuda` extra, and a --target "
            "that holds an XLA GpuTargetConfigProto as text."
        ) from error
    return tuple(topology.devices)


def count_costs(lowered: jax.stages.Lowered, step_count: int) -> dict[str, float]:
    """Compiles a program. Returns its kernels and megabytes moved per step, and its memory."""
    compiled = lowered.compile(_NO_AUTOTUNING)
    kernels = list_kernels(compiled.as_text() or "")
    byte_count = sum(kernel.launch_count * kernel.byte_count for kernel in kernels)
    return {
        "kernels": sum(kernel.launch_count for kernel in kernels) / step_count,
        "megabytes": byte_count / step_count / 1e6,
        "memory_megabytes": count_program_bytes(compiled) / 1e6,
    }


def main(argv: Sequence[str] | None = None) -> None:
    programs = list_programs()
    parser = argparse.ArgumentParser("python -m benchmarks kernels", description=__doc__)
    parser.add_argument("--target", type=Path, required=True, help="the GPU's description")
    parser.add_argument("--json", type=Path, help="the output file")
    generated_presets = set(presets.list_presets()) - presets.list_config_files().keys()
    parser.add_argument(
        "--only",
        nargs="+",
        choices=programs,
        default=[name for name in programs if name not in generated_presets],
        metavar="NAME",
        help="presets or other programs (default: the presets in configs/, and the other programs)",
    )
    args = parser.parse_args(argv)

    target = args.target.read_text(errors="replace")
    results: dict[str, dict[str, float]] = {}
    costs_by_program: dict[str, dict[str, float]] = {}  # Several presets have the same program.
    print("| Program | Kernels a step | MB moved a step | MB of memory |\n|---|--:|--:|--:|")
    for name in args.only:
        device_count, lower_program = programs[name]
        with backend.use_platform("gpu"):
            lowered, step_count = lower_program(describe_devices(target, device_count))
        if (text := lowered.as_text()) not in costs_by_program:
            costs_by_program[text] = count_costs(lowered, step_count)
        results[name] = costs_by_program[text]
        print(f"| {name} |", *(f"{value:,.0f} |" for value in results[name].values()), flush=True)
        if args.json:
            args.json.write_text(json.dumps(results, indent=1) + "\n")
