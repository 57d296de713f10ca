"""The parts of `benchmarks kernels` and `benchmarks gpu` that run without a GPU."""

import functools
import json
import os
import pkgutil
import re
import subprocess
import sys
import time
from pathlib import Path

import jax
import pytest

from ana_jax import UserError, backend, presets
from ana_jax.config import updated
from benchmarks import gpu, kernels
from benchmarks.hlo_kernels import list_kernels
from benchmarks.job_runner import run_jobs
from benchmarks.variants import VARIANTS

ROOT = Path(__file__).parent.parent
HLO_TEXT = """
%take_row (p0: f32[100,8], p1: s32[]) -> f32[1,8] {
  %p0 = f32[100,8]{1,0} parameter(0)
  %p1 = s32[] parameter(1)
  ROOT %row = f32[1,8]{1,0} dynamic-slice(%p0, %p1, %p1), dynamic_slice_sizes={1,8}
}

%body (carry: (s32[], f32[100,8])) -> (s32[], f32[100,8]) {
  %carry = (s32[], f32[100,8]{1,0}) parameter(0)
  %index = s32[] get-tuple-element(%carry), index=0
  %table = f32[100,8]{1,0} get-tuple-element(%carry), index=1
  %taken = f32[1,8]{1,0} fusion(%table, %index), kind=kLoop, calls=%take_row
  %product = (bf16[3,5]{1,0}, u8[4096]{0}) custom-call(%taken), custom_call_target="gemm"
  ROOT %next = (s32[], f32[100,8]{1,0}) tuple(%index, %table)
}

ENTRY %main (input: (s32[], f32[100,8]), mask: pred[6]) -> pred[6] {
  %input = (s32[], f32[100,8]{1,0}) parameter(0)
  %mask = pred[6]{0} parameter(1)
  %loop = (s32[], f32[100,8]{1,0}) while(%input), condition=%test, body=%body, \
backend_config={"known_trip_count":{"n":"7"}}
  ROOT %copied = pred[6]{0} copy(%mask)
}
"""


def test_kernel_counts_match_manual_count():
    actual = [
        (kernel.instruction.name, kernel.launch_count, kernel.byte_count)
        for kernel in list_kernels(HLO_TEXT)
    ]
    assert actual == [("taken", 7, 32 + 4 + 32), ("product", 7, 32 + 30), ("copied", 1, 12)]


def test_kernels_writes_counts_for_cpu_devices(tmp_path, monkeypatch):
    """CPU devices replace the described ones, which need the 4 GB `cuda` extra."""
    monkeypatch.setattr(
        kernels, "describe_devices", lambda text, count: tuple(jax.devices()[:count])
    )
    load_preset, overrides = presets.load, {"model.width": 0.05, "data.image_size": 8}
    monkeypatch.setattr(presets, "load", lambda name: updated(load_preset(name), overrides))
    (tmp_path / "target").write_text("")
    flags = f"--target={tmp_path}/target --json={tmp_path}/out.json --only mnist_anavae decode"
    kernels.main(flags.split())
    results = json.loads((tmp_path / "out.json").read_text())
    assert results["mnist_anavae"]["kernels"] > 3 * results["decode"]["kernels"] > 0
    assert results["mnist_anavae"]["megabytes"] > results["decode"]["megabytes"] > 0


@pytest.mark.parametrize(
    "name", ["stack-on-mesh", "encode", "vmf-neighbours", "vmf-affinities", "vmf-step"]
)
def test_kernels_lowers_each_kind_of_program(name):
    with backend.use_platform("gpu"):
        lowered, _ = kernels.list_programs()[name][1](tuple(jax.devices()))
    assert "stablehlo" in lowered.as_text()


def test_kernels_reports_invalid_target(tmp_path):
    (tmp_path / "target").write_text("not a GPU")
    command = [sys.executable, "-m", "benchmarks", "kernels", f"--target={tmp_path}/target"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "error: cannot describe the GPU" in result.stderr
    assert "Traceback" not in result.stderr


def test_gpu_rehearsal_saves_results(tmp_path, capsys):
    pytest.importorskip("torch")
    pattern = "celeba_anavae/(gradients|torch-eager|default)|quickstart/resume"
    gpu.main(["--rehearse", f"--only={pattern}", f"--json={tmp_path}/out.json", "--workers=4"])
    jobs = json.loads((tmp_path / "out.json").read_text())["jobs"]
    assert jobs["celeba_anavae/gradients"]["float32_error"] < 1e-3
    assert jobs["quickstart/resume"]["resume_error"] == 0
    assert jobs["celeba_anavae/torch-eager"]["milliseconds"] > 0
    assert re.search(r"anavae \| default \| [\d.]+ \| [\d.]+x", capsys.readouterr().out)


def test_variants_patch_existing_attributes():
    for variant in VARIANTS.values():
        for name, value in variant.patches.items():
            assert pkgutil.resolve_name(f"ana_jax.{name}") != value


def test_gpu_rejects_cpu_without_rehearse(monkeypatch):
    monkeypatch.setattr(gpu, "run_in_subprocess", lambda function, tune_allocator: function())
    with pytest.raises(UserError, match="needs a GPU"):
        gpu.main([])


def test_ratios_use_fastest_peer():
    times = {"a/default": 2, "a/torch-eager": 20, "a/torch-graphs": 5, "b/torch-graphs": 1}
    results = {name: {"milliseconds": value} for name, value in times.items()}
    table = gpu.format_ratios(results | {"a/torch-compiled-bf16": {"error": "timeout"}})
    assert table.splitlines()[2:] == ["| a | default | 2.000 | 2.50x | 10.00x |"]


def test_job_failures_are_isolated():
    jobs = {
        "raises": functools.partial(int, "x"),
        "exits": functools.partial(os._exit, 1),
        "succeeds": functools.partial(functools.partial, dict, value=3),
    }
    results = dict(run_jobs(jobs, 2, 60))
    assert "ValueError" in results["raises"]["error"]
    assert "died" in results["exits"]["error"]
    assert results["succeeds"]["value"] == 3
    slow_jobs = {"sleeps": functools.partial(time.sleep, 60)}
    assert dict(run_jobs(slow_jobs, 1, 0.1)) == {"sleeps": {"error": "timeout"}}
