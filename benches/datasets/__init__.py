"""Loaders for the data sets that docs/benchmarks.md lists."""
