"""Every learner as a scikit-learn classifier for two classes."""

from cascado.classifiers.estimators import (
    AdaBoostClassifier,
    AsymBoostClassifier,
    CostSensitiveAdaBoostClassifier,
    FFSClassifier,
    FisherBoostClassifier,
    LACBoostClassifier,
    PAUCEnsClassifier,
    RandomSelectionClassifier,
    SAFSClassifier,
)
from cascado.classifiers.tuning import tune

__all__ = [
    "AdaBoostClassifier",
    "AsymBoostClassifier",
    "CostSensitiveAdaBoostClassifier",
    "FFSClassifier",
    "FisherBoostClassifier",
    "LACBoostClassifier",
    "PAUCEnsClassifier",
    "RandomSelectionClassifier",
    "SAFSClassifier",
    "tune",
]
