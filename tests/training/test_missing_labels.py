from dataclasses import replace

import numpy as np
import pytest

import cascado
import synthetic
import training_effort
from cascado.training.data.missing_labels import estimate_missing_rate


@pytest.fixture(autouse=True)
def _small_cascades(monkeypatch):
    """Unlike `low_effort`, this leaves the search for missing labels as it is."""
    training_effort.scale_effort(monkeypatch, "quick", fraction=0.03, max_tree_count=64)


def test_train_tolerates_missing_labels(tmp_path):
    data = synthetic.make_dataset(0, image_count=60)
    photos = [
        replace(photo, objects_xyxy=photo.objects_xyxy[: 1 + index % 2])
        for index, photo in enumerate(data.photos)
    ]
    data, report, measurements = replace(data, photos=photos), tmp_path / "a.html", []
    for seed in range(3):
        detector = cascado.train(data, report=report, seed=seed, effort="quick", prefer="speed")
        missing_count = detector.training["suspects"]
        assert report.read_text().count("<td>an image in memory") == missing_count
        summary = cascado.evaluate(detector, synthetic.make_dataset(1)).summary(detector.threshold)
        measurements.append((summary["recall"], missing_count))
    recall, missing_count = np.mean(measurements, axis=0)
    assert recall > 0.93
    assert 26 <= missing_count <= 45


def test_train_keeps_missing_labels_when_views_are_rolled():
    data = synthetic.make_dataset(0, image_count=30)
    photos = [
        replace(photo, objects_xyxy=photo.objects_xyxy[: 1 + bool(index % 3)])
        for index, photo in enumerate(data.photos)
    ]
    schedule = replace(synthetic.QUICK_SCHEDULE, rolls=(0, 90))
    assert cascado.train(replace(data, photos=photos), schedule=schedule).training["suspects"] >= 8


def make_rows(seed, transform_plate, class_count=1):
    """Return 30 images with four plates each, which `transform_plate(pixels, index)` may change.

    A plate of class 1 is inverted.
    """
    rng, photos = np.random.default_rng(seed), []
    for _ in range(30):
        image, boxes = synthetic.make_image(rng, object_count=4, size=(300, 90))
        boxes, class_ids = rng.permutation(boxes), rng.integers(class_count, size=4)
        for index, (left, top, right, bottom) in enumerate(boxes.astype(int)):
            plate = transform_plate(image[top:bottom, left:right].copy(), index)
            image[top:bottom, left:right] = 255 - plate if class_ids[index] else plate
        photos.append(cascado.Photo(image, boxes, class_ids=class_ids))
    return cascado.Dataset(photos, ("light", "dark")[:class_count])


def keep_first_label(data):
    photos = [
        cascado.Photo(photo.image, photo.objects_xyxy[:1], class_ids=photo.class_ids[:1])
        for photo in data.photos
    ]
    return replace(data, photos=photos)


@pytest.mark.parametrize("class_count", [1, 2])
def test_train_keeps_cascade_when_most_labels_are_missing(class_count, backbone_file):
    data, test_data = (make_rows(seed, lambda plate, _: plate, class_count) for seed in (0, 1))
    detector = cascado.train(keep_first_label(data), effort="quick", backbone=backbone_file)
    assert "leaves little to gain" in detector.training["choice"]
    found_counts = [len(detector.detect(photo.image)) for photo in test_data.photos]
    assert np.mean(found_counts) == pytest.approx(4, abs=0.4)


def erase_stem_unless_first(plate, index):
    """Return `plate` with a round hole in place of the keyhole, unless `index` is 0."""
    size = len(plate)
    if index:
        stem = slice(round(0.58 * size), round(0.85 * size)), slice(size // 4, 3 * size // 4)
        plate[stem] = plate[size // 2, size // 5]
    return plate


def test_train_learns_similar_unlabelled_objects_as_background():
    data, test_data = (keep_first_label(make_rows(it, erase_stem_unless_first)) for it in (0, 1))
    detector = cascado.train(data, effort="quick", prefer="speed")
    summary = cascado.evaluate(detector, test_data).summary(detector.threshold)
    assert summary["recall"] > 0.9
    assert summary["fppi"] < 0.3


@pytest.mark.parametrize(("unlabelled_score", "expected"), [(1.0, 2), (0.5, 0)])
def test_estimate_missing_rate_counts_only_scores_like_the_labelled(unlabelled_score, expected):
    xyxy = np.array([[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]])
    raw_scores = np.array([1, unlabelled_score, unlabelled_score])
    results = [(cascado.Photo("image", xyxy[:1]), xyxy, raw_scores)] * 4

    assert estimate_missing_rate(results) == expected
