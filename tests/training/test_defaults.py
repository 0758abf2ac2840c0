"""The defaults that `train` derives from the data."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import cascado
import synthetic

pytestmark = pytest.mark.usefixtures("low_effort")

QUICK_SCHEDULE = {"effort": "quick"}


def make_dataset(transform, seed, count=30, **scene):
    rng = np.random.default_rng(seed)
    photos = [
        cascado.Photo(*transform(*synthetic.make_image(rng, **scene), rng)) for _ in range(count)
    ]
    return cascado.Dataset(photos, "plate")


def resize_scene(pixels, boxes, x_scale, y_scale):
    size = round(x_scale * pixels.shape[1]), round(y_scale * pixels.shape[0])
    return np.asarray(Image.fromarray(pixels).resize(size)), boxes * [
        x_scale,
        y_scale,
        x_scale,
        y_scale,
    ]


def compute_average_precision(detector, data):
    return cascado.evaluate(detector, data).average_precision


@pytest.fixture(scope="module")
def default_detector():
    return cascado.train(
        make_dataset(lambda *s: resize_scene(*s[:2], 2, 2), 0, count=20), **QUICK_SCHEDULE
    )


def test_train_sets_min_size_below_smallest_object(default_detector):
    assert 30 < default_detector.min_size < 45  # The smallest in training are 52 pixels tall.


def test_detect_finds_upscaled_objects(default_detector):
    for zoom in (2, 5):
        test_data = make_dataset(
            lambda *s, zoom=zoom: resize_scene(*s[:2], zoom, zoom), 1, count=10
        )
        assert compute_average_precision(default_detector, test_data) > 0.9


def test_detect_returns_overhanging_boxes_when_border_truncates_objects(default_detector):
    def truncate(pixels, boxes, _):
        pixels, boxes = resize_scene(pixels, boxes, 2, 2)
        edge = round(0.8 * boxes[0, 0] + 0.2 * boxes[0, 2])
        return pixels[:, edge:], boxes - [edge, 0, edge, 0]

    test_data = make_dataset(truncate, 2, count=15, object_count=1)
    assert compute_average_precision(default_detector, test_data) > 0.85
    assert (
        np.median(
            [default_detector.detect(photo.image).xyxy[:1, 0].sum() for photo in test_data.photos]
        )
        < -5
    )


def test_train_fits_boxes_when_aspect_ratios_vary():
    def vary_aspect_ratio(pixels, boxes, rng):
        return resize_scene(
            pixels, boxes, *np.exp(rng.uniform(-0.4, 0.4) * np.array([1, -1]) + 0.3)
        )

    detector = cascado.train(make_dataset(vary_aspect_ratio, 0, count=50), **QUICK_SCHEDULE)
    assert (
        cascado.evaluate(
            detector, make_dataset(vary_aspect_ratio, 1), min_iou=0.7
        ).average_precision
        > 0.8
    )


def test_train_disables_mirroring_when_objects_are_asymmetric(default_detector):
    def darken_left_third(pixels, boxes, _):
        for left, top, right, bottom in boxes.astype(int):
            pixels[top:bottom, left : (2 * left + right) // 3] = 10
        return pixels, boxes

    assert "mirror=True" in default_detector.training["schedule"]
    assert (
        "mirror=False"
        in cascado.train(
            make_dataset(darken_left_third, 0), schedule=synthetic.QUICK_SCHEDULE
        ).training["schedule"]
    )


@pytest.mark.parametrize(("color_count", "expected"), [(30, True), (15, False), (0, False)])
def test_train_uses_color_when_nearly_all_images_have_it(color_count, expected):
    photos = [
        replace(
            photo,
            image=np.dstack([photo.image, photo.image, photo.image // (1 + (index < color_count))]),
        )
        for index, photo in enumerate(synthetic.make_dataset(0, image_count=30).photos)
    ]
    schedule = replace(synthetic.QUICK_SCHEDULE, node_sizes=(4,))
    assert (
        '"color":true' in cascado.train(cascado.Dataset(photos), schedule=schedule).to_json()
    ) == expected


def test_train_accepts_backgrounds_of_object_size():
    rng = np.random.default_rng(0)
    plates = [np.asarray(synthetic.draw_plate(24, rng)) for _ in range(40)]
    others = [synthetic.make_image(rng, 0, (60, 60))[0][20:44, 20:44] for _ in range(300)]
    detector = cascado.train(cascado.Dataset.from_patches(plates), others, **QUICK_SCHEDULE)
    assert compute_average_precision(detector, synthetic.make_dataset(1, image_count=10)) > 0.8


def test_train_calibrates_on_rotated_images_when_no_view_is_upright():
    schedule = replace(synthetic.QUICK_SCHEDULE, rolls=(90,), jitter=cascado.Jitter(mirror=False))
    detector = cascado.train(synthetic.make_dataset(0), schedule=schedule)
    assert detector.training["validation"]["recall"] > 0.85


def test_default_refiner_has_no_more_samples_than_cascade():
    schedule = cascado.Schedule(positives=300, negatives=200)
    record = cascado.train(synthetic.make_dataset(0, image_count=10), schedule=schedule).training
    assert record["schedule"].count("positives=300, negatives=200") == 2


def test_train_detects_touching_objects_when_training_objects_are_apart():
    rng, photos = np.random.default_rng(1), []
    for _ in range(8):
        image = Image.fromarray(synthetic.make_image(rng, object_count=0)[0])
        corners = [(15 + 34 * column + 9 * row, 10 + 38 * row) for row, column in np.ndindex(3, 4)]
        for corner in rng.permutation(corners).tolist():
            image.paste(synthetic.draw_plate(44, rng), corner)
        photos.append(cascado.Photo(np.asarray(image), np.c_[corners, np.add(corners, 44)]))
    detector = cascado.train(synthetic.make_dataset(0), effort="quick", prefer="speed")
    summary = cascado.evaluate(detector, cascado.Dataset(photos)).summary(detector.threshold)
    assert summary["recall"] > 0.8
    assert summary["fppi"] < 1


@pytest.mark.parametrize(
    ("image_count", "settings", "expected"),
    [
        (10, {}, True),
        (40, {}, False),
        (10, {"effort": "thorough"}, False),
        (10, {"prefer": "accuracy"}, False),
        (10, {"learner": "pauc"}, False),
    ],
)
def test_train_shortens_searches_only_for_few_objects(image_count, settings, expected, monkeypatch):
    def stop_with_config(context, *_):
        raise StopIteration(context.config)

    monkeypatch.setattr("cascado.training.trainer.run_training_steps", stop_with_config)
    with pytest.raises(StopIteration) as stop:
        cascado.train(synthetic.make_dataset(0, image_count), **settings)
    config = stop.value.value
    assert (config.cascade.nodes[-1].effort.draws < config.budget.search.draws) == expected
    assert (config.refiners[0].effort.draws < config.budget.search.draws) == expected
