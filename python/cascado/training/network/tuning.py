"""The steps that trade a trained network's accuracy against its cost on the validation images."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial

import numpy as np

from cascado.metrics import Evaluation
from cascado.metrics.coco import compute_ap50_95
from cascado.model import Model, encode_json
from cascado.training import calibration
from cascado.training.config.resolved import NetworkConfig
from cascado.training.context import TrainingContext
from cascado.training.cost import estimate_detection_cost
from cascado.training.network.head import scale_box_offsets
from cascado.training.refiners.crops import add_crop_head
from cascado.training.state import Step, TrainingState
from cascado.training.steps import TrainingStep

type _Directions = Sequence[Sequence[float]]
"""Sequences of factors, each of which leads away from 1."""

# The input sizes that are tried, relative to that of training, whose zoom range covers them.
_SIZE_FACTORS: _Directions = (0.85, 0.72, 0.6), (1.15, 1.3)
# Where a head errs independently of its proposals, a box between the two is better than either.
_OFFSET_FACTORS: _Directions = ((0.75, 0.5),)
# A crop head recognizes small objects that the proposer barely notices, if their proposals pass.
_EXIT_SCORE_FACTORS: _Directions = ((0.4, 0.15),)
# On fewer validation objects, the best of many trials is luck, and would overstate the accuracy.
_MIN_OBJECT_COUNT = 12
# A class with fewer validation objects has a noisier AP, and counts less in a comparison.
_FULL_WEIGHT_OBJECT_COUNT = 20
# A crop head is dropped if the model, with the record of each class, would exceed this size.
_MAX_FILE_BYTES, _RECORD_BYTES_PER_CLASS = 3_950_000, 500
# From this validation AP on, a crop head has too little to gain.
_MAX_AP_FOR_CROP_HEAD = 0.985
_MIN_FEW_SHOT_AP_RATIO = 0.97


@dataclass(frozen=True)
class NetworkTuner:
    """Tries changes to a network, and keeps those that raise its utility."""

    context: TrainingContext
    config: NetworkConfig

    def build_steps(self, name: str) -> Iterator[Step]:
        """Yield the steps that choose the input size, and try each crop head."""
        is_few_shot = self.context.split.is_few_shot
        if self.context.validation_object_count >= _MIN_OBJECT_COUNT:
            yield TrainingStep(f"{name}/offsets", self._choose_offset_factor)
            if not is_few_shot:
                yield TrainingStep(f"{name}/size", self._choose_input_size)
        elif not is_few_shot:
            return
        try_head = self._try_few_shot_head if is_few_shot else self._try_crop_head
        for index in range(len(self.config.crop_heads)):
            yield TrainingStep(f"{name}/crop-head/{index}", partial(try_head, index))

    def _choose_input_size(self, state: TrainingState) -> TrainingState:
        """Return `state` with the input size that has the best accuracy for its cost."""
        return self._search_factor(state, _scale_input_size, _SIZE_FACTORS)[0]

    def _choose_offset_factor(self, state: TrainingState) -> TrainingState:
        """Return `state` with the most accurate fraction of its last head's box offsets."""
        state, factor = self._search_factor(state, _scale_last_offsets, _OFFSET_FACTORS)
        return replace(state, offset_factors=(*state.offset_factors, factor))

    def _add_crop_head(self, index: int, state: TrainingState) -> TrainingState:
        """Return `state` with crop head `index`, if it has the earlier ones and the file fits."""
        if len(state.model.heads) <= index:
            return state
        assert state.model.backbone is not None
        config = self.config.crop_heads[index]
        trial = add_crop_head(self.context, state, state.model.backbone, config)
        record_bytes = _RECORD_BYTES_PER_CLASS * len(trial.model.classes)
        return state if len(encode_json(trial.model)) + record_bytes > _MAX_FILE_BYTES else trial

    def _try_few_shot_head(self, index: int, state: TrainingState) -> TrainingState:
        """Return `state` with crop head `index` at any cost, unless that lowers the validation AP.

        A few validation images cannot show what rare classes gain, so a tie keeps the head.
        """
        trial = self._add_crop_head(index, state)
        old_ap, new_ap = (calibration.compute_mean_ap(self.context, it) for it in (state, trial))
        return trial if new_ap >= _MIN_FEW_SHOT_AP_RATIO * old_ap else state

    def _try_crop_head(self, index: int, state: TrainingState) -> TrainingState:
        """Return `state` with crop head `index` after its heads, if that raises the utility."""
        if calibration.compute_mean_ap(self.context, state) >= _MAX_AP_FOR_CROP_HEAD:
            return state
        if (trial := self._add_crop_head(index, state)) is state:
            return state
        trial = self._choose_offset_factor(trial)
        if index == 0:
            trial, _ = self._search_factor(trial, _scale_exit_scores, _EXIT_SCORE_FACTORS)
        return max(state, trial, key=self._compute_utility)

    def _search_factor(
        self,
        state: TrainingState,
        scale_model: Callable[[Model, float], Model],
        directions: _Directions,
    ) -> tuple[TrainingState, float]:
        """Return `state` with the best factor applied by `scale_model`, and that factor.

        A direction is followed while the utility rises. The next is tried only if it never does.
        """
        best, best_factor, best_utility = state, 1.0, self._compute_utility(state)
        for factors in directions:
            for factor in factors:
                model = scale_model(state.model, factor)
                trial = calibration.scan_validation_images(self.context, state, model)
                if (utility := self._compute_utility(trial)) <= best_utility:
                    break
                best, best_factor, best_utility = trial, factor, utility
            if best is not state:
                break
        return best, best_factor

    def _compute_utility(self, state: TrainingState) -> float:
        """Return the validation accuracy of `state`, less a penalty for its cost.

        The accuracy is the mean of AP50 and AP50-95, so that loose boxes also count as a loss.
        """
        accuracies, weights = [], []
        for results in calibration.get_class_results(self.context, state):
            if object_count := calibration.count_objects(results):
                images = [
                    (xyxy, raw, it.objects_xyxy, it.ignored_xyxy) for it, xyxy, raw in results
                ]
                ap50 = Evaluation.from_detections(results).average_precision
                accuracies.append((ap50 + compute_ap50_95(images)) / 2)
                weights.append(min(object_count, _FULL_WEIGHT_OBJECT_COUNT))
        penalty = self.config.cost_penalty * math.log2(estimate_detection_cost(self.context, state))
        return float(np.average(accuracies, weights=weights)) - penalty


def _scale_input_size(model: Model, factor: float) -> Model:
    proposer = model.dense_proposer
    assert proposer is not None
    assert proposer.input_size is not None
    input_size = max(round(factor * proposer.input_size), 32)
    return replace(model, dense_proposer=replace(proposer, input_size=input_size))


def _scale_last_offsets(model: Model, factor: float) -> Model:
    *earlier, last = model.heads
    return replace(model, heads=(*earlier, scale_box_offsets(last, factor)))


def _scale_exit_scores(model: Model, factor: float) -> Model:
    """Return `model` with `factor` times the scores that its proposals need to go on."""
    assert model.dense_proposer is not None
    proposer = replace(model.dense_proposer, min_score=factor * model.dense_proposer.min_score)
    heads = tuple(replace(head, min_score=factor * head.min_score) for head in model.heads)
    return replace(model, dense_proposer=proposer, heads=heads)
