"""Benchmark cases for reading annotations and computing metrics."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import roc_auc_score

import cascado
from benches.suite.case import BenchmarkCase, SuiteContext, Workload, make_command_workload
from cascado.images import read_image_header
from cascado.metrics import detect_photos, partial_auc


def write_coco(data: cascado.Dataset, directory: Path) -> Path:
    """Write `data` to a new `directory` as COCO JSON, and return the path of that file.

    Each entry gets its own symbolic link, so `data` may list an image several times.
    """
    directory.mkdir()
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, photo in enumerate(data.photos):
        assert isinstance(photo.image, os.PathLike)
        file_name = f"{image_id}.jpg"
        (directory / file_name).symlink_to(Path(photo.image).resolve())
        width, height = read_image_header(photo.image).size
        images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        for left, top, right, bottom in photo.objects_xyxy.tolist():
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": 1}
            xywh = [left, top, right - left, bottom - top]
            annotations.append({**ids, "bbox": xywh, "area": 1, "iscrowd": 0})
    categories = [{"id": 1, "name": data.label}]
    path = directory / "labels.json"
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return path


def read_with_pycocotools(path: Path) -> COCO:
    with redirect_stdout(io.StringIO()):
        return COCO(path)


def evaluate_with_pycocotools(ground_truth: COCO, detection_rows: Any) -> None:
    """Evaluate at one IoU threshold and one area range, which is the work that cascado does."""
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(ground_truth, ground_truth.loadRes(detection_rows), "bbox")
        parameters: Any = evaluation.params
        parameters.iouThrs, parameters.areaRng, parameters.maxDets = [0.5], [[0, 1e10]], [100]
        evaluation.evaluate()
        evaluation.accumulate()


def compute_average_precision(results: Any) -> float:
    return cascado.Evaluation.from_detections(results).average_precision


def generate_evaluation_cases(context: SuiteContext) -> Iterator[BenchmarkCase]:
    """Yield cases that read INRIA's annotations, match detections and evaluate `person`."""
    test_data = cascado.read_dataset(context.data_directory / "inria-person/test")
    detector = cascado.load("person")
    repeated_results = detect_photos(detector, test_data) * 10
    for count in (10, 288, 2880):
        results, description = repeated_results[:count], f"{count:,} images"
        data = replace(test_data, photos=[photo for photo, _, _ in results])
        coco_path = write_coco(data, context.temporary_directory / str(count))
        workloads: dict[str, Workload] = {"Python": partial(cascado.read_dataset, coco_path)}
        baseline: Workload = partial(read_with_pycocotools, coco_path)
        yield BenchmarkCase("Read COCO", description, workloads, "pycocotools", baseline)

        detection_rows = [
            [image_id, x0, y0, x1 - x0, y1 - y0, score, 1]
            for image_id, (_, xyxy, scores) in enumerate(results)
            for (x0, y0, x1, y1), score in zip(np.asarray(xyxy), np.asarray(scores), strict=True)
        ]
        workloads = {"Python": partial(compute_average_precision, results)}
        ground_truth = read_with_pycocotools(coco_path)
        baseline = partial(evaluate_with_pycocotools, ground_truth, np.array(detection_rows))
        yield BenchmarkCase("Average precision", description, workloads, "pycocotools", baseline)

        workloads = {
            "Python": partial(cascado.evaluate, detector, data, min_size=96),
            "Command": make_command_workload("eval", "person", coco_path, "--min-size", 96),
        }
        yield BenchmarkCase("Evaluate, all cores", description, workloads)


def generate_roc_cases(_: SuiteContext) -> Iterator[BenchmarkCase]:
    """Yield cases that compute the partial AUC of random scores, against scikit-learn."""
    rng = np.random.default_rng(0)
    for count in (100, 100_000, 1_000_000):
        is_positive = np.arange(count) % 10 == 0
        scores = rng.normal(is_positive)
        workloads = {"Python": partial(partial_auc, is_positive, scores)}
        baseline = partial(roc_auc_score, is_positive, scores, max_fpr=0.1)
        yield BenchmarkCase("partial_auc", f"{count:,}", workloads, "scikit-learn", baseline)
