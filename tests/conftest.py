"""Tests run on two CPU devices, with implicit rank promotion forbidden and a private cache."""

import gc
import os
from pathlib import Path

# If there is a worker per core, pin each to one: thread pools that share cores mostly spin.
# This precedes the imports that size those pools.
if hasattr(os, "sched_setaffinity") and (worker := os.environ.get("PYTEST_XDIST_WORKER")):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) == int(os.environ["PYTEST_XDIST_WORKER_COUNT"]):
        os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])

import hypothesis
import jax
import pytest

from ana_jax.registry import REGISTRIES
from tests.commands import TinyCommands

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")

# Compiling is most of the suite's work, and this halves it. `XLA_FLAGS= pytest` disables it.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

# Tracing allocates many objects, which would trigger garbage collection far too often.
gc.set_threshold(50_000)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
hypothesis.settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["JAX_PLATFORMS"] = "cpu"
    # Workers and the commands that they start share the caches, within one run of pytest.
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["ANA_JAX_CACHE"] = str(base / "cache")
    cache_directory = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(base / "compiled"))
    for name, value in [
        ("jax_compilation_cache_dir", cache_directory),
        ("jax_persistent_cache_min_compile_time_secs", 0),
    ]:
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


@pytest.fixture(scope="session", autouse=True)
def _default_allocator():
    """A command called in this process would change its allocator for every later test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ana_jax.runtime.keep_freed_memory", lambda: None)
        yield


@pytest.fixture(scope="session")
def shared_data():
    path = ROOT.parent / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the real datasets are not at ../shared/data")
    return path


@pytest.fixture
def skip_reports(monkeypatch):
    """A report takes several times as long as a tiny run's training."""
    monkeypatch.setattr("ana_jax.experiments.evaluate.write_report", lambda *args: None)


@pytest.fixture(scope="session")
def _session_commands(tmp_path_factory):
    return TinyCommands(tmp_path_factory.mktemp("commands"))


@pytest.fixture
def commands(_session_commands, skip_reports):
    return _session_commands


@pytest.fixture(autouse=True)
def _unregister_custom_components():
    yield
    for registry in REGISTRIES.values():
        for component in registry:
            if not component.is_builtin:
                registry.unregister(component.name)


@pytest.fixture
def single_device(monkeypatch):
    """Trains on one device, which is faster than on two that share a core."""
    devices = jax.devices()[:1]
    monkeypatch.setattr(jax, "devices", lambda *backend: devices)
    monkeypatch.setattr(jax, "device_count", lambda: 1)
