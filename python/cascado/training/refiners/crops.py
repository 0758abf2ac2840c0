"""The steps that add a head on crops to a finished cascade or network."""

from collections import Counter
from collections.abc import Sequence
from copy import replace

import numpy as np

from cascado import boxes
from cascado._types import Floats
from cascado.datasets import Photo
from cascado.model import Backbone, Model, ObjectClass, RoiHead
from cascado.training import calibration
from cascado.training.config.resolved import CropHeadConfig
from cascado.training.context import TrainingContext
from cascado.training.data.subsets import sample_stratified_photos
from cascado.training.network.crop_head import train_crop_head
from cascado.training.network.discriminant import add_discriminant
from cascado.training.network.filter_bank import build_filter_bank
from cascado.training.network.head import scale_box_offsets
from cascado.training.state import TrainingState

_FILTER_POOLING = RoiHead(crop_size=48, context=1.3, grid_sizes=(6,), prior_exponent=0.5)
_MIN_IMAGE_COUNT, _MIN_CLASS_IMAGES, _MIN_ROWS_PER_IMAGE = 100, 5, 12
_MIN_PROPOSAL_IOU, _CLASS_ROW_FRACTION = 0.3, 0.25
# A cascade's raw scores span many orders of magnitude, so they get a small exponent. Each is a sum
# over a group, whose best proposal may score several times lower.
_CASCADE_PRIOR_EXPONENT, _CASCADE_SCORE_MARGIN = 0.15, 8
# The range of the score below which a network's proposals leave before the head.
_MIN_EXIT_SCORE, _MAX_EXIT_SCORE = 0.03, 0.12


def create_classes(context: TrainingContext) -> tuple[ObjectClass, ...]:
    """Return the uncalibrated classes of a model, which has none if the data has only one."""
    labels = context.config.labels
    return tuple(map(ObjectClass, labels)) if len(labels) > 1 else ()


def add_filter_head(context: TrainingContext, state: TrainingState) -> TrainingState:
    """Return `state` with a head that classifies its cascade's proposals, from fixed filters."""
    row_count = 2 * context.config.budget.positive_count
    config = CropHeadConfig(_FILTER_POOLING, row_count, image_budget=4, miss_rate=0.005)
    return add_crop_head(context, state, build_filter_bank(), config)


def add_crop_head(
    context: TrainingContext, state: TrainingState, backbone: Backbone, config: CropHeadConfig
) -> TrainingState:
    """Return `state` with one more head, which runs `backbone` on a crop around each proposal."""
    model = state.model
    head = _train_head(context, state, model, backbone, config)
    scores = find_object_scores(context, state)
    min_score = float(np.quantile(scores[scores > 0], config.miss_rate)) if scores.any() else 0.0
    if model.heads:
        min_score **= 1 / model.grouping.margin_power
        head = replace(head, min_score=float(np.clip(min_score, _MIN_EXIT_SCORE, _MAX_EXIT_SCORE)))
    else:
        min_score = min(min_score / _CASCADE_SCORE_MARGIN, 1e30)
        head = replace(head, min_score=min_score, prior_exponent=_CASCADE_PRIOR_EXPONENT)
    heads = (*model.heads, head)
    model = replace(model, classes=create_classes(context), backbone=backbone, heads=heads)
    return calibration.scan_validation_images(context, state, model)


def refit_crop_head(
    context: TrainingContext, index: int, config: CropHeadConfig, state: TrainingState
) -> TrainingState:
    """Return `state` with its head at `index` trained anew, on the validation images too."""
    model, heads = state.model, list(state.model.heads)
    assert model.backbone is not None
    context, config = context.include_validation_images(), replace(config, pooling=heads[index])
    head = _train_head(context, state, select_heads(model, index), model.backbone, config)
    heads[index] = scale_box_offsets(head, state.get_offset_factor(index))
    return replace(state, model=replace(model, heads=tuple(heads)), is_refitted=True)


def select_heads(model: Model, head_count: int) -> Model:
    """Return `model` with its first `head_count` heads. Classes and a backbone need a head."""
    if head_count:
        return replace(model, heads=model.heads[:head_count])
    return replace(model, classes=(), backbone=None, heads=())


def _train_head(
    context: TrainingContext,
    state: TrainingState,
    proposer: Model,
    backbone: Backbone,
    config: CropHeadConfig,
) -> RoiHead:
    """Return a head for the detections of `proposer` on as many images as the budget allows."""
    max_count = config.image_budget * context.config.budget.mining_pixels / context.mean_pixel_count
    max_count = min(max_count, config.row_count / _MIN_ROWS_PER_IMAGE)
    photos, rng = context.split.mining_photos, context.rng
    if context.compute_missing_label_rate(state):
        photos = list(context.searched_photos)
    photos = sample_stratified_photos(photos, lambda _: 1, max_count, rng, _MIN_IMAGE_COUNT)
    head = train_crop_head(
        proposer,
        backbone,
        config,
        _add_rare_classes(photos, context.split.train_objects),
        context.get_ignore_regions(state),
        len(context.config.labels),
        bool(context.config.schedule.jitter.mirror),
        context.cache,
        rng,
    )
    if not context.split.is_few_shot or proposer.dense_proposer is None:
        return head
    photos, row_count = context.split.train_objects, round(_CLASS_ROW_FRACTION * config.row_count)
    return add_discriminant(head, backbone, photos, row_count, context.cache, rng)


def _add_rare_classes(photos: list[Photo], candidates: Sequence[Photo]) -> list[Photo]:
    """Return `photos`, and enough of `candidates` that each class is in a few of the images."""
    chosen = dict.fromkeys(photos)
    image_counts = Counter(class_id for photo in photos for class_id in set(photo.class_ids))
    for photo in candidates:
        class_ids = set(photo.class_ids)
        if photo not in chosen and any(image_counts[it] < _MIN_CLASS_IMAGES for it in class_ids):
            chosen[photo] = None
            image_counts.update(class_ids)
    return list(chosen)


def find_object_scores(context: TrainingContext, state: TrainingState) -> Floats:
    """Return each validation object's best raw score among the detections near it, or 0."""
    return np.concatenate(
        [
            ((boxes.compute_iou(photo.objects_xyxy, xyxy) >= _MIN_PROPOSAL_IOU) * raw_scores).max(
                axis=1, initial=0
            )
            for photo, xyxy, raw_scores in calibration.get_validation_results(context, state)
        ]
    )
