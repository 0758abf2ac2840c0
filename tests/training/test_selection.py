"""Training for several classes, and the choice between a cascade and a network."""

from itertools import groupby

import numpy as np
import pytest
from PIL import Image, ImageDraw

import cascado
import synthetic
from cascado.model import Model
from cascado.training import calibration
from cascado.training.defaults import network as network_defaults
from cascado.training.network import trainer, tuning
from cascado.training.network.trainer import NetworkTrainer

LABELS = "disk", "bar", "post"


def make_shapes(seed, image_count):
    """Return 128x96 color images with two objects each, of which disks have any shape."""
    rng, photos = np.random.default_rng(seed), []
    for _ in range(image_count):
        noise = rng.integers(60, 140, (6, 8, 3), dtype=np.uint8)
        image = Image.fromarray(noise).resize((128, 96))
        canvas, class_ids, boxes = ImageDraw.Draw(image), rng.integers(3, size=2), []
        for column, class_id in enumerate(class_ids):
            aspect = (3 ** rng.uniform(-1, 1), 3, 1 / 3)[class_id]
            size = rng.uniform(24, 34) * aspect ** np.array([0.5, -0.5])
            corner = rng.uniform(0, (64, 96) - size) + np.array([64 * column, 0])
            boxes.append([*corner, *(corner + size)])
            draw_shape = canvas.rectangle if class_id else canvas.ellipse
            draw_shape(boxes[-1], fill=tuple(rng.integers(170, 256, 3)), outline="black")
        photos.append(cascado.Photo(np.asarray(image), np.array(boxes), class_ids=class_ids))
    return cascado.Dataset(photos, LABELS)


def make_plates(seed, image_count):
    """Return images of plates, of which the inverted ones form a second class."""
    rng, photos = np.random.default_rng(seed), []
    for _ in range(image_count):
        image, boxes = synthetic.make_image(rng)
        class_ids = rng.integers(2, size=2)
        for left, top, right, bottom in boxes[class_ids == 1].astype(int):
            image[top:bottom, left:right] = 255 - image[top:bottom, left:right]
        photos.append(cascado.Photo(image, boxes, class_ids=class_ids))
    return cascado.Dataset(photos, ("light", "dark"))


def compute_recall(detector, data):
    """Return the fraction of the objects whose best-overlapping detection has the right class."""
    is_found = []
    for photo in data.photos:
        detections = detector.detect(photo.image)
        ious = cascado.boxes.compute_iou(photo.objects_xyxy, detections.xyxy)
        is_same_class = photo.class_ids[:, np.newaxis] == detections.class_ids
        is_found += list(((ious >= 0.5) & is_same_class).any(axis=1))
        assert len(detections) <= 2 * len(photo.objects_xyxy)
    return np.mean(is_found)


@pytest.fixture(scope="module")
def network(backbone_file):
    return cascado.train(make_shapes(0, 60), backbone=backbone_file, effort="quick")


def test_varied_shapes_train_a_network(network, tmp_path):
    network.save(tmp_path / "shapes.json")
    loaded = cascado.load(tmp_path / "shapes.json")

    assert loaded.training["choice"].startswith("Chose a network")
    assert loaded.labels == LABELS
    assert compute_recall(loaded, make_shapes(1, 20)) > 0.85
    assert (tmp_path / "shapes.json").stat().st_size < 4_000_000
    assert "Apache License" in loaded.to_json()


def test_network_resumes_to_the_same_model_on_one_thread(network, backbone_file, tmp_path):
    def interrupt(progress):
        if progress.phase == "learning" and progress.done >= 3:
            raise KeyboardInterrupt

    settings = {"backbone": backbone_file, "effort": "quick", "checkpoint": tmp_path / "state"}
    with pytest.raises(KeyboardInterrupt):
        cascado.train(make_shapes(0, 60), progress=interrupt, **settings)
    assert (tmp_path / "state").exists()

    resumed = cascado.train(make_shapes(0, 60), threads=1, **settings)

    assert resumed.to_json() == network.to_json()


@pytest.mark.parametrize(
    ("cost_penalty", "size_factor", "head_count", "map_count"),
    [(-10, 1.3, 2, 1), (10, 0.6, 1, None)],
)
def test_cost_penalty_sets_the_input_size_and_the_crop_head(
    cost_penalty, size_factor, head_count, map_count, backbone_file, monkeypatch
):
    preference = network_defaults._PREFERENCES["balanced"]._replace(
        cost_penalty=cost_penalty, sample_factor=0.3
    )
    monkeypatch.setitem(network_defaults._PREFERENCES, "balanced", preference)
    monkeypatch.setattr(tuning, "_MAX_AP_FOR_CROP_HEAD", 2)
    # Every object then counts as tiny, or none does.
    monkeypatch.setattr(network_defaults, "_MIN_SHALLOW_INPUT_SIZE", 0)
    monkeypatch.setattr(network_defaults, "_MAX_SHALLOW_LENGTH", 1000 if map_count else 0)
    monkeypatch.setattr(network_defaults, "_SHALLOW_SAMPLE_FACTOR", 1)

    detector = cascado.train(make_shapes(0, 60), backbone=backbone_file, effort="quick")

    model = Model.from_detector(detector)
    assert model.dense_proposer.input_size == round(160 * size_factor)
    assert (len(model.heads), model.dense_proposer.map_count) == (head_count, map_count)
    assert compute_recall(detector, make_shapes(1, 20)) > 0.6


def test_network_learns_from_the_validation_images_only_after_measuring_on_them(
    backbone_file, monkeypatch
):
    events, data = [], make_shapes(0, 60)
    run_round, scan = NetworkTrainer.run_round, calibration.scan_validation_images

    def record_round(self, *arguments):
        events.append(len(self.augmenter.photos))
        return run_round(self, *arguments)

    def record_scan(*arguments):
        events.append("scan")
        return scan(*arguments)

    monkeypatch.setattr(NetworkTrainer, "run_round", record_round)
    monkeypatch.setattr(calibration, "scan_validation_images", record_scan)
    monkeypatch.setattr(trainer, "ROUND_IMAGE_COUNT", 8)
    monkeypatch.setattr(tuning, "_MIN_OBJECT_COUNT", 1000)

    def list_events(**settings):
        events.clear()
        detector = cascado.train(data, backbone=backbone_file, effort="quick", **settings)
        return [event for event, _ in groupby(events)], "refitted" in detector.training

    assert list_events() == ([48, "scan", 60], True)
    assert list_events(max_fppi=0.5) == ([48, "scan"], False)
    assert list_events(validation=make_shapes(1, 10)) == ([60, "scan"], False)


@pytest.mark.parametrize(("min_ap_ratio", "expected"), [(0, [1.5, 1.05]), (np.inf, [1.5])])
def test_few_images_of_several_classes_train_a_network_with_a_tight_crop_head(
    min_ap_ratio, expected, backbone_file, monkeypatch
):
    monkeypatch.setattr(tuning, "_MIN_FEW_SHOT_AP_RATIO", min_ap_ratio)
    monkeypatch.setattr(trainer, "ROUND_IMAGE_COUNT", 8)
    monkeypatch.setattr(network_defaults, "_CROP_ROW_COUNT", 2000)

    # These rigid objects would get a cascade, and are too few to validate a crop head.
    detector = cascado.train(make_plates(0, 9), backbone=backbone_file, effort="quick")

    model = Model.from_detector(detector)
    assert "too few to compare" in detector.training["choice"]
    assert (model.views, [head.context for head in model.heads]) == ((), expected)


def test_small_min_size_keeps_the_detections_of_a_network(network):
    image = make_shapes(1, 1).photos[0].image

    assert len(network.detect(image)) > 0
    np.testing.assert_array_equal(
        network.detect(image, min_size=2).xyxy, network.detect(image).xyxy
    )


def test_network_accepts_a_thin_image(network):
    assert len(network.detect(np.zeros((1, 2_000_000, 3), np.uint8))) == 0


@pytest.mark.usefixtures("low_effort")
def test_missing_backbone_gives_a_cascade_and_says_so():
    detector = cascado.train(make_shapes(0, 40), effort="quick")

    assert "could not be downloaded" in detector.training["choice"]
    assert detector.window is not None
    assert compute_recall(detector, make_shapes(1, 20)) > 0.6


@pytest.mark.usefixtures("low_effort")
def test_prefer_speed_trains_a_cascade_with_a_head():
    detector = cascado.train(make_plates(0, 60), prefer="speed", effort="quick")

    assert detector.window is not None
    assert compute_recall(detector, make_plates(1, 20)) > 0.85


@pytest.mark.usefixtures("low_effort")
def test_accurate_cascade_is_preferred(backbone_file):
    # A schedule that sets only mirroring leaves the choice to the trainer.
    schedule = cascado.Schedule(jitter=cascado.Jitter(mirror=False))
    data = synthetic.make_dataset(seed=0)
    detector = cascado.train(data, backbone=backbone_file, effort="quick", schedule=schedule)

    assert detector.training["choice"].startswith("Chose a cascade")
    assert "Apache License" not in detector.to_json()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prefer": "fast"}, "prefer is 'fast'"),
        ({"target": "opencv"}, "select it by its label"),
        ({"prefer": "accuracy", "features": "haar"}, "need a cascade"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        cascado.train(make_plates(0, 4), **settings)
