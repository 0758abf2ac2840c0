"""Resolves every `None` and `"auto"` of a training request. No other module chooses a default."""

# ruff: noqa: F401
# mypy: implicit-reexport

from cascado.training.defaults.learners import LEARNERS, LearnerLike
from cascado.training.defaults.request import TrainingRequest, resolve_request
from cascado.training.defaults.resolve import resolve_defaults
