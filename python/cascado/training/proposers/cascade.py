"""Trains the cascade of one view, on mined negatives or on those of `Schedule.first_cascade`."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np

from cascado._types import Pixels
from cascado.datasets import Photo
from cascado.families import Effort
from cascado.learners import Ensemble, PAUCEns, WindowSource
from cascado.model import View
from cascado.training.config import CascadeConfig, Jitter, NodeConfig, Window
from cascado.training.context import TrainingContext
from cascado.training.encoding import encode_view
from cascado.training.proposers.stages import CascadeBuilder, classify_windows
from cascado.training.sampling.negatives import MIN_NEGATIVE_FRACTION, MiningResult
from cascado.training.state import TrainingState

_MIN_VALIDATION_POSITIVES = 2000
# If the earlier nodes pass more of their input on average, a node gets the higher miss rate.
# Otherwise a few hard objects would make the scan evaluate most trees on most windows.
_MAX_NODE_PASS_RATE, _SLOW_NODE_MISS_RATE = 0.3, 0.03
# A small image is scanned quickly by any cascade, so it keeps the recall of the low miss rate.
_MAX_CHEAP_PIXEL_COUNT = 400_000


@dataclass(frozen=True)
class CascadeTrainer:
    """The steps that train the `nodes` of a view with `window`, rotated by `roll_degrees`."""

    context: TrainingContext
    window: Window
    roll_degrees: float
    nodes: Sequence[NodeConfig]
    miss_rates: Sequence[float]

    @staticmethod
    def for_view(context: TrainingContext, view_index: int) -> CascadeTrainer:
        """Return the trainer of `CascadeConfig.views[view_index]`."""
        cascade, min_rate = context.config.cascade, context.config.schedule.training_miss_rate
        trainer_class = FixedNegativesTrainer if cascade.collector_nodes else CascadeTrainer
        miss_rates = tuple(max(rate, min_rate) for rate in cascade.miss_rates)
        return trainer_class(context, *cascade.views[view_index], cascade.nodes, miss_rates)

    @property
    def config(self) -> CascadeConfig:
        """The settings that all views share."""
        return self.context.config.cascade

    def sample_positives(self, state: TrainingState) -> TrainingState:
        """Return `state` with the view's training and validation positives."""
        count, jitter = self.config.positive_count, self.context.config.schedule.jitter
        positives = self._sample_windows(self.context.split.train_objects, count, jitter)
        # Occluded and truncated samples would use up the misses, and keep the first exits too low.
        # Those with neighbors stay, or the exits would reject touching objects.
        count, jitter = max(count // 5, _MIN_VALIDATION_POSITIVES), replace(jitter, cover=0, cut=0)
        validation = self._sample_windows(self.context.split.validation_objects, count, jitter)
        return replace(state, positives=positives, validation_positives=validation)

    def mine_negatives(self, state: TrainingState) -> TrainingState:
        """Return `state` with negatives that its stages accept, new ones first."""
        mined = self.mine_windows(state, self.config.negative_count)
        negatives = self._replenish_negatives(state, mined.windows)
        return self.set_negatives(state, negatives, mined.pass_rate)

    def set_negatives(self, state: TrainingState, negatives: Pixels, rate: float) -> TrainingState:
        """Return `state` with `negatives` and their pass `rate`; it stops if they are too few."""
        count, node_count = len(negatives), len(state.node_records)
        if not count and not node_count:
            window = self.window
            raise ValueError(
                f"mined 0 negatives: no {window.width}x{window.height} window lies outside the "
                "boxes and ignore regions; pass larger images as `backgrounds`"
            )
        record = {"negatives": count, "background_pass_rate_before": rate}
        state = replace(state, negatives=negatives, mining_record=record)
        if node_count and count < MIN_NEGATIVE_FRACTION * self.config.negative_count:
            return self.stop_without_negatives(state, count)
        return state

    def stop_without_negatives(self, state: TrainingState, negative_count: int) -> TrainingState:
        """Return `state`, stopped because mining found only `negative_count` windows."""
        reason = (
            f"negatives ran out after {len(state.node_records)} of {len(self.nodes)} nodes: the "
            f"cascade passes too few background windows ({negative_count}); more backgrounds would "
            "allow a stronger model"
        )
        return replace(state, stop_reason=reason)

    def fit_node(self, state: TrainingState) -> TrainingState:
        """Return `state` with the next node, fitted to its positives and negatives."""
        node = self.nodes[len(state.node_records)]
        ensemble = node.learner.extend(
            self._create_source(state.positives, state.negatives, node.effort),
            node.tree_count,
            self._get_initial_ensemble(state),
            reweight=node.structure == "multi-exit",
            on_round=self.context.cache.progress.count_round,
        )
        return self.add_node(state, ensemble)

    def add_node(self, state: TrainingState, ensemble: Ensemble) -> TrainingState:
        """Return `state` with `ensemble` as its next node; it stops if that has no new tree."""
        index, initial = len(state.node_records), self._get_initial_ensemble(state)
        if len(ensemble) == len(initial):
            if not index:
                raise ValueError("no feature separates the objects from the backgrounds")
            return replace(state, stop_reason=f"no useful feature was left after {index} nodes")
        is_extension = len(initial) > 0 and ensemble.starts_with(initial)
        stages = self._create_builder(state, self._get_miss_rates(state)).add_node(
            state.stages,
            ensemble,
            extends_last_stage=is_extension and self.context.config.target.has_running_sums,
            has_early_exits=self.nodes[index].has_early_exits,
        )
        record = {
            "stage": len(stages) - 1,
            "end": len(ensemble),
            "held_out_recall": float(stages[-1].is_accepted.mean()),
            **state.mining_record,
            **ensemble.details,
        }
        return replace(state, stages=stages, node_records=(*state.node_records, record))

    def relax_thresholds(self, state: TrainingState) -> TrainingState:
        """Return `state` with the thresholds of `miss_rate`, not those of `training_miss_rate`."""
        builder = self._create_builder(state, self.config.miss_rates)
        return replace(state, stages=builder.recompute_thresholds(state.stages))

    def refit_last_stage(self, state: TrainingState) -> TrainingState:
        """Return `state` with its last sum reweighted for `final_band`, on new windows."""
        split, cascade, schedule = self.context.split, self.config, self.context.config.schedule
        fpr_range, jitter = schedule.final_band, schedule.jitter
        positives = self._sample_windows(split.train_objects, cascade.positive_count // 4, jitter)
        negatives = self.mine_windows(state, cascade.negative_count // 2).windows
        if len(negatives) < MIN_NEGATIVE_FRACTION * cascade.negative_count:
            return state
        source, last = self._create_source(positives, negatives), state.stages[-1]
        ensemble = PAUCEns(fpr_range).reweigh(source, last.ensemble)
        builder = self._create_builder(state, cascade.miss_rates)
        stages = builder.append_stage(state.stages[:-1], ensemble, last.exit_positions)
        return replace(state, stages=stages)

    def finish_view(self, state: TrainingState) -> TrainingState:
        """Return `state` with the view added to its model."""
        is_mirrored = self.config.has_mirrored_views and self.roll_degrees % 180 != 0
        view = replace(self.encode_view(state), mirror=is_mirrored)
        record = {
            "roll_degrees": self.roll_degrees,
            "nodes": state.node_records,
            "stopped": state.stop_reason or f"all {len(self.nodes)} nodes are trained",
        }
        model = replace(state.model, views=(*state.model.views, view))
        return state.reset_part(model=model, view_records=(*state.view_records, record))

    def encode_view(self, state: TrainingState) -> View:
        """Return the view that runs the stages of `state`."""
        return self.context.config.target.adapt_view(encode_view(self.window, state.stages))

    def mine_windows(self, state: TrainingState, target_count: int) -> MiningResult:
        """Return up to `target_count` background windows that the stages of `state` accept."""
        return self.context.create_miner(state).mine_windows(self.encode_view(state), target_count)

    def _replenish_negatives(self, state: TrainingState, mined: Pixels) -> Pixels:
        """Return `mined`, filled up to the negative count with the previous node's negatives."""
        missing_count = self.config.negative_count - len(mined)
        if missing_count == 0 or not len(state.negatives):
            return mined
        source = self._create_source(None, state.negatives)
        if self.context.config.schedule.training_miss_rate <= min(self.config.miss_rates):
            indices = np.flatnonzero(classify_windows(state.stages, source))
        else:
            # The thresholds will be relaxed, so rejected negatives are still relevant.
            indices = np.argsort(-state.stages[-1].ensemble.scores(source), kind="stable")
        reused = state.negatives[indices[:missing_count]]
        return np.concatenate([mined, reused])

    def _get_miss_rates(self, state: TrainingState) -> Sequence[float]:
        """Return the miss rates of the nodes of `state` and of the next one."""
        is_expensive = self.context.mean_pixel_count > _MAX_CHEAP_PIXEL_COUNT
        if not (self.config.has_adaptive_miss_rates and is_expensive):
            return self.miss_rates
        return [
            _SLOW_NODE_MISS_RATE
            if record["background_pass_rate_before"] > _MAX_NODE_PASS_RATE**index
            else self.miss_rates[0]
            for index, record in enumerate([*state.node_records, state.mining_record])
        ]

    def _get_initial_ensemble(self, state: TrainingState) -> Ensemble:
        """Return the sum that the next node extends, which is empty if it starts a new one."""
        is_independent = self.nodes[len(state.node_records)].structure == "independent"
        return Ensemble() if is_independent or not state.stages else state.stages[-1].ensemble

    def _sample_windows(self, photos: Sequence[Photo], target_count: int, jitter: Jitter) -> Pixels:
        """Return about `target_count` positives of `photos` that the target does not reject."""
        sampler, window, roll = self.context.sampler, self.window, self.roll_degrees
        windows = sampler.sample_positives(photos, window, target_count, jitter, roll).windows
        return self.context.config.target.filter_positives(window.family, windows)

    def _create_builder(self, state: TrainingState, miss_rates: Sequence[float]) -> CascadeBuilder:
        """Return a builder that sets thresholds on the validation positives of `state`."""
        family = self.window.family
        return CascadeBuilder(family, self._create_source(state.validation_positives), miss_rates)

    def _create_source(
        self, positives: Pixels | None, negatives: Pixels | None = None, effort: Effort = Effort()
    ) -> WindowSource:
        """Return a source of stumps that holds `positives` and then `negatives`."""
        return self.context.sampler.create_source(self.window.family, positives, negatives, effort)


class NegativeCollector(CascadeTrainer):
    """Trains a cascade only to keep some of the negatives of each node."""

    def mine_negatives(self, state: TrainingState) -> TrainingState:
        """Return `state` with new negatives, of which some are added to the collected ones."""
        state, count = super().mine_negatives(state), self.config.negative_count
        part = state.negatives[: count // 3 if state.collected_negatives else count].copy()
        return replace(state, collected_negatives=(*state.collected_negatives, part))

    def merge_negatives(self, state: TrainingState) -> TrainingState:
        """Return `state` without the cascade, and with the collected negatives as one set.

        Up to two thirds come evenly from the later nodes, and the rest from the first, which are
        random windows.
        """
        count = self.config.negative_count
        random, *hard_parts = state.collected_negatives
        parts = [random[:0], *hard_parts]
        ranks = np.concatenate([np.arange(len(part)) for part in parts])
        hard = np.concatenate(parts)[np.argsort(ranks, kind="stable")[: 2 * count // 3]]
        return state.reset_part(
            positives=state.positives,
            validation_positives=state.validation_positives,
            negatives=np.concatenate([hard, random])[:count],
        )


class FixedNegativesTrainer(CascadeTrainer):
    """Trains every node on the negatives that `NegativeCollector` left."""

    def mine_negatives(self, state: TrainingState) -> TrainingState:
        """Return `state` with the same negatives, and with the pass rate of its stages."""
        return self.set_negatives(state, state.negatives, self.mine_windows(state, 1).pass_rate)
