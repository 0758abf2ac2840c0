"""Thumbnails of boxes with their context."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from cascado import boxes
from cascado._types import Floats
from cascado.datasets import Photo

THUMBNAIL_SIZE = 160
_CONTEXT_FACTOR = 1.8
_LABEL_COLOR, _DETECTION_COLOR = "#00c853", "#ff3d00"


class Example(NamedTuple):
    """A box that the report shows."""

    photo: Photo
    xyxy: Floats
    is_detection: bool = False
    """False for a labelled box."""
    score: float | None = None
    label: str = ""
    """The class name, if the model has several classes."""


def encode_thumbnail(example: Example, image: Image.Image) -> str:
    """Return a JPEG data URL of `image` around the box of `example`, with all boxes drawn."""
    thumbnail = draw_thumbnail(example, image, example.photo.objects_xyxy)
    thumbnail.save(jpeg := io.BytesIO(), "jpeg", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()


def draw_thumbnail(example: Example, image: Image.Image, labelled_xyxy: Floats) -> Image.Image:
    """Return `image` around the box of `example`, with the boxes `labelled_xyxy` drawn."""
    radius = _CONTEXT_FACTOR * boxes.compute_box_sizes(example.xyxy).max() / 2
    center = (example.xyxy[:2] + example.xyxy[2:]) / 2
    left, top, right, bottom = np.r_[np.floor(center - radius), np.ceil(center + radius)].tolist()
    zoom = THUMBNAIL_SIZE / (right - left)
    # Clipped first, since a box may be far larger than the image.
    region = max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)
    width, height = (max(round(zoom * (region[axis + 2] - region[axis])), 1) for axis in (0, 1))
    corner = round(zoom * (region[0] - left)), round(zoom * (region[1] - top))
    thumbnail = Image.new("RGB", (THUMBNAIL_SIZE, THUMBNAIL_SIZE), "#888")
    thumbnail.paste(image.resize((width, height), box=region), corner)

    canvas = ImageDraw.Draw(thumbnail)
    detections = [(example.xyxy, _DETECTION_COLOR)] if example.is_detection else []
    for xyxy, color in [*((box, _LABEL_COLOR) for box in labelled_xyxy), *detections]:
        canvas.rectangle(((xyxy - [left, top, left, top]) * zoom).tolist(), outline=color, width=2)
    return thumbnail
