"""Whole runs and sweeps: prepare, train, evaluate and report."""
