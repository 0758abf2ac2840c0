"""Random subsets of images within a budget. A regular stride could skip one of several cameras."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from cascado.datasets import Photo

type _GetCost = Callable[[Photo], float]


def sample_photos(
    photos: Sequence[Photo], get_cost: _GetCost, max_cost: float, rng: Generator, min_count: int = 1
) -> list[Photo]:
    """Return a random subset of `photos`, in order, that costs at most `max_cost`.

    It has at least `min_count` images, whatever they cost.
    """
    costs = np.array(list(map(get_cost, photos)))
    if costs.sum() <= max_cost or len(photos) <= min_count:
        return list(photos)
    order = rng.permutation(len(photos))
    count = max(np.count_nonzero(costs[order].cumsum() <= max_cost), min_count)
    return [photos[index] for index in sorted(order[:count].tolist())]


def sample_stratified_photos(
    photos: Sequence[Photo], get_cost: _GetCost, max_cost: float, rng: Generator, min_count: int
) -> list[Photo]:
    """Return a subset like `sample_photos`, with at least half the budget for labelled images."""
    labelled = [photo for photo in photos if len(photo.objects_xyxy)]
    empty = [photo for photo in photos if not len(photo.objects_xyxy)]
    fraction = max(sum(map(get_cost, labelled)) / sum(map(get_cost, photos)), 0.5)
    labelled = sample_photos(
        labelled, get_cost, fraction * max_cost, rng, round(fraction * min_count)
    )
    remaining_cost = max_cost - sum(map(get_cost, labelled))
    return labelled + sample_photos(empty, get_cost, remaining_cost, rng, min_count - len(labelled))
