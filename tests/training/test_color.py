from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import cascado
import synthetic
from cascado.model import Model
from cascado.summary import summarize_training
from synthetic import QUICK_SCHEDULE

pytestmark = pytest.mark.usefixtures("low_effort")


def make_color_dataset(seed, count):
    """Return images with a labelled red plate and a green plate of equal luma."""
    rng, photos = np.random.default_rng(seed), []
    for _ in range(count):
        gray, xyxy = synthetic.make_image(rng)
        rgb = np.dstack([gray] * 3).astype(float)
        for (left, top, right, bottom), sign in zip(xyxy.astype(int), (1, -1), strict=True):
            rgb[top:bottom, left:right] += sign * np.array([20, -10.2, 0])
        photos.append(cascado.Photo(rgb.clip(0, 255).round().astype(np.uint8), xyxy[:1]))
    return cascado.Dataset(photos)


def test_train_separates_classes_by_color(color_detector):
    train_data, test_data = make_color_dataset(0, 60), make_color_dataset(1, 40)
    gray_detector = cascado.train(train_data, color=False, schedule=QUICK_SCHEDULE)
    assert cascado.evaluate(gray_detector, test_data).average_precision < 0.8
    assert cascado.evaluate(color_detector, test_data).average_precision > 0.95
    rgb = test_data.photos[0].image
    expected = color_detector.detect(rgb)
    assert np.array_equal(
        color_detector.detect(rgb[..., ::-1].copy(), color_order="bgr").scores, expected.scores
    )


def test_train_requires_color_backgrounds_for_color_crops():
    photos = make_color_dataset(2, 30).photos
    crops = []
    for photo in photos:
        left, top, right, bottom = photo.objects_xyxy[0].astype(int)
        crops.append(photo.image[top:bottom, left:right])
    data, rng = cascado.Dataset.from_patches(crops), np.random.default_rng(2)
    gray_backgrounds = [synthetic.make_image(rng, object_count=0)[0] for _ in range(30)]
    with pytest.raises(ValueError, match="train in gray"):
        cascado.train(data, gray_backgrounds, color=True)
    with pytest.raises(ValueError, match="haar features are gray"):
        cascado.train(data, gray_backgrounds, color=True, features="haar")
    # Backgrounds hold the objects' colors too, or color alone would separate the classes.
    rng, tinted = np.random.default_rng(0), []
    for gray in gray_backgrounds:
        height, width = gray.shape
        blocks = rng.integers(-1, 2, (height // 32 + 1, width // 32 + 1))
        sign = np.kron(blocks, np.ones((32, 32)))[:height, :width, np.newaxis]
        rgb = gray[..., np.newaxis] + sign * np.array([20, -10.2, 0])
        tinted.append(rgb.clip(0, 255).astype(np.uint8))
    detector = cascado.train(data, tinted, color=True, schedule=QUICK_SCHEDULE)
    assert cascado.evaluate(detector, make_color_dataset(3, 15)).average_precision > 0.9


def convert_to_gray(photo):
    return replace(photo, image=np.asarray(Image.fromarray(photo.image).convert("L")))


@pytest.mark.parametrize("channel_count", [1, 3])
def test_detect_rejects_gray_image_when_model_requires_color(channel_count, color_detector):
    gray = convert_to_gray(make_color_dataset(1, 1).photos[0]).image
    with pytest.raises(ValueError, match=r"the image is gray.*color=False"):
        color_detector.detect(np.dstack([gray] * channel_count))


def test_detect_accepts_blank_image_when_model_requires_color(color_detector):
    assert len(color_detector.detect(np.zeros((60, 60), np.uint8))) == 0


def test_detect_accepts_gray_image_when_color_is_irrelevant():
    rng, photos = np.random.default_rng(0), []
    for photo in synthetic.make_dataset(0).photos:
        rgb = photo.image[..., np.newaxis] + rng.integers(-12, 13, 3)
        photos.append(replace(photo, image=rgb.clip(0, 255).astype(np.uint8)))
    detector = cascado.train(cascado.Dataset(photos), color=True, schedule=QUICK_SCHEDULE)
    evaluation = cascado.evaluate(detector, synthetic.make_dataset(1, 10))
    assert evaluation.summary(detector.threshold)["recall"] > 0.8


def test_summarize_training_accepts_gray_image_when_model_requires_color(color_detector):
    gray = convert_to_gray(make_color_dataset(1, 1).photos[0]).pixels()
    summary = summarize_training(Model.from_detector(color_detector), [gray], None)
    assert summary.image_size == (200, 150)


def test_train_accepts_one_channel_images_in_color_dataset(tmp_path):
    photos = list(make_color_dataset(0, 12).photos)
    photos[::3] = map(convert_to_gray, photos[::3])
    report = tmp_path / "report.html"
    detector = cascado.train(cascado.Dataset(photos), color=True, effort="quick", report=report)
    assert Model.from_detector(detector).views[0].color


@pytest.fixture(scope="module")
def color_detector():
    return cascado.train(make_color_dataset(0, 60), color=True, schedule=QUICK_SCHEDULE)
