"""Hyperparameter search by cross-validated partial AUC."""

import warnings
from numbers import Integral
from typing import Any

from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from cascado.classifiers.base import EnsembleClassifier
from cascado.classifiers.frames import fill_masked
from cascado.classifiers.samples import convert_targets
from cascado.metrics import partial_auc_scorer


def tune(
    classifier: EnsembleClassifier,
    X: ArrayLike,
    y: ArrayLike,
    fpr_range: tuple[float, float] | None = None,
    *,
    min_tpr: float | None = None,
    sample_weight: ArrayLike | None = None,
    grid: dict[str, Any] | None = None,
    cv: Any = 3,
) -> EnsembleClassifier:
    """Return a copy of `classifier` with the best parameters by partial AUC, fitted on all data.

    It searches `classifier.search_grid`: the size and learning rate of pAUCEns's default trees, and
    as in its paper, ν for its stumps and the asymmetry for its baselines. The result's
    `search_results_` are scikit-learn's `cv_results_`.

    Parameters
    ----------
    fpr_range, min_tpr
        The FPR or TPR range to score. By default that of `classifier`, or else (0, 0.1).
    grid
        Parameters to search instead, as for `GridSearchCV`.
    cv
        The number of shuffled, stratified folds, or a scikit-learn splitter.
    """
    if not isinstance(classifier, EnsembleClassifier):
        raise TypeError("tune takes a cascado classifier; for a pipeline use GridSearchCV")
    grid = classifier.search_grid if grid is None else grid
    if not grid:
        raise ValueError(f"{type(classifier).__name__} has nothing to tune; pass a grid")
    parameters = classifier.get_params()
    if fpr_range is None and min_tpr is None:
        fpr_range, min_tpr = parameters.get("fpr_range"), parameters.get("min_tpr")
        if parameters.get("miss_rate"):
            min_tpr = 1 - parameters["miss_rate"]
    if isinstance(cv, Integral):
        cv = StratifiedKFold(cv, shuffle=True, random_state=classifier.random_state)
    # The operating point does not change the ranking, so only the final fit computes it.
    search = GridSearchCV(
        clone(classifier).set_params(target_fpr=None, target_tpr=None),
        grid,
        scoring=partial_auc_scorer(fpr_range, min_tpr=min_tpr),
        cv=cv,
        refit=False,
        error_score="raise",
    )
    X, (y, weight) = fill_masked(X), convert_targets(y, sample_weight)
    # With metadata routing, the weights would reach neither the fits nor the scorer unrequested.
    with config_context(enable_metadata_routing=False), warnings.catch_warnings():
        # The final fit repeats these warnings if they apply to the selected parameters.
        warnings.filterwarnings("ignore", ".* (was widened to|did not move the|is read as)")
        search.fit(X, y, **({} if weight is None else {"sample_weight": weight}))
    best: EnsembleClassifier = clone(classifier).set_params(**search.best_params_)
    best.fit(X, y, weight).search_results_ = search.cv_results_
    return best
