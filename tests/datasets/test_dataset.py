"""`Photo` and `Dataset` validate their arguments."""

from dataclasses import replace

import numpy as np
import pytest

import cascado


@pytest.mark.parametrize("visibility", [[0.5, 0.5], [-1], [np.nan]])
def test_photo_rejects_invalid_visibility(visibility):
    with pytest.raises(ValueError, match=r"a\.png: object_visibility"):
        cascado.Photo("a.png", [0, 0, 5, 5], object_visibility=visibility)


def test_photo_resizes_default_visibility_when_boxes_are_replaced():
    photo = replace(cascado.Photo("a.png", [0, 0, 5, 5]), objects_xyxy=[[0, 0, 5, 5]] * 2)
    assert photo.object_visibility.tolist() == [np.inf, np.inf]


@pytest.mark.parametrize(
    ("patches", "box", "message"),
    [
        (np.zeros((9, 9)), None, "patches has shape"),
        (np.zeros((2, 9, 9)), (0, 0, 10, 9), "not a box in a 9x9 patch"),
        (np.zeros((2, 9, 9)), (5, 0, 5, 9), "empty"),
    ],
)
def test_from_patches_rejects_invalid_arguments(patches, box, message):
    with pytest.raises(ValueError, match=message):
        cascado.Dataset.from_patches(patches, box)
