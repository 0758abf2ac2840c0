"""Windows that follow the aspect ratios of the boxes."""

from copy import replace

import numpy as np
import pytest
from PIL import Image

import cascado
import synthetic
from cascado.model import Model
from cascado.training import trainer


class ConfigResolvedError(Exception):
    """Ends training before its first step. The argument is the configuration."""


@pytest.fixture
def resolve_config(monkeypatch):
    def raise_config(context, *_):
        raise ConfigResolvedError(context.config)

    def resolve(data, **settings):
        with pytest.raises(ConfigResolvedError) as info:
            cascado.train(data, **settings)
        return info.value.args[0]

    monkeypatch.setattr(trainer, "run_training_steps", raise_config)
    return resolve


def make_stretched_plates(seed, aspects, image_count=40):
    """Return images with two plates each, which are stretched to a random one of `aspects`."""
    rng, photos = np.random.default_rng(seed), []
    for _ in range(image_count):
        image, boxes = Image.fromarray(synthetic.make_image(rng, 0, (180, 100))[0]), []
        for column in range(2):
            size = rng.uniform(32, 44) * rng.choice(aspects) ** np.array([0.5, -0.5])
            size = size.astype(int)
            corner = rng.integers((90, 100) - size) + np.array([90 * column, 0])
            image.paste(synthetic.draw_plate(96, rng).resize(size.tolist()), corner.tolist())
            boxes.append([*corner, *(corner + size)])
        photos.append(cascado.Photo(np.asarray(image), np.array(boxes)))
    return cascado.Dataset(photos, "plate")


def assign_classes(data, get_class_ids):
    photos = [replace(it, class_ids=get_class_ids(it.objects_xyxy)) for it in data.photos]
    return cascado.Dataset(photos, ("first", "second"))


@pytest.mark.parametrize(
    ("aspects", "expected"),
    [
        ([0.7, 1, 1, 1.4], [1]),
        ([1, 1, 3], [1, 3]),
        ([1 / 3, 1, 3], [1 / 3, 1, 3]),
        ([1] * 60 + [3], [1]),
    ],
)
def test_train_chooses_fewest_windows(aspects, expected, resolve_config):
    shapes = resolve_config(make_stretched_plates(0, aspects)).cascade.shapes
    actual = [shape.object_width / shape.object_height for shape in shapes]
    assert actual == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    "settings",
    [{"window": (24, 24)}, {"features": "channels"}, {"schedule": synthetic.QUICK_SCHEDULE}],
)
def test_train_keeps_one_window_when_cascade_is_specified(settings, resolve_config):
    config = resolve_config(make_stretched_plates(0, [1 / 3, 1, 3]), **settings)
    assert len(config.cascade.shapes) == 1


@pytest.mark.parametrize(("aspect", "expected"), [(1, 16), (3, 8), (1 / 3, 8)])
def test_train_rotates_thin_objects_less(aspect, expected, resolve_config):
    config = resolve_config(make_stretched_plates(0, [aspect]))
    assert config.schedule.jitter.roll_degrees == pytest.approx(expected, abs=0.3)


def test_train_tries_cascade_only_when_each_class_has_one_shape(resolve_config):
    data = make_stretched_plates(0, [0.5, 2])
    by_shape = assign_classes(data, lambda xyxy: (xyxy @ [-1, 1, 1, -1] > 0).astype(int))
    assert resolve_config(by_shape).network.is_cascade_tried
    assert not resolve_config(assign_classes(data, lambda _: [0, 1])).network.is_cascade_tried


@pytest.mark.usefixtures("low_effort")
def test_train_detects_wide_and_tall_objects():
    data, test_data = (make_stretched_plates(seed, [1 / 3, 3]) for seed in (0, 1))
    detector = cascado.train(data, effort="quick", prefer="speed")
    assert len(Model.from_detector(detector).views) == 2
    assert cascado.evaluate(detector, test_data).average_precision > 0.95


@pytest.mark.usefixtures("low_effort")
def test_train_resumes_with_one_window_when_checkpoint_is_not_adaptive(tmp_path):
    def interrupt(progress):
        if progress.phase == "learning" and progress.done > 4:
            raise KeyboardInterrupt

    data = make_stretched_plates(0, [0.5, 0.5, 2], image_count=20)
    settings = {"effort": "quick", "prefer": "speed", "checkpoint": tmp_path / "checkpoint"}
    # The default family, given by name, trains as the defaults of release 0.2.0 did.
    with pytest.raises(KeyboardInterrupt):
        cascado.train(data, features="channels", progress=interrupt, **settings)
    assert len(Model.from_detector(cascado.train(data, **settings)).views) == 1


@pytest.mark.parametrize("aspect", [10, 20])
def test_refiner_window_fits_thin_objects_in_both_orientations(resolve_config, aspect):
    rng = np.random.default_rng(0)
    boxes = np.array([[20.0, 0, 20 + 8 * aspect, 8], [0, 20, 8, 20 + 8 * aspect]])
    images = rng.integers(256, size=(30, 200, 200), dtype=np.uint8)

    config = resolve_config(cascado.Dataset([cascado.Photo(it, boxes) for it in images], "scratch"))

    assert len(config.cascade.shapes) == 2
    assert config.refiners[0].window.height <= 256
