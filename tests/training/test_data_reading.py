from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import cascado
import synthetic
from cascado.training.data.reading import ignore_size_outliers, read_training_data
from cascado.training.image_cache import ImageCache, compute_image_stats

TINY = cascado.Schedule(node_sizes=(2, 2), positives=300, negatives=300, reviews=[])


def test_train_skips_unreadable_image_with_warning(tmp_path, caplog):
    (tmp_path / "broken.png").write_bytes(b"no image")
    unreadable = [cascado.Photo(tmp_path / "broken.png", [[0, 0, 30, 30]])]
    data = synthetic.make_dataset(0, image_count=10)
    schedule = replace(synthetic.QUICK_SCHEDULE, node_sizes=(4,))
    actual = cascado.train(replace(data, photos=[*unreadable, *data.photos]), schedule=schedule)
    assert actual.to_json() == cascado.train(data, schedule=schedule).to_json()
    assert "broken.png" in caplog.text


def test_train_rejects_dataset_when_most_images_are_missing(tmp_path):
    missing = [cascado.Photo(tmp_path / f"{index}.png", [0, 0, 30, 30]) for index in range(5)]
    with pytest.raises(ValueError, match=r"5 of 9 images are unusable.*4\.png"):
        cascado.train(cascado.Dataset([*synthetic.make_dataset(0, 4).photos, *missing]))


@pytest.mark.parametrize(
    ("modify_file", "error"),
    [
        (lambda path: Image.new("L", (200, 150)).save(path), ValueError),
        (lambda path: path.unlink(), FileNotFoundError),
    ],
)
def test_image_cache_rejects_file_modified_after_reading(modify_file, error, tmp_path):
    data = cascado.read_dataset(synthetic.write_coco(synthetic.make_dataset(0, 3), tmp_path))
    cache = ImageCache(color=False, threads=1, capacity_bytes=0)
    photos = read_training_data(data, [], cache, np.random.default_rng(0)).dataset.photos
    assert len(list(cache.iter_images(photos))) == 3
    modify_file(tmp_path / "images/001.png")
    with pytest.raises(error, match=r"001\.png"):
        list(cache.iter_images(photos))


@pytest.mark.parametrize(("gains", "expected"), [((0, 1, 0), True), ((1, 1, 1), False), (1, False)])
def test_compute_image_stats_detects_color(gains, expected):
    photo = synthetic.make_dataset(0, 1).photos[0]
    assert compute_image_stats(photo, photo.pixels() * np.uint8(gains)).is_color == expected


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([2, 3] + [40] * 20, [2, 3]),
        ([1, 5] + [40] * 20, [1, 5]),
        ([10] * 10 + [40] * 20, []),
        ([5, 10, 20] + [40] * 20, []),
        ([2, 40], []),
    ],
)
def test_ignore_size_outliers_ignores_only_few_boxes_below_gap(sizes, expected):
    photos = [cascado.Photo("unused", [0, 0, size, size]) for size in sizes]
    replacements, notes = ignore_size_outliers(photos)
    assert [photo.ignored_xyxy[0, 2] for photo in replacements.values()] == expected
    assert len(notes) == len(expected)


def test_train_keeps_min_size_when_image_has_only_outlier(caplog):
    data = synthetic.make_dataset(0, 10)
    outlier = cascado.Photo(synthetic.make_image(np.random.default_rng(1), 0)[0], [5, 5, 9, 9])
    actual = cascado.train(replace(data, photos=[outlier, *data.photos]), schedule=TINY)
    assert actual.min_size == cascado.train(data, schedule=TINY).min_size
    assert "[5.0, 5.0, 9.0, 9.0] is far smaller" in caplog.text
