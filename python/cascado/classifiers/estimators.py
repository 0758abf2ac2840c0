"""One classifier per learner. `EnsembleClassifier` describes the parameters that they share, and
the learner of the same name in `cascado.learners` describes the rest.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.utils.metaestimators import available_if

from cascado import learners
from cascado._checks import check_positive
from cascado._types import Bools, Floats, Indices
from cascado.classifiers.base import EnsembleClassifier, Fit
from cascado.classifiers.repeats import merge_repeated_rows
from cascado.classifiers.samples import Samples
from cascado.classifiers.table_model import ForestModel
from cascado.learners.fold_trees import FoldTrees
from cascado.learners.pauc import DEFAULT_FPR_RANGE
from cascado.metrics import Roc, roc_curve

Grid = dict[str, list[float]]


@dataclass(eq=False, repr=False, kw_only=True)
class PAUCEnsClassifier(EnsembleClassifier):
    """Boosting that maximizes the area under the ROC curve within a range of rates.

    By default the weak learners are groups of deep trees, boosted and randomized. Each of five
    folds has its own trees, and the groups are weighted on the rows that they were not fitted to.
    `n_estimators` is then the most boosting rounds, and the number of randomized trees.

    Parameters
    ----------
    max_depth
        `None` selects those trees. An integer selects the paper's weak learners at that depth; 1 is
        a stump. So do `paper_mode`, `column_groups` and `reweight`, at depth 1. In `cascado.train`,
        `None` is as for `learners.PAUCEns`.
    fpr_range, min_tpr
        The range: by default the false-positive rates (0, 0.1), or else the true-positive rates
        from `min_tpr` up. Without a target, the operating point has the lowest balanced error up
        to the end of that range.
    nu
        The weight of the loss relative to the regularizer.
    paper_mode
        Run the algorithm as published.
    class_weight
        A weight per label. Without a target, their ratio sets the operating point, which may then
        lie outside the range. `"balanced"` gives `predict_proba` equal class priors. It never
        changes the trees, since the partial AUC does not depend on the classes' weights.
    learning_rate, max_leaf_nodes
        The step size and the most leaves, up to 256, of the default boosted trees.
    n_iter_no_change
        Boosting of those trees stops once this many rounds have not raised the out-of-fold partial
        AUC, which is computed every ten rounds. `None` runs all rounds.
    """

    max_depth: int | None = None
    fpr_range: tuple[float, float] | None = None
    min_tpr: float | None = None
    nu: float = learners.PAUCEns.nu
    paper_mode: bool = False
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None
    learning_rate: float = 0.1
    max_leaf_nodes: int = 48
    n_iter_no_change: int | None = 20

    _learner_type = learners.PAUCEns

    @property
    def search_grid(self) -> Grid:  # type: ignore[override]
        """The parameter values that `cascado.tune` searches."""
        if self._has_fold_trees():
            return {"learning_rate": [0.05, 0.1, 0.2], "max_leaf_nodes": [8, 48, 128]}
        return {"nu": np.logspace(-4, 2, 13).tolist() if self.paper_mode else [0.3, 1, 3, 10, 30]}

    def _has_fold_trees(self) -> bool:
        options = self.max_depth, self.column_groups, self.reweight
        return all(option is None for option in options) and not self.paper_mode

    @available_if(_has_fold_trees)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probability of each of `classes_`, calibrated on the out-of-fold scores.

        Only the default trees have it. `predict` applies the operating point, not 0.5.
        """
        log_odds = self.decision_function(X) + (2 * self._positive_index - 1) * (
            self.threshold_ + self._prior_log_odds
        )
        return np.asarray(expit(np.multiply.outer(log_odds, (-1, 1))))

    def _fit_model(
        self, learner: learners.Learner, samples: Samples, rows: Indices, seed: int
    ) -> Fit:
        if not self._has_fold_trees():
            return super()._fit_model(learner, samples, rows, seed)
        svm = cast("learners.PAUCEns", learner)
        trees = FoldTrees(svm, self.learning_rate, self.max_leaf_nodes, self.n_iter_no_change)
        rng, threads = np.random.default_rng(seed), self._get_thread_count()
        distinct_rows, weight, positions = merge_repeated_rows(samples, rows)
        positive = samples.positive[distinct_rows]
        source = learners.TableSource(samples.values, positive, weight, rng, threads, distinct_rows)
        is_categorical = self._encoding.find_code_columns(samples.values.shape[1])
        forest = trees.fit_forest(source, self.n_estimators, is_categorical)
        unseen_scores = np.full(len(samples.positive), np.nan)
        unseen_scores[rows] = forest.unseen_scores[positions]
        model = ForestModel(forest.arrays, forest.offset, forest.column_gains)
        return Fit(model, forest.details, unseen_scores)

    def _compute_positive_cost(self, samples: Samples) -> float:
        return samples.compute_positive_cost() * self._compute_class_weight_ratio()

    def _compute_class_weight_ratio(self) -> float:
        """Return the positive class's entry in `class_weight`, divided by the negative one's."""
        weights, labels = self.class_weight, self.classes_.tolist()
        if weights is None or weights == "balanced":
            return 1.0
        if not (isinstance(weights, Mapping) and weights.keys() <= set(labels)):
            raise ValueError(
                f"class_weight is {weights!r}; expected 'balanced' or weights for {labels}"
            )
        for label, weight in weights.items():
            check_positive(f"class_weight[{label!r}]", weight)
        positive, negative = labels[self._positive_index], labels[1 - self._positive_index]
        return weights.get(positive, 1) / weights.get(negative, 1)

    def _select_threshold(self, scores: Floats, samples: Samples, positive_cost: float) -> float:
        """Return the Bayes threshold of the default trees' log-odds, moved into the range."""
        if not self._has_fold_trees():
            return super()._select_threshold(scores, samples, positive_cost)
        rows = np.flatnonzero(~np.isnan(scores))
        positive, weight = samples.get_targets(rows)
        roc = roc_curve(positive, scores[rows], sample_weight=weight)
        in_range = roc.thresholds[self._is_in_rate_range(roc)]
        min_threshold, max_threshold = in_range[-1], in_range[0]
        return float(np.clip(-np.log(positive_cost), min_threshold, max_threshold))

    def _complete_fit(self, fit: Fit, samples: Samples) -> None:
        """Set the class prior, and warn if training ended on a wider range than the given one."""
        if self._has_fold_trees():
            negative, positive = (weights.sum() for weights in samples.get_class_weights())
            odds = self._compute_class_weight_ratio() * positive / negative
            self._prior_log_odds = 0.0 if self.class_weight == "balanced" else float(np.log(odds))
        end = fit.details.get("band_end", 0)
        if self.fpr_range is not None and end > self.fpr_range[1]:
            change = f"fpr_range={self.fpr_range} was widened to ({self.fpr_range[0]}, {end:g})"
        elif self.min_tpr is not None and end > 1 - self.min_tpr:
            change = f"min_tpr={self.min_tpr} was widened to {1 - end:g}"
        else:
            return
        warnings.warn(
            f"{change} in training, because the classes overlap too much to optimize a narrower "
            "range; more trees, deeper trees or better features may reach it",
            stacklevel=3,
        )

    def _is_in_rate_range(self, roc: Roc) -> Bools:
        if self._compute_class_weight_ratio() != 1:
            return super()._is_in_rate_range(roc)
        if self.min_tpr is not None:
            return roc.tpr >= self.min_tpr - 1e-12
        _, max_fpr = DEFAULT_FPR_RANGE if self.fpr_range is None else self.fpr_range
        return roc.fpr <= max_fpr + 1e-12


@dataclass(eq=False, repr=False, kw_only=True)
class SAFSClassifier(EnsembleClassifier):
    """Equally weighted trees, selected to reject the most negatives at a given miss rate.

    Without a target, the operating point misses at most `miss_rate` of the training positives.
    """

    miss_rate: float = learners.SAFS.miss_rate
    learning_rate: float = learners.SAFS.learning_rate
    paper_mode: bool = False

    _learner_type = learners.SAFS
    search_grid: ClassVar[Grid] = {"learning_rate": [0.6, 0.7, 0.8, 0.9, 1]}

    def _is_in_rate_range(self, roc: Roc) -> Bools:
        return roc.tpr >= 1 - self.miss_rate - 1e-12


@dataclass(eq=False, repr=False, kw_only=True)
class _ExponentialLossClassifier(EnsembleClassifier):
    """The parameter and the default threshold of AdaBoost and its variants."""

    learning_rate: float = 1.0

    def _select_threshold(self, scores: Floats, samples: Samples, positive_cost: float) -> float:
        """Return the Bayes threshold for `positive_cost`; the raw score is half the log-odds."""
        if self.reweight is not None:
            return super()._select_threshold(scores, samples, positive_cost)
        return float(np.log(1 / positive_cost)) / 2


@dataclass(eq=False, repr=False, kw_only=True)
class AdaBoostClassifier(_ExponentialLossClassifier):
    """Discrete, real or gentle AdaBoost. The classes start with equal total weight."""

    variant: Literal["discrete", "real", "gentle"] = "discrete"

    _learner_type = learners.AdaBoost
    search_grid: ClassVar[Grid] = {"learning_rate": [0.1, 0.3, 1]}


@dataclass(eq=False, repr=False, kw_only=True)
class AsymBoostClassifier(_ExponentialLossClassifier):
    """AdaBoost in which a miss costs `asymmetry` times a false positive."""

    asymmetry: float = learners.AsymBoost.asymmetry

    _learner_type = learners.AsymBoost
    search_grid: ClassVar[Grid] = {"asymmetry": np.logspace(-1, 2, 16, base=2).tolist()}


@dataclass(eq=False, repr=False, kw_only=True)
class CostSensitiveAdaBoostClassifier(_ExponentialLossClassifier):
    """AdaBoost whose loss rises `asymmetry` times as steeply for positives as for negatives."""

    asymmetry: float = learners.CostSensitiveAdaBoost.asymmetry

    _learner_type = learners.CostSensitiveAdaBoost
    search_grid: ClassVar[Grid] = {"asymmetry": (np.arange(5, 26) / 10).tolist()}


class FFSClassifier(EnsembleClassifier):
    """Equally weighted trees, selected greedily for the lowest training error."""

    _learner_type = learners.FFS
    search_grid: ClassVar[Grid] = {"n_estimators": [3, 10, 30, 100, 300]}


class RandomSelectionClassifier(EnsembleClassifier):
    """Equally weighted trees on random columns."""

    _learner_type = learners.RandomSelection


@dataclass(eq=False, repr=False, kw_only=True)
class FisherBoostClassifier(EnsembleClassifier):
    """Totally corrective boosting on Fisher's criterion. `theta` is the weight of the distance
    between the class means, relative to the within-class variance.
    """

    theta: float = learners.FisherBoost.theta

    _learner_type = learners.FisherBoost
    search_grid: ClassVar[Grid] = {"theta": [0.005, 0.01, 0.02, 0.05, 0.1]}


@dataclass(eq=False, repr=False, kw_only=True)
class LACBoostClassifier(FisherBoostClassifier):
    """FisherBoost with the negatives' covariance scaled by `negative_spread`."""

    theta: float = learners.LACBoost.theta
    negative_spread: float = learners.LACBoost.negative_spread

    _learner_type = learners.LACBoost
