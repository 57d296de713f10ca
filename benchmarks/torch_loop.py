"""The training loop of the PyTorch peer, with the dataset resident on the device.

The contenders are "plain", "tuned" and "tuned-bf16". An execution mode that contains "compiled"
uses torch.compile, and one that contains "graphs" uses CUDA graphs.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ana_jax.methods import ModelSpec
from benchmarks.torch_peer import TorchPeer


def is_supported(contender: str, device: str) -> bool:
    """Whether `device` runs `contender` natively. Emulated bfloat16 is far slower than float32."""
    if device == "cpu":
        return contender != "tuned-bf16" or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return device == "cuda" and torch.cuda.is_available()


def list_execution_modes(contender: str, device: str) -> tuple[str, ...]:
    """Returns the modes in which to time `contender`. The fastest one is reported."""
    uses_graphs = device == "cuda" and contender != "plain"
    return ("graphs", "compiled graphs") if uses_graphs else ("eager",)


def build_training_loop(
    spec: ModelSpec, images: np.ndarray, contender: str, device: str, mode: str
) -> Callable[[int], None]:
    """Returns a function that trains for a given number of steps, and blocks until they finish."""
    is_tuned = contender != "plain"
    torch.backends.cudnn.benchmark = is_tuned
    if is_tuned and device == "cuda":
        torch.set_float32_matmul_precision("high")
    peer = TorchPeer(spec, device, is_tuned, uses_bfloat16=contender == "tuned-bf16")
    resident_images = torch.from_numpy(images).to(device)
    if "compiled" in mode:
        peer.compile_networks()

    def run_step(updates_generator: bool) -> Any:
        indices = torch.randint(len(resident_images), (spec.batch_size,), device=device)
        return peer.run_step(resident_images[indices], updates_generator)

    period = spec.traits.critic_steps or 1
    step_functions: list[Callable[[], Any]] = [
        functools.partial(run_step, index == period - 1) for index in range(period)
    ]
    if "graphs" in mode:
        step_functions = list(map(_capture_cuda_graph, step_functions))

    def run_steps(step_count: int) -> None:
        for step in range(step_count):
            loss = step_functions[step % period]()
        assert loss.isfinite()

    return run_steps


def _capture_cuda_graph(run_step: Callable[[], Any]) -> Callable[[], Any]:
    """Returns a function that replays `run_step`. Capture requires a warm-up on a side stream."""
    side_stream = torch.cuda.Stream()
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        for _ in range(3):
            run_step()
    torch.cuda.current_stream().wait_stream(side_stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = run_step()

    def replay_graph() -> Any:
        graph.replay()
        return loss

    return replay_graph
