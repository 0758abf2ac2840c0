"""Partial AUC and operating points, exact under ties and with optional sample weights."""

from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from cascado._checks import check_rate, check_roc_range
from cascado._types import Floats
from cascado.metrics.binary_samples import validate_samples

type Scaling = Literal["width", "raw", "mcclish"]


class Rates(NamedTuple):
    """The true-positive and false-positive rates if scores above `threshold` are positive."""

    threshold: float
    tpr: float
    fpr: float


class Roc(NamedTuple):
    """The vertices of a ROC curve, from (0, 0) to (1, 1). Tied scores make one sloping segment."""

    thresholds: Floats
    """The midpoints between distinct scores, in descending order."""
    tpr: Floats
    fpr: Floats

    def get_rates(self, index: int | np.intp) -> Rates:
        """Return the threshold and the rates of the vertex at `index`."""
        return Rates(*(float(values[index]) for values in self))


def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
) -> Roc:
    """Return the ROC curve of the rows that are not masked. Higher scores must mean `pos_label`.

    By default that is the greater label. It is required if that is a string and the majority class.
    """
    positive, scores, weights = validate_samples(y_true, y_score, sample_weight, pos_label)
    negated, ranks = np.unique(-scores, return_inverse=True)
    tpr, fpr = (np.r_[0, np.bincount(ranks, weights * m).cumsum()] for m in (positive, ~positive))
    del ranks, scores, weights  # This function sets the peak memory of a fit on a long table.
    return Roc(_compute_thresholds(np.negative(negated, out=negated)), tpr / tpr[-1], fpr / fpr[-1])


def _compute_thresholds(scores: Floats) -> Floats:
    """Return a threshold above, between and below the distinct, descending `scores`."""
    # The outer thresholds need a margin, so that subtracting one cannot round a score across it.
    margin = 1e-6 * max(1, abs(scores[0]), abs(scores[-1]))
    thresholds: Floats = np.r_[scores[0] + margin, scores[:-1] / 2, scores[-1] - margin]
    midpoints = thresholds[1:-1]
    midpoints += scores[1:] / 2
    # Between adjacent floats, the midpoint may round up to the higher one.
    np.minimum(midpoints, np.nextafter(scores[:-1], -np.inf), out=midpoints)
    return thresholds


def find_last_vertex(roc: Roc, max_fpr: float) -> int:
    """Return the index of the last vertex of `roc` whose FPR is at most `max_fpr`."""
    return int(np.searchsorted(roc.fpr, max_fpr + 1e-12, "right")) - 1


def partial_auc(
    y_true: ArrayLike,
    y_score: ArrayLike,
    fpr_range: tuple[float, float] | None = None,
    *,
    min_tpr: float | None = None,
    scaling: Scaling = "width",
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
) -> float:
    """Return the area under the ROC curve of `y_score` within a range of false-positive rates.

    Parameters
    ----------
    fpr_range
        The FPR range [α, β]; by default (0, 0.1).
    min_tpr
        Instead of `fpr_range`: the area between the curve and FPR = 1, above this TPR.
    scaling
        `"width"` divides the area by the range's width, as the pAUCEns paper does; chance is then
        (α + β) / 2. `"raw"` is the area itself. `"mcclish"` maps chance to 0.5 and a perfect
        ranking to 1, as scikit-learn's `roc_auc_score(max_fpr=...)` does.
    """
    check_roc_range(fpr_range, min_tpr)
    if scaling not in ("width", "raw", "mcclish"):
        raise ValueError(f"scaling is {scaling!r}; expected 'width', 'raw' or 'mcclish'")
    _, tpr, fpr = roc_curve(y_true, y_score, sample_weight=sample_weight, pos_label=pos_label)
    low, high = (0, 0.1) if fpr_range is None else fpr_range
    if min_tpr is not None:
        # Swapping the classes turns a range of true-positive rates into an FPR range.
        fpr, tpr, (low, high) = 1 - tpr[::-1], 1 - fpr[::-1], (0, 1 - min_tpr)

    # Clip each segment to the range, and evaluate it at its midpoint.
    start, end = fpr[:-1].clip(low, high), fpr[1:].clip(low, high)
    in_range = end > start
    slopes = np.diff(tpr)[in_range] / np.diff(fpr)[in_range]
    offsets = (start + end) / 2 - fpr[:-1]
    heights = tpr[:-1][in_range] + slopes * offsets[in_range]
    area = float((heights * (end - start)[in_range]).sum())
    mean_height, chance = area / (high - low), (low + high) / 2
    mcclish = (1 + (mean_height - chance) / (1 - chance)) / 2
    return {"raw": area, "width": mean_height, "mcclish": mcclish}[scaling]


def partial_auc_scorer(
    fpr_range: tuple[float, float] | None = None,
    *,
    min_tpr: float | None = None,
    scaling: Scaling = "width",
    pos_label: Any = None,
) -> Any:
    """Return `partial_auc` as a scikit-learn scorer. `pos_label` defaults to the estimator's."""
    check_roc_range(fpr_range, min_tpr)
    return _PartialAucScorer(pos_label, fpr_range=fpr_range, min_tpr=min_tpr, scaling=scaling)


class _PartialAucScorer:
    """A wrapper of `make_scorer`, which by itself cannot take `pos_label` from the estimator.

    Multimetric scoring also shares one response among plain scorers, whatever their `pos_label`.
    """

    def __init__(self, pos_label: Any, **options: Any) -> None:
        self._pos_label, self._options = pos_label, options
        self._scorer = self._make_scorer(pos_label)

    def __call__(
        self, estimator: Any, X: Any, y_true: Any, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the partial AUC of the fitted `estimator` on the table `X`."""
        pos_label = _find_pos_label(estimator) if self._pos_label is None else self._pos_label
        scorer = self._make_scorer(pos_label)
        return float(scorer(estimator, X, y_true, sample_weight=sample_weight))

    def __repr__(self) -> str:
        return repr(self._scorer)

    def set_score_request(self, **requests: Any) -> Self:
        """Request metadata such as `sample_weight` from scikit-learn's metadata routing."""
        self._scorer.set_score_request(**requests)
        return self

    def get_metadata_routing(self) -> Any:
        return self._scorer.get_metadata_routing()

    def _accept_sample_weight(self) -> bool:
        """Return `True`, so that scikit-learn's searches pass `sample_weight`."""
        return True

    def _make_scorer(self, pos_label: Any) -> Any:
        """Return scikit-learn's scorer of `partial_auc` for the positive class `pos_label`."""
        from sklearn.metrics import make_scorer

        methods, options = ("decision_function", "predict_proba"), self._options
        return make_scorer(partial_auc, response_method=methods, pos_label=pos_label, **options)


def _find_pos_label(estimator: Any) -> Any:
    """Return the positive class of `estimator`, or of the classifier that it wraps."""
    if hasattr(estimator, "pos_label_"):
        return estimator.pos_label_
    if hasattr(estimator, "steps"):
        return _find_pos_label(estimator.steps[-1][1])
    for name in ("best_estimator_", "estimator"):
        if hasattr(estimator, name):
            return _find_pos_label(getattr(estimator, name))
    return getattr(estimator, "pos_label", None)


def operating_point(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    threshold: float | None = None,
    max_fpr: float | None = None,
    min_tpr: float | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
) -> Rates:
    """Return the rates at `threshold`, or at the best one that meets `max_fpr` or `min_tpr`.

    Of the thresholds that tie in the other rate, the one furthest within the limit is returned.
    """
    if [threshold, max_fpr, min_tpr].count(None) != 2:
        raise ValueError("give exactly one of threshold, max_fpr and min_tpr")
    check_rate("max_fpr", max_fpr)
    check_rate("min_tpr", min_tpr)
    if threshold is not None:
        if np.isnan(threshold):
            raise ValueError("threshold is NaN")
        positive, scores, weights = validate_samples(y_true, y_score, sample_weight, pos_label)
        tpr = np.average(scores > threshold, weights=weights * positive)
        fpr = np.average(scores > threshold, weights=weights * ~positive)
        return Rates(threshold, float(tpr), float(fpr))
    roc = roc_curve(y_true, y_score, sample_weight=sample_weight, pos_label=pos_label)
    if max_fpr is not None:
        best_tpr = roc.tpr[find_last_vertex(roc, max_fpr)]
        return roc.get_rates(np.searchsorted(roc.tpr, best_tpr))
    best_fpr = roc.fpr[np.searchsorted(roc.tpr, (min_tpr or 0) - 1e-12)]
    return roc.get_rates(np.searchsorted(roc.fpr, best_fpr, "right") - 1)
