"""Finds the label files at a path, detects their formats, and groups them into label sets."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from cascado.datasets.annotations import AnnotationCollector
from cascado.datasets.formats import coco, crops, csv_boxes, voc, yolo
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.formats.registry import FORMATS
from cascado.datasets.formats.yolo_config import read_data_yaml
from cascado.datasets.formats.yolo_layout import YoloLayout
from cascado.datasets.image_resolver import ImageResolver
from cascado.datasets.label_set import LabelSet
from cascado.datasets.limits import read_file_bytes
from cascado.datasets.text import read_prefix, read_text
from cascado.datasets.xml_json import parse_xml
from cascado.paths import list_files, make_absolute

type SetsByFormat = dict[AnnotationFormat, list[LabelSet]]
"""The label sets of each format that is present, in order of precedence."""

_FORMAT_NAMES = f"{', '.join(each.name for each in FORMATS)}, or crops in pos/"
_LABEL_SUFFIXES = {suffix for each in FORMATS for suffix in each.suffixes}
_YAML_SUFFIXES = (".yaml", ".yml")
# Caltech's frames may have a directory per video, and are still one data set.
_VIDEO_DIRECTORY = re.compile(r"set\d\d|V\d\d\d", re.IGNORECASE)
_LABEL_FILE_STEM = re.compile(r"annot|label|^info$", re.IGNORECASE)


def discover_label_sets(path: Path, resolver: ImageResolver) -> tuple[Path, SetsByFormat]:
    """Return the data set's root path and its label sets.

    `path` is a directory, a YOLO `data.yaml`, a VOC split list or a label file.
    """
    if path.is_dir():
        found = _scan_directory(path, resolver)
        try:
            if yolo.FORMAT in found:
                found[yolo.FORMAT] = YoloLayout(path, resolver).resolve_sets(found[yolo.FORMAT])
        except ValueError:
            # Invalid YOLO metadata does not matter if another format takes precedence.
            if next(iter(found)) is yolo.FORMAT:
                raise
            del found[yolo.FORMAT]
        return path, found
    if path.suffix.lower() in _YAML_SUFFIXES:
        return _discover_from_data_yaml(path, resolver)
    for root in make_absolute(path).parents[1:3]:
        is_split_list = make_absolute(path) in voc.find_split_lists(root, resolver)
        if is_split_list and (sets := _scan_directory(root, resolver).get(voc.FORMAT)):
            return root, {voc.FORMAT: [voc.with_split_list(each, path) for each in sets]}
    candidates = sorted(FORMATS, key=lambda each: path.suffix.lower() not in each.suffixes)
    label_format = next((each for each in candidates if each.matches_format(path)), None)
    if label_format is None:
        _raise_unknown_format(path)
    location = path.parent if label_format.is_per_image else path
    label_set = LabelSet(location, (path,), is_single_image=label_format.is_per_image)
    if label_format is yolo.FORMAT:
        resolved = YoloLayout(location, resolver).resolve_sets([label_set])[0]
        label_set = replace(
            label_set, class_names=resolved.class_names, has_keypoints=resolved.has_keypoints
        )
    return path, {label_format: [label_set]}


def has_labels(path: Path) -> bool:
    """Return whether `path` is a label file, or a directory that has one at any depth."""
    if not path.is_dir():
        return path.suffix.lower() in _YAML_SUFFIXES or _detect_format(path) is not None
    resolver = ImageResolver()
    formats = ((file, _detect_format(file)) for file in list_files(path))
    return any(
        each is not None and (not each.is_per_image or resolver.has_image(file))
        for file, each in formats
    )


def _discover_from_data_yaml(file: Path, resolver: ImageResolver) -> tuple[Path, SetsByFormat]:
    """Return the root directory and the YOLO label sets that the YAML `file` describes."""
    root = file.parent / read_data_yaml(file).root_path
    root = root if root.is_dir() else file.parent
    layout = YoloLayout(root, resolver, file)
    sets = layout.build_config_splits(make_absolute(file))
    sets = sets or layout.resolve_sets(_scan_directory(root, resolver).get(yolo.FORMAT, []))
    if not sets:
        raise ValueError(f"{file}: found no YOLO label files in {root}")
    return root, {yolo.FORMAT: sets}


def _scan_directory(root: Path, resolver: ImageResolver) -> SetsByFormat:
    """Return the label sets at any depth of `root`; raise `ValueError` if there are none."""
    all_files = list_files(root)
    files = [file for file in all_files if file.suffix.lower() in _LABEL_SUFFIXES]
    formats = {file: _detect_format(file) for file in coco.remove_other_tasks(files)}
    found = {
        label_format: _group_per_image_files(label_format, root, formats, resolver)
        if label_format.is_per_image
        else [LabelSet(file, (file,)) for file in formats if formats[file] is label_format]
        for label_format in FORMATS
        if label_format in formats.values()
    }
    # Any table of numbers matches YOLO's syntax, but has no image with its name.
    paired = [
        each for each in found.get(yolo.FORMAT, []) if any(map(resolver.has_image, each.files))
    ]
    if paired:
        found[yolo.FORMAT] = paired
    elif len(found) > 1:
        found.pop(yolo.FORMAT, None)
    if found:
        return found
    # Images with unreadable label files must not be read as crops.
    unreadable = [
        file for file in formats if resolver.has_image(file) or _LABEL_FILE_STEM.search(file.stem)
    ]
    if not unreadable and (sets := crops.find_label_sets(root, all_files)):
        return {crops.FORMAT: sets}
    candidates = unreadable or list(formats)
    if len(documents := [file for file in candidates if file.suffix.lower() != ".txt"]) == 1:
        _raise_unknown_format(documents[0])
    hint = f"; {candidates[0].name} is empty or in another format" if candidates else ""
    raise ValueError(f"{root}: found no label files ({_FORMAT_NAMES}){hint}")


def _detect_format(file: Path) -> AnnotationFormat | None:
    """Return the first format that matches the suffix and the content of `file`, or None."""
    suffix = file.suffix.lower()
    candidates = (each for each in FORMATS if suffix in each.suffixes)
    return next((each for each in candidates if each.matches_format(file)), None)


def _group_per_image_files(
    label_format: AnnotationFormat,
    root: Path,
    formats: dict[Path, AnnotationFormat | None],
    resolver: ImageResolver,
) -> list[LabelSet]:
    """Return a label set for each directory below `root` that has files of `label_format`.

    `formats` maps each candidate file to its detected format.
    """
    candidates = [file for file in formats if file.suffix.lower() in label_format.suffixes]
    parents = {file.parent for file in candidates}
    locations = {parent: _find_set_directory(parent, root, resolver) for parent in parents}
    files_by_location = defaultdict(list)
    for file in candidates:
        files_by_location[locations[file.parent]].append(file)
    has_coco = coco.FORMAT in formats.values()
    sets = []
    for location, files in files_by_location.items():
        first_files = {each: file for file in reversed(files) if (each := formats[file])}
        if label_format not in first_files:
            continue
        examples = [(file, each.name) for each, file in first_files.items() if each.is_per_image]
        if len(examples) > 1 and not has_coco:
            details = ", ".join(f"{file.name} is {name}" for file, name in sorted(examples))
            raise ValueError(f"{location}: mixes label formats: {details}")
        # A file with an image's name is a label file, even if empty or corrupt. A README is not.
        members = (
            file for file in files if formats[file] is label_format or resolver.has_image(file)
        )
        sets.append(LabelSet(location, tuple(members)))
    return sets


def _find_set_directory(directory: Path, root: Path, resolver: ImageResolver) -> Path:
    """Return the location of the label set of `directory`: itself, or an ancestor within `root`."""
    # VOC's split lists name files at any depth of Annotations/.
    for ancestor in (directory, *directory.parents):
        is_annotations = ancestor.is_relative_to(root) and ancestor.name.lower() == "annotations"
        if is_annotations and voc.find_split_lists(ancestor.parent, resolver):
            return ancestor
    while directory != root and _VIDEO_DIRECTORY.fullmatch(directory.name):
        directory = directory.parent
    return directory


def _raise_unknown_format(file: Path) -> NoReturn:
    """Raise `ValueError` for a `file` that matches no format, with its parse error if any."""
    suffix = file.suffix.lower()
    for label_format in (coco.FORMAT, csv_boxes.FORMAT):
        if suffix in label_format.suffixes:
            label_format.read_annotations(LabelSet(file, (file,)), AnnotationCollector())
    if suffix in csv_boxes.FORMAT.suffixes:
        raise ValueError(f"{file}: has a column `score`, so it holds detections, not labels")
    if suffix == ".xml":
        parse_xml(file, read_file_bytes(file))
    else:
        read_text(file)  # Raises an error for an invalid encoding.
    cause = "not a label file in a known format" if read_prefix(file).strip() else "is empty"
    raise ValueError(f"{file}: {cause}; expected {_FORMAT_NAMES}")
