"""Chooses between a cascade and a network on the validation images, cheapest trial first.

1. The cascade is trained, unless several classes have varied shapes or only a few examples.
2. If it is not nearly perfect but finds nearly all objects, the backbone is tried on its crops.
3. If it is then nearly perfect, or as accurate as a briefly trained network, it is the result.
4. Otherwise the network is trained in full. It is the result if it is clearly more accurate.
5. The chosen network or crop head is refitted: trained on the validation images too.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from copy import replace
from dataclasses import dataclass
from functools import cached_property, partial

from cascado.model import Backbone, Model
from cascado.training import calibration
from cascado.training.config.resolved import NetworkConfig
from cascado.training.context import TrainingContext
from cascado.training.cost import estimate_detection_cost
from cascado.training.network.backbone import BackboneUnavailableError, load_backbone
from cascado.training.network.chain import NetworkChain
from cascado.training.network.filter_bank import build_filter_bank
from cascado.training.refiners.crops import (
    add_crop_head,
    find_object_scores,
    refit_crop_head,
    select_heads,
)
from cascado.training.state import Candidate, Step, TrainingState
from cascado.training.steps import TrainingStep

_logger = logging.getLogger("cascado")

# From `_PERFECT_AP` on, no network is tried. Below `_POOR_AP`, the brief trial is skipped.
_PERFECT_AP, _POOR_AP = 0.975, 0.8
_TRIAL_ROUND_COUNT = 6
# A head on crops cannot recover the objects that the cascade misses.
_MIN_PROPOSAL_RECALL = 0.93
_NO_BACKBONE_CHOICE = (
    "Chose a cascade: the pretrained backbone could not be downloaded. A network on it may be more "
    "accurate; connect, or pass its file as the backbone."
)


@dataclass(frozen=True)
class ChainSelector:
    """The steps that decide between the chains."""

    context: TrainingContext
    config: NetworkConfig

    def build_steps(self, cascade_steps: Iterable[Step]) -> Iterator[Step]:
        """Yield `cascade_steps` and the network's steps. Each runs only in its `state.chain`."""
        network, round_count = self._network, self.config.round_count
        if not self.config.is_cascade_tried:
            yield TrainingStep("selection/shapes", self._skip_cascade)
        yield from _restrict_steps(
            "cascade",
            *cascade_steps,
            TrainingStep("selection/crop-head", self._try_crop_head),
            TrainingStep("selection/cascade", self._evaluate_cascade),
        )
        yield from _restrict_steps(
            "trial",
            *network.build_training_steps("trial", min(_TRIAL_ROUND_COUNT, round_count)),
            TrainingStep("selection/trial", self._evaluate_network),
        )
        yield from _restrict_steps(
            "network",
            *network.build_training_steps("network", round_count),
            *network.build_tuning_steps("network"),
            TrainingStep("selection/network", self._evaluate_network),
        )

    def build_refit_steps(self) -> Iterator[Step]:
        """Yield the steps that train the chosen network or crop head on all images."""
        if not self.config.refit_round_count:
            return
        steps = [*_restrict_steps("chosen network", *self._network.build_refit_steps("refit"))]
        for index in range(len(self.config.crop_heads)):
            run = partial(self._refit_crop_head, index)
            steps.append(TrainingStep(f"refit/crop-head/{index}", run))
        # Ignoring the unlabelled objects would raise all scores above their calibration.
        yield from _filter_steps(lambda it: not self.context.compute_missing_label_rate(it), steps)

    def _skip_cascade(self, state: TrainingState) -> TrainingState:
        """Return `state` in the network's chain, unless there is no backbone."""
        return self._start_network(state, "network")

    def _try_crop_head(self, state: TrainingState) -> TrainingState:
        """Return `state` with the backbone's head on its cascade, if that is clearly better."""
        context = self.context
        if state.choice or calibration.compute_mean_ap(context, state) >= _PERFECT_AP:
            return state
        is_found = find_object_scores(context, state) > 0
        if is_found.mean() < _MIN_PROPOSAL_RECALL or self._backbone is None:
            return state
        scanned = calibration.scan_validation_images(context, state, select_heads(state.model, 0))
        trial = add_crop_head(context, scanned, self._backbone, self.config.cascade_head)
        mean_ap = calibration.compute_mean_ap(context, trial)
        return trial if mean_ap > self._compute_min_ap(state, trial) else state

    def _evaluate_cascade(self, state: TrainingState) -> TrainingState:
        """Return `state` finished with its cascade, or in the chain that may beat it."""
        if state.choice:
            return state
        mean_ap = calibration.compute_mean_ap(self.context, state)
        if mean_ap >= _PERFECT_AP:
            return _choose_cascade(
                state, f"its validation AP of {mean_ap:.3f} leaves little to gain"
            )
        is_trial_useful = mean_ap >= _POOR_AP and self.config.tolerance > 0
        state = replace(
            state, cascade_candidate=Candidate(state.model, state.validation_detections)
        )
        return self._start_network(state, "trial" if is_trial_useful else "network")

    def _start_network(self, state: TrainingState, chain: str) -> TrainingState:
        """Return `state` in `chain` with the backbone, or with the reason that there is none."""
        if self._backbone is None:
            return replace(state, choice=_NO_BACKBONE_CHOICE)
        model = self._network.create_model(self._backbone)
        return replace(state, chain=chain, model=model, validation_detections=())

    def _evaluate_network(self, state: TrainingState) -> TrainingState:
        """Return `state` with the chosen model, or in the network's chain after a good trial."""
        model, is_trial = state.model, state.chain == "trial"
        reason = "the boxes' shapes and sizes do not suit a cascade"
        if self.context.split.is_few_shot:
            reason = "the images are too few to compare it with a cascade"
        if (candidate := state.cascade_candidate) is not None:
            # The network's search may have found missing labels, which apply to both.
            cascade = replace(
                state, model=candidate.model, validation_detections=candidate.detections
            )
            mean_ap, cascade_ap = (
                calibration.compute_mean_ap(self.context, each) for each in (state, cascade)
            )
            if mean_ap <= self._compute_min_ap(cascade, state):
                return _choose_cascade(
                    cascade,
                    f"{'it is faster, ' * (self._compute_log_cost_ratio(state, cascade) > 0)}its "
                    f"validation AP is {cascade_ap:.3f}, and that of a "
                    f"{'briefly trained ' * is_trial}network is {mean_ap:.3f}",
                )
            reason = f"its validation AP is {mean_ap:.3f}, and a cascade's {cascade_ap:.3f}"
        if is_trial:
            # The full training starts from the trial's perceptrons.
            without_layers = replace(model, dense_proposer=None, heads=())
            return replace(state, chain="network", model=without_layers, validation_detections=())
        assert model.dense_proposer is not None
        assert model.dense_proposer.input_size is not None
        size = round(model.dense_proposer.input_size)
        crops = ", with a crop head" * (len(model.heads) > 1)
        choice = f"Chose a network on images of about {size}x{size} pixels{crops}: {reason}."
        return replace(state, chain="chosen network", choice=choice, cascade_candidate=None)

    def _refit_crop_head(self, index: int, state: TrainingState) -> TrainingState:
        """Return `state` with crop head `index` trained on all images, if it has that head."""
        model = state.model
        if model.dense_proposer is not None and index + 1 < len(model.heads):
            return refit_crop_head(self.context, index + 1, self.config.crop_heads[index], state)
        if model.dense_proposer is None and index == 0 and _has_crop_head(model):
            return refit_crop_head(self.context, 0, self.config.cascade_head, state)
        return state

    def _compute_min_ap(self, cascade: TrainingState, alternative: TrainingState) -> float:
        """Return the mean AP that `alternative` must exceed to replace `cascade`."""
        mean_ap = calibration.compute_mean_ap(self.context, cascade)
        if not self.config.tolerance:
            return mean_ap
        # On few objects, a lead within the standard error does not justify a slower model.
        object_count = max(self.context.validation_object_count, 1)
        margin = self.config.tolerance + math.sqrt(max(mean_ap * (1 - mean_ap), 0) / object_count)
        return mean_ap + margin * min(
            max(self._compute_log_cost_ratio(alternative, cascade) / 2, 0), 1
        )

    def _compute_log_cost_ratio(self, first: TrainingState, second: TrainingState) -> float:
        """Return the binary logarithm of the cost of `first` over that of `second`."""
        costs = [estimate_detection_cost(self.context, state) for state in (first, second)]
        return math.log2(costs[0] / costs[1])

    @cached_property
    def _network(self) -> NetworkChain:
        return NetworkChain(self.context, self.config)

    @cached_property
    def _backbone(self) -> Backbone | None:
        """The pretrained backbone, or `None` if it cannot be downloaded."""
        try:
            return self.config.backbone or load_backbone(None)
        except BackboneUnavailableError as error:
            _logger.warning("%s", error)
            return None


def _choose_cascade(state: TrainingState, reason: str) -> TrainingState:
    """Return `state` finished with its cascade, and with a sentence that gives `reason`."""
    choice = f"Chose a cascade{' with a crop head' * _has_crop_head(state.model)}: {reason}."
    return replace(state, chain="chosen cascade", choice=choice, perceptrons=(), offset_factors=())


def _has_crop_head(cascade: Model) -> bool:
    """Return whether `cascade` has a head on the pretrained backbone."""
    return bool(cascade.heads) and cascade.backbone != build_filter_bank()


def _restrict_steps(chain: str, *steps: Step) -> Iterator[Step]:
    """Return `steps`, each of which does nothing unless the state is in `chain`."""
    return _filter_steps(lambda state: state.chain == chain, steps)


def _filter_steps(
    predicate: Callable[[TrainingState], bool], steps: Iterable[Step]
) -> Iterator[Step]:
    """Return `steps`, each of which does nothing unless `predicate` holds for the state."""

    def run_if_true(step: Step, state: TrainingState) -> TrainingState:
        return step.run(state) if predicate(state) else state

    return (step._replace(run=partial(run_if_true, step)) for step in steps)
