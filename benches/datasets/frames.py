"""The frames on which detectors are timed."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

type Pixels = NDArray[np.uint8]


def load_speed_frames(data_directory: Path, width: int, height: int) -> list[Pixels]:
    """Return the frames that `create_frames` makes of every 14th INRIA test image."""
    paths = sorted((data_directory / "inria-person/test/images").iterdir())[::14]
    return create_frames(paths, width, height)


def create_frames(paths: Sequence[Path], width: int, height: int) -> list[Pixels]:
    """Return the images at `paths` as RGB frames of shape (`height`, `width`, 3).

    A frame larger than 640x480 is a mosaic of such images, since an enlarged image has less detail.
    """
    tile_size = min(width, 640), min(height, 480)
    tiles = np.array([Image.open(path).convert("RGB").resize(tile_size) for path in paths])
    column_count, row_count = ceil(width / tile_size[0]), ceil(height / tile_size[1])
    grid = np.arange(row_count * column_count).reshape(row_count, column_count)
    frames = []
    for first_index in range(0, len(tiles), column_count):
        rows = [np.hstack(row) for row in tiles[(first_index + grid) % len(tiles)]]
        frame = np.vstack(rows)[:height, :width]
        frames.append(np.ascontiguousarray(frame))
    return frames
