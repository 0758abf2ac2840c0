"""Estimates a model's detection time from counted operations, so that no choice needs a clock."""

import numpy as np

from cascado.model import Backbone
from cascado.training import calibration
from cascado.training.context import TrainingContext
from cascado.training.state import TrainingState

# Measured times, in multiply-adds of a network: reading an image pixel, and a cascade's scan for
# each pixel of its finest scale and per image.
_READ_PIXEL_COST, _SCAN_PIXEL_COST, _SCAN_BASE_COST = 40, 500, 50e6


def estimate_detection_cost(context: TrainingContext, state: TrainingState) -> float:
    """Return about how many multiply-adds the model of `state` takes per validation image.

    The dense layers are omitted, and the detections stand in for the crops.
    """
    model, results = state.model, calibration.get_validation_results(context, state)
    crop_count = np.mean([len(xyxy) for _, xyxy, _ in calibration.merge_classes(results)])
    cost = _READ_PIXEL_COST * context.mean_image_area
    if model.backbone is not None:
        crop_area = float(crop_count) * sum((head.crop_size or 0) ** 2 for head in model.heads)
        cost += crop_area * _count_pixel_operations(model.backbone)
        if (proposer := model.dense_proposer) and proposer.input_size:
            image_backbone = model.backbone.select_maps(proposer.map_count)
            cost += proposer.input_size**2 * _count_pixel_operations(image_backbone)
    if model.views:
        window = context.config.cascade.window
        scale = window.object_height / (window.min_size or window.object_height)
        scanned_area = len(model.views) * context.mean_image_area * scale**2
        cost += _SCAN_BASE_COST + _SCAN_PIXEL_COST * scanned_area
    return cost


def _count_pixel_operations(backbone: Backbone) -> float:
    """Return the multiply-adds of `backbone` per input pixel."""
    strides, count = [1], 0.0
    for layer in backbone.layers:
        strides.append(strides[layer.input] * layer.stride)
        count += len(layer.weights) / strides[-1] ** 2
    return count
