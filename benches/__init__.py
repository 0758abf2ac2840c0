"""The benchmarks. Run each from the repository root, as `python -m benches.PACKAGE.MODULE`."""
