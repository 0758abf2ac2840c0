"""Trains the bundled face detector: three small convolutional networks, from scratch."""
