"""The bootstrapping trainer: images → windows → nodes → cascade → calibrated detector."""

from importlib import import_module
from typing import TYPE_CHECKING

from cascado.training.config import Grouping, Jitter, Review, Schedule
from cascado.training.config.presets import PAPER_CASCADE, PAPER_STRONG_CLASSIFIER
from cascado.training.progress import Progress

if TYPE_CHECKING:
    from cascado.training.site_calibration import calibrate
    from cascado.training.trainer import train

__all__ = [
    "PAPER_CASCADE",
    "PAPER_STRONG_CLASSIFIER",
    "Grouping",
    "Jitter",
    "Progress",
    "Review",
    "Schedule",
    "calibrate",
    "train",
]

# Imported on first use, since `cascado traincascade` needs only a few modules of this package.
_LAZY_MODULES = {"calibrate": "site_calibration", "train": "trainer"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import and return the public function `name`."""
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
