"""Reads the images, splits them, and prepares the validation images."""

# ruff: noqa: F401
# mypy: implicit-reexport
from cascado.training.data.reading import TrainingData, read_training_data
from cascado.training.data.split import DatasetSplit
from cascado.training.data.subsets import sample_photos
