"""`cascado.opencv.CascadeClassifier` and `groupRectangles`, against cv2."""

import gzip
import os
import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data as sample_images

import cascado
import synthetic
from cascado import _core, opencv
from opencv_cascades import (
    HAAR_PATHS,
    LBP_PATHS,
    make_cascade_xml,
    make_haar_feature,
    make_random_cascade_xml,
    run_detect_methods,
)

ALT2_PATH = cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml"


@pytest.fixture(scope="module")
def astronaut():
    return np.ascontiguousarray(sample_images.astronaut()[:260, 100:380, ::-1])


def load_classifiers(path):
    """Return the classifiers of cascado and of cv2 for the cascade at `path`."""
    return opencv.CascadeClassifier(path), cv2.CascadeClassifier(str(path))


@pytest.mark.parametrize("path", HAAR_PATHS + LBP_PATHS, ids=lambda path: path.stem)
def test_classifier_matches_cv2_on_opencv_cascades(path, astronaut):
    classifier, cv2_classifier = load_classifiers(path)
    assert classifier.getOriginalWindowSize() == tuple(cv2_classifier.getOriginalWindowSize())
    for neighbors in (0, 2):
        expected = run_detect_methods(cv2_classifier, astronaut, 1.2, neighbors)
        assert run_detect_methods(classifier, astronaut, 1.2, neighbors) == expected


@pytest.mark.parametrize("feature_type", ["HAAR", "LBP"])
def test_classifier_matches_cv2_on_random_cascades(feature_type, tmp_path, astronaut):
    rng, hit_count = np.random.default_rng(len(feature_type)), 0
    for _ in range(40):
        (path := tmp_path / "cascade.xml").write_text(make_random_cascade_xml(rng, feature_type))
        classifier, cv2_classifier = load_classifiers(path)
        # The widest image spans several tiles, so skipping a window crosses a tile boundary.
        height, width = [rng.integers(5, 90, 2), (34, 1200), (230, 40)][rng.choice([0, 0, 0, 1, 2])]
        image = np.tile(astronaut, (1, 6, 1))[rng.integers(25) :, rng.integers(250) :]
        image = np.ascontiguousarray(image[:height, :width, [0, 1, 2, 0][: rng.choice([1, 3, 4])]])
        sizes = [tuple(rng.integers(0, limit, 2).tolist()) for limit in (40, 120)]
        factor, neighbors = rng.choice([1.07, 1.1, 1.41, 2.0, 3.3]), int(rng.choice([0, 0, 1, 3]))
        arguments = factor, neighbors, 0, *sizes[: rng.integers(3)]
        expected = run_detect_methods(cv2_classifier, image, *arguments)
        assert run_detect_methods(classifier, image, *arguments) == expected
        hit_count += len(expected[2])
    assert hit_count > 1000


@pytest.mark.parametrize("level", _core.list_simd_levels())
def test_classifier_matches_cv2_at_each_simd_level(level, tmp_path, astronaut):
    rng = np.random.default_rng(0)
    paths = [ALT2_PATH, cv2.data.haarcascades + "haarcascade_smile.xml", tmp_path / "lbp.xml"]
    paths[-1].write_text(make_random_cascade_xml(rng, "LBP"))
    program = (
        "import pickle, sys; from cascado import opencv\n"
        "image, paths = pickle.load(sys.stdin.buffer); opencv.setNumThreads(2)\n"
        "classifiers = map(opencv.CascadeClassifier, paths)\n"
        "print([each.detectMultiScale(image, 1.3, 0).tolist() for each in classifiers])"
    )
    actual = subprocess.run(
        [sys.executable, "-c", program],
        input=pickle.dumps((astronaut, paths)),
        env=os.environ | {"CASCADO_SIMD": level},
        capture_output=True,
        check=True,
    ).stdout.decode()
    expected = [
        load_classifiers(path)[1].detectMultiScale(astronaut, 1.3, 0).tolist() for path in paths
    ]
    assert actual.strip() == str(expected)


def test_stage_passes_sum_within_epsilon_of_threshold(tmp_path):
    image = synthetic.make_image(np.random.default_rng(0))[0]
    counts = []
    for threshold in ("1.000009", "1.000012"):
        stages = [("-9.", [("0 -1 0 0.", "1. 1.")]), (threshold, [("0 -1 0 0.", "1. -1.")])]
        feature = make_haar_feature("0 0 8 8 -1.", "0 0 4 8 2.")
        (path := tmp_path / "a.xml").write_text(make_cascade_xml(8, 8, stages, [feature]))
        actual, expected = (
            run_detect_methods(each, image, 2.0, 0) for each in load_classifiers(path)
        )
        assert actual == expected
        counts.append(len(actual[0]))
    assert counts[0] > counts[1] == 0


def test_group_rectangles_matches_cv2():
    rng = np.random.default_rng(0)
    for _ in range(300):
        centers = rng.integers([-20, -20, 5, 5], 90, (rng.integers(1, 6), 4))
        rects = rng.choice(centers, rng.integers(1, 60))
        rects += rng.integers(-4, 5, rects.shape)
        eps = [rng.choice([0, 0.1, 0.6])][: rng.integers(2)]
        assert_same_groups(rects, int(rng.integers(-1, 4)), *eps)


def test_group_rectangles_returns_empty_array_when_input_is_empty():
    assert opencv.groupRectangles([], 1)[0].shape == (0, 4)


def assert_same_groups(rects, *arguments):
    """Assert that `groupRectangles` returns cv2's boxes and counts for the array `rects`."""
    actual = opencv.groupRectangles(rects, *arguments)
    expected = cv2.groupRectangles(rects.tolist(), *arguments)
    assert [part.ravel().tolist() for part in actual] == [np.ravel(it).tolist() for it in expected]


@pytest.mark.parametrize("extent", [3, 60, 400, 5000])
@pytest.mark.parametrize("eps", [0, 0.05, 0.2, 1.5])
def test_group_rectangles_matches_cv2_when_boxes_are_many(extent, eps):
    rng = np.random.default_rng(extent)
    centers = np.c_[rng.integers(-extent, extent, (400, 2)), 2 ** rng.uniform(2, 8, (400, 2))]
    rects = rng.choice(centers.astype(int), 2000) + rng.binomial(1, 0.1, (2000, 4))
    for threshold in (1, 3):
        assert_same_groups(rects, threshold, eps)


def test_group_rectangles_finishes_when_pairs_are_too_many_to_compare():
    """A quadratic algorithm would compare billions of pairs."""
    corners = np.indices((300, 300)).reshape(2, -1).T
    scattered = np.c_[100 * corners, np.full_like(corners, 20)]
    dense = np.c_[corners - 5000, np.full_like(corners, 3000)]
    boxes, counts = opencv.groupRectangles(np.vstack([scattered, dense, scattered]), 1)
    np.testing.assert_array_equal(boxes[:-1], scattered)
    assert counts.tolist() == [2] * len(scattered) + [len(dense)]


def test_group_rectangles_rejects_values_beyond_int32():
    with pytest.raises(ValueError, match="same_value"):
        opencv.groupRectangles([[2**40, 0, 5, 5]], 1)


@pytest.fixture(params=["HAAR", "LBP", "old layout"])
def cascade_path(request, tmp_path):
    feature_type = "LBP" if request.param == "LBP" else "HAAR"
    (path := tmp_path / "a.xml").write_text(
        make_random_cascade_xml(np.random.default_rng(0), feature_type)
    )
    if request.param == "old layout":
        path.write_text(_core.Detector.load(path).to_xml(True))
    return path


def assert_same_cascade(actual, expected, image):
    """Assert that two classifiers have the same properties, and the same results on `image`."""
    for method in ("getFeatureType", "isOldFormatCascade", "getOriginalWindowSize", "empty"):
        assert getattr(actual, method)() == getattr(expected, method)()
    expected_results = run_detect_methods(expected, image, 1.5, 0)
    assert expected_results[0]
    assert run_detect_methods(actual, image, 1.5, 0) == expected_results


def test_classifier_has_every_cv2_method():
    expected = {name for name in dir(cv2.CascadeClassifier) if not name.startswith("_")}
    assert expected <= set(dir(opencv.CascadeClassifier))


def test_read_matches_cv2(cascade_path, astronaut):
    storage = cv2.FileStorage(str(cascade_path), cv2.FILE_STORAGE_READ)
    classifier = opencv.CascadeClassifier()
    assert classifier.read(node=storage.getFirstTopLevelNode())
    assert_same_cascade(classifier, load_classifiers(cascade_path)[1], astronaut)
    for node in (storage.root(), storage.getNode("missing")):
        assert not classifier.read(node)
        assert classifier.empty()


def test_unpickled_classifier_matches_cv2_when_file_is_missing(cascade_path, astronaut):
    classifier, expected = load_classifiers(cascade_path)
    data = pickle.dumps(classifier)
    cascade_path.unlink()
    assert_same_cascade(pickle.loads(data), expected, astronaut)
    assert pickle.loads(pickle.dumps(opencv.CascadeClassifier())).empty()


def test_load_reads_gzip(cascade_path, astronaut):
    (path := cascade_path.with_suffix(".xml.gz")).write_bytes(
        gzip.compress(cascade_path.read_bytes())
    )
    assert_same_cascade(
        opencv.CascadeClassifier(filename=path), load_classifiers(cascade_path)[1], astronaut
    )


@pytest.mark.parametrize(
    "content", [b"plain text", gzip.compress(b"<a/>"), gzip.compress(b"a")[:12]]
)
def test_load_names_damaged_gzip(content, tmp_path):
    (path := tmp_path / "a.xml.gz").write_bytes(content)
    with pytest.raises(cascado.ModelError, match=r"a\.xml\.gz: "):
        opencv.CascadeClassifier(path)


def test_convert_writes_new_layout(cascade_path, astronaut):
    path = cascade_path.with_stem("new")
    assert opencv.CascadeClassifier.convert(cascade_path, path)
    assert "<stageThreshold>" in path.read_text()
    assert_same_cascade(load_classifiers(path)[1], load_classifiers(cascade_path)[1], astronaut)
    assert not opencv.CascadeClassifier_convert(Path("missing.xml"), path)
    with pytest.raises(ValueError, match="overwrite the input"):
        opencv.CascadeClassifier.convert(path, path)


def test_detect_multi_scale_accepts_umat(astronaut):
    classifier = opencv.CascadeClassifier(ALT2_PATH)
    expected = classifier.detectMultiScale(astronaut)
    np.testing.assert_array_equal(classifier.detectMultiScale(cv2.UMat(astronaut)), expected)


def test_detect_methods_have_cv2_signatures(astronaut):
    classifier, cv2_classifier = load_classifiers(ALT2_PATH)
    settings = {"scaleFactor": 1.2, "minNeighbors": 2, "minSize": (30, 30), "maxSize": [200, 200]}
    settings |= {"image": astronaut[::-1][::-1], "flags": opencv.CASCADE_SCALE_IMAGE}
    actual, expected = (
        (
            *each.detectMultiScale2(**settings),
            *each.detectMultiScale3(**settings, outputRejectLevels=True),
        )
        for each in (classifier, cv2_classifier)
    )
    assert [(part.dtype, part.shape) for part in actual] == [(p.dtype, p.shape) for p in expected]
    assert [len(part) for part in classifier.detectMultiScale3(**settings)] == [
        len(actual[0]),
        0,
        0,
    ]


@pytest.mark.parametrize("shape", [(100, 100), (5, 300), (0, 0, 3)])
def test_detect_multi_scale_returns_empty_array_when_nothing_is_detected(shape):
    boxes = opencv.CascadeClassifier(ALT2_PATH).detectMultiScale(np.zeros(shape, np.uint8))
    assert (boxes.shape, boxes.dtype) == ((0, 4), np.int32)


def test_classifier_is_empty_when_file_is_missing(tmp_path, astronaut):
    classifier = opencv.CascadeClassifier()
    assert classifier.empty()
    assert classifier.load(ALT2_PATH)
    assert not classifier.load(tmp_path / "missing.xml")
    assert classifier.empty()
    with pytest.raises(ValueError, match=r"empty: .*missing\.xml: No such file"):
        classifier.detectMultiScale(astronaut)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": None}, "the image is None"),
        ({"image": np.zeros((30, 30))}, "float64; expected a numpy array of uint8"),
        ({"scaleFactor": 1}, "scaleFactor is 1"),
        ({"scaleFactor": float("nan")}, "scaleFactor is NaN"),
        ({"scaleFactor": 1 + 1e-9}, "over 10000 scales"),
        ({"minSize": 30}, "minSize is 30"),
        ({"flags": (30, 30)}, "minSize comes after it"),
    ],
)
def test_detect_multi_scale_rejects_invalid_argument(arguments, message, astronaut):
    with pytest.raises((TypeError, ValueError), match=message):
        opencv.CascadeClassifier(ALT2_PATH).detectMultiScale(**{"image": astronaut} | arguments)


def test_load_returns_detector_for_cascade_xml(astronaut):
    detector = pickle.loads(pickle.dumps(cascado.load(ALT2_PATH)))
    boxes = detector.detect(astronaut, color_order="bgr")
    x, y, width, height = load_classifiers(ALT2_PATH)[1].detectMultiScale(astronaut)[0]
    assert boxes.xyxy.tolist() == [pytest.approx([x, y, x + width, y + height], abs=6)]
    assert 0.9 < boxes.scores[0] < 1
    assert boxes.labels[0] == "haarcascade_frontalface_alt2"
