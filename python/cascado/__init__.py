"""Train cascade object detectors in a minute, and run them in milliseconds on a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from cascado._core import ModelError, __version__, simd_level

if TYPE_CHECKING:
    from cascado.batch import BatchResult, detect_batch
    from cascado.classifiers import (
        AdaBoostClassifier,
        AsymBoostClassifier,
        CostSensitiveAdaBoostClassifier,
        FFSClassifier,
        FisherBoostClassifier,
        LACBoostClassifier,
        PAUCEnsClassifier,
        RandomSelectionClassifier,
        SAFSClassifier,
        tune,
    )
    from cascado.datasets import Dataset, Photo, read_dataset
    from cascado.detector import Detections, Detector, load
    from cascado.metrics import Evaluation, evaluate
    from cascado.training import Grouping, Jitter, Progress, Review, Schedule, calibrate, train

__all__ = [
    "AdaBoostClassifier",
    "AsymBoostClassifier",
    "BatchResult",
    "CostSensitiveAdaBoostClassifier",
    "Dataset",
    "Detections",
    "Detector",
    "Evaluation",
    "FFSClassifier",
    "FisherBoostClassifier",
    "Grouping",
    "Jitter",
    "LACBoostClassifier",
    "ModelError",
    "PAUCEnsClassifier",
    "Photo",
    "Progress",
    "RandomSelectionClassifier",
    "Review",
    "SAFSClassifier",
    "Schedule",
    "__version__",
    "calibrate",
    "detect_batch",
    "evaluate",
    "load",
    "read_dataset",
    "simd_level",
    "train",
    "tune",
]

# Imported on first use and searched in this order, so that a program that only detects starts
# quickly. The classifiers come last, because they import scikit-learn.
_LAZY_MODULES = ("detector", "batch", "datasets", "metrics", "learners", "training", "classifiers")
_SUBMODULES = (*_LAZY_MODULES, "drawing", "opencv", "plots")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import and return the submodule or public object `name`."""
        if name in _SUBMODULES:
            return import_module(f"cascado.{name}")
        for module_name in _LAZY_MODULES if name in __all__ else ():
            if name in (module := import_module(f"cascado.{module_name}")).__all__:
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'cascado' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
