"""Synthetic tables for the learners, and reference implementations of scoring and partial AUC."""

import numpy as np
from sklearn.metrics import roc_curve

from cascado import classifiers

CLASSIFIER_TYPES = [
    getattr(classifiers, name) for name in classifiers.__all__ if name.endswith("Classifier")
]


def make_disk_and_ring(rng, count):
    """Return the pAUCEns paper's toy data: `count` positives in a disk, and as many in a ring."""
    radius = np.r_[rng.uniform(0, 1.5, count), rng.normal(2, 0.4, count)]
    angle = rng.uniform(0, 2 * np.pi, 2 * count)
    return np.c_[radius * np.cos(angle), radius * np.sin(angle)], np.arange(2 * count) < count


def make_gaussians(rng, count, distance, columns=10):
    """Return `count` rows from each of two unit Gaussians `distance` apart, and their classes."""
    positive = np.arange(2 * count) < count
    shift = positive[:, None] * distance / np.sqrt(columns)
    return rng.normal(size=(2 * count, columns)) + shift, positive


def compute_scores(ensemble, values):
    """Return the raw score of each row of `values`, by traversing the trees in NumPy."""
    scores = np.zeros(len(values))
    for tree, leaves in zip(ensemble.trees, ensemble.leaves, strict=True):
        columns, thresholds, missing_high = map(np.array, zip(*tree, strict=True))
        nodes = np.zeros(len(values), dtype=int)
        while nodes[0] < len(tree):
            value = values[np.arange(len(values)), columns[nodes]]
            is_high = np.where(np.isnan(value), missing_high[nodes], value >= thresholds[nodes])
            nodes = 2 * nodes + 1 + is_high
        scores += leaves[nodes - len(tree)]
    return scores


def compute_pauc(positive, scores, min_fpr, max_fpr):
    """Return the mean TPR from `min_fpr` to `max_fpr`, by sampling scikit-learn's ROC curve."""
    fpr, tpr, _ = roc_curve(positive, np.round(scores, 9))
    grid = np.linspace(min_fpr, max_fpr, 20_001)
    return np.interp((grid[1:] + grid[:-1]) / 2, fpr, tpr).mean()
