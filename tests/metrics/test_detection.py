"""Box matching and average precision, against pycocotools and worked examples."""

import tracemalloc

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import cascado
from cascado import Evaluation, Photo
from cascado.metrics import match_boxes
from cascado.opencv import CascadeClassifier


def test_from_detections_matches_worked_example():
    photo = Photo(
        "unused", np.array([[0, 0, 10, 10], [20, 0, 30, 10]]), np.array([[50, 0, 90, 40]])
    )
    detected = [[0, 0, 10, 9], [0, 0, 10, 10], [55, 5, 60, 10], [20, 0, 30, 10], [0, 50, 9, 59]]
    results = [(photo, detected, [0.9, 0.8, 0.7, 0.6, 0.6]), (Photo("unused"), [], [])]
    evaluation = Evaluation.from_detections(results)
    assert evaluation.is_hit.tolist() == [True, False, True, False]
    # The second true positive ties with a false positive, so no threshold separates them.
    assert [evaluation.recall_at(fppi) for fppi in (0, 0.5, 1)] == [0.5, 0.5, 1]
    assert evaluation.average_precision == 0.5 * 1 + 0.5 * 0.5


def make_coco_index(records, image_count):
    """Return a pycocotools index of the annotations `records`, all of one category."""
    index = COCO()
    annotations = [
        {"id": number, "category_id": 1, "area": 1, **record}
        for number, record in enumerate(records, 1)
    ]
    index.dataset = {
        "images": [{"id": n} for n in range(image_count)],
        "categories": [{"id": 1}],
        "annotations": annotations,
    }
    index.createIndex()
    return index


@pytest.mark.parametrize("seed", range(4))
def test_average_precision_matches_pycocotools(seed):
    rng = np.random.default_rng(seed)
    results, ground_truth, detections = [], [], []
    for image in range(25):
        xywh = np.c_[rng.uniform(0, 60, (5, 2)), rng.uniform(15, 40, (5, 2))]
        is_crowd = rng.random(5) < 0.2
        detected = np.abs(xywh[rng.integers(5, size=9)] + rng.normal(0, 4, (9, 4)))
        scores = rng.random(9)
        ground_truth += [
            {"image_id": image, "bbox": list(box), "iscrowd": int(flag)}
            for box, flag in zip(xywh, is_crowd, strict=True)
        ]
        detections += [
            {"image_id": image, "bbox": list(box), "score": score}
            for box, score in zip(detected, scores, strict=True)
        ]
        for boxes in (xywh, detected):
            boxes[:, 2:] += boxes[:, :2]
        results.append((Photo("unused", xywh[~is_crowd], xywh[is_crowd]), detected, scores))

    evaluator = COCOeval(make_coco_index(ground_truth, 25), make_coco_index(detections, 25), "bbox")
    evaluator.params.iouThrs, evaluator.params.recThrs = [0.5], (np.arange(50_000) + 0.5) / 50_000
    evaluator.params.areaRng, evaluator.params.maxDets = [[0, 9]], [100]
    evaluator.evaluate()
    evaluator.accumulate()
    expected = evaluator.eval["precision"].mean()
    assert Evaluation.from_detections(results).average_precision == pytest.approx(
        expected, abs=1e-4
    )


def test_recall_at_reproduces_opencv_recall_on_cmu_mit(data_directory):
    # tests/opencv checks that this class returns cv2's boxes, which takes cv2 much longer.
    cascade = CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")
    results = []
    for photo in cascado.read_dataset(data_directory / "cmu-mit").photos:
        xywh, counts = cascade.detectMultiScale2(
            photo.pixels(color=False), 1.1, 1, minSize=(24, 24)
        )
        xywh = np.reshape(xywh, (-1, 4))
        results.append((photo, np.c_[xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], counts))
    evaluation = Evaluation.from_detections(results)
    assert [round(evaluation.recall_at(fppi), 3) for fppi in (0.1, 1)] == [0.843, 0.898]


def test_match_boxes_matches_each_object_once_in_bounded_memory():
    corners = 20.0 * np.indices((50, 40)).reshape(2, -1).T
    xyxy = np.hstack([corners, corners + 16])
    photo, detections = Photo("unused", xyxy), np.vstack([xyxy + 1, xyxy])
    tracemalloc.start()
    actual = match_boxes(detections, photo)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert actual.tolist() == [*range(2000), *[-1] * 2000]
    assert peak_bytes < 20e6


def test_from_detections_counts_empty_box_as_false_positive():
    photo = Photo("unused", [[0, 0, 9, 9]], [[0, 0, 20, 20]])
    assert Evaluation.from_detections([(photo, [[5, 5, 5, 5]], [1])]).is_hit.tolist() == [False]
