"""Pascal VOC XML: one file per image. Both corners of a box are inclusive, and count from 1.

The splits are lists of names in `ImageSets/Main/`, beside the directory of the label files.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from cascado.datasets.annotations import Annotation, AnnotationCollector
from cascado.datasets.formats.base import AnnotationFormat, ImagesBySplit, LabelFiles
from cascado.datasets.geometry import from_inclusive_corners, rotate_box
from cascado.datasets.image_resolver import ImageResolver
from cascado.datasets.label_set import LabelSet
from cascado.datasets.limits import MAX_PATH_PARTS, read_file_bytes
from cascado.datasets.text import add_record_context, parse_image_size, read_list_lines
from cascado.datasets.values import parse_bool, parse_finite_float
from cascado.datasets.xml_json import get_child_text, parse_xml, read_root_tag
from cascado.paths import casefold_name, make_absolute, remove_image_suffix

_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def matches_format(file: Path) -> bool:
    """Return whether the root element of `file` is `<annotation>`."""
    return read_root_tag(file) == "annotation"


def find_split_lists(root: Path, resolver: ImageResolver) -> list[Path]:
    """Return the split lists in `ImageSets/` and `ImageSets/Main/` of the directory `root`."""
    directories = resolver.find_paths(root, ["ImageSets"])
    directories += resolver.find_paths(root, ["ImageSets", "Main"])
    files = [file for path in directories for file in resolver.find_entries(path, r".*\.txt")]
    names = {file.name for file in files}
    return [file for file in files if not _is_class_list(file.name, names)]


def _is_class_list(name: str, names: set[str]) -> bool:
    """Return whether `name` is like `cat_train.txt`, where `train.txt` is among `names`."""
    return any(name[index + 1 :] in names for index, char in enumerate(name) if char == "_")


def find_splits(label_set: LabelSet, resolver: ImageResolver) -> list[LabelSet]:
    """Return a subset of `label_set` for each split list beside its directory."""
    list_files = find_split_lists(make_absolute(label_set.location).parent, resolver)
    return [with_split_list(label_set, file) for file in list_files]


def with_split_list(label_set: LabelSet, list_file: Path) -> LabelSet:
    """Return `label_set` restricted to the images that `list_file` names."""
    return replace(label_set, split=list_file.stem, list_file=list_file)


def read_annotations(label_set: LabelSet, collector: AnnotationCollector) -> None:
    """Add the image of each file of `label_set`, or of each listed file, to `collector`."""
    for file in _select_files(label_set, collector):
        root = parse_xml(file, read_file_bytes(file))
        if root.tag != "annotation":
            raise ValueError(f"{file}: not Pascal VOC: its root is <{root.tag}>, not <annotation>")
        annotations = []
        for number, element in enumerate(root.findall("object"), 1):
            with add_record_context(file, f"object {number}"):
                annotations += _parse_object(element)
        with add_record_context(file, "size"):
            width, height = get_child_text(root, "size/width"), get_child_text(root, "size/height")
            size = parse_image_size(width, height)
        path = _select_image_path(file, root, collector.resolver)
        if image := collector.resolve_paired_image(file, path):
            collector.add_image(image, annotations, size)


def _select_files(label_set: LabelSet, collector: AnnotationCollector) -> list[Path]:
    """Return the label files that `label_set.list_file` lists, or all if it is None."""
    if label_set.list_file is None:
        return list(label_set.files)
    keys = {
        file: _make_path_key(*file.relative_to(label_set.location).with_suffix("").parts)
        for file in label_set.files
    }
    known_keys, listed_keys = set(keys.values()), set()
    for _, line in read_list_lines(label_set.list_file):
        parts = PureWindowsPath(line.strip('"')).parts[-MAX_PATH_PARTS:]
        # Only the longest suffix matches, so that `day/b` does not also select `b.xml`.
        suffixes = (_make_path_key(*parts[start:]) for start in range(len(parts)))
        if key := next(filter(known_keys.__contains__, suffixes), None):
            listed_keys.add(key)
        else:
            collector.skip_image(label_set.list_file, f"lists {line!r}, which has no label file")
    return [file for file, key in keys.items() if key in listed_keys]


def _make_path_key(*parts: str) -> str:
    """Return a key that compares the path of `parts` regardless of case and image suffix."""
    return casefold_name(remove_image_suffix("/".join(parts)))


def _select_image_path(file: Path, root: Element, resolver: ImageResolver) -> str | None:
    """Return the image path that the XML `root` of `file` records, or None to pair by name."""
    filename = get_child_text(root, "filename")
    name = PureWindowsPath(filename).name
    if resolver.has_image(file):
        # If both files were renamed, the recorded name belongs to another image or to none.
        return name if _make_path_key(name) == casefold_name(file.stem) else None
    default = PureWindowsPath(get_child_text(root, "folder"), name or file.stem).as_posix()
    # The last two apply to label files that were saved far from their images.
    paths = [default, filename, get_child_text(root, "path")]
    return next((path for path in paths if path and resolver.has_image(file, path)), default)


def _parse_object(element: Element) -> list[Annotation]:
    """Return an annotation for each `<bndbox>` of an `<object>`, but not for its `<part>`s."""
    if not (boxes := element.findall("bndbox")):
        raise ValueError("it has no <bndbox>")
    class_name = get_child_text(element, "name")
    is_ignored = parse_bool(get_child_text(element, "difficult"))
    # CVAT writes the unrotated box, and its angle as an attribute.
    degrees = parse_finite_float(
        element.findtext("attributes/attribute[name='rotation']/value") or 0
    )
    return [
        Annotation(class_name, rotate_box(_parse_box(box), degrees), is_ignored) for box in boxes
    ]


def _parse_box(box: Element) -> list[float]:
    """Return the zero-based xyxy box of a `<bndbox>` element."""
    texts = {child.tag: (child.text or "").strip() for child in box}
    corners = [parse_finite_float(texts[tag]) for tag in ("xmin", "ymin", "xmax", "ymax")]
    return from_inclusive_corners(corners, origin=(1, 1))


def format_files(splits: ImagesBySplit, _class_names: Sequence[str]) -> LabelFiles:
    """Yield `annotations/SPLIT/NAME.xml` for each image. Boxes are rounded to whole pixels."""
    for split, entries in splits.items():
        for name, (annotations, (width, height)) in entries.items():
            root = Element("annotation")
            _add_children(root, folder=split or "images", filename=name)
            _add_children(SubElement(root, "size"), width=width, height=height, depth=3)
            root.extend(map(_format_object, annotations))
            indent(root)
            path = Path("annotations", split, name).with_suffix(".xml")
            yield path, tostring(root, "unicode") + "\n"


def _format_object(annotation: Annotation) -> Element:
    """Return the `<object>` of `annotation`."""
    element, (left, top, right, bottom) = Element("object"), map(round, annotation.xyxy)
    flags = {"pose": "Unspecified", "truncated": 0, "difficult": int(annotation.is_ignored)}
    _add_children(element, name=annotation.class_name, **flags)
    # Equal corners would be read as an empty box.
    xmax, ymax = max(right, left + 2), max(bottom, top + 2)
    _add_children(SubElement(element, "bndbox"), xmin=left + 1, ymin=top + 1, xmax=xmax, ymax=ymax)
    return element


def _add_children(parent: Element, **values: object) -> None:
    """Add an element to `parent` for each of `values`, with the key as its tag."""
    for tag, value in values.items():
        SubElement(parent, tag).text = _INVALID_XML_CHARACTERS.sub("\ufffd", str(value))


FORMAT = AnnotationFormat(
    "Pascal VOC XML",
    (".xml",),
    matches_format,
    read_annotations,
    is_per_image=True,
    find_splits=find_splits,
    format_files=format_files,
)
