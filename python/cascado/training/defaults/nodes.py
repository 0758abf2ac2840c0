"""The defaults of a cascade's nodes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from cascado.learners import AdaBoost, PAUCEns
from cascado.learners.node_trees import NodeTrees
from cascado.training.config import NodeConfig, Schedule, Structure
from cascado.training.defaults import learners
from cascado.training.defaults.request import TrainingRequest

# The first trees of `learner="auto"` have a higher learning rate, which rejects windows sooner.
_FAST_TREE_COUNT, _FAST_LEARNING_RATE = 32, 0.6
# The first trees run on every window, so their search tries up to 8 times the candidates.
_LONG_SEARCH_TREE_COUNT, _MAX_SEARCH_FACTOR = 256, 8
_MAX_TREES_BEFORE_REFINER = 300
_MAX_TREES_WITH_PAPER_FPR_RANGE = 20
# The top negatives are often unlabelled objects, so the range leaves them out.
_DEFAULT_TREES_FPR_RANGE = 0.01, 0.25


def resolve_nodes(request: TrainingRequest) -> tuple[NodeConfig, ...]:
    """Return the settings of each node of the cascade that `request` describes."""
    schedule, is_auto = request.schedule, request.learner is None
    learner = request.learner or learners.LEARNERS["auto"]
    structure = schedule.structure or learners.get_default_structure(learner)
    sizes = _resolve_node_sizes(request, structure)
    depths = schedule.depths
    if depths is None and _has_family_trees(request):
        depths = request.family.depths
    has_early_exits = schedule.early_exits
    if has_early_exits is None:
        has_early_exits = request.target.has_running_sums and not learners.is_paper_mode(learner)
    effort = schedule.effort or request.budget.search

    nodes = []
    for index, (size, total_size) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
        node_learner: Any = learner
        if is_auto and total_size <= _FAST_TREE_COUNT:
            node_learner = replace(node_learner, learning_rate=_FAST_LEARNING_RATE)
        if depths is not None:
            node_learner = learners.replace_depth(node_learner, _get_clamped(depths, index))
        if learners.has_default_trees(learner):
            booster = learners.replace_depth(learners.LEARNERS["auto"], node_learner.max_depth)
            svm = _resolve_fpr_range(learner, schedule, index, _DEFAULT_TREES_FPR_RANGE)
            node_learner = NodeTrees(svm, booster)
        elif isinstance(node_learner, PAUCEns):
            # The paper's range suits small nodes. Larger ones need a margin on the top negatives.
            is_small = node_learner.paper_mode or total_size <= _MAX_TREES_WITH_PAPER_FPR_RANGE
            fpr_range = (0.49, 0.51) if is_small else (0, 0.5)
            node_learner = _resolve_fpr_range(node_learner, schedule, index, fpr_range)
        factor = min(max(_LONG_SEARCH_TREE_COUNT // total_size, 1), _MAX_SEARCH_FACTOR)
        node_effort = replace(effort, candidates=effort.candidates * factor)
        nodes.append(NodeConfig(node_learner, int(size), structure, has_early_exits, node_effort))
    return tuple(nodes)


def resolve_collector_nodes(request: TrainingRequest) -> tuple[NodeConfig, ...]:
    """Return the nodes of `first_cascade`: independent discrete AdaBoost, as in Viola and Jones."""
    sizes, effort = request.schedule.first_cascade, request.schedule.effort
    if sizes is None:
        return ()
    schedule = Schedule("independent", sizes, early_exits=False, effort=effort)
    return resolve_nodes(replace(request, learner=AdaBoost(), schedule=schedule))


def _has_family_trees(request: TrainingRequest) -> bool:
    """Return whether the learner of `request` has the family's tree depths and node sizes."""
    return request.learner is None or learners.has_default_trees(request.learner)


def _resolve_node_sizes(request: TrainingRequest, structure: Structure) -> Sequence[int]:
    """Return the tree count of each node: the schedule's, or else those that suit the learner."""
    if (sizes := request.schedule.node_sizes) is not None:
        return sizes
    if _has_family_trees(request) and structure == "soft":
        sizes = request.family.node_sizes
    else:
        sizes = learners.get_default_node_sizes(request.learner or AdaBoost(), structure)
    if structure == "soft" and request.max_tree_count is not None:
        sizes = _truncate_nodes(sizes, request.max_tree_count)
    return _truncate_nodes(sizes, _MAX_TREES_BEFORE_REFINER) if request.schedule.reviews else sizes


def _truncate_nodes(sizes: Sequence[int], max_tree_count: int) -> Sequence[int]:
    """Return the first of `sizes` that have at most `max_tree_count` trees together."""
    return sizes[: sum(total_size <= max_tree_count for total_size in accumulate(sizes))]


def _resolve_fpr_range(
    learner: PAUCEns, schedule: Schedule, index: int, default: tuple[float, float]
) -> PAUCEns:
    """Return `learner` with the FPR range of node `index`, or `default` if none is set."""
    if schedule.bands is not None:
        return replace(learner, min_tpr=None, fpr_range=_get_clamped(schedule.bands, index))
    if learner.fpr_range is not None or learner.min_tpr is not None:
        return learner
    return replace(learner, fpr_range=default)


def _get_clamped[T](values: Sequence[T], index: int) -> T:
    """Return `values[index]`, or the last value if `index` is past the end."""
    return values[min(index, len(values) - 1)]
