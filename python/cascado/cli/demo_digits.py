"""The demo's data set of several classes: handwritten digits on photographs."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import cascado
from cascado._types import Pixels

_CLASS_COUNT = 5
_CELL_SIZE, _COLUMN_COUNT, _ROW_COUNT = 64, 4, 3
_MIN_HEIGHT, _MAX_HEIGHT, _ASPECT_RATIO = 32, 56, 0.75


def create_digit_dataset(backgrounds: Sequence[Pixels]) -> cascado.Dataset:
    """Return regions of `backgrounds` with scikit-learn's digits on them. No digit is repeated."""
    digits, rng = load_digits(n_class=_CLASS_COUNT), np.random.default_rng(0)
    size, cell_count = (
        (_COLUMN_COUNT * _CELL_SIZE, _ROW_COUNT * _CELL_SIZE),
        _COLUMN_COUNT * _ROW_COUNT,
    )
    photos = []
    for indices in np.array_split(rng.permutation(len(digits.target)), 100):
        background = Image.fromarray(backgrounds[int(rng.integers(len(backgrounds)))]).convert(
            "RGB"
        )
        corners = rng.uniform([0, 0, 0.6, 0.6], [0.4, 0.4, 1, 1]) * np.tile(background.size, 2)
        image = background.resize(size, box=tuple(corners)).point(lambda value: 110 + value // 2)
        boxes_xyxy = []
        for index, cell in zip(indices, rng.permutation(cell_count), strict=False):
            height = int(rng.integers(_MIN_HEIGHT, _MAX_HEIGHT))
            width = round(_ASPECT_RATIO * height)
            cell_xy = _CELL_SIZE * np.array(divmod(cell, _ROW_COUNT))
            left, top = cell_xy + rng.integers([_CELL_SIZE - width, _CELL_SIZE - height])
            # The values range from 0 to 16, and the outer columns are nearly empty.
            mask = Image.fromarray((15 * digits.images[index][:, 1:-1]).astype(np.uint8))
            image.paste("navy", (left, top), mask.resize((width, height)))
            boxes_xyxy.append([left, top, left + width, top + height])
        photos.append(
            cascado.Photo(np.asarray(image), np.array(boxes_xyxy), class_ids=digits.target[indices])
        )
    return cascado.Dataset(photos, tuple(map(str, range(_CLASS_COUNT))))
