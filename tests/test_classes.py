"""A model of several classes without a cascade: detection, commands, summary and report."""

import json
from copy import replace

import numpy as np
import pytest

import cascado
import synthetic
from cascado.drawing import draw
from cascado.metrics import summarize_classes
from cascado.report import render_report
from cascado.summary import format_summary, summarize_training
from cli_runner import run_cli
from network_models import LABELS, THRESHOLDS, make_network_model


@pytest.fixture(scope="module")
def network():
    return make_network_model().to_detector()


@pytest.fixture(scope="module")
def data(network):
    """Images labelled with the network's own detections, with the classes in reverse order."""
    photos = []
    for photo in synthetic.make_dataset(seed=1, image_count=3).photos:
        detections = network.detect(photo.image)
        detections = detections[((detections.xyxy > 0) & (detections.xyxy < 150)).all(axis=1)]
        photos.append(
            cascado.Photo(photo.image, detections.xyxy, class_ids=2 - detections.class_ids)
        )
    return cascado.Dataset(photos, LABELS[::-1])


@pytest.fixture
def network_file(network, tmp_path):
    network.save(tmp_path / "network.json")
    return tmp_path / "network.json"


def test_detector_properties_describe_all_classes(network):
    assert network.thresholds == dict(zip(LABELS, THRESHOLDS, strict=True))
    assert (network.label, network.threshold) == ("nut, bolt, washer", min(THRESHOLDS))
    assert (network.window, network.min_size) == (None, None)
    assert repr(network) == "<Detector 'nut', 'bolt', 'washer'>"


def test_indexed_detections_keep_class_ids(network, data):
    detections = network.detect(data.photos[0].image)[::-1]
    assert len(set(detections.class_ids)) > 1
    assert detections.labels.tolist() == [LABELS[index] for index in detections.class_ids]


@pytest.mark.parametrize("shape", [(0, 0), (0, 7, 3), (7, 0, 3)])
def test_network_detects_nothing_in_empty_image(network, shape):
    assert len(network.detect(np.empty(shape, np.uint8), threshold=-np.inf)) == 0


def test_tiled_detections_equal_untiled_ones_when_object_crosses_tiles():
    model = make_network_model()
    patch = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)

    def detect_patch(side, threads):
        """Return the boxes and scores near the patch, in a flat image that is not resized."""
        image = np.full((side, side, 3), 128, np.uint8)
        image[544:608, 544:608] = patch
        proposer = replace(model.dense_proposer, input_size=side, min_score=0.55)
        detector = replace(model, dense_proposer=proposer).to_detector()
        detections = detector.detect(image, threshold=-np.inf, threads=threads)
        return np.c_[detections.xyxy, detections.scores][(abs(detections.xyxy - 576) < 99).all(1)]

    expected = detect_patch(1024, threads=1)
    assert len(expected) > 5
    # These four tiles meet at the center of the patch.
    for threads in (1, 3):
        np.testing.assert_array_equal(detect_patch(1088, threads), expected)


def test_batch_class_ids_index_labels_of_all_models(network, data):
    (result,) = cascado.detect_batch(["face", network], data.photos[0].image)
    actual = [("face", *LABELS)[index] for index in result.detections.class_ids]
    assert actual == result.detections.labels.tolist() != []


def test_draw_gives_each_class_its_own_color():
    xyxy = np.array([[20 * index, 30, 20 * index + 10, 60] for index in range(30)], np.float32)
    detections = cascado.Detections(xyxy, np.ones(30), np.arange(30).astype(str))
    image = draw(np.zeros((70, 600), np.uint8), detections)
    assert len({image.getpixel((20 * index, 55)) for index in range(30)}) == 30


def test_evaluate_matches_classes_by_name(network, data):
    summary = cascado.evaluate(network, data).summary()
    assert summary["recall"] == 1
    assert [row["threshold"] for row in summary["classes"]] == list(THRESHOLDS[::-1])


def test_eval_command_equals_evaluate(network, network_file, data, tmp_path):
    directory = synthetic.write_coco(data, tmp_path / "data")
    expected = cascado.evaluate(network, cascado.read_dataset(directory)).summary()
    actual = json.loads(run_cli("eval", network_file, directory, "--json").stdout)
    assert expected.items() <= actual.items()
    table = run_cli("eval", network_file, directory).stdout
    assert all(text in table for text in (*LABELS, "AP50-95", "(background)"))


def test_detect_command_uses_category_ids_of_label_file(network_file, data, tmp_path):
    directory = synthetic.write_coco(data, tmp_path / "data")
    result = run_cli(
        "detect", network_file, directory / "images", "--coco-ids", directory / "annotations.json"
    )
    actual = {(record["category_id"], record["label"]) for record in json.loads(result.stdout)}
    assert len(actual) > 1
    assert actual <= set(enumerate(data.labels, 1))


def test_inspect_describes_networks(network_file):
    output = run_cli("inspect", network_file).stdout
    assert all(
        text in output
        for text in ("'bolt', threshold 0.250", "Backbone: 3 layers", "Dense proposer", "Head 0")
    )


def test_inspect_rejects_draw_without_cascade(network_file, tmp_path):
    result = run_cli("inspect", network_file, "--draw", tmp_path / "features.png")
    assert result.exit_code != 0
    assert "the model has none" in result.stderr


def test_summary_and_report_show_class_tables(network, data):
    photos, results = data.select_classes(LABELS).photos, []
    for photo in photos:
        detections = network.detect(photo.image)[::3]
        results.append((photo, detections.xyxy, detections.scores, detections.class_ids))
    figures = summarize_classes(results, LABELS, THRESHOLDS)
    record = {"objects": 9, "choice": "Chose a network.", "validation": figures}
    model = replace(make_network_model(), training=record)
    summary = summarize_training(model, [photos[0].pixels()], None)
    page = render_report(
        model, results, [], [], summary, lambda batch: ((it, it.pixels()) for it in batch)
    )
    for text in (page.decode(), "\n".join(format_summary(model, summary))):
        for expected in (*LABELS, record["choice"], f"{figures['ap50_95']:.3f}", "(background)"):
            assert expected in text


def test_eval_rejects_a_label_that_the_model_lacks(network_file, tmp_path):
    photos = [replace(it, class_ids=[0, 1]) for it in synthetic.make_dataset(0, 2).photos]
    directory = synthetic.write_coco(cascado.Dataset(photos, ("nut", "rivet")), tmp_path / "data")

    result = run_cli("eval", network_file, directory, "--label", "nut", "--label", "rivet")

    assert result.exit_code != 0
    assert "--label names ['rivet']" in result.stderr
