"""The defaults that do not depend on the images, so that invalid settings fail at once."""

from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from cascado._checks import check_count, check_type
from cascado._types import StrPath
from cascado.datasets import Dataset
from cascado.families import FAMILIES, HOG, HOG_COV, Effort, FeatureFamily, TrainingBudget
from cascado.learners import Learner
from cascado.model import Backbone
from cascado.training.config import Jitter, Schedule, Target
from cascado.training.defaults.learners import (
    LearnerLike,
    has_default_trees,
    is_paper_mode,
    resolve_learner,
)
from cascado.training.network.backbone import load_backbone

# Each module defines `TARGET`. It depends on this package, so it is imported on demand.
_TARGET_MODULES = {"opencv": "cascado.opencv.target"}
# For each effort, the fraction of a family's budget and the maximum tree count of a soft cascade,
# and the factor of a network's training samples.
_EFFORTS = {"quick": (0.12, 128, 0.15), "normal": (0.25, 256, 1), "thorough": (1.0, None, 2)}
_PREFERENCES = "speed", "balanced", "accuracy"


@dataclass(frozen=True)
class TrainingRequest:
    """The validated arguments of `train`. A `None` is resolved once the images have been read."""

    target: Target
    family: FeatureFamily
    budget: TrainingBudget
    max_tree_count: int | None
    learner: Learner | None
    color: bool | None
    window_size: tuple[int, int] | None
    schedule: Schedule
    max_fppi: float | None
    seed: int
    prefer: str
    """`"speed"` also if the other settings ask for a cascade."""
    backbone: Backbone | None
    network_effort: float
    is_adaptive: bool
    """Whether no setting fixes the cascade. The boxes' shapes then set the number of windows and
    the jitter's rotation, and the refiner is larger."""
    may_shorten_searches: bool


def resolve_request(
    data: Dataset,
    *,
    features: str,
    learner: LearnerLike,
    target: str | None,
    effort: str | None,
    color: bool | None,
    window: tuple[int, int] | None,
    schedule: Schedule | None,
    max_fppi: float | None,
    seed: int,
    prefer: str,
    backbone: StrPath | None,
) -> TrainingRequest:
    """Validate the arguments of `train`, and convert each name to the object that it denotes."""
    if not isinstance(data, Dataset):
        raise TypeError(
            f"data is a {type(data).__name__}; expected a Dataset, "
            "from read_dataset or Dataset.from_patches"
        )
    if max_fppi is not None and not 0 <= max_fppi < np.inf:
        raise ValueError(f"max_fppi is {max_fppi}; expected a number from 0 up")
    check_count("seed", seed, 0)
    check_type("schedule", schedule, Schedule, optional=True)
    if prefer not in _PREFERENCES:
        raise ValueError(f"prefer is {prefer!r}; expected one of {list(_PREFERENCES)}")
    is_automatic = features == learner == "auto" and color is not False and not data.cropped
    # Mirroring also applies to a network; every other field of a schedule describes a cascade.
    mirror_schedule = Schedule(jitter=Jitter(mirror=schedule.jitter.mirror)) if schedule else None
    # Fields may be NumPy arrays, whose comparison has no truth value.
    is_unconstrained = repr(schedule) == repr(mirror_schedule) and target is None and window is None
    if not (is_automatic and is_unconstrained):
        if prefer == "accuracy":
            raise ValueError("prefer is 'accuracy', but the data or other settings need a cascade")
        prefer = "speed"
    if backbone is not None and prefer == "speed":
        raise ValueError("backbone is given, but the other settings train a cascade without one")
    if len(data.labels) > 1 and (data.cropped or target is not None):
        raise ValueError(
            f"the data has the classes {list(data.labels)}, but a model from crops or for a target "
            "has one; select it by its label"
        )
    schedule = schedule or Schedule()

    runtime = _resolve_target(target)
    family = resolve_family(features, runtime)
    runtime.check_settings(schedule, color)
    if color and not family.has_color:
        raise ValueError(f"{family.name} features are gray; for color use features='channels'")
    if schedule.color_blur and not color:
        raise ValueError("color_blur is set, but color is not")
    if color is None and (data.cropped or not family.has_color):
        color = False

    # Crops come with many backgrounds, which repay the most effort. A few whole images do not.
    effort = ("thorough" if data.cropped else "normal") if effort is None else effort
    if not isinstance(effort, str) or effort not in _EFFORTS:
        raise ValueError(f"effort is {effort!r}; expected one of {list(_EFFORTS)}")
    fraction, max_tree_count, network_effort = _EFFORTS[effort]
    request = TrainingRequest(
        target=runtime,
        family=family,
        budget=_scale_budget(family.budget, fraction),
        max_tree_count=max_tree_count,
        learner=resolve_learner(learner),
        color=color,
        window_size=window,
        schedule=schedule,
        max_fppi=max_fppi,
        seed=int(seed),
        prefer=prefer,
        backbone=None if backbone is None else load_backbone(backbone),
        network_effort=network_effort,
        is_adaptive=is_unconstrained and features == "auto" and not data.cropped,
        may_shorten_searches=effort == "normal",
    )
    # Only a soft cascade keeps earlier leaves, and a discriminant is already a strong weak learner.
    is_soft = schedule.structure in (None, "soft") and not is_paper_mode(request.learner)
    return request if is_soft and family not in (HOG, HOG_COV) else select_paper_trees(request)


def select_paper_trees(request: TrainingRequest) -> TrainingRequest:
    """Return `request` with the paper's stumps in place of pAUCEns's default trees."""
    if not has_default_trees(request.learner):
        return request
    return replace(request, learner=replace(request.learner, max_depth=1))


def resolve_family(features: str, target: Target) -> FeatureFamily:
    """Return the family of `target` that is named `features`, or for `"auto"` its first."""
    if features == "auto":
        return next(iter(target.families.values()))
    if features not in target.families:
        scope = "" if target.families is FAMILIES else f" for target={target.name!r}"
        names = ["auto", *target.families]
        raise ValueError(f"features is {features!r}; expected one of {names}{scope}")
    return target.families[features]


def scale_search_budget(effort: Effort, fraction: float) -> Effort:
    """Scale `candidates` and `draws` by sqrt(`fraction`); the cost is their product."""
    candidates, draws = (round(n * fraction**0.5) for n in (effort.candidates, effort.draws))
    return replace(effort, candidates=candidates, draws=draws)


def _scale_budget(budget: TrainingBudget, fraction: float) -> TrainingBudget:
    """Return `budget` with `fraction` of its samples and search, and fewer mining pixels."""
    return replace(
        budget,
        positive_count=round(fraction * budget.positive_count),
        negative_count=round(fraction * budget.negative_count),
        mining_pixels=round(fraction**1.5 * budget.mining_pixels),
        search=scale_search_budget(budget.search, fraction),
    )


def _resolve_target(name: str | None) -> Target:
    """Return the runtime called `name`, or for `None` cascado's own."""
    if name is None:
        return Target()
    if name not in (names := list(_TARGET_MODULES)):
        raise ValueError(f"target is {name!r}; expected None or one of {names}")
    target: Target = import_module(_TARGET_MODULES[name]).TARGET
    return target
