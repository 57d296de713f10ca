"""Compiled calls: one step or many, for one model or a stack of them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ana_jax import backend
from ana_jax.methods import Method, TrainState, get_hyperparameters, reset_optimizer
from ana_jax.methods.context import Arrays
from ana_jax.training.chunks import Cycle
from ana_jax.training.device_loop import run_slots
from ana_jax.training.input_pipeline import build_batch, describe_inputs
from ana_jax.training.mesh import DeviceMesh
from ana_jax.training.metric_sums import MetricSums, sum_metrics, tabulate_metrics

# Record every kernel of a step in one CUDA graph. XLA leaves convolutions out by default.
GPU_COMPILER_OPTIONS: dict[str, Any] = {
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION,DYNAMIC_SLICE_FUSION"
    ),
    "xla_gpu_graph_min_graph_size": 1,
}


class CompiledTrainStep:
    """A method compiled for a mesh. Runs that share an instance share its programs.

    Attributes:
        init: Maps the hyperparameters to the initial state.
        reset_optimizer: Zeroes the optimizer of a state, which it donates.
        run_steps: Maps (cycle, state, hyperparameters, resident_images, inputs, signals) to the
            new state, the chunk's `MetricSums`, and the maximum of `signals`, by which all
            processes learn that one must stop. It donates the state.
    """

    def __init__(self, method: Method, mesh: DeviceMesh) -> None:
        self.method, self.mesh = method, mesh
        state_sharding, replicated = mesh.get_sharding(), mesh.replicated_sharding
        self.init = jax.jit(mesh.map_over_models(method.init), out_shardings=state_sharding)
        self.reset_optimizer = jax.jit(
            reset_optimizer, donate_argnums=0, keep_unused=True, out_shardings=state_sharding
        )
        self.run_steps = jax.jit(
            self._run_steps,
            static_argnums=0,
            donate_argnums=1,
            out_shardings=(state_sharding, replicated, replicated),
            compiler_options=GPU_COMPILER_OPTIONS if backend.get_platform() == "gpu" else None,
        )

    def lower_chunk(
        self, cycle: Cycle, slot_count: int, image_count: int | None
    ) -> jax.stages.Lowered:
        """Lowers `run_steps` from shapes alone. `image_count` is None for streamed images."""
        mesh, spec = self.mesh, self.method.spec
        state, hyperparameters = jax.tree.map(
            lambda x: mesh.describe_array(x.shape, x.dtype),
            (self.method.get_state_shapes(), get_hyperparameters(spec.config)),
        )
        inputs = describe_inputs(spec, mesh, slot_count, image_count)
        signals = jax.ShapeDtypeStruct(
            (mesh.mesh.size,), jnp.int32, sharding=mesh.per_device_sharding
        )
        with jax.set_mesh(mesh.mesh):
            return self.run_steps.lower(cycle, state, hyperparameters, *inputs, signals)

    def _run_steps(
        self,
        cycle: Cycle,
        state: TrainState,
        hyperparameters: Arrays,
        resident_images: Array | None,
        inputs: Arrays,
        signals: Array,
    ) -> tuple[TrainState, MetricSums, Array]:
        run_chunk = functools.partial(self._run_chunk, cycle)
        state, sums = self.mesh.map_over_models(run_chunk, (0, 0, None, 0))(
            state, hyperparameters, resident_images, inputs
        )
        return state, sums, signals.max()

    def _run_chunk(
        self,
        cycle: Cycle,
        state: TrainState,
        hyperparameters: Arrays,
        resident_images: Array | None,
        inputs: Arrays,
    ) -> tuple[TrainState, MetricSums]:
        method, spec = self.method, self.method.spec
        if len(inputs["step"]) > 1:
            state, table = run_slots(method, cycle, state, hyperparameters, resident_images, inputs)
        else:  # On a CPU, code inside a loop is much slower.
            row = {name: x[0] for name, x in inputs.items()}
            batch, phase = build_batch(row, resident_images, spec.image_shape), cycle[0][0]
            state, metrics = method.step(state, hyperparameters, batch, row["step"], phase)
            table = tabulate_metrics([metrics])
        log_every = spec.config.train.log_every
        return state, sum_metrics(table, inputs["step"], inputs["is_active"], log_every)
