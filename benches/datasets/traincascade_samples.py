"""The faces and backgrounds on which the two `traincascade` programs are compared."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benches.datasets.faces import load_tight_faces
from benches.datasets.frames import Pixels
from cascado.datasets import image_files

WINDOW_SIZE = 24
SPLIT_NAMES = ("training", "validation", "test")


class CascadeSamples(NamedTuple):
    faces: Pixels
    background_paths: list[Path]

    def write_files(self, directory: Path) -> list[str]:
        """Write a .vec file and a background list, and return the flags that name them."""
        vec_path, list_path = directory / "faces.vec", directory / "bg.txt"
        header = struct.pack("<iihh", len(self.faces), WINDOW_SIZE**2, 0, 0)
        records = (b"\0" + face.astype("<i2").tobytes() for face in self.faces)
        vec_path.write_bytes(header + b"".join(records))
        list_path.write_text("".join(f"{path.resolve()}\n" for path in self.background_paths))
        return ["-vec", str(vec_path), "-bg", str(list_path)]


def load_splits(data_directory: Path) -> dict[str, CascadeSamples]:
    """Return the splits of `SPLIT_NAMES`, which share no image. Tune on `validation` only."""
    rng = np.random.default_rng(0)
    crops, source_indices = load_tight_faces(data_directory)
    faces = np.array([Image.fromarray(crop).resize((WINDOW_SIZE, WINDOW_SIZE)) for crop in crops])
    face_splits = rng.choice(3, source_indices.max() + 1, p=[0.4, 0.3, 0.3])[source_indices]
    paths = image_files(data_directory / "backgrounds")
    # Consecutive backgrounds often show the same location, so they are split in contiguous groups.
    group_splits = rng.permutation([0] * 30 + [1] * 5 + [2] * 5)
    path_splits = group_splits[np.arange(len(paths)) * len(group_splits) // len(paths)]
    return {
        name: CascadeSamples(
            faces[face_splits == split],
            [paths[index] for index in np.flatnonzero(path_splits == split)],
        )
        for split, name in enumerate(SPLIT_NAMES)
    }
