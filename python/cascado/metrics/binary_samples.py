"""Validation of the labels, scores and weights of a two-class problem."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cascado._types import Bools, Floats


def resolve_pos_label(labels: NDArray[Any], classes: list[Any], pos_label: Any) -> Any:
    """Return `pos_label`, or by default the greater of `classes`, the two values of `labels`."""
    if pos_label is not None:
        if pos_label not in classes:
            raise ValueError(f"pos_label is {pos_label!r}, but the labels are {classes}")
        return pos_label
    lesser, greater = classes
    # Stratified folds of balanced labels are unbalanced by up to one row.
    if isinstance(greater, str | bytes) and 2 * np.sum(labels == greater) > len(labels) + 1:
        raise ValueError(
            f"pos_label is required: the default positive class, {greater!r}, is the majority; "
            f"pass pos_label={lesser!r} or pos_label={greater!r}"
        )
    return greater


def find_missing_values(values: NDArray[Any]) -> Bools:
    """Return a mask of the entries of `values` that are NaN, None or pandas' NA."""
    if values.dtype != object:
        return np.asarray(values != values)
    if pandas := sys.modules.get("pandas"):
        return np.asarray(pandas.isna(values))
    return np.asarray((values != values) | np.equal(values, np.array(None)))


def validate_samples(
    y_true: ArrayLike, y_score: ArrayLike, sample_weight: ArrayLike | None, pos_label: Any
) -> tuple[Bools, Floats, Floats]:
    """Return the positive-class mask, scores and weights of the unmasked rows of nonzero weight."""
    inputs = {"y_true": y_true, "y_score": y_score, "sample_weight": sample_weight}
    arrays = {name: np.asarray(value) for name, value in inputs.items() if value is not None}
    shapes = {name: array.shape for name, array in arrays.items()}
    is_vector = all(shape and shape[1:] in ((), (1,)) for shape in shapes.values())
    if not is_vector or len({shape[0] for shape in shapes.values()}) > 1:
        raise ValueError(f"the shapes are {shapes}; expected one value per sample")
    masked = [value for value in inputs.values() if isinstance(value, np.ma.MaskedArray)]
    masks = [np.ma.getmaskarray(array).ravel() for array in masked]
    rows = ~np.any(masks, axis=0) if masks else slice(None)
    arrays = {name: array.ravel()[rows] for name, array in arrays.items()}
    for name, array in arrays.items():
        if find_missing_values(array).any():
            raise ValueError(f"{name} contains NaN or NA; drop or mask those rows")

    labels, scores = arrays["y_true"], np.asarray(arrays["y_score"], np.float64)
    if not np.isfinite(scores).all():
        raise ValueError("y_score contains NaN or infinity")
    weights = np.asarray(arrays.get("sample_weight", np.ones(len(labels))), np.float64)
    if sample_weight is not None:
        if not (np.isfinite(weights).all() and (weights >= 0).all()):
            raise ValueError("sample_weight must be finite and not negative")
        has_weight = weights > 0
        labels, scores, weights = labels[has_weight], scores[has_weight], weights[has_weight]
    classes = np.unique(labels).tolist()
    if len(classes) != 2:
        raise ValueError(f"expected samples of two classes, but the labels are {classes[:10]}")
    return labels == resolve_pos_label(labels, classes, pos_label), scores, weights
