"""Argument parsing, timing and reporting for all benchmarks."""
