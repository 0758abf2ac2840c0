"""Replacements for OpenCV's cascade detector and its training programs. See docs/opencv.md."""

from cascado.opencv.classifier import (
    CASCADE_DO_CANNY_PRUNING,
    CASCADE_DO_ROUGH_SEARCH,
    CASCADE_FIND_BIGGEST_OBJECT,
    CASCADE_SCALE_IMAGE,
    CascadeClassifier,
    CascadeClassifier_convert,
    getNumThreads,
    groupRectangles,
    setNumThreads,
)

__all__ = [
    "CASCADE_DO_CANNY_PRUNING",
    "CASCADE_DO_ROUGH_SEARCH",
    "CASCADE_FIND_BIGGEST_OBJECT",
    "CASCADE_SCALE_IMAGE",
    "CascadeClassifier",
    "CascadeClassifier_convert",
    "getNumThreads",
    "groupRectangles",
    "setNumThreads",
]
