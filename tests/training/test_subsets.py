import numpy as np
import pytest

from cascado import Photo
from cascado.training.data.subsets import sample_photos, sample_stratified_photos

PHOTOS = [Photo("unused", [0, 0, 9, 9], group=index) for index in range(400)]


@pytest.mark.parametrize("camera_count", [2, 4, 5])
def test_sample_photos_includes_all_interleaved_cameras(camera_count):
    actual = [it.group for it in sample_photos(PHOTOS, lambda _: 2, 200, np.random.default_rng(0))]
    assert actual == sorted(set(actual))
    assert len(actual) == 100
    assert np.bincount(np.mod(actual, camera_count)).min() > 50 / camera_count


@pytest.mark.parametrize(("max_cost", "expected"), [(0, 7), (20, 20), (1000, 400)])
def test_sample_photos_returns_count_within_limits(max_cost, expected):
    actual = sample_photos(PHOTOS, lambda _: 1, max_cost, np.random.default_rng(0), min_count=7)
    assert len(actual) == expected


def test_sample_stratified_photos_reserves_half_for_labelled_images():
    photos = [*PHOTOS[:30], *(Photo("unused") for _ in range(1000))]
    actual = sample_stratified_photos(photos, lambda _: 1, 40, np.random.default_rng(0), 2)
    assert [len(photo.objects_xyxy) for photo in actual] == [1] * 20 + [0] * 20
