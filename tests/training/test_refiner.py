from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import cascado
import synthetic
from cascado import boxes
from cascado.cli import main
from cascado.learners import Ensemble, TableSource, WindowSource
from cascado.learners.protocols import Stump
from cascado.learners.regression import fit_regression

pytestmark = pytest.mark.usefixtures("low_effort")

REVIEW = cascado.Review(move_trees=12, node_sizes=(16, 16), depth=3, positives=4000, negatives=1500)
SHORT = replace(synthetic.QUICK_SCHEDULE, node_sizes=(2, 4))


def make_stretched_dataset(seed, count):
    """Return images whose objects have aspect ratios from 0.7 to 1.4."""
    rng, photos = np.random.default_rng(seed), []
    for _ in range(count):
        gray, xyxy = synthetic.make_image(rng)
        width = int(200 * 2 ** rng.uniform(-0.5, 0.5))
        image = np.asarray(Image.fromarray(gray).resize((width, 150)))
        photos.append(cascado.Photo(image, xyxy * [width / 200, 1, width / 200, 1]))
    return cascado.Dataset(photos)


def compute_median_iou(detector, data):
    detections = (detector.detect(photo.image, threshold=0).xyxy for photo in data.photos)
    pairs = zip(data.photos, detections, strict=True)
    return np.median(
        [boxes.compute_iou(photo.objects_xyxy, xyxy).max(1, initial=0) for photo, xyxy in pairs]
    )


def test_refiner_improves_box_accuracy():
    photos, test_data = make_stretched_dataset(0, 80), make_stretched_dataset(1, 40)
    unrefined, refined = (
        cascado.train(photos, schedule=replace(SHORT, reviews=each)) for each in ([], [REVIEW])
    )
    assert 1 - compute_median_iou(refined, test_data) < 0.75 * (
        1 - compute_median_iou(unrefined, test_data)
    )
    before, after = (
        cascado.evaluate(each, test_data).average_precision for each in (unrefined, refined)
    )
    assert after >= max(before, 0.97)
    for initial_error, final_error in refined.training["reviews"][0]["move_errors"].values():
        assert final_error < 0.9 * initial_error


@pytest.mark.parametrize(
    ("features", "reviews"),
    [
        ("haar", [replace(REVIEW, zoom=1.4, move_trees=2)]),
        (
            "channels",
            [replace(REVIEW, move_trees=0), cascado.Review("hog", 1, 1, [4], 1, 1, 400, 400)],
        ),
    ],
)
def test_refiner_round_trips_after_any_cascade(features, reviews, labelled_image, tmp_path):
    schedule = replace(SHORT, reviews=reviews)
    detector = cascado.train(synthetic.make_dataset(0), features=features, schedule=schedule)
    detector.save(tmp_path / "plate.json")
    detections = cascado.load(tmp_path / "plate.json").detect(labelled_image[0])
    assert np.array_equal(detections.xyxy, detector.detect(labelled_image[0]).xyxy)
    assert len(detector.training["reviews"]) == len(reviews)
    result = CliRunner().invoke(
        main, ["inspect", str(tmp_path / "plate.json"), "--draw", str(tmp_path / "heat_maps.png")]
    )
    assert result.exit_code == 0
    assert result.output.count("score it") == len(reviews)
    assert boxes.compute_iou(labelled_image[1], detections.xyxy).max(axis=1).min() > 0.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"zoom": 0.5}, "zoom is 0.5"), ({"node_sizes": ()}, "empty"), ({"move_trees": -1}, "is -1")],
)
def test_review_rejects_invalid_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        cascado.Review(**settings)


def test_train_rejects_oversized_refiner_window_before_sampling():
    schedule, reports = replace(SHORT, reviews=[cascado.Review(zoom=4)]), []
    with pytest.raises(ValueError, match="need sides from 16 to 256"):
        cascado.train(
            synthetic.make_dataset(0), window=(80, 80), schedule=schedule, progress=reports.append
        )
    assert {report.phase for report in reports} == {"reading"}


def test_fit_regression_matches_scikit_learn_error():
    from sklearn.ensemble import GradientBoostingRegressor

    table = np.random.default_rng(0).uniform(-1, 1, (4000, 5))
    targets = table[:, 0] * table[:, 1] + np.sin(3 * table[:, 2])
    source = TableSource(table, targets > 0)
    actual = fit_regression(source, targets, 60, 3).scores(source)
    reference = GradientBoostingRegressor(learning_rate=0.4, n_estimators=60).fit(table, targets)
    assert np.std(actual - targets) < 1.5 * np.std(reference.predict(table) - targets)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reviews": REVIEW}, "expected a list"),
        ({"reviews": ["hog"]}, "instance of Review"),
        ({"reviews": [REVIEW], "rolls": (0, 90)}, "within 45 degrees"),
        ({"grouping": 0.5}, "instance of Grouping"),
        ({"training_miss_rate": None}, "training_miss_rate is None"),
    ],
)
def test_schedule_rejects_invalid_settings(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cascado.Schedule(**settings)


@pytest.mark.parametrize("move_trees", [0, 8])
def test_refiner_keeps_detections_of_rolled_views(move_trees):
    schedule = replace(SHORT, rolls=(0, 45), reviews=[replace(REVIEW, move_trees=move_trees)])
    detector, rng = (
        cascado.train(synthetic.make_dataset(0), schedule=schedule),
        np.random.default_rng(3),
    )
    for angle in (-45, 45) * 3:
        image = Image.fromarray(synthetic.make_image(rng, object_count=0)[0])
        plate = (
            synthetic.draw_plate(50, rng).convert("LA").rotate(angle, Image.BICUBIC, expand=True)
        )
        image.paste(plate, (60, 40), plate)
        detections = detector.detect(image).xyxy
        assert boxes.compute_iou(np.array([[71.0, 51, 121, 101]]), detections).max(initial=0) > 0.5


def test_train_records_stop_reason_when_refiner_has_no_false_proposals():
    schedule = replace(synthetic.QUICK_SCHEDULE, reviews=[replace(REVIEW, move_trees=2)])
    detector = cascado.train(synthetic.make_dataset(0), schedule=schedule)
    assert "a refiner's negatives ran out after 0 of 2 nodes" in detector.training["stopped"]
    assert cascado.evaluate(detector, synthetic.make_dataset(1, 10)).average_precision > 0.9


def test_ensemble_scores_empty_window_set():
    # A late node of a refiner may mine no_windows.
    no_windows = np.zeros((0, 16, 16), np.uint8)
    source = WindowSource("channels", no_windows, np.zeros(0, bool), np.random.default_rng(0))
    ensemble = Ensemble().plus([(Stump((0, 3, 3, 4, 4), 0),)], [(-1, 1)])
    assert ensemble.scores(source).shape == (0,)
