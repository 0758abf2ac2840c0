"""The Caltech face crops and their backgrounds, and the size limit of the face benchmarks."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import cascado
from benches.common.measure_training import TrainingData
from benches.datasets.frames import Pixels
from cascado import boxes

_CROPS_PATH = "caltech-web-faces/faces48.npz"


def load_face_training_data(data_directory: Path) -> TrainingData:
    """Return the 48x48 face crops, grouped by source image, and two background directories."""
    crops = np.load(data_directory / _CROPS_PATH)
    faces = cascado.Dataset.from_patches(
        crops["faces"], box_xyxy=(6, 6, 42, 42), label="face", groups=crops["source_image"]
    )
    return faces, [data_directory / "backgrounds", data_directory / "inria-person/train_neg"]


@cache
def load_tight_faces(data_directory: Path) -> tuple[Pixels, NDArray[np.intp]]:
    """Return the faces without context, (n, 36, 36), and the index of each one's source image."""
    crops = np.load(data_directory / _CROPS_PATH)
    return crops["faces"][:, 6:42, 6:42], np.unique(crops["source_image"], return_inverse=True)[1]


def ignore_small_faces(photo: cascado.Photo, min_size: float) -> cascado.Photo:
    """Return `photo` with the faces of an area under `min_size` squared as ignore regions."""
    is_small = boxes.compute_mean_sizes(photo.objects_xyxy) < min_size
    ignored_xyxy = np.vstack([photo.ignored_xyxy, photo.objects_xyxy[is_small]])
    return cascado.Photo(photo.image, photo.objects_xyxy[~is_small], ignored_xyxy)
