"""The feature families: their classes in the core, their encoding and their training defaults."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cascado import _core

type Rect = tuple[int, int, int, int]
"""x, y, width and height in window pixels."""


@dataclass(frozen=True)
class Effort:
    """The budget of one search for a split. A family has too many features to try them all.

    Parameters
    ----------
    candidates
        The number of features that one search tries: random ones, and then mutations of the best.
        For HOG and covariance it is always a tenth of the blocks.
    draws
        The approximate size of the weighted subsample of windows on which they are tried.
    searches_per_draw
        The number of searches that may share a subsample while the weights stay close.
    pool_size
        The number of random features in a pool.
    """

    candidates: int = 768
    draws: int = 8192
    searches_per_draw: int = 6
    pool_size: int = 8192


@dataclass(frozen=True)
class TrainingBudget:
    """The amount of work for one node. The defaults are those of `effort="thorough"`."""

    positive_count: int = 60_000
    negative_count: int = 30_000
    max_window_area: int = 64 * 64
    """Larger windows get proportionally fewer samples, which bounds the memory."""
    mining_pixels: int = 800_000_000
    """Mining ends after this many pixels."""
    search: Effort = Effort()


class Footprint(NamedTuple):
    """The name of a feature's type, and the rectangles that the feature reads."""

    feature_type: str
    rects: set[Rect]


@dataclass(frozen=True, kw_only=True)
class FeatureFamily:
    """A type of feature, and the training defaults that suit it."""

    name: str
    """The value of `features=`."""
    title: str
    """The name in messages."""
    key: str
    """The key of a feature in the model file."""
    window_set_class: Any
    """The core's class that holds training windows."""
    encode_parameters: Callable[[Any], Any] = lambda feature: feature
    """Converts a learner's feature to the value of `key`."""
    compute_footprint: Callable[[Any], Footprint]
    """Takes the value of `key`."""
    placeholder_feature: Any = None
    """Identifies the family of a cascade without trees, if the window does not."""
    border: int = 0
    """The pixels at each edge of the window in which no feature can lie."""
    max_leaf: int = 2**15 - 1
    has_tilted_rects: bool = False
    has_color: bool = False
    has_exact_mirror: bool = False

    scales_per_octave: float = 5
    depths: tuple[int, ...] = (1,)
    """The tree depth of each node for `learner="auto"`; the last applies to all later nodes."""
    node_sizes: tuple[int, ...]
    """The tree count of each node for `learner="auto"`."""
    miss_rates: tuple[float, ...] = (0.003,)
    object_area: int = 24 * 24
    context: float | None = None
    """The margin around the object, as a fraction of its height. `None` is two pixels."""
    budget: TrainingBudget = TrainingBudget()

    @property
    def window_sizes(self) -> range:
        """The valid widths and heights of a window."""
        min_size, max_size, step = self.window_set_class.WINDOW_SIZE_LIMITS
        return range(min_size, max_size + 1, step)


_HAAR_FIELDS = ("shape", "x", "y", "cell_width", "cell_height")
_HAAR_CELL_COUNTS = {
    "edge_x": (2, 1),
    "edge_y": (1, 2),
    "line_x": (3, 1),
    "line_y": (1, 3),
    "checker": (2, 2),
}
_GRAY_CHANNELS = ["brightness", "contrast", "gradient"] + [
    f"gradient at {angle}" for angle in range(0, 180, 30)
]
_CHANNEL_NAMES = [*_GRAY_CHANNELS, *_GRAY_CHANNELS, "Cb", "Cr", "Cb", "Cr"]
_POOLED_CHANNELS = {*range(9, 18), 20, 21}

FEATURE_TYPES = (*_HAAR_CELL_COUNTS, *dict.fromkeys(_CHANNEL_NAMES))
"""The display order of the feature types of the families that have many."""


def _compute_channel_footprint(cells: list[int]) -> Footprint:
    """Return the channel name and the two cells of `cells`, which is (channel, x1, y1, x2, y2)."""
    channel, *positions = cells
    size = 4 if channel in _POOLED_CHANNELS else 2
    rects = {(2 * x, 2 * y, size, size) for x, y in (positions[:2], positions[2:])}
    return Footprint(_CHANNEL_NAMES[channel], rects)


def _compute_haar_footprint(haar: dict[str, Any]) -> Footprint:
    """Return the shape of the Haar feature `haar`, and the rectangle around its cells."""
    shape, x, y, cell_width, cell_height = (haar[name] for name in _HAAR_FIELDS)
    column_count, row_count = _HAAR_CELL_COUNTS[shape]
    return Footprint(shape, {(x, y, column_count * cell_width, row_count * cell_height)})


def _compute_rects_footprint(feature: dict[str, Any]) -> Footprint:
    """Return the rectangles of `feature`, or the bounding boxes of tilted ones."""
    rects = {tuple(rect) for rect, _ in feature["parts"]}
    if feature["tilted"]:
        return Footprint("tilted", {(x - h, y, w + h, w + h) for x, y, w, h in rects})
    return Footprint("upright", rects)


def _encode_projection(feature: tuple[Rect, bytes]) -> dict[str, Any]:
    """Return the model file's form of a block and its 8-bit weights."""
    block, weights = feature
    return {"block": block, "weights": np.frombuffer(weights, np.int8).tolist()}


CHANNELS = FeatureFamily(
    name="channels",
    title="channel",
    key="cells",
    window_set_class=_core.ChannelWindows,
    compute_footprint=_compute_channel_footprint,
    border=_core.CHANNEL_BORDER,
    max_leaf=2**7 - 1,
    has_color=True,
    has_exact_mirror=True,
    scales_per_octave=3,
    depths=(2, 2, 2, 2, 2, 2, 3),
    node_sizes=(4, 4, 8, 16, 32, 64, 128, 256, 256, 256),
)
HAAR = FeatureFamily(
    name="haar",
    title="Haar",
    key="haar",
    window_set_class=_core.HaarWindows,
    encode_parameters=lambda haar: dict(zip(_HAAR_FIELDS, haar, strict=True)),
    compute_footprint=_compute_haar_footprint,
    depths=(1, 1, 1, 1, 1, 2),
    node_sizes=(4, 4, 8, 16, 32, 32, 64, 128, 256, 512, 512, 512),
)
TILTED_HAAR = FeatureFamily(
    name="tilted-haar",
    title="rectangle",
    key="rects",
    window_set_class=_core.RectWindows,
    encode_parameters=lambda rects: {"parts": rects[:2], "tilted": rects[2]},
    compute_footprint=_compute_rects_footprint,
    placeholder_feature=(((0, 0, 1, 1), -1), ((1, 0, 1, 1), 1), False),
    has_tilted_rects=True,
    depths=(1, 1, 1, 1, 1, 2),
    node_sizes=(4, 4, 8, 16, 32, 32, 64, 128, 256, 512, 512),
)
LBP = FeatureFamily(
    name="lbp",
    title="LBP",
    key="lbp",
    window_set_class=_core.LbpWindows,
    compute_footprint=lambda cell: Footprint("lbp", {(cell[0], cell[1], 3 * cell[2], 3 * cell[3])}),
    placeholder_feature=(0, 0, 1, 1),
    node_sizes=(2, 2, 4, 8, 16, 32, 64, 128, 128, 128),
    budget=TrainingBudget(search=Effort(candidates=256, draws=16384)),
)
HOG = FeatureFamily(
    name="hog",
    title="HOG",
    key="hog",
    window_set_class=_core.HogWindows,
    encode_parameters=_encode_projection,
    compute_footprint=lambda feature: Footprint("hog", {tuple(feature["block"])}),
    border=_core.BLOCK_BORDER,
    scales_per_octave=float(1 / np.log2(1.05)),
    node_sizes=(2, 4, 8, 16, 32, 64, 128, 128),
    object_area=40 * 96,
    context=1 / 6,
    # The tables of one window take up to 200 kB.
    budget=TrainingBudget(
        positive_count=7248,
        negative_count=7248,
        max_window_area=72 * 136,
        mining_pixels=400_000_000,
        search=Effort(draws=2048, searches_per_draw=1),
    ),
)
HOG_COV = replace(
    HOG,
    name="hog-cov",
    title="HOG and covariance",
    key="hog_cov",
    window_set_class=_core.HogCovWindows,
    compute_footprint=lambda feature: Footprint("hog_cov", {tuple(feature["block"])}),
)

FAMILIES = {family.name: family for family in (CHANNELS, HAAR, TILTED_HAAR, LBP, HOG, HOG_COV)}
FAMILIES_BY_KEY = {family.key: family for family in FAMILIES.values()}
