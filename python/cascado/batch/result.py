"""Defines the result that a batch yields for each image, frame or unreadable input."""

from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from cascado._types import Pixels
from cascado.detector import Detections


@dataclass(frozen=True, eq=False)
class BatchResult:
    """The `detections` in one image or frame, or the `error` of an input."""

    source: Path | int
    """The file or camera. For an image in memory, its index in the inputs."""
    frame: int | None = None
    """The index in a video, animation or multi-page file, from 0. `None` for a single image."""
    time: float | None = None
    """Seconds since the first frame of a video or animation."""
    frame_rate: Fraction | None = None
    """The video's nominal frames per second."""
    size: tuple[int, int] | None = None
    """The width and height of the upright image."""
    detections: Detections | None = None
    """The detections of all models, by descending score. Their `class_ids` index the distinct
    labels of the models, in order."""
    error: Exception | None = None
    """The reason why the input could not be read or scanned."""
    pixels: Pixels | None = field(default=None, repr=False)
    """The upright image, if `keep_pixels` is true."""
    duration: float | None = None
    """The display time of a video frame in seconds, as its file declares it."""
    pixel_aspect_ratio: Fraction = Fraction(1)
    """A pixel's displayed width over its height. `size` and the boxes count stored pixels."""
