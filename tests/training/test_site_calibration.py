"""`cascado.calibrate` and its command."""

import re

import numpy as np
import pytest

import cascado
import synthetic
from cli_runner import run_cli
from network_models import LABELS, make_network_model


@pytest.fixture(scope="module")
def network():
    return make_network_model().to_detector()


def make_site_data(network, seed):
    """Return images in which a random part of the detections of `network` are the objects."""
    rng, photos = np.random.default_rng(seed), []
    for _ in range(40):
        image = rng.integers(256, size=(48, 64, 3), dtype=np.uint8)
        found = network.detect(image, threshold=0)
        objects = found[rng.random(len(found)) < 0.3 * found.scores / found.scores.max()]
        xyxy = objects.xyxy.clip(0, [64, 48] * 2)
        is_valid = (xyxy[:, 2:] - xyxy[:, :2] > 2).all(axis=1)
        photos.append(cascado.Photo(image, xyxy[is_valid], class_ids=objects.class_ids[is_valid]))
    return cascado.Dataset(photos, LABELS)


@pytest.fixture(scope="module")
def site_data(network):
    return make_site_data(network, seed=0)


def test_calibrate_meets_max_fppi_and_keeps_boxes(network, site_data):
    calibrated = cascado.calibrate(network, site_data, max_fppi=2)
    actual = cascado.evaluate(calibrated, site_data).summary()
    # 80 false positives are allowed, and one is kept in reserve.
    assert actual["fppi"] == 79 / 40 == calibrated.training["calibration"]["fppi"]
    old, new = (it.detect(site_data.photos[0].image, threshold=0) for it in (network, calibrated))
    assert sorted(old.xyxy.tolist()) == sorted(new.xyxy.tolist())
    assert not np.array_equal(old.scores, new.scores)


def test_calibrate_meets_min_recall(network, site_data):
    calibrated = cascado.calibrate(network, site_data, min_recall=0.5)
    actual = cascado.evaluate(calibrated, site_data).summary()["recall"]
    assert 0.5 < actual <= 0.5 + 1.01 / site_data.object_count


def test_calibrate_keeps_classes_that_data_omits(network, site_data, caplog):
    calibrated = cascado.calibrate(network, site_data.select_classes(["bolt"]))
    assert [it for it in LABELS if calibrated.thresholds[it] != network.thresholds[it]] == ["bolt"]
    assert "['nut', 'washer'] are not calibrated" in caplog.text


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_fppi": 0.25}, None),
        ({"max_fppi": 0.01}, "12 images are too few to verify max_fppi=0.01.*at least 300"),
        ({"min_recall": 0.9}, "24 objects are too few to verify min_recall=0.9.*at least 30"),
    ],
)
def test_calibrate_warns_when_data_is_too_small(detector, caplog, settings, expected):
    cascado.calibrate(detector, synthetic.make_dataset(seed=5, image_count=12), **settings)
    assert len(caplog.messages) == bool(expected)
    assert all(re.search(expected, message) for message in caplog.messages)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_fppi": 1, "min_recall": 0.5}, "not both"),
        ({"max_fppi": np.nan}, "max_fppi is nan"),
        ({"min_recall": 0.9}, "finds only 2 of the 3 objects"),
    ],
)
def test_calibrate_rejects_impossible_request(detector, settings, expected):
    (photo,) = synthetic.make_dataset(seed=5, image_count=1).photos
    photo = cascado.Photo(photo.image, [*photo.objects_xyxy, [0, 0, 200, 5]])
    with pytest.raises(ValueError, match=expected):
        cascado.calibrate(detector, cascado.Dataset([photo], "plate"), **settings)


def test_calibrate_command_writes_model_but_not_over_input(model_file, tmp_path):
    data = synthetic.write_coco(synthetic.make_dataset(seed=5, image_count=12), tmp_path / "data")
    result = run_cli("calibrate", model_file, data, "-o", tmp_path / "m.json", "--max-fppi", 0.01)
    assert "Warning: 12 images are too few" in result.stderr
    assert cascado.load(tmp_path / "m.json").training["calibration"]["max_fppi"] == 0.01
    assert "overwrite the input" in run_cli("calibrate", model_file, data, "-o", model_file).stderr
