"""Trains a tree refiner: regression trees that adjust each proposal, and trees that rescore it."""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass

import numpy as np

from cascado._types import Floats, Pixels
from cascado.learners import AdaBoost, Ensemble
from cascado.learners.regression import fit_regression
from cascado.model import Model, Size, TreeRefiner, TreeSum
from cascado.training.config import RefinerConfig
from cascado.training.context import TrainingContext
from cascado.training.encoding import FeatureTable, compute_quantization_scale
from cascado.training.sampling.negatives import MIN_NEGATIVE_FRACTION
from cascado.training.sampling.photometric import augment_lighting
from cascado.training.sampling.positives import OFFSET_NAMES
from cascado.training.state import Step, TrainingState
from cascado.training.steps import TrainingStep, build_bootstrap_steps

_CLASSIFIER = "classifier"
_LEARNER = AdaBoost("real", learning_rate=0.2, max_weight=0.001)
_AUGMENTED_NEGATIVE_FRACTION = 0.7
# An offset with a smaller standard deviation gets no regressor.
_MIN_OFFSET_DEVIATION = 1e-3
# The jitter of a proposal before and after box regression, relative to that of the cascade.
_PROPOSAL_JITTER, _RESIDUAL_JITTER = 1.5, 0.6


@dataclass(frozen=True)
class RefinerTrainer:
    """The steps that train one tree refiner."""

    context: TrainingContext
    config: RefinerConfig

    def build_steps(self, name: str) -> Iterator[Step]:
        """Yield the steps, with names that start with `name`."""
        settings = self.config.settings
        if settings.move_trees:
            round_count = len(OFFSET_NAMES) * settings.move_trees
            yield TrainingStep(f"{name}/box-regression", self.fit_box_regressors, round_count)
        yield TrainingStep(f"{name}/sample", self.sample_positives)
        for index, tree_count in enumerate(settings.node_sizes):
            yield from build_bootstrap_steps(name, self, index, tree_count)
        yield TrainingStep(f"{name}/finish", self.finish_refiner)

    def fit_box_regressors(self, state: TrainingState) -> TrainingState:
        """Return `state` with a regressor for each offset, and its RMS error before and after."""
        context, config, settings = self.context, self.config, self.config.settings
        schedule, sampler, family = context.config.schedule, context.sampler, config.window.family
        jitter, max_roll = schedule.jitter, max(map(abs, schedule.all_rolls()))
        jitter = replace(
            jitter,
            roll_degrees=min(_PROPOSAL_JITTER * jitter.roll_degrees + max_roll, 180),
            scale=min(_PROPOSAL_JITTER * jitter.scale, 0.5),
            shift_px=min(_PROPOSAL_JITTER * jitter.shift_px * settings.zoom, 8),
        )
        split, count = context.split, config.positive_count
        train = sampler.sample_positives(split.train_objects, config.window, count // 2, jitter)
        validation = sampler.sample_positives(
            split.validation_objects, config.window, count // 16, jitter
        )
        source = sampler.create_source(family, train.windows, effort=config.regression_effort)
        validation_source = sampler.create_source(family, validation.windows)
        regressors, errors = {}, {}
        depth, on_round = settings.depth, context.cache.progress.count_round
        columns = zip(OFFSET_NAMES, train.offsets.T, validation.offsets.T, strict=True)
        for name, targets, expected in columns:
            round_count = settings.move_trees if targets.std() > _MIN_OFFSET_DEVIATION else 0
            regressors[name] = fit_regression(source, targets, round_count, depth, on_round)
            residuals = expected, expected - regressors[name].scores(validation_source)
            errors[name] = [round(float(np.sqrt(np.mean(each**2))), 4) for each in residuals]
        return replace(state, ensembles=regressors, record={"move_errors": errors})

    def sample_positives(self, state: TrainingState) -> TrainingState:
        """Return `state` with positives that are as well centered as refined proposals are."""
        config, schedule = self.config, self.context.config.schedule
        jitter, rolls = schedule.jitter, schedule.all_rolls()
        if config.settings.move_trees:
            rolls = [0.0]
            jitter = replace(
                jitter,
                roll_degrees=_RESIDUAL_JITTER * jitter.roll_degrees,
                scale=_RESIDUAL_JITTER * jitter.scale,
                shift_px=_RESIDUAL_JITTER * jitter.shift_px,
            )
        jitter = replace(jitter, shift_px=min(jitter.shift_px * config.settings.zoom, 8))
        photos, count = self.context.split.train_objects, config.positive_count // len(rolls)
        sample = self.context.sampler.sample_positives
        parts = [sample(photos, config.window, count, jitter, roll).windows for roll in rolls]
        return replace(state, positives=np.concatenate(parts), negatives=parts[0][:0].copy())

    def mine_negatives(self, state: TrainingState) -> TrainingState:
        """Return `state` with the hardest of its negatives and of newly mined false proposals."""
        context, count = self.context, self.config.negative_count
        logits = self._compute_logits(state, state.negatives)
        # A new proposal is useful only if it scores above the easiest negatives so far.
        min_logit = float(np.quantile(logits, 0.25)) if len(logits) == count else -np.inf
        miner, model = context.create_miner(state), self._build_model(state)
        mined = miner.mine_proposals(model, self.config.window, min_logit, count).windows
        # Otherwise hard light, blur and noise would be features of the object.
        fraction = _AUGMENTED_NEGATIVE_FRACTION * context.config.schedule.jitter.lighting
        augment_lighting(mined, self.config.window, fraction, context.rng)
        order = np.argsort(-np.append(logits, self._compute_logits(state, mined)), kind="stable")
        negatives = np.concatenate([state.negatives, mined])[order[:count]]
        if len(negatives) < MIN_NEGATIVE_FRACTION * count:
            reason = (
                f"a refiner's negatives ran out after {len(state.node_records)} of "
                f"{len(self.config.settings.node_sizes)} nodes: there are only {len(negatives)} "
                "false proposals; more backgrounds or a shorter cascade would give it more"
            )
            return replace(state, stop_reason=reason)
        record = {"negatives": len(negatives), "mined": len(mined)}
        return replace(state, negatives=negatives, mining_record=record)

    def fit_node(self, state: TrainingState) -> TrainingState:
        """Return `state` with the classifier extended by the trees of the next node."""
        config, family = self.config, self.config.window.family
        sampler, learner = self.context.sampler, replace(_LEARNER, max_depth=config.settings.depth)
        classifier = learner.extend(
            sampler.create_source(family, state.positives, state.negatives, config.effort),
            config.settings.node_sizes[len(state.node_records)],
            state.ensembles.get(_CLASSIFIER, Ensemble()),
            on_round=self.context.cache.progress.count_round,
        )
        return replace(
            state,
            ensembles=state.ensembles | {_CLASSIFIER: classifier},
            node_records=(*state.node_records, {"end": len(classifier), **state.mining_record}),
        )

    def finish_refiner(self, state: TrainingState) -> TrainingState:
        """Return `state` with the refiner added to its model."""
        record = {
            "move_errors": state.record.get("move_errors", {}),
            "nodes": state.node_records,
            "stopped": state.stop_reason,
        }
        records = (*state.refiner_records, record)
        return state.reset_part(model=self._build_model(state), refiner_records=records)

    def _compute_logits(self, state: TrainingState, windows: Pixels) -> Floats:
        """Return the output of the classifier of `state` for each of `windows`."""
        source = self.context.sampler.create_source(self.config.window.family, negatives=windows)
        return state.ensembles.get(_CLASSIFIER, Ensemble()).scores(source)

    def _build_model(self, state: TrainingState) -> Model:
        """Return the model of `state` with the refiner as far as it is trained."""
        window, jitter = self.config.window, self.context.config.schedule.jitter
        table = FeatureTable(window.family)

        def encode_sum(name: str) -> TreeSum:
            ensemble = state.ensembles.get(name, Ensemble())
            scale = compute_quantization_scale(ensemble, window.family)
            return TreeSum(1 / scale, table.encode_trees(ensemble, scale))

        regressors = {name: encode_sum(name) for name in OFFSET_NAMES}
        classifier = encode_sum(_CLASSIFIER)
        refiner = TreeRefiner(
            window=Size(window.width, window.height),
            color=window.color,
            object_size=Size(window.object_width, window.object_height),
            mirror=bool(jitter.mirror) and window.family.has_exact_mirror,
            features=table.encode_features(),
            box_regressors=(regressors,) if any(each.trees for each in regressors.values()) else (),
            classifier=classifier,
            prior_exponent=float(self.config.settings.earlier_power),
        )
        return replace(state.model, refiners=(*state.model.refiners, refiner))
