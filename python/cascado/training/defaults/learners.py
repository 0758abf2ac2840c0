"""The learners by name, and the cascade structure that suits each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeGuard

from cascado import learners
from cascado.learners import AdaBoost, Learner, PAUCEns, Reweighted
from cascado.training.config import Structure
from cascado.training.config.presets import PAPER_NODE_SIZES

if TYPE_CHECKING:
    from cascado.classifiers.base import EnsembleClassifier

type LearnerLike = str | Learner | EnsembleClassifier

_REAL_ADABOOST = AdaBoost("real", learning_rate=0.5, max_weight=0.001)

# The settings that did best on validation images; docs/benchmarks.md has the comparison.
LEARNERS: dict[str, Learner] = {
    "auto": replace(_REAL_ADABOOST, learning_rate=0.3),
    "pauc": PAUCEns(nu=10, max_depth=None),
    "safs": learners.SAFS(),
    "adaboost": replace(_REAL_ADABOOST, variant="discrete"),
    "real-adaboost": _REAL_ADABOOST,
    "gentle-adaboost": replace(_REAL_ADABOOST, variant="gentle"),
    "asymboost": learners.AsymBoost(learning_rate=0.5, max_weight=0.001),
    "cs-adaboost": learners.CostSensitiveAdaBoost(learning_rate=0.5, max_weight=0.001),
    "fisherboost": learners.FisherBoost(),
    "lacboost": learners.LACBoost(),
    "ffs": learners.FFS(),
    "random": learners.RandomSelection(),
}

_NODE_SIZES = (4, 4, 8, 16, 32, 64, 128, 256, 256, 256, 512, 512)
# The cost of an AdaBoost round does not grow with its node, so the nodes can be larger.
_ADABOOST_NODE_SIZES = (4, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1024, 1024)


def resolve_learner(learner: LearnerLike) -> Learner | None:
    """Return the learner that `learner` names or configures, or `None` for `"auto"`."""
    if hasattr(learner, "to_learner") and not isinstance(learner, type):
        if getattr(learner, "column_groups", None) is not None:
            raise ValueError(
                "column_groups names columns of a table, which a cascade does not have"
            )
        return learner.to_learner()
    if isinstance(learner, str) and learner in LEARNERS:
        return None if learner == "auto" else LEARNERS[learner]
    if isinstance(learner, str | type) or not hasattr(learner, "extend"):
        raise ValueError(f"learner is {learner!r}; expected a learner or one of {list(LEARNERS)}")
    return learner


def is_paper_mode(learner: Learner | None) -> bool:
    """Return whether `learner` is set to follow its paper exactly."""
    return getattr(learner, "paper_mode", False)


def has_default_trees(learner: Learner | None) -> TypeGuard[PAUCEns]:
    """Return whether `learner` is a pAUCEns that leaves its weak learners to the trainer."""
    return isinstance(learner, PAUCEns) and learner.max_depth is None


def get_default_structure(learner: Learner) -> Structure:
    """Return `"soft"`, which is fastest and as accurate as any, or that of `learner`'s paper."""
    if isinstance(learner, learners.FisherBoost):
        return "multi-exit"
    if is_paper_mode(learner):
        return "multi-exit" if isinstance(learner, PAUCEns) else "independent"
    if isinstance(learner, learners.FFS | learners.RandomSelection | Reweighted):
        return "independent"
    return "soft"


def get_default_node_sizes(learner: Learner, structure: Structure) -> Sequence[int]:
    """Return the tree count of each node for an explicitly chosen `learner`."""
    if structure != "soft":
        return PAPER_NODE_SIZES
    return _ADABOOST_NODE_SIZES if isinstance(learner, AdaBoost) else _NODE_SIZES


def replace_depth(learner: Any, depth: int) -> Any:
    """Return a copy of `learner` that grows trees of `depth`."""
    if isinstance(learner, Reweighted):
        return replace(learner, learner=replace_depth(learner.learner, depth))
    return replace(learner, max_depth=depth)
