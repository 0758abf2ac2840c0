"""Searches the training images for unlabelled objects, with the first nodes of a cascade."""

from collections.abc import Collection, Sequence
from copy import replace

import numpy as np

from cascado._types import Floats
from cascado.datasets import Photo
from cascado.families import Effort
from cascado.learners import AdaBoost, Ensemble, WindowSource
from cascado.metrics.detection import DetectionResults
from cascado.model import Suppression
from cascado.training.data import sample_photos
from cascado.training.data.missing_labels import (
    add_ignore_regions,
    classify_detections,
    find_missing_labels,
)
from cascado.training.proposers.cascade import CascadeTrainer
from cascado.training.sampling.positives import sample_positives
from cascado.training.state import TrainingState

# Unlabelled objects must be found before they make up much of the negatives. They are searched for
# once either of these limits holds, after each further node if there are many, and after this node.
_MAX_PASS_RATE, _MAX_HITS_PER_OBJECT = 0.01, 2000
SEARCHED_NODE_COUNT = 5
# The cascade ranks some background above some objects, so more boxes are excluded than expected.
_RATE_MARGIN = 2

# Only detections that score above this quantile of the true positives are compared.
_MIN_SCORE_QUANTILE = 0.25
_MIN_CANDIDATE_RATE = 0.1
_MIN_FOLD_COUNT, _MAX_DETECTION_COUNT, _WINDOW_COUNT = 3, 400, 3200
_LEARNER, _TREE_COUNT = AdaBoost("real", learning_rate=0.3, max_depth=3), 32
_EFFORT = Effort(candidates=384, draws=2048)

type _Detections = dict[Photo, list[Floats]]
"""The matched and the unlabelled boxes of each image."""


def search_missing_labels(trainer: CascadeTrainer, state: TrainingState) -> TrainingState:
    """Return `state` with the unlabelled objects that its stages find in the training images."""
    context = trainer.context
    if len(state.node_records) < SEARCHED_NODE_COUNT:
        if state.record.get("is_searched") and not context.has_many_missing_labels(state):
            return state
        mined, photos = trainer.mine_windows(state, 1), context.searched_photos
        max_hit_count = _MAX_HITS_PER_OBJECT * np.mean([len(it.objects_xyxy) for it in photos])
        if mined.pass_rate >= _MAX_PASS_RATE and mined.hits_per_image >= max_hit_count:
            return state
    model = replace(state.model, views=(trainer.encode_view(state),), grouping=Suppression())
    rows = context.cache.detect_objects(model, context.searched_photos, "mining")
    view_index = len(state.model.views)
    earlier = tuple(label for label in state.missing_labels if label.view_index < view_index)
    results = add_ignore_regions([row[:3] for row in rows], earlier)
    rate = _estimate_missing_rate(trainer, results)
    # Objects that were not excluded have since been learned as negatives, and now score low.
    likely_count = sum(label.is_likely for label in state.missing_labels[len(earlier) :])
    if rate is not None or likely_count:
        match_count = sum(classify_detections(photo, xyxy)[0].sum() for photo, xyxy, _ in results)
        rate = max(rate or 0, likely_count / max(match_count, 1))
    found = find_missing_labels(results, rate, _RATE_MARGIN)
    missing_labels = (*earlier, *(label._replace(view_index=view_index) for label in found))
    return replace(state, missing_labels=missing_labels, record={"is_searched": True})


def _estimate_missing_rate(trainer: CascadeTrainer, results: DetectionResults) -> float | None:
    """Return the number of unlabelled objects per labelled one, or `None` for few candidates.

    High scores alone do not identify them, since a partial cascade accepts similar things too. So
    trees learn to separate matched from unmatched detections on one half of the images, and score
    the other half. An unlabelled object then scores above the median match as often as a labelled
    one does, and anything that trees can tell apart does not.
    """
    rows = _select_strong_detections(results, trainer.context.searched_photos)
    match_count, unlabelled_count = _count_detections(rows.values())
    if unlabelled_count <= _MIN_CANDIDATE_RATE * match_count:
        return None
    rng, get_count = trainer.context.rng, lambda photo: sum(map(len, rows[photo]))
    photos = sample_photos(list(rows), get_count, _MAX_DETECTION_COUNT, rng)
    sample_count = max(_WINDOW_COUNT // sum(map(get_count, photos)), 1)
    # Neighboring images may show the same objects, so the halves are contiguous.
    halves = photos[: len(photos) // 2], photos[len(photos) // 2 :]
    folds = [{photo: rows[photo] for photo in half} for half in halves]
    if any(min(_count_detections(fold.values())) < _MIN_FOLD_COUNT for fold in folds):
        return None
    sources = [_create_source(trainer, fold, sample_count) for fold in folds]
    counts = np.zeros(2)
    for train, test in sources, sources[::-1]:
        scores = _LEARNER.extend(train, _TREE_COUNT, Ensemble()).scores(test)
        unmatched, matched = (
            scores[mask].reshape(-1, sample_count).mean(axis=1)
            for mask in (~test.positive, test.positive)
        )
        counts += [np.count_nonzero(it >= np.median(matched)) for it in (unmatched, matched)]
    return float(counts[0] / counts[1])


def _select_strong_detections(results: DetectionResults, photos: Sequence[Photo]) -> _Detections:
    """Return the detections of `results` that score like true positives, keyed by `photos`."""
    masks = [classify_detections(photo, xyxy) for photo, xyxy, _ in results]
    pairs = list(zip(results, masks, strict=True))
    true_scores = np.concatenate([scores[is_match] for (_, _, scores), (is_match, _) in pairs])
    min_score = np.quantile(true_scores, _MIN_SCORE_QUANTILE) if len(true_scores) else np.inf
    rows = {
        photo: [xyxy[mask & (scores >= min_score)] for mask in photo_masks]
        for photo, ((_, xyxy, scores), photo_masks) in zip(photos, pairs, strict=True)
    }
    return {photo: row for photo, row in rows.items() if any(map(len, row))}


def _count_detections(rows: Collection[list[Floats]]) -> list[int]:
    """Return the numbers of matched and of unlabelled boxes in `rows`."""
    return [sum(len(row[index]) for row in rows) for index in range(2)]


def _create_source(trainer: CascadeTrainer, rows: _Detections, count: int) -> WindowSource:
    """Return a source with `count` windows of each box of `rows`; the matched are positive."""
    context, window = trainer.context, trainer.config.window
    jitter = replace(context.config.schedule.jitter, cover=0, cut=0, lighting=0)
    parts = []
    for photo, image in context.cache.iter_images(list(rows), "mining"):
        images = [(Photo(image, np.vstack(rows[photo])), image)]
        windows = sample_positives(images, window, count, jitter, context.rng).windows
        parts.append(np.split(windows, [count * len(rows[photo][0])]))
    positives, negatives = map(np.concatenate, zip(*parts, strict=True))
    return context.sampler.create_source(window.family, positives, negatives, _EFFORT)
