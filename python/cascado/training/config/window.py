"""The geometry of the scanning window."""

import math
from dataclasses import dataclass

from cascado import boxes
from cascado._types import Bools, Floats, Pixels
from cascado.families import FeatureFamily
from cascado.model import Box

DEFAULT_CONTEXT_PX = 2
# The horizontal context of a narrow object is limited to this fraction of its width.
_MAX_HORIZONTAL_CONTEXT = 0.3


@dataclass(frozen=True)
class Window:
    """An object of integer size, centered in a window."""

    object_width: int
    object_height: int
    context: int
    """The margin that features may read above and below the object, and at most beside it."""
    family: FeatureFamily
    color: bool = False
    min_size: float | None = None
    """The minimum object height to scan for. `None` is `object_height`."""
    overhang: float | None = None
    """The fraction of an object's size that may lie outside the image."""
    aspect_range: tuple[float, float] = (0, math.inf)
    """The aspect ratios of the boxes that give this window's positives."""

    def __post_init__(self) -> None:
        sizes = self.family.window_sizes
        if self.width not in sizes or self.height not in sizes:
            raise ValueError(
                f"with its context the window is {self.width}x{self.height}; {self.family.name} "
                f"features need sides from {sizes[0]} to {sizes[-1]}"
            )

    @property
    def width(self) -> int:
        max_context = max(round(_MAX_HORIZONTAL_CONTEXT * self.object_width), DEFAULT_CONTEXT_PX)
        return self._add_margins(self.object_width, min(self.context, max_context))

    @property
    def height(self) -> int:
        return self._add_margins(self.object_height, self.context)

    @property
    def object_xyxy(self) -> Box:
        left, top = (self.width - self.object_width) / 2, (self.height - self.object_height) / 2
        return left, top, left + self.object_width, top + self.object_height

    @property
    def upscaling(self) -> float:
        """The factor, at least 1, by which the scan enlarges an image."""
        return max(self.object_height / (self.min_size or self.object_height), 1)

    def has_shape(self, xyxy: Floats) -> Bools:
        """Return whether the aspect ratio of each box of `xyxy` is in `aspect_range`."""
        (widths, heights), (low, high) = boxes.compute_box_sizes(xyxy).T, self.aspect_range
        is_in_range: Bools = (widths >= low * heights) & (widths / high < heights)
        return is_in_range

    def _add_margins(self, object_size: int, context: int) -> int:
        """Return `object_size` plus both margins, rounded up to a valid window size."""
        size = object_size + 2 * (context + self.family.border)
        return size + -size % self.family.window_sizes.step


def compute_crop_context(box_xyxy: Floats, image: Pixels) -> float:
    """Return the smallest margin of `image` around `box_xyxy`, in object heights."""
    margin = min(*box_xyxy[:2], *(image.shape[1::-1] - box_xyxy[2:]))
    return float(margin / boxes.compute_box_sizes(box_xyxy)[1])
