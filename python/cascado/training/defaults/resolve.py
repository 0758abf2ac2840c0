"""The defaults that depend on the images and on the sizes of their boxes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cascado import boxes
from cascado._checks import check_count
from cascado.datasets import Dataset, Photo
from cascado.families import CHANNELS, TrainingBudget
from cascado.training.config import Jitter, Review, Target
from cascado.training.config.resolved import CascadeConfig, RefinerConfig, TrainingConfig
from cascado.training.config.schedule import MAX_REFINED_ROLL_DEGREES
from cascado.training.config.window import DEFAULT_CONTEXT_PX, Window, compute_crop_context
from cascado.training.data import TrainingData, sample_photos
from cascado.training.defaults.few_objects import MAX_FEW_OBJECT_COUNT, shorten_searches
from cascado.training.defaults.learners import LEARNERS
from cascado.training.defaults.network import resolve_network
from cascado.training.defaults.nodes import resolve_collector_nodes, resolve_nodes
from cascado.training.defaults.request import TrainingRequest, resolve_family, scale_search_budget
from cascado.training.defaults.shapes import (
    choose_aspect_ratios,
    compute_object_sizes,
    create_shape_windows,
    has_one_shape,
    has_rigid_classes,
)
from cascado.training.image_cache import ImageCache
from cascado.training.sampling.positives import sample_positives

_NO_JITTER = Jitter(mirror=False, roll_degrees=0, scale=0, aspect=0, shift_px=0, lighting=0)
_SYMMETRY_IMAGE_COUNT, _SYMMETRY_OBJECT_COUNT = 200, 2000
_MIN_SYMMETRY_IMAGE_COUNT = 20
_MIN_ASYMMETRIC_FRACTION = 0.95
# Below this fraction of color images, a color model would learn which images are in color.
_MIN_COLOR_FRACTION = 0.9
_MIN_GRAY_IMAGE_FRACTION = 0.03
_TRUNCATED_FRACTION = 0.15
_NEIGHBOR_FRACTION = 0.2
# Beyond this ratio of a window's sides, the jitter's rotation decreases in proportion.
_MAX_FULL_ROLL_ELONGATION = 1.5
_MAX_SHAPE_TREE_COUNT = 128
# Classes of several shapes get a cascade only up to these pixels per image, summed over the views,
# and this number of classes, which its head must tell apart with fixed filters.
_MAX_CHEAP_SCAN_PIXELS, _MAX_CLASS_COUNT = 2_000_000, 16

_MIN_WINDOW_SIZE = 8
_MIN_OBJECT_SIZE = 3
_MAX_UPSCALING = 4
# The scan starts at this fraction of the smallest objects' size, if that needs no upscaling.
_MIN_SIZE_MARGIN = 0.7
# Boxes of equal area whose aspect ratios differ by this factor have an IoU of 0.5.
_MAX_ASPECT_MISMATCH = 2.25


def resolve_defaults(
    request: TrainingRequest, data: TrainingData, cache: ImageCache
) -> TrainingConfig:
    """Return the configuration of `request`, with each open setting chosen from `data`."""
    color = _resolve_color(request.color, data)
    aspects = choose_aspect_ratios(data.dataset.photos, data.split) if request.is_adaptive else ()
    window, shapes = choose_windows(data.dataset, request, color, aspects)
    jitter, reviews = request.schedule.jitter, request.schedule.reviews
    if jitter.mirror is None:
        class_ids = range(len(data.dataset.labels))
        is_asymmetric = any(_is_asymmetric(request, data, window, cache, it) for it in class_ids)
        jitter = replace(jitter, mirror=not is_asymmetric)
    if jitter.cut is None:
        jitter = replace(jitter, cut=_TRUNCATED_FRACTION if window.overhang else 0.0)
    if request.is_adaptive:
        jitter = replace(jitter, roll_degrees=_choose_roll_degrees(jitter, shapes))
    if len(shapes) > 1:
        tree_count = min(request.max_tree_count or _MAX_SHAPE_TREE_COUNT, _MAX_SHAPE_TREE_COUNT)
        request = replace(request, max_tree_count=tree_count)
    is_refiner_requested = reviews is not None
    if reviews is None:
        needs_refiner = _needs_refiner(request, data.dataset)
        reviews = [_create_small_review(request, window)] if needs_refiner else []
    request = replace(request, schedule=replace(request.schedule, jitter=jitter, reviews=reviews))
    network, labels = None, data.dataset.labels
    if request.prefer != "speed":
        network = resolve_network(request, data, _is_cascade_tried(data, shapes))
    has_short_searches = len(labels) == len(shapes) == 1 and _needs_short_searches(request, data)
    config = TrainingConfig(
        target=request.target,
        schedule=request.schedule,
        budget=request.budget,
        cascade=_resolve_cascade(request, window, shapes),
        refiners=tuple(
            _resolve_refiner(each, window, shapes, is_refiner_requested) for each in reviews
        ),
        network=network,
        labels=labels,
        learner=request.learner or LEARNERS["auto"],
        is_auto_learner=request.learner is None,
        may_require_color=window.color and not _has_gray_images(data),
        is_adaptive=request.is_adaptive,
        has_short_searches=has_short_searches,
        max_fppi=request.max_fppi,
        seed=request.seed,
    )
    return shorten_searches(config) if has_short_searches else config


def _choose_roll_degrees(jitter: Jitter, shapes: Sequence[Window]) -> float:
    """Return the rotation of `jitter`, reduced so that the ends of thin objects stay in view."""
    elongation = min(
        max(it.object_width, it.object_height) / min(it.object_width, it.object_height)
        for it in shapes
    )
    return round(jitter.roll_degrees * min(_MAX_FULL_ROLL_ELONGATION / elongation, 1), 1)


def _resolve_cascade(
    request: TrainingRequest, window: Window, shapes: tuple[Window, ...]
) -> CascadeConfig:
    """Return the settings of the cascades of `request`, whose jitter is already resolved."""
    schedule, family = request.schedule, request.family
    has_mirrored_views = bool(schedule.jitter.mirror) and family.has_exact_mirror
    miss_rate = family.miss_rates if schedule.miss_rate is None else schedule.miss_rate
    has_custom_rates = schedule.miss_rate is not None or schedule.training_miss_rate
    is_refined = window.min_size is not None and bool(schedule.reviews)
    positive_count, negative_count = _scale_sample_counts(request.budget, window)
    return CascadeConfig(
        window=window,
        shapes=shapes,
        scales_per_octave=float(schedule.scales_per_octave or family.scales_per_octave),
        rolls=tuple(roll for roll in schedule.all_rolls() if roll >= 0 or not has_mirrored_views),
        has_mirrored_views=has_mirrored_views,
        nodes=resolve_nodes(request),
        collector_nodes=resolve_collector_nodes(request),
        positive_count=schedule.positives or positive_count,
        negative_count=schedule.negatives or negative_count,
        miss_rates=tuple(np.atleast_1d(miss_rate).tolist()),
        # The refiner of whole images needs only one of the many windows on each object.
        has_adaptive_miss_rates=is_refined and not (has_custom_rates or schedule.final_band),
        neighbor_fraction=_NEIGHBOR_FRACTION if window.overhang and _is_default(request) else 0,
    )


def _resolve_refiner(
    review: Review, cascade_window: Window, shapes: Sequence[Window], is_requested: bool
) -> RefinerConfig:
    """Return the window, sample counts and search budget of the refiner that `review` sets."""
    family = resolve_family(review.features, Target())
    sizes = cascade_window.object_width, cascade_window.object_height, cascade_window.context
    width, height, context = (round(review.zoom * size) for size in sizes)
    # A refiner scales each proposal by its area, and must see the edges of every shape.
    ratios = np.array([shape.object_width / cascade_window.object_width for shape in shapes]) ** 0.5
    extra_context = round(max(width * (ratios.max() - 1), height * (1 / ratios.min() - 1)) / 2)
    max_context = (family.window_sizes[-1] - max(width, height)) // 2 - family.border - 2
    context += max(min(extra_context, max_context - context), 0)
    color = cascade_window.color and family.has_color
    window = Window(width, height, context, family, color, overhang=cascade_window.overhang)
    positive_count, negative_count = _scale_sample_counts(family.budget, window)
    return RefinerConfig(
        settings=review,
        window=window,
        positive_count=review.positives or positive_count,
        negative_count=review.negatives or negative_count,
        effort=review.effort or family.budget.search,
        is_requested=is_requested,
    )


def _scale_sample_counts(budget: TrainingBudget, window: Window) -> tuple[int, int]:
    """Return the positive and negative counts that `budget` allows for the size of `window`."""
    fraction = min(budget.max_window_area / (window.width * window.height), 1)
    return int(fraction * budget.positive_count), int(fraction * budget.negative_count)


def _resolve_color(color: bool | None, data: TrainingData) -> bool:
    """Return whether to train in color. Reject `color=True` if color alone predicts the class."""

    def compute_color_fraction(photos: Sequence[Photo]) -> float:
        return float(np.mean([data.stats[photo].is_color for photo in photos]))

    if color is None:
        image_sets = filter(None, (data.dataset.photos, data.extra_backgrounds))
        return all(compute_color_fraction(photos) >= _MIN_COLOR_FRACTION for photos in image_sets)
    if color:
        # If mostly one class is in color, the model learns that and nothing else.
        positive_fraction = compute_color_fraction(data.split.train_objects)
        negative_fraction = compute_color_fraction(data.split.mining_photos)
        if positive_fraction == 0 or abs(positive_fraction - negative_fraction) > 0.5:
            raise ValueError(
                f"color=True, but {positive_fraction:.0%} of the images with objects are in color "
                f"and {negative_fraction:.0%} of those that give negatives; train in gray"
            )
    return bool(color)


def _has_gray_images(data: TrainingData) -> bool:
    """Return whether a significant fraction of the images of `data` is gray."""
    gray_count = sum(not stats.is_color for stats in data.stats.values())
    return gray_count >= _MIN_GRAY_IMAGE_FRACTION * len(data.stats)


def _needs_refiner(request: TrainingRequest, data: Dataset) -> bool:
    """Return whether to add the default refiner to a `request` that sets no `reviews`."""
    schedule = request.schedule
    is_upright = max(map(abs, schedule.rolls)) <= MAX_REFINED_ROLL_DEGREES
    if data.cropped or not (is_upright and request.target.has_refiners):
        return False
    return _is_default(request) or not has_one_shape(data.photos)


def _is_default(request: TrainingRequest) -> bool:
    """Return whether `request` leaves the cascade's features and nodes at their defaults."""
    return request.schedule.node_sizes is None and request.family is CHANNELS


def _needs_short_searches(request: TrainingRequest, data: TrainingData) -> bool:
    """Return whether `data` has few objects, and no setting of `request` asks for more work."""
    is_default = request.is_adaptive and request.may_shorten_searches and request.learner is None
    object_count = sum(len(photo.objects_xyxy) for photo in data.split.train_objects)
    return is_default and request.prefer != "accuracy" and object_count <= MAX_FEW_OBJECT_COUNT


def _create_small_review(request: TrainingRequest, window: Window) -> Review:
    """Return the default refiner, which has no more samples than the cascade, to bound memory."""
    schedule, budget = request.schedule, CHANNELS.budget
    fraction = request.budget.positive_count / request.family.budget.positive_count
    positive_count, negative_count = _scale_sample_counts(request.budget, window)
    node_size, max_positives = round(128 * fraction), round(fraction * budget.positive_count)
    max_negatives = round(fraction * budget.negative_count / 2)
    return Review(
        move_trees=round(48 * fraction**0.5),
        node_sizes=tuple(
            factor * node_size for factor in ((2, 2, 4) if request.is_adaptive else (1, 1))
        ),
        depth=3,
        positives=min(max_positives, schedule.positives or positive_count),
        negatives=min(max_negatives, schedule.negatives or negative_count),
        effort=scale_search_budget(budget.search, fraction),
    )


def _is_cascade_tried(data: TrainingData, shapes: Sequence[Window]) -> bool:
    """Return whether a cascade has a chance against a network on `data`."""
    photos, class_count = data.dataset.photos, len(data.dataset.labels)
    if class_count == 1 or has_one_shape(photos):
        return True
    pixel_count = np.mean([data.count_scanned_pixels(photo, shapes[0]) for photo in photos])
    is_cheap = len(shapes) * pixel_count <= _MAX_CHEAP_SCAN_PIXELS
    return bool(is_cheap and class_count <= _MAX_CLASS_COUNT and has_rigid_classes(photos, shapes))


def _is_asymmetric(
    request: TrainingRequest, data: TrainingData, window: Window, cache: ImageCache, class_id: int
) -> bool:
    """Return whether nearly all objects of `class_id` differ alike from their mirror images."""
    photos = [photo for photo in data.dataset.photos if class_id in photo.class_ids]
    if not photos:
        return False
    rng = np.random.default_rng(0)
    max_pixel_count = request.budget.mining_pixels / len(data.dataset.labels)
    photos = sample_photos(photos, lambda _: 1, _SYMMETRY_IMAGE_COUNT, rng)
    photos = sample_photos(photos, lambda it: len(it.objects_xyxy), _SYMMETRY_OBJECT_COUNT, rng)
    get_cost = partial(data.count_scanned_pixels, window=replace(window, min_size=None))
    photos = sample_photos(photos, get_cost, max_pixel_count, rng, _MIN_SYMMETRY_IMAGE_COUNT)
    images = (
        (it.select_class(class_id), image) for it, image in cache.iter_images(photos, "reading")
    )
    windows = sample_positives(images, replace(window, color=False), 1, _NO_JITTER, rng).windows
    left, top, right, bottom = map(round, window.object_xyxy)
    objects = windows[:, 0, top:bottom, left:right].astype(np.int64)
    differences = (objects - objects[:, :, ::-1]).reshape(len(objects), -1)
    agreement = (differences * (differences.sum(axis=0) - differences)).sum(axis=1)
    # A weak but consistent asymmetry, such as a shadow, does not change the class.
    is_strong = differences.mean(axis=0).std() > 0.25 * objects.mean(axis=0).std()
    is_consistent = (agreement > 0).mean() >= _MIN_ASYMMETRIC_FRACTION
    return bool(len(objects) >= 10 and is_strong and is_consistent)


def choose_windows(
    data: Dataset, request: TrainingRequest, color: bool, aspects: Sequence[float] = ()
) -> tuple[Window, tuple[Window, ...]]:
    """Return a window of the requested size, or else of the boxes' median aspect ratio.

    Also return the windows to train: one for each of several `aspects`, or else that one.
    """
    family, context = request.family, request.schedule.context
    context = family.context if context is None else context
    box_sizes = compute_object_sizes(data.photos)
    aspect = np.median(box_sizes[:, 0] / box_sizes[:, 1])
    if len(aspects) > 1:
        # A refiner changes the aspect ratio of its window by a limited factor either way.
        aspect = np.sqrt(aspects[0] * aspects[-1])
    if (median_length := np.median(box_sizes.max(axis=1))) < _MIN_OBJECT_SIZE:
        raise ValueError(
            f"the boxes are typically {median_length:.2g} pixels long, which is too small to "
            "learn; are they given as fractions of the image?"
        )

    min_side = max(_MIN_WINDOW_SIZE, 3 * family.window_sizes.step)
    max_inner_side = family.window_sizes[-1] - 2 * (DEFAULT_CONTEXT_PX + family.border)
    max_side = int(max_inner_side / (1 + 2 * (context or 0)))
    if request.window_size is None:
        area = min(family.object_area, np.median(box_sizes.prod(axis=1)))
        size = np.sqrt([area * aspect, area / aspect])
        size *= max(1, min_side / size.min(), min_side / size[1] / min(aspects, default=1))
        width, height = map(int, np.rint(size).clip(max=max_side))
    else:
        _check_window_size(request.window_size, min_side, max_side)
        width, height = map(int, request.window_size)
    if not 1 / _MAX_ASPECT_MISMATCH < width / height / aspect < _MAX_ASPECT_MISMATCH:
        raise ValueError(
            f"a {width}x{height} window cannot match boxes that are typically "
            f"{aspect:.2g} times as wide as tall"
        )

    context_px = DEFAULT_CONTEXT_PX if context is None else round(context * height)
    if data.cropped:
        # Features must not read more context than the crops have, and the size of a crop says
        # nothing about the size of objects in whole images.
        crop = next(photo for photo in data.photos if len(photo.objects_xyxy))
        available_px = int(height * compute_crop_context(crop.objects_xyxy[0], crop.pixels()))
        window = Window(width, height, min(context_px, available_px), family, color)
        return window, (window,)
    window = Window(width, height, context_px, family, color, overhang=request.target.overhang)
    shapes = create_shape_windows(window, aspects, max_side) if len(aspects) > 1 else (window,)
    min_size = _choose_min_size(data, shapes)
    return replace(window, min_size=min_size), tuple(
        replace(it, min_size=min_size) for it in shapes
    )


def _choose_min_size(data: Dataset, shapes: Sequence[Window]) -> float:
    """Return the object height from which `shapes`, which have one height, scan an image."""
    xyxy, height = np.vstack([photo.objects_xyxy for photo in data.photos]), shapes[0].object_height
    heights_by_shape = []
    for shape in shapes:
        areas = boxes.compute_box_sizes(xyxy[shape.has_shape(xyxy)]).prod(axis=1)
        heights_by_shape.append(np.sqrt(areas * height / shape.object_width))
    object_heights = np.concatenate(heights_by_shape)
    # Upscaling multiplies the cost of the scan, so the smallest 4% of objects cause none.
    smallest, small = np.quantile(object_heights, [0.01, 0.04])
    min_size = min(max(small, height / _MAX_UPSCALING), max(_MIN_SIZE_MARGIN * smallest, height))
    return float(round(min_size, 1))


def _check_window_size(size: tuple[int, int], min_side: int, max_side: int) -> None:
    """Check that `size` is two integers from `min_side` to `max_side`."""
    if np.shape(size) != (2,):
        raise ValueError(f"window is {size!r}; expected (width, height)")
    for side in size:
        check_count("a side of the window", side, min_side)
        if side > max_side:
            raise ValueError(f"window is {size!r}; a side may be at most {max_side}")
