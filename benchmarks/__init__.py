"""Benchmarks of ana_jax and its peers. See `python -m benchmarks --help`."""
