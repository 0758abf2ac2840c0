"""The model's types. They mirror those of the core, which alone validates a model.

`docs/model-format.md` defines each field.
"""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import msgspec
from msgspec import Struct, field

from cascado import _core
from cascado.detector import Detector
from cascado.families import FAMILIES_BY_KEY

type Feature = dict[str, Any]
"""One entry, from the key of a `FeatureFamily` to the feature's parameters."""

type Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


class Size(Struct, frozen=True):
    """A width and a height in pixels."""

    width: int
    height: int


class Tree(Struct, frozen=True, omit_defaults=True):
    """A binary tree. Each split is a feature index and a threshold or, for LBP, a bit set."""

    splits: tuple[tuple[int, Any], ...]
    leaves: tuple[float, ...]
    children: tuple[tuple[int, int], ...] | None = None


class Exit(Struct, frozen=True):
    """Rejects a window whose sum over the first `tree_count` trees is below `min_sum`."""

    tree_count: int = field(name="after")
    min_sum: float


class Stage(Struct, frozen=True):
    """A running sum of trees that starts at zero, and the exits along it."""

    trees: tuple[Tree, ...]
    exits: tuple[Exit, ...]


class View(Struct, frozen=True, kw_only=True):
    """A window and the cascade that classifies it."""

    window: Size
    color: bool
    object_xyxy: Box
    refinement_xyxy: Box
    overhang: float | None = None
    mirror: bool
    margin_unit: float
    opencv: bool = False
    features: tuple[Feature, ...]
    stages: tuple[Stage, ...]


class Refiner(Protocol):
    """A step of detection that follows the proposer."""

    def describe(self) -> str:
        """Return one line about its input and its size."""


class TreeSum(Struct, frozen=True):
    """The sum of `trees`, multiplied by `unit`."""

    unit: float
    trees: tuple[Tree, ...]


class TreeRefiner(Struct, frozen=True):
    """Adjusts each proposal with `box_regressors`, and then rescores it with `classifier`."""

    window: Size
    color: bool
    object_size: Size = field(name="object")
    mirror: bool
    features: tuple[Feature, ...]
    box_regressors: tuple[dict[str, TreeSum], ...] = field(name="moves")
    classifier: TreeSum = field(name="verdict")
    prior_exponent: float = field(name="earlier_power")
    min_score: float | None = None

    def describe(self) -> str:
        count = sum(len(each.trees) for sums in self.box_regressors for each in sums.values())
        return (
            f"{describe_features(self)}; {count} trees adjust each proposal, and "
            f"{len(self.classifier.trees)} score it"
        )


class Layer(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A convolution with 8-bit `weights` in the order (output channel, y, x, input channel)."""

    input: int
    residual: int | None = None
    kernel_size: int
    stride: int
    depthwise: bool
    relu: bool
    weights: bytes
    scales: tuple[float, ...]
    biases: tuple[float, ...]


class Backbone(Struct, frozen=True):
    """A frozen network, whose tensors with the indices `outputs` are the feature maps."""

    notice: str
    layers: tuple[Layer, ...]
    outputs: tuple[int, ...]

    def select_maps(self, map_count: int | None) -> Backbone:
        """Return the part that computes the first `map_count` feature maps, or all for `None`."""
        outputs = self.outputs[:map_count]
        return Backbone(self.notice, self.layers[: max(outputs)], outputs)


class ScalePyramid(Struct, frozen=True):
    """Levels that differ by a factor of `scale_step`, each with objects from `object_size` up."""

    object_size: Size = field(name="object")
    scale_step: float


class DenseProposer(Struct, frozen=True, omit_defaults=True):
    """Proposes a box at each cell of the first `map_count` feature maps, or of all.

    It runs on the image resized to the area of `input_size` squared, or on each level of `pyramid`.
    """

    layers: tuple[Layer, ...]
    outputs: tuple[int, ...]
    min_score: float
    map_count: int | None = None
    input_size: float | None = None
    pyramid: ScalePyramid | None = None


class RoiHead(Struct, frozen=True, kw_only=True):
    """Adjusts, rescores and classifies each proposal from the feature maps around it."""

    crop_size: int | None = None
    context: float
    grid_sizes: tuple[int, ...]
    layers: tuple[Layer, ...] = ()
    min_score: float = 0.0
    prior_exponent: float

    def describe(self) -> str:
        source = f"a {self.crop_size}-pixel crop" if self.crop_size else "the image"
        grids = ", ".join(f"{size}x{size}" for size in self.grid_sizes)
        return f"{describe_layers(self.layers)}, on {grids} samples of {source}"


class Suppression(Struct, frozen=True):
    """The rule that merges overlapping windows into one box, and suppresses overlapping boxes."""

    margin_power: int = 2
    min_iou: float = 0.3
    max_share_inside: float = 0.65
    max_share_covered: float | None = None


class Calibration(Struct, frozen=True):
    """A logistic curve over the logarithm of a raw score."""

    slope: float = 1.0
    intercept: float = 0.0


class ObjectClass(Struct, frozen=True):
    """A class of a model with several, and its operating point."""

    name: str
    calibration: Calibration = Calibration()
    threshold: float = 0.0


class Model(Struct, frozen=True, kw_only=True):
    """The contents of a model file. The defaults give an uncalibrated model."""

    label: str = ""
    min_size: float | None = None
    scales_per_octave: float
    grouping: Suppression = Suppression()
    calibration: Calibration = Calibration()
    threshold: float = 0.0
    requires_color: bool = False
    training: dict[str, Any] = {}
    views: tuple[View, ...] = ()
    refiners: tuple[TreeRefiner, ...] = field(default=(), name="reviews")
    classes: tuple[ObjectClass, ...] = ()
    """If not empty, these replace `label`, `calibration` and `threshold`."""
    backbone: Backbone | None = None
    dense_proposer: DenseProposer | None = None
    heads: tuple[RoiHead, ...] = ()

    def list_refiners_by_kind(self) -> dict[str, Sequence[Refiner]]:
        """Return the refiners under the title of their kind, in the order that they run."""
        return {"Refiner": self.refiners, "Head": self.heads}

    @classmethod
    def from_detector(cls, detector: Detector) -> Self:
        """Return the model that `detector` runs."""
        return msgspec.convert(msgspec.json.decode(detector.to_json())["model"], cls)

    def to_detector(self) -> Detector:
        """Validate the model, and return a detector that runs it."""
        document = {"cascado_format": _core.FORMAT_VERSION, "model": self}
        return Detector.from_json(encode_json(document))


def describe_features(part: View | TreeRefiner) -> str:
    """Return the window size, the features and the flags of a view or a refiner."""
    family = "".join(FAMILIES_BY_KEY[key].title for feature in part.features[:1] for key in feature)
    window = f"{part.window.width}x{part.window.height} pixels with context"
    flags = ["in color"] * part.color + ["also mirrored"] * part.mirror
    return ", ".join([window, f"{len(part.features)} {family} features", *flags])


def describe_layers(layers: Sequence[Layer]) -> str:
    """Return the number of `layers` and of their weights."""
    return f"{len(layers)} layers, {sum(len(layer.weights) for layer in layers):,} weights"


def encode_json(value: object) -> str:
    """Return `value`, which may hold NumPy scalars, as JSON text."""
    return msgspec.json.encode(value, enc_hook=lambda scalar: scalar.item()).decode()
