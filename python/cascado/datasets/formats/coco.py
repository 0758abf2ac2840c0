"""COCO JSON: `bbox` is x, y, width and height; `iscrowd` or `ignore` marks an ignore region.

Conversions of pedestrian sets add two fields to an annotation: `visible`, the unoccluded fraction
of the box, and `label`, its class before the conversion.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from cascado._types import Floats
from cascado.datasets import geometry
from cascado.datasets.annotations import Annotation, AnnotationCollector, ImageAnnotations
from cascado.datasets.formats.base import AnnotationFormat, ImagesBySplit, LabelFiles
from cascado.datasets.label_set import LabelSet
from cascado.datasets.limits import MAX_COORDINATE, check_file_size
from cascado.datasets.text import add_record_context, parse_image_size, read_prefix, read_text
from cascado.datasets.values import parse_bool, parse_finite_float
from cascado.datasets.xml_json import parse_json
from cascado.images import read_image_header

type _Record = dict[str, Any]

_OTHER_TASK = re.compile(r"(captions|image_info|panoptic|person_keypoints|stuff)_.*")


def matches_format(file: Path) -> bool:
    """Return whether `file` is a COCO file for object detection, even a corrupt one."""
    check_file_size(file)
    try:
        records = parse_coco_document(file)["annotations"]
    except ValueError:
        # A corrupt file must raise an error, instead of being skipped for another split or format.
        text = read_prefix(file, file.stat().st_size)
        return '"images"' in text and ('"image_id"' in text or '"file_name"' in text)
    return not records or not all(map(_is_caption_or_panoptic, records))


def _is_caption_or_panoptic(record: _Record) -> bool:
    return "bbox" not in record and ("caption" in record or "segments_info" in record)


def remove_other_tasks(files: list[Path]) -> list[Path]:
    """Return `files` without the captions, keypoints and masks beside an `instances_*.json`."""
    directories = {file.parent for file in files if file.match("instances_*.json")}
    siblings = {file for file in files if file.parent in directories and file.match("*.json")}
    return [file for file in files if not (file in siblings and _OTHER_TASK.fullmatch(file.stem))]


def read_annotations(label_set: LabelSet, collector: AnnotationCollector) -> None:
    """Add the images and annotations of the file `label_set.location` to `collector`."""
    file = label_set.location
    document = parse_coco_document(file)
    class_names = _parse_categories(file, document["categories"])
    collector.declared_classes.extend(class_names.values())
    paths, images = _parse_images(file, document["images"])
    rows = []
    for index, record in enumerate(document["annotations"]):
        with add_record_context(file, f"annotation {index}"):
            image_id, category_id = map(_normalize_id, (record["image_id"], record["category_id"]))
            if image_id not in images:
                raise ValueError(f"there is no image with the id {image_id}")
            if category_id not in class_names:
                raise ValueError(f"there is no category with the id {category_id}")
            xywh, (annotations, size) = _parse_bbox(record), images[image_id]
            annotations.append(_parse_annotation(record, class_names[category_id], xywh))
            area = record["area"] if isinstance(record.get("area"), int | float) else np.nan
            rows.append((*xywh, float(area), *size))
    table = np.reshape(rows, (-1, 7))
    coordinates, sizes = table[:, :4], table[:, 2:4]
    is_valid = (np.abs(coordinates) <= MAX_COORDINATE).all(1) & (sizes > 0).all(1)
    table = table[is_valid]
    if not (is_normalized := _is_normalized(file, table[:, :4])):
        _check_not_corners(file, table[:, :4], table[:, 4], table[:, 5:])

    info = document["info"]
    is_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    collector.resolver.detect_hash_prefixes(file, paths)
    for path, (annotations, size) in zip(paths, images.values(), strict=True):
        if not (image := collector.resolve_listed_image(file, path)):
            continue
        if image in collector.images:
            # Label Studio writes an image record for each annotation of a task.
            action = "only the last annotation is read" if is_label_studio else "all boxes are read"
            collector.add_warning(file, f"{path!r} has duplicate records; {action}")
            if is_label_studio:
                del collector.images[image]
        if is_normalized and annotations:
            collector.add_normalized(image, annotations)
        else:
            size = _read_upright_size(image, size) if is_label_studio else size
            collector.add_image(image, annotations, size)


def parse_coco_document(file: Path) -> dict[str, Any]:
    """Return the lists `images`, `annotations` and `categories` of `file`, and its `info`."""
    document = parse_json(read_text(file), str(file))
    if not isinstance(document, dict) or "images" not in document:
        raise ValueError(f"{file}: not a COCO label file: it has no list of `images`")
    lists = {name: document.get(name) or [] for name in ("images", "annotations", "categories")}
    for name, records in lists.items():
        if not isinstance(records, list) or not all(isinstance(item, dict) for item in records):
            raise ValueError(f"{file}: `{name}` is not a list of objects")
    return lists | {"info": document.get("info")}


def _parse_categories(file: Path, records: list[_Record]) -> dict[str, str]:
    """Return the class names in the category `records` of `file`, keyed by id."""
    names: dict[str, str] = {}
    for index, record in enumerate(records):
        with add_record_context(file, f"category {index}"):
            if not isinstance(record["name"], str | int):
                raise ValueError(f"its name is {record['name']!r}; expected a string")
            name = str(record["name"]).strip()
            if names.setdefault(_normalize_id(record["id"]), name) != name:
                raise ValueError(f"the id {record['id']!r} is used twice")
    return names


def _parse_images(
    file: Path, records: list[_Record]
) -> tuple[list[str], dict[str, ImageAnnotations]]:
    """Return the path of each of the image `records`, and its size keyed by id, without boxes."""
    images = {}
    for index, record in enumerate(records):
        with add_record_context(file, f"image {index}"):
            if (image_id := _normalize_id(record["id"])) in images:
                raise ValueError(f"the id {record['id']!r} is used twice")
            if not isinstance(record["file_name"], str):
                raise ValueError(f"its file_name is {record['file_name']!r}; expected a string")
            size = parse_image_size(record.get("width"), record.get("height"))
            images[image_id] = ImageAnnotations([], size)
    return [record["file_name"] for record in records], images


def _is_normalized(file: Path, xywh: Floats) -> bool:
    """Return whether the (n, 4) `xywh` are normalized; raise an error if x, y may be the center."""
    if not len(xywh) or np.abs(xywh).max() > geometry.MAX_NORMALIZED or (xywh % 1 == 0).all():
        return False
    fits_as_corner = geometry.is_in_unit_square(geometry.from_xywh(*xywh.T))
    if fits_as_corner and not geometry.is_in_unit_square(geometry.from_cxcywh(*xywh.T)):
        return True
    raise ValueError(
        f"{file}: every bbox is normalized to fractions of the image, and x and y may be the "
        "center or the top left corner; write [x, y, width, height] in pixels"
    )


def _check_not_corners(file: Path, bbox: Floats, areas: Floats, image_sizes: Floats) -> None:
    """Raise `ValueError` if `areas` (n,) or `image_sizes` (n, 2) show `bbox` (n, 4) to be xyxy."""
    corner_sizes = bbox[:, 2:] - bbox[:, :2]
    limits = np.where(image_sizes > 0, image_sizes + 1, np.inf)
    if not len(bbox) or (corner_sizes <= 0).any() or (bbox[:, 2:] > limits).any():
        return
    overflow_count = (bbox[:, :2] + bbox[:, 2:] > 1.05 * limits).any(axis=1).sum()
    matches_corners = np.isclose(areas, corner_sizes.prod(axis=1), rtol=0.01).all()
    matches_sizes = np.isclose(areas, bbox[:, 2:].prod(axis=1), rtol=0.05).all()
    if matches_corners and not matches_sizes:
        reason = "every `area` matches that interpretation"
    elif overflow_count > max(len(bbox) / 4, 1):
        reason = f"{overflow_count} of {len(bbox)} boxes would otherwise extend past their image"
    else:
        return
    raise ValueError(
        f"{file}: bbox appears to hold two corners, [x1, y1, x2, y2]: {reason}; "
        "COCO requires [x, y, width, height]"
    )


def _read_upright_size(image: Path, size: tuple[int, int]) -> tuple[int, int]:
    """Return the (width, height) `size`, transposed if the EXIF orientation of `image` says so.

    Label Studio records the size before the rotation, but its boxes are upright.
    """
    # `screen_photo` reports an unreadable image.
    with suppress(OSError, ValueError):
        header = read_image_header(image)
        if header.orientation >= 5 and header.size == size[::-1]:
            return header.size
    return size


def _normalize_id(identifier: object) -> str:
    """Return a key that is equal for the ids 7, 7.0 and "7"."""
    is_integer = isinstance(identifier, float) and identifier.is_integer()
    return f"{identifier:.0f}" if is_integer else str(identifier)


def _parse_bbox(record: _Record) -> list[float]:
    """Return the xywh `bbox` of `record`, or if it is absent or zero, that of its polygons."""
    bbox, polygons = record.get("bbox"), record.get("segmentation")
    if bbox in (None, [], [0] * 4) and isinstance(polygons, list) and any(polygons):
        xy = chain.from_iterable(polygons) if isinstance(polygons[0], list) else polygons
        left, top, right, bottom = geometry.compute_bounding_box(list(map(parse_finite_float, xy)))
        return [left, top, right - left, bottom - top]
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"bbox is {bbox!r}; expected [x, y, width, height]")
    return list(map(float, bbox))


def _parse_annotation(record: _Record, class_name: str, xywh: list[float]) -> Annotation:
    """Return the annotation of `record`, whose box is `xywh`."""
    xyxy = geometry.from_xywh(*xywh)
    # CVAT writes the unrotated box, and its angle as an attribute.
    if isinstance(attributes := record.get("attributes"), dict) and attributes.get("rotation"):
        xyxy = geometry.rotate_box(xyxy, parse_finite_float(attributes["rotation"]))
    is_ignored = parse_bool(record.get("iscrowd")) or parse_bool(record.get("ignore"))
    visibility = _parse_visibility(record, class_name, is_ignored)
    return Annotation(class_name, xyxy, is_ignored, visibility)


def _parse_visibility(record: _Record, class_name: str, is_ignored: bool) -> float | None:
    """Return `visible` of `record` as a fraction, infinity if unoccluded, or None if unknown.

    An ignore region has a visibility only if it is one object: its `label` is `class_name`.
    """
    visible = record.get("visible")
    if not isinstance(visible, int | float | str) or visible == "":
        return None
    is_one_object = str(record.get("label")).casefold() == class_name.casefold()
    if is_ignored and (not is_one_object or parse_bool(record.get("ignore"))):
        return None
    with suppress(ValueError):
        fraction = float({"true": 1, "false": 0}.get(str(visible).lower(), visible))
        if 0 <= fraction <= 1:
            return np.inf if fraction == 1 else fraction
    raise ValueError(f"visible is {visible!r}; expected a fraction from 0 to 1")


def format_files(splits: ImagesBySplit, class_names: Sequence[str]) -> LabelFiles:
    """Yield `annotations.json`, or `annotations/instances_SPLIT.json` for each of `splits`."""
    category_ids = {name: index for index, name in enumerate(class_names, 1)}
    categories = [{"id": index, "name": name} for name, index in category_ids.items()]
    for split, entries in splits.items():
        images, records = list[_Record](), list[_Record]()
        for image_id, (name, (annotations, (width, height))) in enumerate(entries.items(), 1):
            images.append({"id": image_id, "file_name": name, "width": width, "height": height})
            for annotation in annotations:
                category_id = category_ids[annotation.class_name]
                ids = {"id": len(records) + 1, "image_id": image_id, "category_id": category_id}
                records.append(ids | _format_annotation(annotation))
        lists = {"images": images, "annotations": records, "categories": categories}
        path = f"annotations/instances_{split}.json" if split else "annotations.json"
        yield Path(path), json.dumps({"info": {}, "licenses": [], **lists}) + "\n"


def _format_annotation(annotation: Annotation) -> _Record:
    """Return the fields of the record of `annotation`, except for its ids."""
    left, top, right, bottom = annotation.xyxy
    bbox = [round(value, 3) for value in (left, top, right - left, bottom - top)]
    area, iscrowd = round(bbox[2] * bbox[3], 3), int(annotation.is_ignored)
    record: _Record = {"bbox": bbox, "area": area, "iscrowd": iscrowd, "segmentation": []}
    if annotation.visibility is not None:
        record |= {"visible": min(annotation.visibility, 1), "label": annotation.class_name}
    return record


FORMAT = AnnotationFormat(
    "COCO JSON", (".json",), matches_format, read_annotations, format_files=format_files
)
