"""The settings of training, as users give them and as `defaults` resolves them."""

# ruff: noqa: F401
# mypy: implicit-reexport
from cascado.training.config.resolved import CascadeConfig, NodeConfig, RefinerConfig, Target
from cascado.training.config.schedule import Grouping, Jitter, Review, Schedule, Structure
from cascado.training.config.window import Window, compute_crop_context
