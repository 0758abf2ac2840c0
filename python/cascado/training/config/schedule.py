"""The settings that users give: `Schedule`, and its parts for grouping, jitter and refiners."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from cascado._checks import check_count, check_fpr_range, check_range, check_type
from cascado.families import FAMILIES, Effort
from cascado.learners.trees import check_depth
from cascado.model import Suppression

_MAX_JITTER = {"roll_degrees": 180, "scale": 0.5, "aspect": 0.5, "shift_px": 8, "bend": 0.2}

MAX_REFINED_ROLL_DEGREES = 45
_MAX_REFINERS = 4

Structure = Literal["soft", "multi-exit", "independent"]


@dataclass(frozen=True)
class Grouping:
    """A fixed grouping rule, for objects that are more crowded than in the validation images.

    Windows that overlap closely are averaged into one box. Boxes are then suppressed greedily.

    Parameters
    ----------
    max_overlap
        Of two boxes that overlap by this fraction of the smaller one, only the better is kept.
    margin_power
        From 1 to 8. A higher power favors an object's best window over its number of windows.
    """

    max_overlap: float = 0.65
    margin_power: int = 4

    def __post_init__(self) -> None:
        check_range("max_overlap", self.max_overlap, 0.25, 0.9)
        if self.margin_power not in range(1, 9):
            raise ValueError(f"margin_power is {self.margin_power}; expected 1 to 8")


def build_suppression(grouping: Grouping) -> Suppression:
    """Return the model's representation of `grouping`."""
    overlap = float(grouping.max_overlap)
    # The IoU of two boxes of equal size that overlap by that fraction.
    min_iou = round(overlap / (2 - overlap), 3)
    return Suppression(int(grouping.margin_power), min_iou, overlap, overlap)


@dataclass(frozen=True)
class Jitter:
    """How each object is augmented. Shift and scale should cover the scanner's stride and step.

    Parameters
    ----------
    mirror
        Flip half of the samples horizontally. Turn it off for text and other asymmetric objects.
        `None` flips unless nearly all objects differ from their mirror images in the same way.
    roll_degrees
        The maximum rotation. Small angles are more likely.
    scale, aspect
        The maximum relative change of the size, and of the aspect ratio.
    shift_px
        The maximum shift, in window pixels.
    bend
        The maximum shift of the object's center relative to its edges, as a fraction of its size.
        It imitates a small yaw or pitch of a convex object.
    lighting
        The fraction of samples that get a random tone curve, contrast and illumination gradient.
        Half of those also get blur or noise. Unless it is 0, the white balance varies too.
    cover
        The fraction of samples in which up to a quarter of the object is occluded.
    cut
        The fraction of samples that the image's border truncates. `None` is 0.15 for whole images.
    """

    mirror: bool | None = None
    roll_degrees: float = 16.0
    scale: float = 0.1
    aspect: float = 0.05
    shift_px: float = 1.0
    bend: float = 0.0
    lighting: float = 0.7
    cover: float = 0.0
    cut: float | None = None

    def __post_init__(self) -> None:
        for name, max_value in _MAX_JITTER.items():
            check_range(name, getattr(self, name), 0, max_value)
        for name in ("lighting", "cover") if self.cut is None else ("lighting", "cover", "cut"):
            check_range(name, getattr(self, name), 0, 1)


@dataclass(frozen=True)
class Review:
    """A refiner, which adjusts and rescores each box that the cascade proposes.

    It improves the boxes and their ranking, and lets the cascade be short.

    Parameters
    ----------
    features
        Any family. One that differs from the cascade's makes other errors, and so adds the most.
    zoom
        The size of the refiner's window relative to the cascade's.
    move_trees
        The number of regression trees for each offset: x, y, size, aspect ratio and roll.
    node_sizes
        The number of classifier trees in each node. False proposals are mined before each node.
    depth
        The depth of all trees.
    earlier_power
        The exponent of the raw score from the cascade and from earlier refiners.
    positives, negatives, effort
        As in a `Schedule`.
    """

    features: str = "channels"
    zoom: float = 1.0
    move_trees: int = 48
    node_sizes: Sequence[int] = (128, 128, 256)
    depth: int = 4
    earlier_power: float = 0.5
    positives: int | None = None
    negatives: int | None = None
    effort: Effort | None = None

    def __post_init__(self) -> None:
        if self.features not in (names := ["auto", *FAMILIES]):
            raise ValueError(f"features is {self.features!r}; expected one of {names}")
        check_range("zoom", self.zoom, 1, 4)
        check_range("earlier_power", self.earlier_power, 0, 8)
        check_count("move_trees", self.move_trees, 0)
        _check_node_sizes("node_sizes", self.node_sizes)
        check_depth(self.depth)
        _check_budget(self)


@dataclass(frozen=True)
class Schedule:
    """The structure of a cascade, and the amount of data that trains it.

    Parameters
    ----------
    structure
        How a node relates to the earlier ones. `"soft"`: it adds to their sum. `"multi-exit"`: it
        also includes their trees, and pAUCEns refits all weights. `"independent"`: it starts a new
        sum. `None` is soft, or in paper mode the paper's structure.
    node_sizes
        The number of new trees in each node. Negatives are mined before each node. `None` suits
        the learner.
    depths
        The tree depth of each node; the last applies to all later nodes. `None` is the learner's.
    bands
        For pAUCEns, the FPR range of each node; the last applies to all later nodes.
    final_band
        If given, pAUCEns refits the weights of the last sum for this FPR range, and the thresholds
        of its exits are recomputed.
    miss_rate
        The fraction of validation positives that each node may reject, or one fraction per node,
        of which the last applies to all later nodes. The first ones decide the speed. `None` is
        0.003, or for OpenCV 0.01 and from the seventh node 0.006.
    training_miss_rate
        Where higher than `miss_rate`, it replaces it until training ends. Objects as varied as
        people need low thresholds, and the negatives that pass those are too easy to learn from.
    first_cascade
        If given, the node sizes of an AdaBoost cascade that is trained only to collect negatives:
        a third from its first node, and the rest from the others. All nodes then use these.
    early_exits
        Whether windows may also be rejected within a node, which is faster. The node's misses are
        then spread over its exits. `None` is true, except in paper mode and for OpenCV.
    positives, negatives
        The maximum number of training windows of each class. `None` suits the features.
    rolls
        One view is trained for each of these angles, in degrees clockwise. With mirroring on, an
        angle also gives the view at its negative.
    effort
        The budget of each search for a split. `None` suits the features.
    jitter
        How each object is augmented.
    scales_per_octave
        Pyramid levels per doubling of the object's size, in training and in detection. `None` is 5
        for Haar and LBP features, 3 for channels, 14.2 (a ratio of 1.05) for HOG and covariance,
        and 7.3 (1.1) for OpenCV.
    context
        The margin around the object that features may read, as a fraction of its height. `None` is
        a sixth for HOG and covariance, zero for OpenCV, and otherwise two pixels.
    color_blur
        For objects whose chroma was stored at a lower resolution than their luma: the standard
        deviation of that blur, as a fraction of their height. It is applied to the negatives, or
        the model would learn that sharp chroma means background.
    grouping
        How overlapping windows become one box. `None` chooses a rule on the validation images.
    reviews
        The refiners to train on the cascade's proposals. `rolls` must then stay within 45 degrees,
        and the default cascade is shorter, so that it leaves false proposals to learn from. `None`
        adds a small refiner for whole images, with the default cascade or if aspect ratios vary.
    """

    structure: Structure | None = None
    node_sizes: Sequence[int] | None = None
    depths: Sequence[int] | None = None
    bands: Sequence[tuple[float, float]] | None = None
    final_band: tuple[float, float] | None = None
    miss_rate: float | Sequence[float] | None = None
    early_exits: bool | None = None
    positives: int | None = None
    negatives: int | None = None
    jitter: Jitter = field(default_factory=Jitter)
    rolls: Sequence[float] = (0.0,)
    effort: Effort | None = None
    scales_per_octave: float | None = None
    context: float | None = None
    color_blur: float = 0.0
    grouping: Grouping | None = None
    training_miss_rate: float = 0.0
    first_cascade: Sequence[int] | None = None
    reviews: Sequence[Review] | None = None

    def __post_init__(self) -> None:
        if self.structure not in (None, *get_args(Structure)):
            raise ValueError(f"structure is {self.structure!r}; expected {get_args(Structure)}")
        for name in ("depths", "bands", "rolls"):
            if getattr(self, name) is not None and not len(getattr(self, name)):
                raise ValueError(f"{name} is empty")
        _check_node_sizes("node_sizes", self.node_sizes)
        _check_node_sizes("first_cascade", self.first_cascade)
        for depth in () if self.depths is None else self.depths:
            check_depth(depth)
        if not all(abs(roll) <= 180 for roll in self.rolls):
            raise ValueError(f"rolls is {self.rolls}; expected angles from -180 to 180")
        for fpr_range in () if self.bands is None else self.bands:
            check_fpr_range("an element of bands", fpr_range)
        if self.final_band is not None:
            check_fpr_range("final_band", self.final_band)
        rates = np.ravel(0 if self.miss_rate is None else self.miss_rate)
        if not len(rates) or not all(0 <= rate < 1 for rate in rates):
            raise ValueError(f"miss_rate is {self.miss_rate}; expected from 0 to below 1")
        for name in ("training_miss_rate", "context", "color_blur"):
            if (fraction := getattr(self, name)) is None and name == "context":
                continue
            if fraction is None or not 0 <= fraction < 1:
                raise ValueError(f"{name} is {fraction}; expected from 0 to below 1")
        _check_budget(self)
        check_type("jitter", self.jitter, Jitter)
        check_type("grouping", self.grouping, Grouping, optional=True)
        self._check_reviews()
        if self.scales_per_octave is not None:
            check_range("scales_per_octave", self.scales_per_octave, 1, 32)

    def _check_reviews(self) -> None:
        """Check the type and length of `reviews`, and that a refiner can handle `rolls`."""
        if self.reviews is None:
            return
        if not isinstance(self.reviews, Sequence) or isinstance(self.reviews, str):
            raise TypeError(f"reviews is {self.reviews!r}; expected a list, such as [Review()]")
        for review in self.reviews:
            check_type("an element of reviews", review, Review)
        if (count := len(self.reviews)) > _MAX_REFINERS:
            raise ValueError(f"reviews has {count} elements; expected at most {_MAX_REFINERS}")
        if self.reviews and max(map(abs, self.rolls)) > MAX_REFINED_ROLL_DEGREES:
            raise ValueError(
                f"rolls is {self.rolls}, but a refiner can rotate objects upright only from views "
                f"within {MAX_REFINED_ROLL_DEGREES} degrees"
            )

    def all_rolls(self) -> list[float]:
        """Return the angles of all views in degrees, including those that mirroring adds."""
        signs = (1, -1) if self.jitter.mirror is None or self.jitter.mirror else (1,)
        return sorted({float(sign * roll) + 0.0 for roll in self.rolls for sign in signs})


def _check_node_sizes(name: str, sizes: Sequence[int] | None) -> None:
    """Check that `sizes` is `None`, or holds at least one tree count."""
    if sizes is not None and not len(sizes):
        raise ValueError(f"{name} is empty")
    for size in () if sizes is None else sizes:
        check_count("a node's size", size)


def _check_budget(settings: Review | Schedule) -> None:
    """Check the `positives`, `negatives` and `effort` of `settings`."""
    for name in ("positives", "negatives"):
        if (count := getattr(settings, name)) is not None:
            check_count(name, count)
    check_type("effort", settings.effort, Effort, optional=True)
