"""Accuracy metrics for detectors and classifiers."""

from cascado.metrics.caltech import SUBSETS, Subset
from cascado.metrics.classes import ClassEvaluation, summarize_classes
from cascado.metrics.detection import Evaluation, match_boxes
from cascado.metrics.roc import (
    Rates,
    Roc,
    operating_point,
    partial_auc,
    partial_auc_scorer,
    roc_curve,
)
from cascado.metrics.runner import detect_photos, evaluate, evaluate_subsets

__all__ = [
    "SUBSETS",
    "ClassEvaluation",
    "Evaluation",
    "Rates",
    "Roc",
    "Subset",
    "detect_photos",
    "evaluate",
    "evaluate_subsets",
    "match_boxes",
    "operating_point",
    "partial_auc",
    "partial_auc_scorer",
    "roc_curve",
    "summarize_classes",
]
