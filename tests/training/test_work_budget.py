"""The work of each step is bounded by a count of pixels, whatever the size of the data."""

from dataclasses import replace

import numpy as np

import cascado
import synthetic
from cascado import _core
from cascado.families import CHANNELS, FAMILIES
from cascado.training.image_cache import ImageCache

TINY = cascado.Schedule(node_sizes=(2, 2), positives=300, negatives=300, reviews=[])
IMAGE_PIXEL_COUNT = 200 * 150


def set_mining_budget(monkeypatch, image_count):
    budget = replace(CHANNELS.budget, mining_pixels=image_count * IMAGE_PIXEL_COUNT)
    monkeypatch.setitem(FAMILIES, "channels", replace(CHANNELS, budget=budget))


def test_mining_stops_at_pixel_budget_when_negatives_are_rare(monkeypatch):
    image_counts = []

    def mine_once(view, scales_per_octave, images, *arguments, mine=_core.mine_windows):
        image_counts.append(len(images))
        windows, *counts = mine(view, scales_per_octave, images, *arguments)
        return windows[:1], *counts

    set_mining_budget(monkeypatch, 8)
    monkeypatch.setattr(_core, "mine_windows", mine_once)
    backgrounds = [
        synthetic.make_image(np.random.default_rng(i), object_count=0)[0] for i in range(30)
    ]
    crops = cascado.Dataset.from_patches(
        [np.asarray(synthetic.draw_plate(24, np.random.default_rng(i))) for i in range(9)]
    )
    cascado.train(crops, backgrounds, effort="thorough", schedule=replace(TINY, node_sizes=(2,)))
    assert sum(image_counts) == 8


def test_scans_cover_equal_image_counts_when_dataset_grows(monkeypatch):
    def count_images(cache, model, photos, *arguments, detect=ImageCache.detect_objects):
        image_counts.append(len(photos))
        return detect(cache, model, photos, *arguments)

    image_counts, max_counts = [], []
    set_mining_budget(monkeypatch, 8)
    monkeypatch.setattr(ImageCache, "detect_objects", count_images)
    data = synthetic.make_dataset(0, 400)
    for count in (260, 400):
        image_counts.clear()
        schedule = replace(TINY, node_sizes=(8, 8))
        subset = replace(data, photos=data.photos[:count])
        cascado.train(subset, effort="thorough", schedule=schedule)
        max_counts.append(max(image_counts))
    assert max_counts[0] == max_counts[1] < 52
