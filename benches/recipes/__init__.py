"""The training recipes of the bundled models."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
