"""A speed benchmark for each feature, through each interface."""
