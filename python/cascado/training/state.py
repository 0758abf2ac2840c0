"""What the steps of training change."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cascado._types import Floats, Indices, Pixels
from cascado.learners import Ensemble
from cascado.model import Model
from cascado.training.data.missing_labels import MissingLabel
from cascado.training.network.perceptron import Perceptron
from cascado.training.proposers.stages import CascadeStage
from cascado.training.steps import TrainingStep

type Record = dict[str, Any]
"""A part of `Detector.training`."""


type ValidationDetections = tuple[tuple[Floats, Floats, Indices], ...]
"""The boxes, raw scores and class ids on each of the first validation images."""


@dataclass(frozen=True)
class Candidate:
    """A finished, uncalibrated model, and its detections on the validation images."""

    model: Model
    detections: ValidationDetections


def _create_empty_windows() -> Pixels:
    return np.empty(0, np.uint8)


@dataclass(frozen=True)
class TrainingState:
    """The result of the steps so far. A checkpoint stores it whole."""

    model: Model
    """The finished views and refiners."""
    view_records: tuple[Record, ...] = ()
    refiner_records: tuple[Record, ...] = ()
    missing_labels: tuple[MissingLabel, ...] = ()
    """Those in `TrainingContext.searched_photos`."""
    validation_detections: ValidationDetections = ()
    """Those of `model`, before any refit."""
    chain: str = "cascade"
    """What is being trained: `"cascade"`, `"trial"` or `"network"`; then `"chosen cascade"` or
    `"chosen network"`."""
    choice: str = ""
    """A sentence that says which chain was chosen, and why."""
    cascade_candidate: Candidate | None = None
    perceptrons: tuple[Perceptron, ...] = ()
    offset_factors: tuple[float, ...] = ()
    """For each of the first heads, the fraction of its box offsets that it applies."""
    is_refitted: bool = False
    """Whether `model` has also been trained on the validation images."""

    # The remaining fields belong to the view or refiner that is being trained.
    positives: Pixels = field(default_factory=_create_empty_windows)
    validation_positives: Pixels = field(default_factory=_create_empty_windows)
    negatives: Pixels = field(default_factory=_create_empty_windows)
    collected_negatives: tuple[Pixels, ...] = ()
    """Those of each node of `Schedule.first_cascade`."""
    stages: tuple[CascadeStage, ...] = ()
    ensembles: dict[str, Ensemble] = field(default_factory=dict)
    """A refiner's box regressors and classifier, by name."""
    record: Record = field(default_factory=dict)
    node_records: tuple[Record, ...] = ()
    mining_record: Record = field(default_factory=dict)
    """The next node's record, as far as mining has filled it."""
    stop_reason: str | None = None

    def get_offset_factor(self, head_index: int) -> float:
        """Return the fraction of its box offsets that the head at `head_index` applies."""
        return self.offset_factors[head_index] if head_index < len(self.offset_factors) else 1

    def reset_part(self, **changes: Any) -> TrainingState:
        """Return the state without the current view's or refiner's fields, and with `changes`."""
        finished = self.model, self.view_records, self.refiner_records, self.missing_labels
        return replace(TrainingState(*finished, choice=self.choice), **changes)


type Step = TrainingStep[TrainingState]
