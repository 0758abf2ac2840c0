"""Training benchmarks for detectors and classifiers."""
