"""Detects objects in many images and in videos, on local threads or on a cluster."""

from cascado.batch.result import BatchResult
from cascado.batch.runner import detect_batch

__all__ = ["BatchResult", "detect_batch"]
