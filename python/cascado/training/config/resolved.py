"""The settings of a run once `defaults` has resolved them, and the runtime that it trains for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from itertools import product
from logging import Logger

from cascado._types import Pixels
from cascado.datasets import Photo
from cascado.families import FAMILIES, Effort, FeatureFamily, TrainingBudget
from cascado.learners import Learner
from cascado.model import Backbone, Model, RoiHead, View
from cascado.training.config.schedule import Review, Schedule, Structure
from cascado.training.config.window import Window
from cascado.training.image_cache import ImageCache


class Target:
    """Cascado's own detector, which has no restrictions. A subclass describes another runtime."""

    name: str | None = None
    """The value of `target=`."""
    families: Mapping[str, FeatureFamily] = FAMILIES
    """The supported families by name. The first is the default."""
    has_running_sums = True
    """Whether a sum may continue after an exit. Otherwise each node repeats all earlier trees."""
    has_refiners = True
    overhang: float | None = 0.25
    """The fraction of an object's size that may lie outside the image."""

    def check_settings(self, schedule: Schedule, color: bool | None) -> None:
        """Raise `ValueError` if the runtime cannot run a model with these settings."""

    def filter_positives(self, family: FeatureFamily, windows: Pixels) -> Pixels:
        """Return those of `windows` that the runtime does not reject before the first stage."""
        return windows

    def adapt_view(self, view: View) -> View:
        """Return `view` with the flags that select the runtime's scanning rules."""
        return view

    def adapt_model(
        self, model: Model, photos: Sequence[Photo], cache: ImageCache, max_fppi: float
    ) -> Model:
        """Return `model`, adjusted for the runtime to meet `max_fppi` on validation `photos`."""
        return model

    def log_summary(self, model: Model, logger: Logger) -> None:
        """Log how `model` performs in the runtime, if that differs from cascado's detector."""


@dataclass(frozen=True)
class NodeConfig:
    """One round of bootstrapping: `learner` adds `tree_count` trees."""

    learner: Learner
    tree_count: int
    structure: Structure
    has_early_exits: bool
    effort: Effort


@dataclass(frozen=True)
class CascadeConfig:
    """The settings that the cascades of all views share."""

    window: Window
    """That of the typical aspect ratio."""
    shapes: tuple[Window, ...]
    """The windows that need a cascade of their own. They differ from `window` only in width."""
    scales_per_octave: float
    rolls: tuple[float, ...]
    """The angles, in degrees, that need a cascade of their own."""
    has_mirrored_views: bool
    """Whether each cascade also serves the view at the negative angle."""
    nodes: tuple[NodeConfig, ...]
    collector_nodes: tuple[NodeConfig, ...]
    """The nodes of `Schedule.first_cascade`."""
    positive_count: int
    negative_count: int
    miss_rates: tuple[float, ...]
    """One per node; the last applies to all later nodes."""
    has_adaptive_miss_rates: bool
    """Whether a node that too much background reaches may reject more positives."""
    neighbor_fraction: float
    """The fraction of the positives, also of refiners, that other objects overlap."""

    @property
    def views(self) -> list[tuple[Window, float]]:
        """The window and the roll of each cascade."""
        return list(product(self.shapes, self.rolls))


@dataclass(frozen=True)
class RefinerConfig:
    """The settings of one tree refiner."""

    settings: Review
    window: Window
    positive_count: int
    negative_count: int
    effort: Effort
    is_requested: bool
    """False if the refiner was added by default."""
    regression_effort: Effort = Effort(candidates=256, draws=4096)


@dataclass(frozen=True)
class CropHeadConfig:
    """The settings of a head that reads a crop around each proposal."""

    pooling: RoiHead
    """The head without its layers."""
    row_count: int
    image_budget: float
    """The pixels of its training images, as a multiple of `mining_pixels`."""
    miss_rate: float
    """The fraction of the objects whose proposals may leave before the head runs."""


@dataclass(frozen=True)
class NetworkConfig:
    """The settings of the network that competes with the cascade."""

    backbone: Backbone | None
    """`None` is downloaded when it is needed."""
    input_size: int
    map_count: int | None
    """How many of the backbone's feature maps are computed for the whole image; `None` is all."""
    canvas_size: int
    """The size of the training images, which are parts of images at `input_size`."""
    mosaic_probability: float
    round_count: int
    refit_round_count: int
    """The further rounds on all images. With 0, no part is trained on the validation images."""
    crop_heads: tuple[CropHeadConfig, ...]
    """Each is kept if its gain exceeds its penalty."""
    cascade_head: CropHeadConfig
    """The crop head that a cascade tries."""
    cost_penalty: float
    """The gain in validation accuracy that justifies twice the cost."""
    tolerance: float
    """The cascade is preferred unless its mean AP is lower by more than this."""
    is_cascade_tried: bool


@dataclass(frozen=True)
class TrainingConfig:
    """Everything but the images that determines the trained model."""

    target: Target
    schedule: Schedule
    budget: TrainingBudget
    cascade: CascadeConfig
    refiners: tuple[RefinerConfig, ...]
    network: NetworkConfig | None
    """`None` if only a cascade is requested."""
    labels: tuple[str, ...]
    learner: Learner
    is_auto_learner: bool
    may_require_color: bool
    """Whether the model reads color, and the data has no gray images that it must accept."""
    is_adaptive: bool
    """As in `TrainingRequest`."""
    has_short_searches: bool
    """Whether the nodes and refiners have the settings of `shorten_searches`."""
    max_fppi: float | None
    seed: int

    @property
    def learner_name(self) -> str:
        """The learner and, if it is a dataclass, its settings."""
        return repr(self.learner) if is_dataclass(self.learner) else type(self.learner).__name__
