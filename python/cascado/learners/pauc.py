"""pAUCEns (Paisitkriangkrai, Shen and van den Hengel, ICCV 2013): boosting for partial AUC.

Each round adds the weak learner with the largest edge, then refits all weights by minimizing
½‖w‖² + ν·R(w), where the risk R is an upper bound on 1 − pAUC. R is a maximum over orderings of the
samples; cutting planes find the active ones, and their multipliers give the next sample weights.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascado import _core
from cascado._checks import check_positive, check_roc_range
from cascado._types import Bools, Floats, Indices
from cascado.learners import qp, trees
from cascado.learners.ensemble import EMPTY, Ensemble, normalize_leaves
from cascado.learners.protocols import (
    Source,
    StumpSearch,
    Targets,
    compute_balanced_weights,
    do_nothing,
)
from cascado.learners.sources import select_samples

DEFAULT_FPR_RANGE = (0.0, 0.1)
_RELATIVE_TOLERANCE = 0.01
_PAPER_TOLERANCE = 1e-3
_MAX_NEW_PLANES = 50
# A round needs its weights only to select the next weak learner, and planes accumulate over rounds.
_PLANES_PER_ROUND = 2
_MAX_PAPER_PLANES = 1000
# A plane is dropped once its multiplier has been zero in more consecutive solves than this.
_MAX_INACTIVE_SOLVES = 10
# The FPR range is narrowed while the risk is below this.
_NARROWING_RISK = 0.35
# From this risk up, the solution is w = 0 in effect.
_DEGENERATE_RISK = 0.999
# Refitting scales the scores so that the class means lie this many hinge margins apart.
_MARGINS_BETWEEN_CLASSES = 3
# Subsampling leaves this many negatives per positive in the FPR range, and at least the minimum.
_NEGATIVES_PER_POSITIVE, _MIN_NEGATIVE_COUNT = 2, 30_000


@dataclass(frozen=True)
class PAUCEns:
    """Boosting that maximizes the area under the ROC curve between two false-positive rates.

    Parameters
    ----------
    fpr_range
        The FPR range [α, β]. `None` is (0, 0.1), or in a cascade each node's entry in
        `Schedule.bands`.
    nu
        The weight of the risk relative to ½‖w‖². Try 1, 3 and 10.
    paper_mode
        Run the algorithm as published. The default uses a tighter bound, scales ν to the range's
        width, adds two planes per round and more only at the end, and never selects a weak learner
        twice. It starts from the range [α, 1] and halves the upper end as the risk falls, because
        on a narrow range w = 0 is optimal until the weak learners are accurate enough. It also
        subsamples a very large number of negatives.
    min_tpr
        Instead of `fpr_range`: maximize the area over the true-positive rates from this one up.
    max_depth
        The depth of the paper's weak learners, which vote ±1; 1 is a stump. `None`, as in
        `learner="pauc"`, gives a soft cascade groups of boosted trees with real-valued leaves
        instead. It is 1 in paper mode, for HOG and covariance, and outside a soft cascade.
    """

    fpr_range: tuple[float, float] | None = None
    nu: float = 3.0
    paper_mode: bool = False
    min_tpr: float | None = None
    max_depth: int | None = 1

    def __post_init__(self) -> None:
        check_roc_range(self.fpr_range, self.min_tpr)
        if self.fpr_range is not None:
            object.__setattr__(self, "fpr_range", tuple(map(float, self.fpr_range)))
        check_positive("nu", self.nu)
        if self.max_depth is not None:
            trees.check_depth(self.max_depth)

    def extend(
        self,
        source: Source,
        rounds: int,
        earlier: Ensemble = EMPTY,
        *,
        reweight: bool = False,
        on_round: Callable[[], None] = do_nothing,
    ) -> Ensemble:
        """Return `earlier` plus up to `rounds` trees; `reweight` also refits its trees' weights.

        The result's `details` hold `"risk"` and `"band_end"`, the final upper end of the FPR range.
        """
        fixed, voters = (EMPTY, earlier.voters()) if reweight else (earlier, [])
        subset: StumpSearch = source

        def pack_votes(rows: Indices) -> _core.VoteMatrix:
            """Restrict the search to the SVM's `rows`, and return the votes on them."""
            nonlocal subset
            subset = source  # Frees the previous copy of the rows first.
            subset = select_samples(source, rows)
            return trees.pack_votes(subset, voters)

        svm = _StructuralSvm(self, source, fixed.scores(source), len(voters), pack_votes)
        with qp.limit_blas_threads():
            if len(earlier):
                svm.optimize_weights()
            for _ in range(rounds):
                weights = svm.compute_sample_weights()
                avoid = [] if self.paper_mode else [voter.tree for voter in voters]
                grown = trees.grow_tree(subset, weights, self.max_depth or 1, avoid=avoid)
                if grown is None:
                    break
                voters.append(trees.Voter.from_weights(*grown, weights))
                svm.add_tree(voters[-1].get_votes(grown[1]))
                svm.optimize_weights(_PLANES_PER_ROUND)
                on_round()
            if voters and not self.paper_mode:
                svm.optimize_weights()
        if voters and not len(fixed) and svm.risk >= _DEGENERATE_RISK:
            warnings.warn(
                f"pAUCEns found no useful weights for the FPR range {svm.min_fpr, svm.max_fpr}; "
                "the weak learners may not separate the classes there",
                stacklevel=2,
            )
        return fixed.plus_voters(voters, svm.tree_weights, band_end=svm.max_fpr, risk=svm.risk)

    def reweigh(self, source: Source, ensemble: Ensemble) -> Ensemble:
        """Return `ensemble` with each tree scaled to maximize the partial AUC on `source`.

        The trees may have any leaf values. The weights are regularized toward their current values.
        """
        unit_leaves, _ = normalize_leaves(ensemble.leaves)

        def compute_outputs(rows: Indices) -> _TreeOutputs:
            """Return the normalized output of each tree on the samples in `rows`."""
            leaf_indices = trees.compute_leaf_indices(source, ensemble.trees)
            pairs = zip(unit_leaves.astype(np.float32), leaf_indices, strict=True)
            return _TreeOutputs(np.array([values.take(indices[rows]) for values, indices in pairs]))

        scores = ensemble.scores(source)
        changes, details = self._fit_changes(source, scores, len(ensemble), compute_outputs)
        if not details:
            return ensemble
        return Ensemble(ensemble.trees, ensemble.leaves + unit_leaves * changes[:, None], details)

    def fit_coefficients(
        self,
        source: Targets,
        outputs: NDArray[np.float32],
        initial: Floats,
        base_scores: Floats | float = 0,
    ) -> tuple[Floats, dict[str, float]]:
        """Return a coefficient for each row of `outputs`, (learners, samples), and the details.

        The outputs add to `base_scores`. The coefficients are regularized toward `initial`, and are
        not negative.
        """
        deviations = outputs.std(axis=1) + np.float32(1e-9)

        def compute_outputs(rows: Indices) -> _TreeOutputs:
            return _TreeOutputs(outputs[:, rows] / deviations[:, np.newaxis])

        with qp.limit_blas_threads():
            scores = base_scores + _TreeOutputs(outputs).compute_scores(initial, 1)
            changes, details = self._fit_changes(source, scores, len(outputs), compute_outputs)
        unconstrained = initial + changes / deviations
        coefficients = np.maximum(unconstrained, 0)
        return coefficients if coefficients.any() else initial, details

    def get_oriented_range(self) -> tuple[int, tuple[float, float]]:
        """Return the sign of the scores, and the FPR range under that sign.

        `min_tpr` is a range of false-negative rates, which is the same problem as an FPR range with
        the classes swapped and the scores negated.
        """
        if self.min_tpr is not None:
            return -1, (0.0, 1 - self.min_tpr)
        return 1, self.fpr_range or DEFAULT_FPR_RANGE

    def _fit_changes(
        self,
        source: Targets,
        scores: Floats,
        output_count: int,
        compute_outputs: Callable[[Indices], _TreeOutputs],
    ) -> tuple[Floats, dict[str, float]]:
        """Return the multiple of each output to add to `scores`, and the details of the fit.

        If `scores` are no better than chance, the multiples are zero and there are no details.
        """
        class_distance = 2 * float(compute_balanced_weights(source) @ scores)
        if class_distance <= 0:
            return np.zeros(output_count), {}
        margin = class_distance / _MARGINS_BETWEEN_CLASSES
        svm = _StructuralSvm(self, source, scores / margin, output_count, compute_outputs)
        with qp.limit_blas_threads():
            svm.optimize_weights()
        return margin * svm.tree_weights, {"band_end": svm.max_fpr, "risk": svm.risk}


@dataclass
class _TreeOutputs:
    """Real-valued outputs as (trees, samples), with the matrix products of `_core.VoteMatrix`."""

    values: NDArray[np.float32]

    def compute_scores(self, weights: Floats, threads: int | None) -> Floats:
        """Return each sample's sum of outputs under the tree `weights`."""
        scores = weights.astype(np.float32) @ self.values
        return np.asarray(scores, dtype=np.float64)

    def compute_edges(self, weights: Floats, first: int, threads: int | None) -> Floats:
        """Return the edge of each tree from index `first` on, under the sample `weights`."""
        edges = self.values[first:] @ weights.astype(np.float32)
        return np.asarray(edges, dtype=np.float64)


@dataclass
class _CuttingPlane:
    """The constraint margins · w ≥ loss − ξ."""

    rows: Indices
    coefficients: Floats
    """One per sample in `rows`. They do not depend on the trees, so later rounds reuse them."""
    loss: float
    margins: Floats
    """One per tree."""
    multiplier: float = 0.0
    inactive_solve_count: int = 0


class _StructuralSvm:
    """The structural SVM for the weights of trees that add to the samples' fixed `base_scores`.

    `compute_outputs` maps sample indices to the trees' outputs, as `VoteMatrix` or `_TreeOutputs`.
    """

    def __init__(
        self,
        learner: PAUCEns,
        source: Targets,
        base_scores: Floats,
        tree_count: int,
        compute_outputs: Callable[[Indices], Any],
    ) -> None:
        self._learner, self._source, self._all_base_scores = learner, source, base_scores
        self._all_initial_weights = compute_balanced_weights(source)
        self._sign, (self.min_fpr, self._target_max_fpr) = learner.get_oriented_range()
        self._compute_outputs = compute_outputs
        self.tree_weights = np.zeros(tree_count)
        self.risk = self._slack = 1.0
        self._rows: Indices = np.zeros(0, dtype=np.intp)
        self._set_max_fpr(self._target_max_fpr if learner.paper_mode else 1.0)

    def add_tree(self, votes: Bools) -> None:
        """Add a tree with `votes` on the subsampled rows, and its margin to every plane."""
        self._outputs.push_row(votes)
        signs = 2 * votes.view(np.int8) - 1
        for plane in self._planes:
            plane.margins = np.append(plane.margins, plane.coefficients @ signs[plane.rows])

    def compute_sample_weights(self) -> Floats:
        """Return Σ λ · coefficients over the planes, or balanced weights if that is zero.

        There is one per subsampled row. A tree's edge under them is the weight that it would get.
        """
        weights = np.zeros(len(self._rows))
        for plane in self._planes:
            if plane.multiplier > 0:
                weights[plane.rows] += plane.multiplier * plane.coefficients
        return weights if weights.any() else self._initial_weights

    def optimize_weights(self, max_new_planes: int = _MAX_NEW_PLANES) -> None:
        """Update `tree_weights` and `risk`, and halve `max_fpr` while the risk is low enough."""
        self._add_planes(max_new_planes)
        while self.max_fpr > self._target_max_fpr and self.risk < _NARROWING_RISK:
            self._set_max_fpr(max(self._target_max_fpr, self.max_fpr / 2))
            self._add_planes(_MAX_NEW_PLANES)

    def _set_max_fpr(self, max_fpr: float) -> None:
        """Set the upper end of the FPR range, subsample for it, and restart from one plane."""
        self.max_fpr, prior = max_fpr, self._source.sample_weight
        positive = self._source.positive if self._sign > 0 else ~self._source.positive
        rows = self._subsample_rows(positive)
        if len(rows) != len(self._rows):
            self._rows, self._positive = rows, positive[rows]
            self._base_scores = self._all_base_scores[rows]
            self._initial_weights = self._all_initial_weights[rows]
            # The remaining negatives stand for all of them.
            self._initial_weights[~self._positive] *= np.sum(~positive) / np.sum(~self._positive)
            self._sample_weight = None if prior is None else prior[rows]
            self._outputs = self._compute_outputs(rows)
        self._planes = [self._find_most_violated_plane()]

    def _subsample_rows(self, positive: Bools) -> Indices:
        """Return the indices of all positives and of enough negatives to fill the FPR range."""
        positive_count = int(np.count_nonzero(positive))
        negative_count = len(positive) - positive_count
        limit = max(_NEGATIVES_PER_POSITIVE * positive_count, _MIN_NEGATIVE_COUNT) / self.max_fpr
        # Weighted negatives are not interchangeable, so all of them are kept.
        is_weighted = self._source.sample_weight is not None
        if limit >= negative_count or is_weighted or self._learner.paper_mode:
            return np.arange(len(positive))
        is_sampled = np.random.default_rng(0).random(len(positive)) < limit / negative_count
        return np.flatnonzero(positive | is_sampled)

    def _add_planes(self, max_new_planes: int) -> None:
        """Alternately solve and add the most violated plane, until it is within the tolerance."""
        paper_mode, nu = self._learner.paper_mode, self._learner.nu
        if not paper_mode:
            # A narrow range scales the planes by β / (β − α).
            nu *= (1 - self.min_fpr / self.max_fpr) ** 2
        for remaining_count in range(_MAX_PAPER_PLANES if paper_mode else max_new_planes, -1, -1):
            self._solve_qp(nu)
            plane = self._find_most_violated_plane()
            self.risk = float(plane.loss - plane.margins @ self.tree_weights)
            objective = self.risk + self.tree_weights @ self.tree_weights / (2 * nu)
            tolerance = _PAPER_TOLERANCE if paper_mode else 1e-6 + _RELATIVE_TOLERANCE * objective
            if self.risk <= self._slack + tolerance or not remaining_count:
                return
            self._planes.append(plane)

    def _solve_qp(self, nu: float) -> None:
        """Solve for `tree_weights` under the current planes, and drop the long inactive planes."""
        planes = self._planes
        margins = np.array([plane.margins for plane in planes])
        solution = qp.solve_svm(margins, np.array([p.loss for p in planes]), nu, self._slack)
        self.tree_weights, self._slack = solution.weights, solution.slack
        for plane, multiplier in zip(planes, solution.multipliers, strict=True):
            plane.multiplier = multiplier
            plane.inactive_solve_count = 0 if multiplier > 0 else plane.inactive_solve_count + 1
        kept = [plane for plane in planes if plane.inactive_solve_count <= _MAX_INACTIVE_SOLVES]
        self._planes = kept or planes[-1:]

    def _find_most_violated_plane(self) -> _CuttingPlane:
        """Return the constraint that the current `tree_weights` violate most."""
        threads, is_tight = self._source.threads, not self._learner.paper_mode
        tree_scores = self._outputs.compute_scores(self.tree_weights, threads)
        scores = self._sign * (self._base_scores + tree_scores)
        coefficients, loss = _core.find_most_violated_plane(
            scores, self._positive, self._sample_weight, self.min_fpr, self.max_fpr, is_tight
        )
        coefficients *= self._sign
        margins = self._outputs.compute_edges(coefficients, 0, threads)
        rows = np.flatnonzero(coefficients != 0)
        loss -= float(coefficients @ self._base_scores)
        return _CuttingPlane(rows, coefficients[rows], loss, margins)
