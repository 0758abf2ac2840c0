"""Data sets of labelled images, and the readers of their label formats."""

from cascado.datasets.dataset import Dataset, Note, Photo
from cascado.datasets.image_validation import Screened, screen_photo
from cascado.datasets.loader import image_files, read_backgrounds, read_dataset

__all__ = [
    "Dataset",
    "Note",
    "Photo",
    "Screened",
    "image_files",
    "read_backgrounds",
    "read_dataset",
    "screen_photo",
]
