"""Label Studio's regions: JSON in percent of the image, which its CSV export has in one cell."""

from typing import Any

import numpy as np

from cascado.datasets.annotations import UNNAMED, Annotation, ImageAnnotations
from cascado.datasets.geometry import compute_bounding_box, from_xywh, rotate_box
from cascado.datasets.text import parse_image_size
from cascado.datasets.values import parse_finite_float
from cascado.datasets.xml_json import parse_json

_CLASS_KEYS = ("rectanglelabels", "polygonlabels", "labels")


def merge_region_cells(cells: list[str]) -> str:
    """Return the JSON arrays of regions among `cells` as one array, or "" if there are none.

    An export has a column for each control tag.
    """
    arrays = (cell for cell in cells if cell.startswith("[") and '"original_width"' in cell)
    items = ",".join(array[1:].removesuffix("]") for array in arrays)
    return items and f"[{items}]"


def parse_regions(cell: str) -> ImageAnnotations:
    """Return the boxes of the JSON array `cell` in pixels, and the image size that it records."""
    regions = parse_json(cell, "the cell of regions")
    if not all(isinstance(region, dict) for region in regions):
        raise ValueError("the cell of regions is not a list of objects")
    size = parse_image_size(regions[0]["original_width"], regions[0]["original_height"])
    return ImageAnnotations([_parse_region(region, size) for region in regions], size)


def _parse_region(region: dict[str, Any], size: tuple[int, int]) -> Annotation:
    """Return the bounding box of a polygon or rectangle on an image of (width, height) `size`."""
    class_name = str(next((region[key] for key in _CLASS_KEYS if region.get(key)), [UNNAMED])[0])
    if "points" in region:
        xy = [parse_finite_float(value) for point in region["points"] for value in point]
        return Annotation(class_name, compute_bounding_box(np.reshape(xy, (-1, 2)) * size / 100))
    percentages = [parse_finite_float(region[name]) for name in ("x", "y", "width", "height")]
    xyxy = from_xywh(*(np.multiply(percentages, size * 2) / 100).tolist())
    degrees = parse_finite_float(region.get("rotation") or 0)
    return Annotation(class_name, rotate_box(xyxy, degrees, pivot=xyxy[:2]))
