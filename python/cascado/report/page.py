"""Computes the contents of the report, and renders `report.html.jinja`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from cascado._types import Floats, Pixels
from cascado.datasets import Note, Photo
from cascado.images import to_pil_image
from cascado.inspection import describe_chain, summarize_nodes
from cascado.metrics.classes import ClassEvaluation, ClassResult
from cascado.metrics.detection import FALSE_ALARM
from cascado.metrics.tables import tabulate_classes, tabulate_confusions
from cascado.model import Model, ObjectClass
from cascado.outputs import OutputType
from cascado.report.thumbnails import Example, encode_thumbnail
from cascado.summary import TrainingSummary

REPORT_OUTPUT = OutputType.from_header("a training report", rb"<!doctype html>.*<title>cascado: ")

_MAX_THUMBNAIL_COUNT = 24

type ImageReader = Callable[[Sequence[Photo]], Iterator[tuple[Photo, Pixels]]]


def render_report(
    model: Model,
    results: Sequence[ClassResult],
    missing_labels: Sequence[tuple[Photo, Floats]],
    notes: Sequence[Note],
    summary: TrainingSummary,
    iter_images: ImageReader,
) -> bytes:
    """Return the HTML report of `model`, whose validation detections are `results`."""
    import jinja2

    classes = model.classes or [ObjectClass(model.label, threshold=model.threshold)]
    labels, figures = [it.name for it in classes], model.training["validation"]
    evaluation = ClassEvaluation.from_results(results, labels, [it.threshold for it in classes])
    misses, false_positives = _list_errors(evaluation)
    examples = {
        "misses": misses,
        "false_positives": false_positives,
        "missing_labels": [Example(photo, xyxy, True) for photo, xyxy in missing_labels],
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cascado", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html.jinja").render(
        model=model,
        classes=classes,
        class_table=tabulate_classes(figures),
        confusion_table=tabulate_confusions(figures) if "confusion_matrix" in figures else None,
        chain=list(describe_chain(model)),
        summary=summary,
        nodes=[summarize_nodes(model, index) for index in range(len(model.views))],
        curves=_compute_curves(evaluation, figures),
        examples=examples,
        thumbnails=_encode_thumbnails(examples, iter_images),
        notes=notes,
    )
    # A file name may hold bytes that are not UTF-8.
    return page.encode(errors="replace")


def _compute_curves(evaluation: ClassEvaluation, figures: dict[str, Any]) -> dict[str, Any]:
    """Return the points of both charts and of their operating points, with both axes in [0, 1]."""

    def to_log_axis(fppi: Floats) -> Floats:
        """Map `fppi` from 0.01 to 10 onto 0 to 1, logarithmically."""
        positions: Floats = (np.log10(np.clip(fppi, 0.01, 10)) + 2) / 3
        return positions

    recall, precision, fppi = evaluation.curve()
    true_count = figures["recall"] * figures["objects"]
    model_precision = true_count / max(true_count + figures["fppi"] * figures["images"], 1)
    final_recall = recall[-1:] if len(recall) else 0
    return {
        "precision": np.c_[recall, precision].round(3).tolist(),
        "precision_point": (figures["recall"], model_precision),
        "recall": np.c_[to_log_axis(np.r_[fppi, np.inf]), np.r_[recall, final_recall]]
        .round(3)
        .tolist(),
        "recall_point": (to_log_axis(figures["fppi"]), figures["recall"]),
    }


def _list_errors(evaluation: ClassEvaluation) -> tuple[list[Example], list[Example]]:
    """Return the missed objects, and the false positives by descending score."""
    misses, false_positives = list[Example](), list[Example]()
    labels = evaluation.labels if len(evaluation.labels) > 1 else ("",)
    for unfiltered in evaluation.matched_images:
        photo, xyxy, scores, class_ids, matches = image = unfiltered.apply_thresholds(
            evaluation.thresholds
        )
        misses += [
            Example(photo, photo.objects_xyxy[index], label=labels[photo.class_ids[index]])
            for index in image.find_missed_objects()
        ]
        false_positives += [
            Example(photo, xyxy[index], True, scores[index], labels[class_ids[index]])
            for index in np.flatnonzero(matches == FALSE_ALARM)
        ]
    return misses, sorted(false_positives, key=lambda example: -(example.score or 0))


def _encode_thumbnails(
    examples: dict[str, list[Example]], iter_images: ImageReader
) -> dict[str, list[tuple[str, str, Example]]]:
    """Return the first examples of each gallery, each after its data URL and its file name."""
    shown = {name: gallery[:_MAX_THUMBNAIL_COUNT] for name, gallery in examples.items()}
    by_photo, urls = defaultdict(list), dict[int, str]()
    for gallery in shown.values():
        for example in gallery:
            by_photo[example.photo].append(example)
    for photo, pixels in iter_images(list(by_photo)):
        image = to_pil_image(pixels)
        urls |= {id(example): encode_thumbnail(example, image) for example in by_photo[photo]}
    return {
        name: [(urls[id(it)], PurePath(it.photo.name).name, it) for it in gallery]
        for name, gallery in shown.items()
    }
