"""Per-class metrics and the confusion matrix."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cascado import Evaluation, Photo
from cascado.metrics import summarize_classes


def make_results(seed):
    """Return random results of three classes, with an ignore region and some tied scores."""
    rng, results = np.random.default_rng(seed), []
    for detection_count in (0, 10, 40, 400):
        corners = rng.uniform(0, 100, (8, 2))
        xyxy, class_ids = (
            np.hstack([corners, corners + rng.uniform(20, 40, (8, 2))]),
            rng.integers(3, size=8),
        )
        photo = Photo("image", xyxy, [[0, 0, 50, 50]], class_ids=class_ids)
        rows = rng.integers(8, size=detection_count)
        detected_ids = (class_ids[rows] + (rng.random(detection_count) < 0.2)) % 3
        detected_xyxy = xyxy[rows] + rng.uniform(-4, 4, (detection_count, 4))
        results.append((photo, detected_xyxy, rng.random(detection_count).round(2), detected_ids))
    return results


def make_coco(records, image_count):
    """Return a `COCO` of `records`, each (image id, class id, xyxy, score, is crowd)."""
    annotations = [
        {
            "id": index,
            "image_id": image_id,
            "category_id": int(class_id),
            "area": 1,
            "score": score,
            "iscrowd": is_crowd,
            "bbox": [*box[:2], *(box[2:] - box[:2])],
        }
        for index, (image_id, class_id, box, score, is_crowd) in enumerate(records, 1)
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(image_count)],
        "categories": [{"id": index} for index in range(3)],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(3))
def test_ap50_95_matches_pycocotools(seed):
    results, objects, detections = make_results(seed), [], []
    for image_id, (photo, xyxy, scores, class_ids) in enumerate(results):
        objects += [
            (image_id, *row, 1, 0) for row in zip(photo.class_ids, photo.objects_xyxy, strict=True)
        ]
        objects += [(image_id, class_id, photo.ignored_xyxy[0], 1, 1) for class_id in range(3)]
        detections += [(image_id, *row, 0) for row in zip(class_ids, xyxy, scores, strict=True)]
    reference = COCOeval(make_coco(objects, 4), make_coco(detections, 4), "bbox")
    reference.evaluate()
    reference.accumulate()
    expected = reference.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    actual = summarize_classes(results, "abc", [0.5] * 3)
    assert [row["ap50_95"] for row in actual["classes"]] == pytest.approx(expected)
    assert actual["ap50_95"] == pytest.approx(expected.mean())


def test_class_metrics_equal_those_of_one_class_views():
    results = make_results(0)
    for class_id, actual in enumerate(
        summarize_classes(results, "abc", [0.2, 0.9, 0.7])["classes"]
    ):
        views = [
            (photo.select_class(class_id), xyxy[ids == class_id], scores[ids == class_id])
            for photo, xyxy, scores, ids in results
        ]
        expected = Evaluation.from_detections(views).summary(actual["threshold"])
        assert all(
            actual[key] == expected[key] for key in ("objects", "recall", "average_precision")
        )


def test_confusion_matrix_counts_each_outcome():
    xyxy = np.array([[0, 0, 9, 9]]) + 20 * np.arange(4)[:, np.newaxis]
    photo = Photo("image", xyxy[:3], class_ids=[0, 0, 1])
    # A true positive, a wrong class, a score below its threshold, and background.
    result = photo, xyxy, [0.3, 0.9, 0.4, 0.9], [0, 1, 1, 2]
    actual = summarize_classes([result], "abc", [0.2, 0.5, 0.5])
    assert actual["confusion_matrix"] == [[1, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 1, 0]]
    assert (actual["recall"], actual["fppi"]) == (1 / 3, 2)
    assert [row["f1"] for row in actual["classes"]] == [2 / 3, 0, None]
    assert actual["class_means"]["precision"] == 0.5
