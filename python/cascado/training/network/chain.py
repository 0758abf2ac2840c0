"""The steps that train a dense proposer and the head on its maps."""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from functools import cached_property, partial

from cascado.model import Backbone, Model, Suppression
from cascado.training import calibration
from cascado.training.config.resolved import NetworkConfig
from cascado.training.context import TrainingContext
from cascado.training.data.missing_labels import estimate_missing_rate, find_missing_labels
from cascado.training.network.augmentation import ImageAugmenter, ReducedImageCache
from cascado.training.network.head import scale_box_offsets
from cascado.training.network.trainer import (
    ROUND_IMAGE_COUNT,
    NetworkTrainer,
    encode_head,
    encode_proposer,
)
from cascado.training.network.tuning import NetworkTuner
from cascado.training.refiners.crops import create_classes
from cascado.training.state import Step, TrainingState
from cascado.training.steps import TrainingStep

_GROUPING = Suppression(margin_power=6, min_iou=0.55, max_share_inside=1.0)
# Decoding this many pixels takes about a third of the time of training on one sample.
_DECODED_PIXELS_PER_SAMPLE = 400_000


@dataclass(frozen=True)
class NetworkChain:
    """Trains the chain of a dense proposer, a head on its maps and perhaps heads on crops."""

    context: TrainingContext
    config: NetworkConfig

    def create_model(self, backbone: Backbone) -> Model:
        """Return the model that the first step expects, which has only `backbone`."""
        classes = create_classes(self.context)
        return Model(scales_per_octave=1, grouping=_GROUPING, classes=classes, backbone=backbone)

    def build_training_steps(self, name: str, round_count: int) -> Iterator[Step]:
        """Yield the steps that train the proposer and its head, and scan the validation images."""
        yield from self._build_round_steps(name, self.context, round_count)
        yield TrainingStep(f"{name}/scan", self._finish_training)

    def build_tuning_steps(self, name: str) -> Iterator[Step]:
        """Yield the steps that search for missing labels, and fit the cost to the accuracy."""
        yield TrainingStep(f"{name}/missing-labels", self._search_missing_labels)
        yield from NetworkTuner(self.context, self.config).build_steps(name)

    def build_refit_steps(self, name: str) -> Iterator[Step]:
        """Yield the steps that go on training the proposer and its head, now on all images."""
        context = self.context.include_validation_images()
        yield from self._build_round_steps(name, context, self.config.refit_round_count)
        yield TrainingStep(f"{name}/layers", self._update_layers)

    def _build_round_steps(self, name: str, context: TrainingContext, count: int) -> Iterator[Step]:
        for index in range(count):
            yield TrainingStep(f"{name}/{index}", partial(self._run_round, context, index, count))

    def _run_round(
        self, context: TrainingContext, index: int, round_count: int, state: TrainingState
    ) -> TrainingState:
        """Return `state` after round `index` of `round_count`, on the images of `context`."""
        backbone, cache = state.model.backbone, context.cache
        assert backbone is not None
        sample_count = round_count * ROUND_IMAGE_COUNT
        max_count = sample_count * _DECODED_PIXELS_PER_SAMPLE / context.mean_image_area
        augmenter = ImageAugmenter(
            self._images.select_photos(context.split.mining_photos, max_count, index / round_count),
            context.get_ignore_regions(state),
            self._images.get_image,
            self.config.input_size,
            self.config.canvas_size,
            self.config.mosaic_probability,
            bool(context.config.schedule.jitter.mirror),
        )
        backbone, class_count = (
            backbone.select_maps(self.config.map_count),
            len(context.config.labels),
        )
        trainer = NetworkTrainer(backbone, augmenter, class_count, round_count, cache)
        cache.progress.report_round(index, round_count)
        perceptrons = trainer.run_round(index, state.perceptrons, context.rng)
        cache.progress.report_round(index + 1, round_count)
        return replace(state, perceptrons=perceptrons)

    def _finish_training(self, state: TrainingState) -> TrainingState:
        """Return `state` with its perceptrons in its model, and that model's detections."""
        assert state.model.backbone is not None
        proposer = encode_proposer(state.perceptrons, state.model.backbone, self.config.input_size)
        heads = (encode_head(state.perceptrons),)
        model = replace(state.model, dense_proposer=proposer, heads=heads)
        return calibration.scan_validation_images(self.context, state, model)

    def _update_layers(self, state: TrainingState) -> TrainingState:
        """Return `state` with its perceptrons in its model, which keeps its tuned settings."""
        model, (_, *crop_heads) = state.model, state.model.heads
        assert model.backbone is not None
        assert model.dense_proposer is not None
        proposer = encode_proposer(state.perceptrons, model.backbone, self.config.input_size)
        proposer = replace(model.dense_proposer, layers=proposer.layers)
        head = scale_box_offsets(encode_head(state.perceptrons), state.get_offset_factor(0))
        model = replace(model, dense_proposer=proposer, heads=(head, *crop_heads))
        return replace(state, model=model, is_refitted=True)

    def _search_missing_labels(self, state: TrainingState) -> TrainingState:
        """Return `state` with the unlabelled objects that it finds in the training images."""
        context = self.context
        rows = context.cache.detect_objects(state.model, context.searched_photos, "mining")
        results = calibration.merge_classes([row[:3] for row in rows])
        # The network has learned the unlabelled objects as negatives, so its own estimate is low.
        rate = max(estimate_missing_rate(results), context.compute_missing_label_rate(state))
        return replace(state, missing_labels=tuple(find_missing_labels(results, rate or None)))

    @cached_property
    def _images(self) -> ReducedImageCache:
        return ReducedImageCache(self.context.cache.decode_photo, self.config.input_size)
