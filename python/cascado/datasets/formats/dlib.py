"""dlib's imglab XML: one file for all images, with boxes as left, top, width and height."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from cascado.datasets.annotations import Annotation, AnnotationCollector
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.geometry import from_xywh
from cascado.datasets.label_set import LabelSet
from cascado.datasets.limits import read_file_bytes
from cascado.datasets.text import add_record_context, parse_image_size
from cascado.datasets.values import parse_bool, parse_finite_float
from cascado.datasets.xml_json import get_child_text, parse_xml, read_root_tag

_BARE_AMPERSAND = re.compile(rb"&(?!(amp|lt|gt|apos|quot|#\d+|#x[\da-fA-F]+);)(?!\0)")
_FILE_ATTRIBUTE = re.compile(rb"(?<=<image file=')[^<>\n]*?(?='(\s+\w+\s*=|\s*/?>))")


def matches_format(file: Path) -> bool:
    """Return whether the root element of `file` is `<dataset>`."""
    return read_root_tag(file) == "dataset"


def read_annotations(label_set: LabelSet, collector: AnnotationCollector) -> None:
    """Add each `<image>` of the file `label_set.location` to `collector`."""
    file = label_set.location
    # imglab does not escape `&` and `'`.
    content = _BARE_AMPERSAND.sub(b"&amp;", read_file_bytes(file))
    content = _FILE_ATTRIBUTE.sub(lambda match: match[0].replace(b"'", b"&apos;"), content)
    root = parse_xml(file, content)
    if root.find("images") is None:
        raise ValueError(f"{file}: not dlib's XML: it has no <images>")
    for number, element in enumerate(root.findall("images/image"), 1):
        with add_record_context(file, f"image {number}"):
            path = _fix_encoding(element.attrib["file"].strip())
            annotations = [_parse_box(box) for box in element.findall("box")]
            size = parse_image_size(element.get("width"), element.get("height"))
        if image := collector.resolve_listed_image(file, path):
            collector.add_image(image, annotations, size)


def _parse_box(box: Element) -> Annotation:
    """Return the annotation of a `<box>` element."""
    class_name = _fix_encoding(get_child_text(box, "label"))
    xywh = (parse_finite_float(box.attrib[name]) for name in ("left", "top", "width", "height"))
    return Annotation(class_name, from_xywh(*xywh), parse_bool(box.get("ignore")))


def _fix_encoding(text: str) -> str:
    """Return `text` decoded as UTF-8 if possible; imglab declares Latin-1 but writes UTF-8."""
    try:
        return text.encode("latin-1").decode()
    except UnicodeError:
        return text


FORMAT = AnnotationFormat("dlib XML", (".xml",), matches_format, read_annotations)
