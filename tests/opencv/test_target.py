"""Training with OpenCV's features, for cascado and for OpenCV."""

import logging
from copy import replace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import cascado
import synthetic
from cascado import opencv
from cascado.cli import main
from cascado.metrics import match_boxes
from cascado.model import Model
from cascado.opencv import calibration
from cascado.opencv.target import TARGET
from cascado.training.defaults import LEARNERS
from cascado.training.image_cache import ImageCache
from cascado.training.progress import ProgressTracker
from opencv_cascades import run_detect_methods

pytestmark = pytest.mark.usefixtures("low_effort")

TRAINING_DATA, TEST_DATA = synthetic.make_dataset(0), synthetic.make_dataset(1, image_count=15)
TINY_SCHEDULE = cascado.Schedule(node_sizes=(3, 4, 6), positives=600, negatives=600)


@pytest.mark.parametrize("features", ["lbp", "tilted-haar"])
def test_train_detects_low_contrast_objects_without_target(features):
    detector = cascado.train(TRAINING_DATA, features=features, schedule=synthetic.QUICK_SCHEDULE)
    assert cascado.evaluate(detector, TEST_DATA).average_precision > 0.9
    low_contrast_photos = [
        replace(photo, image=photo.image // 10 + 100) for photo in TEST_DATA.photos
    ]
    assert (
        cascado.evaluate(detector, cascado.Dataset(low_contrast_photos, "plate")).average_precision
        > 0.7
    )
    assert ('"tilted":true' in detector.to_json()) == (features == "tilted-haar")


@pytest.mark.parametrize("features", ["auto", "tilted-haar", "lbp"])
def test_cv2_detects_objects_with_exported_cascade(features, tmp_path):
    detector = cascado.train(
        TRAINING_DATA, features=features, target="opencv", schedule=synthetic.QUICK_SCHEDULE
    )
    detector.save(path := tmp_path / "plate.xml")
    classifier, results = cv2.CascadeClassifier(str(path)), []
    for photo in TEST_DATA.photos:
        boxes, counts = classifier.detectMultiScale2(photo.image, 1.1, 1)
        xywh = np.reshape(boxes, (-1, 4)).astype(float)
        results.append(
            (photo, np.c_[xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], np.array(counts, float))
        )
    assert cascado.Evaluation.from_detections(results).average_precision > 0.9


@pytest.fixture(scope="module")
def weak_model():
    schedule = replace(TINY_SCHEDULE, node_sizes=(2, 4), miss_rate=0.0001)
    detector = cascado.train(TRAINING_DATA, target="opencv", schedule=schedule)
    return Model.from_detector(detector)


def calibrate_model(model, photos, max_fppi, on_progress=None):
    """Return `model`, calibrated again for OpenCV on `photos`."""
    cache = ImageCache(color=False, threads=1, progress=ProgressTracker(on_progress))
    return calibration.calibrate_for_opencv(replace(model, training={}), photos, cache, max_fppi)


def measure_in_cv2(model, path):
    """Return the recall and the false positives per image of cv2's defaults on `TEST_DATA`."""
    model.to_detector().save(path)
    classifier, is_match = cv2.CascadeClassifier(str(path)), []
    for photo in TEST_DATA.photos:
        corners, sizes = np.hsplit(np.reshape(classifier.detectMultiScale(photo.image), (-1, 4)), 2)
        is_match += (match_boxes(np.c_[corners, corners + sizes] * 1.0, photo) >= 0).tolist()
    return is_match.count(True) / TEST_DATA.object_count, is_match.count(False) / len(TEST_DATA)


def test_train_limits_false_positives_in_cv2(weak_model, tmp_path):
    recall, fppi = measure_in_cv2(weak_model, tmp_path / "a.xml")
    assert recall > 0.5
    assert fppi < 0.5
    assert measure_in_cv2(replace(weak_model, training={}), tmp_path / "a.xml")[1] > 1


@pytest.mark.parametrize("max_fppi", [0, 0.5])
def test_calibrate_for_opencv_records_cv2_figures(max_fppi, weak_model, tmp_path):
    model = calibrate_model(weak_model, TEST_DATA.photos, max_fppi)
    record = model.training["opencv"]
    assert measure_in_cv2(model, tmp_path / "a.xml") == (record["recall"], record["fppi"])
    assert record["fppi"] <= max_fppi
    assert replace(model, training={}) == replace(weak_model, training={})


@pytest.mark.parametrize(
    ("false_counts", "max_false_count", "expected"),
    [
        ([0, 0, 1, 1, 9], 0.5, 1),
        ([0, 1, 1, 1, 9], 0.5, 3),
        ([0, 1, 1, 1, 9], 0, 0),
        ([0, 0, 2, 1, 1], 1, 3),
    ],
)
def test_select_threshold_maximizes_recall_within_budget(false_counts, max_false_count, expected):
    counts = np.array([[0, 3, 5, 5, 2], false_counts])
    assert calibration._select_threshold(*counts, max_false_count) == expected


def test_log_summary_warns_when_recall_is_low(weak_model, caplog):
    photos = [replace(photo, image=photo.image[::-1]) for photo in TEST_DATA.photos]
    TARGET.log_summary(calibrate_model(weak_model, photos, 0), logging.getLogger("cascado"))
    assert "weak in OpenCV" in caplog.text


@pytest.mark.parametrize("limit", ["_MAX_PIXEL_COUNT", "_MAX_HIT_COUNT"])
def test_calibrate_for_opencv_stops_scanning_at_limit(limit, weak_model, monkeypatch):
    monkeypatch.setattr(calibration, limit, 1)
    reports = []
    calibrate_model(weak_model, TEST_DATA.photos, 0, reports.append)
    assert [(report.done, report.total) for report in reports] == [(1, 1)]


@pytest.mark.parametrize("threshold", ["high", 1e300])
def test_save_rejects_invalid_last_stage_threshold(threshold, weak_model, tmp_path):
    model = replace(weak_model, training={"opencv": {"last_stage_threshold": threshold}})
    with pytest.raises(cascado.ModelError, match="last_stage_threshold is not a number"):
        model.to_detector().save(tmp_path / "a.xml")


@pytest.mark.parametrize("features", ["haar", "lbp"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_exported_cascade_matches_model_for_each_learner(learner, features, tmp_path):
    schedule = replace(TINY_SCHEDULE, depths=(1, 2) if learner == "auto" else None)
    detector = cascado.train(
        replace(TRAINING_DATA, photos=TRAINING_DATA.photos[:8]),
        features=features,
        learner=learner,
        target="opencv",
        window=(15, 13),
        schedule=schedule,
        max_fppi=1000,
    )
    for name in ("model.xml", "model.json"):
        detector.save(tmp_path / name)
    image = TEST_DATA.photos[0].image
    expected = run_detect_methods(opencv.CascadeClassifier(tmp_path / "model.json"), image, 1.2, 0)
    assert expected[0]
    cv2_classifier = cv2.CascadeClassifier(str(tmp_path / "model.xml"))
    assert run_detect_methods(cv2_classifier, image, 1.2, 0) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": "channels"}, "'haar', 'tilted-haar', 'lbp'"),
        ({"color": True}, "leave color off"),
        ({"schedule": cascado.Schedule(rolls=[0, 30])}, "leave rolls at 0"),
        ({"schedule": cascado.Schedule(reviews=[cascado.Review()])}, "no refiners"),
        ({"schedule": cascado.Schedule(context=0.1)}, "leave context unset"),
        ({"schedule": cascado.Schedule(early_exits=True)}, "leave early_exits unset"),
        ({"target": "cv2"}, "expected None or one of .'opencv'"),
    ],
)
def test_train_rejects_unsupported_settings_before_reading(settings, message):
    with pytest.raises(ValueError, match=message):
        cascado.train(TRAINING_DATA, **{"target": "opencv"} | settings, progress=pytest.fail)


def test_train_rejects_low_contrast_objects():
    low_contrast_photos = [
        replace(photo, image=photo.image // 20) for photo in TRAINING_DATA.photos
    ]
    with pytest.raises(ValueError, match=r"so little contrast.*use LBP"):
        cascado.train(
            cascado.Dataset(low_contrast_photos, "plate"), target="opencv", schedule=TINY_SCHEDULE
        )


def test_save_rejects_xml_when_model_has_no_target(detector, tmp_path):
    lbp_detector = cascado.train(TRAINING_DATA, features="lbp", schedule=TINY_SCHEDULE)
    for model, message in [
        (detector, "features are not OpenCV's"),
        (lbp_detector, "margin around"),
    ]:
        with pytest.raises(ValueError, match=rf'a\.xml: .*{message}.*target="opencv"'):
            model.save(tmp_path / "a.xml")
    assert not list(tmp_path.iterdir())


def test_commands_accept_opencv_cascade(tmp_path, monkeypatch):
    monkeypatch.chdir(synthetic.write_coco(synthetic.make_dataset(0, image_count=8), tmp_path))
    monkeypatch.setattr(cascado, "Schedule", lambda **settings: replace(TINY_SCHEDULE, **settings))
    for command in [
        "train annotations.json -o out/a.xml",
        "train annotations.json -o out/b.json --target opencv",
        "export out/b.json -o out/b.xml",
        "inspect out/a.xml --draw out/a.png",
        "detect out/a.xml images/000.png",
    ]:
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    assert (tmp_path / "out/a.xml").read_text() == (tmp_path / "out/b.xml").read_text()
    for command, message in [
        ("export person -o out/a.xml", "cannot express"),
        ("export out/a.xml annotations.json", "exists and is not a model"),
    ]:
        result = CliRunner().invoke(main, command)
        assert (result.exit_code, message in result.output) == (1, True)
    assert not cv2.CascadeClassifier("out/a.xml").empty()
