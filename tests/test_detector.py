import copy
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cascado
import synthetic
from cascado import boxes


def is_equal(first, second):
    """Test whether two `Detections` have identical boxes and scores."""
    return np.array_equal(first.xyxy, second.xyxy) and np.array_equal(first.scores, second.scores)


def make_color_image(gray):
    """Return an RGB image whose channels are different linear functions of `gray`."""
    return np.dstack([gray, gray // 2 + 60, gray // 4 * 3])


def test_detect_returns_one_tight_box_per_object(detector, labelled_image):
    image, expected = labelled_image
    actual = detector.detect(image)
    assert len(actual) == 3
    assert boxes.compute_iou(expected, actual.xyxy).max(axis=1).min() > 0.8


def test_detect_returns_float32_arrays_by_descending_score(detector, labelled_image):
    actual = detector.detect(labelled_image[0])
    assert actual.xyxy.dtype == actual.scores.dtype == np.float32
    assert actual.labels.tolist() == ["plate"] * 3
    assert (np.diff(actual.scores) < 0).all()
    assert detector.threshold <= actual.scores[-1] < actual.scores[0] < 1


@pytest.mark.parametrize(("features", "contrast"), [("haar", 1 / 20), ("channels", 1 / 3)])
def test_detect_finds_low_contrast_objects(features, contrast, labelled_image):
    detector = cascado.train(
        synthetic.make_dataset(0), features=features, schedule=synthetic.QUICK_SCHEDULE
    )
    image, expected = labelled_image
    low_contrast_image = np.rint(image * contrast + 100).astype(np.uint8)
    assert (
        boxes.compute_iou(expected, detector.detect(low_contrast_image).xyxy).max(axis=1).min()
        > 0.7
    )


def test_detect_finds_object_that_fills_image(detector, labelled_image):
    image, expected = labelled_image
    left, top, right, bottom = expected[0].astype(int)
    assert len(detector.detect(image[top:bottom, left:right], threshold=-np.inf)) == 1


def test_detect_upscales_image_when_min_size_is_below_window(detector, labelled_image):
    image, expected = labelled_image
    half_size_image = np.asarray(Image.fromarray(image).reduce(2))
    actual = detector.detect(half_size_image, min_size=12)
    assert boxes.compute_iou(expected / 2, actual.xyxy).max(axis=1).min() > 0.6


def test_detect_limits_object_heights_to_size_range(detector, labelled_image):
    actual = detector.detect(labelled_image[0], min_size=40, max_size=50, threshold=0)
    heights = boxes.compute_box_sizes(actual.xyxy)[:, 1]
    assert len(heights) > 0
    assert ((heights > 37) & (heights < 53)).all()


def test_detect_threshold_only_filters_detections(detector, labelled_image):
    unfiltered = detector.detect(labelled_image[0], threshold=-np.inf)
    threshold = float(unfiltered.scores[1])
    assert is_equal(detector.detect(labelled_image[0], threshold=threshold), unfiltered[:2])
    assert is_equal(
        detector.detect(labelled_image[0]), unfiltered[unfiltered.scores >= detector.threshold]
    )


@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (23, 23), (500, 10), (10, 500, 3), (0, 40, 4)])
def test_detect_returns_empty_arrays_when_image_is_smaller_than_window(detector, shape):
    actual = detector.detect(np.zeros(shape, np.uint8), threshold=-np.inf)
    assert (actual.xyxy.shape, actual.scores.shape, actual.labels.shape) == ((0, 4), (0,), (0,))


def test_detect_ignores_memory_layout(detector, labelled_image):
    for image in (labelled_image[0], make_color_image(labelled_image[0])):
        read_only = image.copy()
        read_only.flags.writeable = False
        views = [
            read_only,
            np.asfortranarray(image),
            image.swapaxes(0, 1).copy().swapaxes(0, 1),
            image.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
            np.flip(np.flip(image).copy()),
        ]
        assert all(is_equal(detector.detect(view), detector.detect(image)) for view in views)
    broadcast = np.broadcast_to(labelled_image[0][..., None], (240, 320, 3))
    assert is_equal(detector.detect(broadcast), detector.detect(labelled_image[0]))


def test_detect_returns_same_result_for_every_input_type(detector, labelled_image, tmp_path):
    rgb = make_color_image(labelled_image[0])
    Image.fromarray(rgb).save(tmp_path / "image.png")
    expected = detector.detect(rgb)
    assert len(expected) == 3
    images = [
        tmp_path / "image.png",
        str(tmp_path / "image.png"),
        Image.fromarray(rgb),
        np.dstack([rgb, np.full_like(labelled_image[0], 255)]),
        rgb / 255,
        (rgb / 255).astype(np.float32),
        rgb.astype(np.uint16) * 257,
        rgb.astype(np.int64),
    ]
    assert all(is_equal(detector.detect(image), expected) for image in images)


def test_detect_accepts_bgr_array(detector, labelled_image):
    rgb = make_color_image(labelled_image[0])
    actual = detector.detect(rgb[..., ::-1].copy(), color_order="bgr")
    assert is_equal(actual, detector.detect(rgb))


@pytest.mark.parametrize(
    ("image", "options", "error", "message"),
    [
        (None, {}, TypeError, "the image is None"),
        ([[0]], {}, TypeError, "the image is a list"),
        (np.zeros(50, np.uint8), {}, ValueError, r"shape \(50,\)"),
        (np.zeros((3, 50, 50), np.uint8), {}, ValueError, r"shape \(3, 50, 50\)"),
        (np.full((50, 50), np.nan), {}, ValueError, "NaN"),
        (np.full((50, 50), 200.0), {}, ValueError, "expected 0 to 1"),
        (np.full((50, 50), 300), {}, ValueError, "expected 0 to 255"),
        (np.zeros((50, 50), complex), {}, TypeError, "complex"),
        ("absent.jpg", {}, FileNotFoundError, "absent.jpg"),
        (__file__, {}, ValueError, "test_detector.py: not an image"),
        (np.zeros((50, 50)), {"min_size": 0}, ValueError, "min_size is 0"),
        (np.zeros((50, 50)), {"min_size": 1e-6}, ValueError, "over the limit"),
        (np.zeros((50, 50)), {"min_size": 40, "max_size": 30}, ValueError, "max_size is 30"),
        (np.zeros((50, 50)), {"threshold": np.nan}, ValueError, "threshold is NaN"),
        (np.zeros((50, 50)), {"color_order": "hsv"}, ValueError, "color_order"),
        (np.zeros((50, 50)), {"threads": 0}, ValueError, "threads is 0"),
    ],
)
def test_detect_names_cause_when_input_is_invalid(detector, image, options, error, message):
    with pytest.raises(error, match=message):
        detector.detect(image, **options)


def test_detector_round_trips_through_file_pickle_and_deepcopy(
    detector, model_file, labelled_image
):
    clones = [
        cascado.load(model_file),
        pickle.loads(pickle.dumps(detector)),
        copy.deepcopy(detector),
    ]
    for clone in clones:
        assert clone.to_json() == detector.to_json()
        assert is_equal(clone.detect(labelled_image[0]), detector.detect(labelled_image[0]))


def test_detector_is_immutable(detector):
    with pytest.raises(AttributeError):
        detector.threshold = 0.1
    with pytest.raises(AttributeError):
        del detector._model


def test_detector_training_returns_copy_of_stored_record(detector):
    detector.training["stopped"] = "changed"
    assert detector.training == json.loads(detector.to_json())["model"]["training"]


def test_load_names_file_when_it_is_missing(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        cascado.load(tmp_path / "absent.json")


def test_load_names_file_and_cause_when_model_is_invalid(model_file, tmp_path):
    text = model_file.read_text()
    document = json.loads(text)
    document["model"]["views"][0]["stages"][0]["trees"][2]["splits"][0][0] = 912
    messages_by_content = {
        text[: len(text) // 2]: "damaged",
        "": "damaged",
        "[" * 100_000: "damaged",
        '{"images": []}': "not a cascado model",
        json.dumps(document): "view 0: stage 0: tree 2 uses feature 912",
    }
    for contents, message in messages_by_content.items():
        (tmp_path / "bad.json").write_text(contents)
        with pytest.raises(cascado.ModelError, match=rf"bad\.json: .*{message}"):
            cascado.load(tmp_path / "bad.json")


@pytest.mark.parametrize("threads", [1, None])
def test_detect_stops_on_sigint(detector, labelled_image, threads):
    """The timer needs the GIL, so this also shows that the scan releases it."""
    image = np.tile(labelled_image[0], (6, 6))
    signal_times = []

    def send_sigint():
        signal_times.append(time.perf_counter())
        signal.raise_signal(signal.SIGINT)

    timer = threading.Timer(0.05, send_sigint)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        detector.detect(image, min_size=1.6, threads=threads)
    assert time.perf_counter() - signal_times[0] < 1


def test_simd_level_rejects_unknown_environment_value():
    script = "import cascado; cascado.simd_level()"
    environment = os.environ | {"CASCADO_SIMD": "avx3"}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b'CASCADO_SIMD is "avx3"' in process.stderr


@pytest.mark.parametrize("degrees", [0, -25, 25])
def test_face_model_detects_rotated_face(degrees):
    from skimage.data import astronaut

    center = (224, 122)
    image = Image.fromarray(astronaut()).rotate(degrees, Image.Resampling.BICUBIC, center=center)
    top_detection = cascado.load("face").detect(image)[0]
    assert boxes.compute_iou(top_detection.xyxy, np.array([[178, 76, 270, 168]])) > 0.7
    assert (top_detection.labels[0], top_detection.scores[0] > 0.8) == ("face", True)


def make_permissive_detector(file_name):
    """Return a stored model that passes every window and suppresses few boxes."""
    document = json.loads((Path(__file__).with_name("fixtures") / file_name).read_text())
    for stage in document["model"]["views"][0]["stages"]:
        for stage_exit in stage["exits"]:
            stage_exit["min_sum"] = -32768
    document["model"]["grouping"] |= {"min_iou": 0.6, "max_share_inside": 1}
    return cascado.Detector.from_json(json.dumps(document))


def test_detect_keeps_best_hits_when_cascade_passes_every_window(labelled_image):
    detector, (image, expected) = make_permissive_detector("format-1-channels.json"), labelled_image
    # Over four million windows.
    image = np.pad(image, ((0, 2560), (0, 2480)))
    actual = detector.detect(image, min_size=detector.window[1], threshold=-np.inf)
    assert boxes.compute_iou(expected, actual.xyxy).max(axis=1).min() > 0.6


@pytest.mark.parametrize("repeat_count", [1, 2])
def test_detect_limits_proposals_by_image_area_at_any_thread_count(repeat_count, labelled_image):
    detector = make_permissive_detector("format-2-review.json")
    image = np.tile(labelled_image[0], (repeat_count, repeat_count))
    actual, expected = (
        detector.detect(image, min_size=24, threshold=-np.inf, threads=count) for count in (2, 1)
    )
    assert is_equal(actual, expected)
    max_count = max(256, 1.1 * image.size / 24**2)
    assert max_count / 2 < len(actual) <= max_count


def test_detect_decodes_bytes(detector, labelled_image):
    Image.fromarray(labelled_image[0]).save(file := io.BytesIO(), "PNG")
    expected = detector.detect(labelled_image[0])
    (result,) = cascado.detect_batch(detector, file.getvalue())
    assert len(expected)
    assert is_equal(detector.detect(file.getvalue()), expected)
    assert is_equal(result.detections, expected)


@pytest.mark.parametrize("count", [0, 2])
def test_to_supervision_copies_every_column(count):
    xyxy, scores = np.float32([[1, 2, 3, 4], [5, 6, 7, 8]]), np.float32([0.75, 0.5])
    detections = cascado.Detections(xyxy, scores, np.array(["nut", "bolt"]), np.array([0, 3]))
    expected = detections[:count]
    actual = expected.to_supervision()
    assert actual.xyxy.tolist() == expected.xyxy.tolist()
    assert actual.confidence.tolist() == expected.scores.tolist()
    assert actual.class_id.tolist() == expected.class_ids.tolist()
    assert actual["class_name"].tolist() == expected.labels.tolist()
    assert not np.shares_memory(actual.xyxy, expected.xyxy)


def test_to_supervision_names_package_when_missing(detector, monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(ImportError, match="pip install supervision"):
        detector.detect(np.zeros((9, 9))).to_supervision()
