"""Loss functions, with their gradients."""

import numpy as np

from cascado.training.network.layers import Floats32


def compute_sigmoid(logits: Floats32) -> Floats32:
    """Return the logistic function of `logits`, without overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def compute_paired_iou(first: Floats32, second: Floats32) -> Floats32:
    """Return the IoU of corresponding boxes of two (..., 4) arrays."""
    first_starts, first_ends = first[..., :2], first[..., 2:]
    second_starts, second_ends = second[..., :2], second[..., 2:]
    sizes = np.minimum(first_ends, second_ends) - np.maximum(first_starts, second_starts)
    intersection = sizes.clip(min=0).prod(axis=-1)
    first_areas = (first_ends - first_starts).prod(axis=-1)
    second_areas = (second_ends - second_starts).prod(axis=-1)
    iou: Floats32 = intersection / (first_areas + second_areas - intersection)
    return iou


def compute_giou_gradient(xyxy: Floats32, expected_xyxy: Floats32) -> Floats32:
    """Return the gradient of the generalized IoU loss, 1 - GIoU, for the edges of (n, 4) `xyxy`."""
    # With the left and top edges negated, each size is the sum of two opposite edges.
    signs = np.array([-1, -1, 1, 1], np.float32)
    edges, expected = xyxy * signs, expected_xyxy * signs

    def compute_area_and_gradient(extents: Floats32) -> tuple[Floats32, Floats32]:
        """Return the (n, 1) areas, and their derivative for each edge."""
        sizes = (extents[:, :2] + extents[:, 2:]).clip(min=0)
        return sizes[:, :1] * sizes[:, 1:], np.tile(sizes[:, ::-1] * (sizes > 0), 2)

    area, d_area = compute_area_and_gradient(edges)
    overlap, d_overlap = compute_area_and_gradient(np.minimum(edges, expected))
    hull, d_hull = compute_area_and_gradient(np.maximum(edges, expected))
    d_overlap, d_hull = d_overlap * (edges < expected), d_hull * (edges >= expected)
    union, d_union = area + compute_area_and_gradient(expected)[0] - overlap, d_area - d_overlap
    d_giou = (d_overlap - overlap / union * d_union) / union + (
        d_union - union / hull * d_hull
    ) / hull
    gradient: Floats32 = -d_giou * signs
    return gradient
