"""The defaults for a few objects: as many trees, from fewer negatives and short searches.

A long search only finds the features that fit those few objects best, and not new ones.
"""

from dataclasses import replace

from cascado.families import Effort
from cascado.learners import AdaBoost
from cascado.training.config.resolved import TrainingConfig

# With a hundred training objects, the short search is slightly less accurate.
MAX_FEW_OBJECT_COUNT = 40

# Chosen on held-out car images. Fewer trees or negatives multiply the false positives.
_NEGATIVE_COUNT = 4000
_EFFORT = Effort(candidates=48, draws=1024, searches_per_draw=60)
_REGRESSION_EFFORT = replace(_EFFORT, candidates=96)
_LEARNER = AdaBoost("real", learning_rate=0.6, max_weight=0.001, max_depth=2)


def shorten_searches(config: TrainingConfig) -> TrainingConfig:
    """Return the default `config` with the settings for a few objects."""
    cascade = replace(
        config.cascade,
        nodes=tuple(replace(it, learner=_LEARNER, effort=_EFFORT) for it in config.cascade.nodes),
        negative_count=min(config.cascade.negative_count, _NEGATIVE_COUNT),
    )
    refiners = tuple(
        replace(it, effort=_EFFORT, regression_effort=_REGRESSION_EFFORT) for it in config.refiners
    )
    return replace(config, cascade=cascade, refiners=refiners)
