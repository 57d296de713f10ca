"""Tests of process-wide settings. Each test runs in a subprocess."""

import platform
import statistics
import subprocess
import sys

import pytest

# The computation needs a 100 MB scratch buffer, which only the main thread's heap can hold.
PAGE_FAULT_SCRIPT = """
import resource
import jax
from ana_jax import runtime
runtime.keep_freed_memory()
compute_product = jax.jit(lambda x: jax.numpy.sin(x @ x.T) @ x)
x = jax.numpy.ones((5000, 2))
for _ in range(24):
    initial_fault_count = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    compute_product(x).block_until_ready()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - initial_fault_count)
"""


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="the allocator settings require glibc"
)
def test_scratch_memory_is_reused_between_calls():
    output = subprocess.check_output([sys.executable, "-c", PAGE_FAULT_SCRIPT])
    # Small allocations can fragment the heap during the first few calls, which then grow it.
    page_fault_counts = list(map(int, output.split()))
    assert statistics.median(page_fault_counts[-9:]) < page_fault_counts[0] / 100
