"""The base class of the classifiers: fitting, the operating point and prediction."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedKFold, check_cv
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from cascado import _core
from cascado._checks import check_count, check_rate
from cascado._types import Bools, Floats, Indices, Table
from cascado.classifiers.columns import TableEncoding, fit_encoding
from cascado.classifiers.frames import FLOAT_TYPES, fill_masked, split_table
from cascado.classifiers.samples import Samples, convert_targets, resolve_column_groups
from cascado.classifiers.table_model import ForestModel, TableModel
from cascado.classifiers.thresholds import Fold, transfer_threshold
from cascado.learners import LdaSource, Learner, Reweighted, TableSource
from cascado.metrics import Roc, roc_curve
from cascado.metrics.binary_samples import resolve_pos_label


class Fit(NamedTuple):
    """A model that was fitted to some rows of a table."""

    model: TableModel | ForestModel
    details: dict[str, float]
    """The learner's diagnostics."""
    unseen_scores: Floats | None = None
    """Each row's out-of-fold score, or NaN if no fold withholds it."""


@dataclass(eq=False, repr=False)
class EnsembleClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The parameters and attributes that every cascado classifier has.

    Parameters
    ----------
    n_estimators
        The number of weak learners, or fewer if the table has too few distinct splits.
    max_depth
        The depth of the weak learners, up to 5; 1 is a stump.
    column_groups
        Lists of column indices or names. Each split is then on a weighted linear discriminant
        of one group, instead of on one column.
    reweight
        `"fisher"` or `"lac"` refits the weights of the selected weak learners by that discriminant.
    pos_label
        The positive class, to which all rates refer. By default the greater label; required if
        that is a string and the majority class.
    target_fpr, target_tpr
        The operating point: the false-positive or the true-positive rate that `predict` should have
        on new data. It is found by cross-validation, which costs one more fit per fold.
    cv
        The number of shuffled, stratified folds for that, a scikit-learn splitter, or a list of
        splits. For folds by group, pass `list(GroupKFold().split(X, y, groups))`.
    n_jobs
        The number of threads; -1 is one per core. The result is the same for any number.
    random_state
        Seeds the folds, and every random choice of rows, columns and column groups.

    Attributes
    ----------
    classes_
        The two labels, sorted.
    pos_label_
        The label of the positive class.
    threshold_
        The operating point on the positive class's raw score; `decision_function` subtracts it.
    n_estimators_
        The number of weak learners that were fitted.
    details_
        The learner's diagnostics of the fit, such as pAUCEns's `"band_end"`.
    feature_importances_
        Each column's fraction of the change in raw score due to all splits, or for pAUCEns's
        default trees, of the decrease in loss.
    """

    n_estimators: int = 100
    _: KW_ONLY
    max_depth: int | None = 1
    column_groups: Sequence[Sequence[int | str]] | None = None
    reweight: Literal["fisher", "lac"] | None = None
    pos_label: Any = None
    target_fpr: float | None = None
    target_tpr: float | None = None
    cv: Any = 5
    n_jobs: int | None = 1
    random_state: int | np.random.RandomState | None = 0

    _learner_type: ClassVar[Any]
    search_grid: ClassVar[dict[str, list[float]]] = {}
    """The parameter values that `cascado.tune` searches."""
    # Pickles of 0.2.0 lack these two and the later parameters, and use the defaults.
    _positive_index = 1
    _encoding = TableEncoding({}, {})

    @property
    def pos_label_(self) -> Any:
        return self.classes_[self._positive_index]

    def to_learner(self) -> Learner:
        """Return the learner with this classifier's parameters, as `cascado.train` uses it."""
        parameters = self.get_params()
        if self.max_depth is None and not self._has_fold_trees():
            parameters["max_depth"] = 1
        names = {field.name for field in fields(self._learner_type)} & parameters.keys()
        learner: Learner = self._learner_type(**{name: parameters[name] for name in names})
        return learner if self.reweight is None else Reweighted(learner, self.reweight)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the table `X`, of numbers, text and categories, to the labels `y`.

        NaN, NA and masked entries are missing values.
        """
        check_count("n_estimators", self.n_estimators)
        check_rate("target_fpr", self.target_fpr)
        check_rate("target_tpr", self.target_tpr)
        if self.target_fpr is not None and self.target_tpr is not None:
            raise ValueError("give target_fpr or target_tpr, not both")
        learner = self.to_learner()
        samples = self._validate_samples(X, y, sample_weight)
        seed = check_random_state(self.random_state).randint(2**31 - 1)

        fit = self._fit_model(learner, samples, samples.filter_rows(), seed)
        if not len(fit.model):
            warnings.warn("no column of X varies, so all samples get the same score", stacklevel=2)
        self._complete_fit(fit, samples)
        self.threshold_ = self._fit_threshold(learner, fit, samples, seed)
        self.model_, self.details_, self.n_estimators_ = fit.model, fit.details, len(fit.model)
        self.feature_importances_ = self._encoding.sum_by_column(
            fit.model.compute_importances(samples.values)
        )
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return scores that are zero at the operating point, and higher for `classes_[1]`.

        That is scikit-learn's convention: if `pos_label` is `classes_[0]`, positives score lower.
        """
        values = self._convert_table(X)
        scores = self.model_.compute_scores(values, -self.threshold_, self._get_thread_count())
        return scores if self._positive_index else -scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return `classes_[1]` where `decision_function` is above zero, else `classes_[0]`."""
        indices = (self.decision_function(X) > 0).view(np.uint8)
        labels: NDArray[Any] = self.classes_.take(indices)
        return labels

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy on the rows whose label and weight are not masked."""
        return float(super().score(X, *convert_targets(y, sample_weight)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = True
        return tags

    def _complete_fit(self, fit: Fit, samples: Samples) -> None:
        """Set a subclass's own attributes, and warn if `fit` departed from the parameters."""

    def _has_fold_trees(self) -> bool:
        """Return whether the model is a `ForestModel`, which splits on sets of categories."""
        return False

    def _compute_positive_cost(self, samples: Samples) -> float:
        """Return the cost of the miss rate, relative to that of the false-positive rate."""
        return samples.compute_positive_cost()

    def _fit_threshold(self, learner: Learner, fit: Fit, samples: Samples, seed: int) -> float:
        """Return the operating point on the raw scores of `fit`, which `learner` has made.

        With a target rate it is cross-validated. Warn if per-class weights have no effect on it.
        """
        compute_scores = partial(
            fit.model.compute_scores, samples.values, 0.0, self._get_thread_count()
        )
        scores = compute_scores() if fit.unseen_scores is None else fit.unseen_scores
        cost = self._compute_positive_cost(samples)
        if self.target_fpr is None and self.target_tpr is None:
            threshold = self._select_threshold(scores, samples, cost)
            is_cost_unused = cost != 1 and threshold == self._select_threshold(scores, samples, 1)
        else:
            folds = self._fit_folds(learner, samples, seed)
            threshold = transfer_threshold(
                samples, compute_scores(), scores, folds, self.target_fpr, self.target_tpr
            )
            is_cost_unused = cost != 1
        if is_cost_unused and not any(np.ptp(weight) for weight in samples.get_class_weights()):
            warnings.warn(
                "the weights are constant within each class and did not move the threshold; "
                "use target_fpr or target_tpr to choose the operating point",
                stacklevel=3,
            )
        return threshold

    def _select_threshold(self, scores: Floats, samples: Samples, positive_cost: float) -> float:
        """Return the threshold that minimizes `positive_cost` * miss rate + FPR in training."""
        roc = roc_curve(samples.positive, scores, sample_weight=samples.weight)
        gains = np.where(self._is_in_rate_range(roc), positive_cost * roc.tpr - roc.fpr, -np.inf)
        return roc.get_rates(gains.argmax()).threshold

    def _is_in_rate_range(self, roc: Roc) -> Bools:
        """Return a mask of the vertices of `roc` that the operating point may take."""
        return np.ones(len(roc.fpr), dtype=bool)

    def _convert_table(self, X: Any) -> Table:
        """Return `X` as the matrix that the model scores."""
        state = self.__dict__
        # scikit-learn's checks would dominate one row's time.
        if (
            type(X) is np.ndarray
            and "model_" in state
            and "feature_names_in_" not in state
            and X.shape[1:] == (self.n_features_in_,)
            and X.dtype in FLOAT_TYPES
            and X.flags.aligned
            and len(X) > 0
            and not self._encoding.category_maps
        ):
            return X
        check_is_fitted(self, "model_")
        X = fill_masked(X)
        matrix, columns = split_table(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return self._encoding.encode_table(matrix, columns)

    def _validate_samples(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> Samples:
        """Return the validated training samples, and set the classes and the columns' encoding."""
        X, (y, weight) = fill_masked(X), convert_targets(y, sample_weight)
        matrix, columns = split_table(X)
        validate_data(self, X, y, skip_check_array=True)
        labels = check_array(
            column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y"
        )
        check_consistent_length(matrix, labels)
        check_classification_targets(labels)
        if weight is not None:
            if not weight.any():
                raise ValueError("sample_weight is zero for all samples")
            weight = None if np.ptp(weight) == 0 else weight / weight.max()
        used_labels = labels if weight is None else labels[weight > 0]
        classes = np.unique(used_labels)
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(classes)} classes; "
                "for several, wrap this classifier in sklearn's OneVsRestClassifier"
            )
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; two are needed")
        pos_label = resolve_pos_label(used_labels, classes.tolist(), self.pos_label)
        self.classes_, self._positive_index = classes, classes.tolist().index(pos_label)
        positive = labels == self.pos_label_
        self._encoding, values = fit_encoding(
            matrix, columns, positive, weight, self._has_fold_trees()
        )
        return Samples(values, positive, weight)

    def _fit_model(self, learner: Learner, samples: Samples, rows: Indices, seed: int) -> Fit:
        """Return the model that `learner` fits to `rows` of `samples`."""
        # With each class contiguous, a pass over one class can skip the other.
        rows = rows[np.argsort(samples.positive[rows], kind="stable")]
        positive, weight = samples.get_targets(rows)
        rng, threads = np.random.default_rng(seed), self._get_thread_count()
        source: TableSource | LdaSource
        if self.column_groups is None:
            source = TableSource(samples.values, positive, weight, rng, threads, rows)
        else:
            names = getattr(self, "feature_names_in_", ())
            groups = resolve_column_groups(self.column_groups, self.n_features_in_, names)
            source = LdaSource(samples.values[rows], groups, positive, weight, rng, threads)
        ensemble = learner.extend(source, self.n_estimators)
        return Fit(TableModel.from_ensemble(ensemble), ensemble.details)

    def _fit_folds(self, learner: Learner, samples: Samples, seed: int) -> Iterator[Fold]:
        """Yield each split of `cv`, with the scores of a model fitted to its training rows."""
        rows = samples.filter_rows()
        positive = samples.positive[rows]
        minority_count = min(positive.sum(), (~positive).sum())
        if minority_count < 2:
            raise ValueError("an operating point needs at least two samples of each class")
        if isinstance(self.cv, Integral):
            fold_count = min(self.cv, minority_count)
            splitter = StratifiedKFold(fold_count, shuffle=True, random_state=seed)
            splits = ((rows[train], rows[test]) for train, test in splitter.split(rows, positive))
        else:
            splitter = check_cv(self.cv, samples.positive, classifier=True)
            splits = splitter.split(samples.values, samples.positive)
        for split in splits:
            training_rows, validation_rows = map(samples.filter_rows, map(np.asarray, split))
            model, _, unseen_scores = self._fit_model(learner, samples, training_rows, seed)
            scores = model.compute_scores(samples.values, 0.0, self._get_thread_count())
            if unseen_scores is not None:
                scores[training_rows] = unseen_scores[training_rows]
            yield Fold(training_rows, validation_rows, scores)

    def _get_thread_count(self) -> int:
        """Return the number of threads for `n_jobs`; as in joblib, -2 is all cores but one."""
        jobs = 1 if self.n_jobs is None else self.n_jobs
        # The exact type test avoids the slower `isinstance` on the path of single-row prediction.
        if (type(jobs) is not int and not isinstance(jobs, Integral)) or jobs == 0:
            raise ValueError(f"n_jobs is {jobs!r}; expected a thread count, or -1 for all cores")
        return jobs if jobs > 0 else max(1, _core.get_cpu_count() + 1 + jobs)
