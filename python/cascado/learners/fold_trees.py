"""pAUCEns with strong weak learners, for tables.

Deep trees separate their own training rows, so the structural SVM cannot weigh them there. The rows
are therefore divided into folds. Each fold gets boosted and randomized trees that are fitted to the
other folds, and the SVM sees only each row's outputs from the trees that were not fitted to it. A
weak learner is a group of trees, averaged over the folds: ten boosting rounds, or all randomized
trees.
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascado import _core
from cascado._checks import check_count, check_positive
from cascado._types import Bools, Floats
from cascado.learners.pauc import PAUCEns
from cascado.learners.sources import TableSource

_FOLD_COUNT = 5
# A large table gets trees for only as many folds as withhold this many rows, and rows of the rarer
# class. With two folds, every row is still used for training.
_WITHHELD_ROW_COUNT, _WITHHELD_MINORITY_COUNT, _MIN_FOLD_COUNT = 50_000, 250, 2
_ROUNDS_PER_GROUP = 10
# The boosted trees start at 1. The randomized trees' mean lies between −1 and 1.
_INITIAL_RANDOM_COEFFICIENT = 2.0
# A few coefficients need less regularization than a hundred stumps.
_NU_FACTOR = 10
# The partial AUC is too noisy to act on with fewer positives, or negatives in the FPR range.
_MIN_VALIDATION_COUNT = 20
# The scores keep their order even if the out-of-fold scores are no better than chance.
_MIN_CALIBRATION_SLOPE = 0.05
_MAX_NEWTON_STEPS = 30


class FittedForest(NamedTuple):
    """Trees whose sum plus `offset` is the log-odds at equal class weights."""

    arrays: tuple[NDArray[Any], ...]
    """The trees, as `_core.Forest` takes them."""
    offset: float
    column_gains: Floats
    unseen_scores: Floats
    """Each sample's score from the trees that were not fitted to it; NaN if there are none."""
    details: dict[str, float]


@dataclass
class _Validation:
    """The `Targets` of the withheld samples."""

    positive: Bools
    sample_weight: Floats | None
    threads: int | None = 1


@dataclass(frozen=True)
class FoldTrees:
    """The learner of `PAUCEnsClassifier`, which describes the parameters.

    `svm` has the range of rates and ν.
    """

    svm: PAUCEns
    learning_rate: float
    max_leaf_nodes: int
    n_iter_no_change: int | None

    def __post_init__(self) -> None:
        check_positive("learning_rate", self.learning_rate, 1)
        check_count("max_leaf_nodes", self.max_leaf_nodes, 2)
        check_positive("max_leaf_nodes", self.max_leaf_nodes, _core.MAX_LEAF_COUNT)
        if self.n_iter_no_change is not None:
            check_count("n_iter_no_change", self.n_iter_no_change)

    def fit_forest(
        self, source: TableSource, max_round_count: int, is_categorical: list[bool]
    ) -> FittedForest:
        """Return the trees of up to `max_round_count` rounds, and as many randomized trees."""
        sign, (min_fpr, max_fpr) = self.svm.get_oriented_range()
        positive = source.positive if sign > 0 else ~source.positive
        weights = _normalize_class_weights(positive, source.sample_weight)
        fold_indices, fold_count = _assign_folds(positive, source.rng)
        ensemble = _core.FoldEnsemble(
            source.table,
            is_categorical,
            np.where(positive, weights, -weights).astype(np.float32),
            fold_indices,
            fold_count,
            max_fpr,
            int(source.rng.integers(2**63)),
        )
        is_withheld = fold_indices < fold_count
        positive, weights = positive[is_withheld], weights[is_withheld]
        prior = None if source.sample_weight is None else weights
        positive_count, negative_count = np.count_nonzero(positive), np.count_nonzero(~positive)

        stop_range = min_fpr, min(1, max(max_fpr, _MIN_VALIDATION_COUNT / negative_count))
        groups, round_count = self._boost(
            ensemble, max_round_count, _Validation(positive, prior), stop_range
        )
        groups.append(ensemble.add_random_trees(ceil(max_round_count / _FOLD_COUNT)))

        outputs, validation = sign * np.array(groups), _Validation(positive == (sign > 0), prior)
        coefficients = np.append(np.ones(len(groups) - 1), _INITIAL_RANDOM_COEFFICIENT)
        details = {"round_count": round_count, "band_end": max_fpr}
        if min(positive_count, negative_count / 10) >= _MIN_VALIDATION_COUNT:
            svm = replace(self.svm, nu=_NU_FACTOR * self.svm.nu)
            coefficients, svm_details = svm.fit_coefficients(validation, outputs, coefficients)
            details |= svm_details

        # BLAS's rounding would depend on its thread count.
        scores = np.einsum("g,gs->s", coefficients, outputs)
        slope, offset = _fit_calibration(scores, validation.positive, weights)
        arrays, gains = ensemble.to_trees((sign * slope * coefficients).tolist())
        unseen_scores = np.full(len(is_withheld), np.nan)
        unseen_scores[is_withheld] = slope * scores + offset
        return FittedForest(tuple(arrays), offset, gains, unseen_scores, details)

    def _boost(
        self,
        ensemble: _core.FoldEnsemble,
        max_round_count: int,
        validation: _Validation,
        fpr_range: tuple[float, float],
    ) -> tuple[list[NDArray[np.float32]], int]:
        """Add groups until the partial AUC stops rising; return their outputs and the rounds."""
        groups, scores = [], np.zeros(len(validation.positive))
        best_loss, best_round_count, round_count = np.inf, 0, 0
        while round_count < max_round_count:
            count = min(_ROUNDS_PER_GROUP, max_round_count - round_count)
            groups.append(
                ensemble.add_boosted_trees(count, self.learning_rate, self.max_leaf_nodes)
            )
            scores += groups[-1]
            round_count += count
            # At this scale the SVM's most violated ordering is that of the scores, so its loss is
            # 1 − pAUC, with ties as errors. That sorts only the negatives in the range.
            _, loss = _core.find_most_violated_plane(
                1e9 * scores, validation.positive, validation.sample_weight, *fpr_range, True
            )
            if loss < best_loss:
                best_loss, best_round_count = loss, round_count
            if round_count - best_round_count >= (self.n_iter_no_change or np.inf):
                break
        return groups, round_count


def _normalize_class_weights(positive: Bools, sample_weight: Floats | None) -> Floats:
    """Return `sample_weight` with a mean of 1 in each class."""
    if sample_weight is None:
        return np.ones(len(positive))
    means = sample_weight[positive].mean(), sample_weight[~positive].mean()
    return sample_weight / np.where(positive, *means)


def _assign_folds(positive: Bools, rng: np.random.Generator) -> tuple[NDArray[np.uint8], int]:
    """Return each sample's index among shuffled, stratified folds, and how many to train."""
    classes = [rng.permutation(np.flatnonzero(mask)) for mask in (positive, ~positive)]
    indices = np.empty(len(positive), np.uint8)
    indices[np.concatenate(classes)] = np.arange(len(positive)) % _FOLD_COUNT
    minority_count = min(map(len, classes))
    fraction = max(_WITHHELD_ROW_COUNT / len(positive), _WITHHELD_MINORITY_COUNT / minority_count)
    return indices, min(_FOLD_COUNT, max(_MIN_FOLD_COUNT, ceil(fraction * _FOLD_COUNT)))


def _fit_calibration(scores: Floats, positive: Bools, weights: Floats) -> tuple[float, float]:
    """Return the slope and the offset that map `scores` to log-odds at equal class weights.

    This is Platt scaling. Its smoothed targets keep the slope finite on separable classes.
    """
    positive_count, negative_count = np.count_nonzero(positive), np.count_nonzero(~positive)
    targets = np.where(positive, 1 - 1 / (positive_count + 2), 1 / (negative_count + 2))
    mean = scores.mean()
    centered, slope, intercept = scores - mean, 0.0, 0.0
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = (1 + np.tanh((slope * centered + intercept) / 2)) / 2
        residuals = weights * (targets - probabilities)
        curvatures = weights * probabilities * (1 - probabilities) + 1e-12
        # Around the curvature-weighted mean of the scores, the two Newton steps are independent.
        pivot = (curvatures * centered).sum() / curvatures.sum()
        distances = centered - pivot
        slope_step = (residuals * distances).sum() / ((curvatures * distances**2).sum() + 1e-6)
        slope_step = np.maximum(slope_step, _MIN_CALIBRATION_SLOPE - slope)
        intercept_step = residuals.sum() / curvatures.sum() - slope_step * pivot
        slope, intercept = slope + slope_step, intercept + intercept_step
        if abs(slope_step) + abs(intercept_step) < 1e-2:
            break
    return float(slope), float(intercept - slope * mean - np.log(positive_count / negative_count))
