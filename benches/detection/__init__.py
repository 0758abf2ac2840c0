"""Detection benchmarks and their OpenCV baselines."""
