"""The threshold for `target_fpr` or `target_tpr`, transferred from the folds to the refitted model.

A target TPR is a target FPR with the classes swapped and the scores negated.
"""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cascado._types import Floats, Indices
from cascado.classifiers.samples import Samples
from cascado.metrics.roc import find_last_vertex, roc_curve

# The fraction of the distance between the class means that counts in the scale of the scores.
# Without it, the scale is zero where a model gives all training negatives the same score.
_CLASS_DISTANCE_FRACTION = 1 / 3


class Fold(NamedTuple):
    """One split of the cross-validation, and the raw scores of its model."""

    training_rows: Indices
    validation_rows: Indices
    scores: Floats
    """The raw scores of all rows, from the model fitted on `training_rows`. Those rows have their
    out-of-fold scores or NaN, if the model has such scores.
    """


def transfer_threshold(
    samples: Samples,
    scores: Floats,
    reference_scores: Floats,
    folds: Iterable[Fold],
    target_fpr: float | None,
    target_tpr: float | None,
) -> float:
    """Return the threshold on the refitted model's training `scores` that meets the target.

    `reference_scores` set that model's scale: its out-of-fold scores, or else `scores`.
    """
    sign, max_fpr = (1, target_fpr or 0) if target_tpr is None else (-1, 1 - target_tpr)
    if sign < 0:
        samples = Samples(samples.values, ~samples.positive, samples.weight)

    fold_scores, fold_rows = [], []
    for fold in folds:
        origin, scale = _fit_standardization(samples, sign * fold.scores, fold.training_rows)
        fold_scores.append((sign * fold.scores[fold.validation_rows] - origin) / scale)
        fold_rows.append(fold.validation_rows)
    positive, weight = samples.get_targets(np.concatenate(fold_rows))
    roc = roc_curve(positive, np.concatenate(fold_scores), sample_weight=weight)
    # Where several thresholds reach a TPR of 1 within max_fpr, leave a margin to both classes.
    last_index = find_last_vertex(roc, max_fpr)
    first_index = min(last_index, int(roc.tpr.argmax()))
    origin, scale = _fit_standardization(samples, sign * reference_scores, samples.filter_rows())
    threshold = origin + scale * roc.thresholds[[first_index, last_index]].mean()

    # Tied scores turn a small error of the transfer into a large error of the rates. So accept at
    # least one training positive, unless that exceeds max_fpr even on the training data.
    roc = roc_curve(samples.positive, sign * scores, sample_weight=samples.weight)
    first_index, last_index = int((roc.tpr > 0).argmax()), find_last_vertex(roc, max_fpr)
    if last_index < first_index:
        name, target = ("target_fpr", target_fpr) if sign > 0 else ("target_tpr", target_tpr)
        warnings.warn(
            f"{name}={target} is met only by predicting one class for all samples; "
            "relax it, or raise n_estimators or max_depth",
            stacklevel=4,
        )
    threshold = max(min(threshold, roc.thresholds[first_index]), roc.thresholds[last_index])
    return sign * float(threshold)


def _fit_standardization(samples: Samples, scores: Floats, rows: Indices) -> tuple[float, float]:
    """Return the origin and scale of `scores[rows]`, which make two models' scores comparable."""
    rows = rows[~np.isnan(scores[rows])]
    positive, weight = samples.get_targets(rows)
    scores, weight = scores[rows], np.ones(len(rows)) if weight is None else weight
    negative_weight = weight * ~positive
    origin = np.average(scores, weights=negative_weight)
    deviation = np.sqrt(np.average((scores - origin) ** 2, weights=negative_weight))
    class_distance = np.average(scores - origin, weights=weight * positive)
    scale = np.hypot(deviation, _CLASS_DISTANCE_FRACTION * class_distance)
    return float(origin), float(scale) or 1.0
