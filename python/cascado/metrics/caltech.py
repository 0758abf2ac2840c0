"""The Caltech pedestrian protocol: which annotations and detections are evaluated.

These are the rules of `dbEval`, in the benchmark of Dollár, Wojek, Schiele and Perona. The matching
that follows is `match_boxes`.
"""

from dataclasses import dataclass, replace
from math import inf
from typing import Literal

import numpy as np

from cascado import boxes
from cascado._types import Bools, Floats
from cascado.datasets import Photo

PROTOCOLS = ("plain", "caltech", "caltech-usa")
PERSON_ASPECT = 0.41
"""Width over height. A labelled width depends on the pose, so every box is given this ratio."""

_ASPECT_TOLERANCE = 0.1
# A detection a little outside the range of heights can still match a person inside it.
_HEIGHT_TOLERANCE = 1.25
# The benchmark's x 5..635 and y 5..475, which count pixels from 1.
_CALTECH_USA_BOUNDS_XYXY = (4, 4, 634, 474)
_UNOCCLUDED = (inf, inf)


@dataclass(frozen=True)
class Subset:
    """Selects the people who are evaluated. All others become ignore regions."""

    heights: tuple[float, float] = (0, inf)
    """In pixels; the upper end is excluded."""
    visibility: tuple[float, float] = (0, inf)
    """The visible fraction, with both ends included. That of an unoccluded person is infinite."""
    aspect: Literal["any", "typical", "atypical"] = "any"
    """Whether the labelled width over height is within 0.1 of 0.41."""
    bounds_xyxy: tuple[float, float, float, float] | None = None
    """A person must lie entirely inside this box."""

    def __post_init__(self) -> None:
        for name, (low, high) in (("heights", self.heights), ("visibility", self.visibility)):
            if not low <= high:
                raise ValueError(f"{name} is {(low, high)}; expected (minimum, maximum)")
        if self.aspect not in ("any", "typical", "atypical"):
            raise ValueError(f"aspect is {self.aspect!r}; expected 'any', 'typical' or 'atypical'")

    def relabel(self, photo: Photo) -> Photo:
        """Return `photo` with this subset's people as its objects, at the standard width."""
        xyxy, is_selected = self._select_people(photo)
        return Photo(photo.image, standardize_widths(xyxy[is_selected]), xyxy[~is_selected])

    def count_people(self, photo: Photo) -> int:
        """Return the number of people of `photo` who are in this subset."""
        return int(self._select_people(photo)[1].sum())

    def filter_detections(self, xyxy: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """Return the boxes and scores near this subset's heights, at the standard width."""
        heights, (min_height, max_height) = boxes.compute_box_sizes(xyxy)[:, 1], self.heights
        is_kept = heights >= min_height / _HEIGHT_TOLERANCE
        is_kept &= heights < max_height * _HEIGHT_TOLERANCE
        return standardize_widths(xyxy[is_kept]), scores[is_kept]

    def _select_people(self, photo: Photo) -> tuple[Floats, Bools]:
        """Return the objects and ignore regions of `photo`, and which are in this subset."""
        xyxy = np.concatenate([photo.objects_xyxy, photo.ignored_xyxy])
        # Crowds and uncertain annotations have NaN, which is outside every range.
        visibility = np.concatenate([photo.object_visibility, photo.ignored_visibility])
        widths, heights = boxes.compute_box_sizes(xyxy).T
        is_selected = (self.heights[0] <= heights) & (heights < self.heights[1])
        is_selected &= (self.visibility[0] <= visibility) & (visibility <= self.visibility[1])
        deviation = np.abs(widths / heights - PERSON_ASPECT)
        if self.aspect == "typical":
            is_selected &= deviation < _ASPECT_TOLERANCE
        elif self.aspect == "atypical":
            is_selected &= deviation > _ASPECT_TOLERANCE
        if (bounds := self.bounds_xyxy) is not None:
            is_selected &= ((xyxy[:, :2] >= bounds[:2]) & (xyxy[:, 2:] <= bounds[2:])).all(axis=1)
        return xyxy, is_selected


SUBSETS = {
    "reasonable": Subset((50, inf), (0.65, inf)),
    "all": Subset((20, inf), (0.2, inf)),
    "large": Subset((100, inf), _UNOCCLUDED),
    "near": Subset((80, inf), _UNOCCLUDED),
    "medium": Subset((30, 80), _UNOCCLUDED),
    "far": Subset((20, 30), _UNOCCLUDED),
    "no-occlusion": Subset((50, inf), _UNOCCLUDED),
    "partial-occlusion": Subset((50, inf), (0.65, 1)),
    "heavy-occlusion": Subset((50, inf), (0.2, 0.65)),
    "typical": Subset((50, inf), _UNOCCLUDED, "typical"),
    "atypical": Subset((50, inf), _UNOCCLUDED, "atypical"),
    "everyone": Subset(),
}
"""The benchmark's subsets, and `"everyone"`, which filters neither people nor detections."""

DEFAULT_SUBSET = "reasonable"


def resolve_subset(protocol: str, subset: str | Subset | None) -> Subset | None:
    """Return `subset` with the bounds of `protocol`, or `None` for the plain protocol."""
    if protocol not in PROTOCOLS:
        raise ValueError(f"protocol is {protocol!r}; expected one of {list(PROTOCOLS)}")
    if protocol == "plain":
        if subset is not None:
            raise ValueError("subsets need the protocol 'caltech' or 'caltech-usa'")
        return None
    if not isinstance(subset, Subset):
        name = DEFAULT_SUBSET if subset is None else str(subset).lower()
        if name not in SUBSETS:
            raise ValueError(f"subset is {subset!r}; expected one of {list(SUBSETS)}")
        subset = SUBSETS[name]
    if protocol == "caltech-usa" and subset.bounds_xyxy is None:
        return replace(subset, bounds_xyxy=_CALTECH_USA_BOUNDS_XYXY)
    return subset


def standardize_widths(xyxy: Floats) -> Floats:
    """Return the (n, 4) boxes with the same centers and heights, and `PERSON_ASPECT`."""
    left, top, right, bottom = xyxy.T
    center_x, half_width = (left + right) / 2, PERSON_ASPECT * (bottom - top) / 2
    return np.column_stack([center_x - half_width, top, center_x + half_width, bottom])
