"""Builds the stages of a cascade from ensembles: quantized leaves, and thresholds for the exits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cascado._types import Bools
from cascado.families import FeatureFamily
from cascado.learners import Ensemble, Source
from cascado.learners.trees import compute_leaf_indices
from cascado.model import Exit
from cascado.training.encoding import QuantizedStage, compute_quantization_scale, quantize_leaves


@dataclass(frozen=True)
class CascadeStage(QuantizedStage):
    """A stage, with what is needed to extend it and to recompute its thresholds."""

    exit_positions: tuple[tuple[int, ...], ...]
    """For each node of the stage, the tree counts after which it has an exit."""
    is_accepted: Bools
    """Whether each validation positive passes this stage and all earlier ones."""


type Stages = tuple[CascadeStage, ...]


@dataclass(frozen=True)
class CascadeBuilder:
    """Sets the thresholds of stages on the `validation` positives.

    Training positives score too high: a threshold that keeps 99% of them can reject over a tenth
    of new ones.
    """

    family: FeatureFamily
    validation: Source
    miss_rates: Sequence[float]
    """One per node; the last applies to all later nodes."""

    def add_node(
        self, stages: Stages, ensemble: Ensemble, extends_last_stage: bool, has_early_exits: bool
    ) -> Stages:
        """Return `stages` with `ensemble` as a new stage, or as the longer sum of the last one."""
        start, positions = 0, tuple[tuple[int, ...], ...]()
        if extends_last_stage:
            start, positions = len(stages[-1].ensemble), stages[-1].exit_positions
            stages = stages[:-1]
        end = len(ensemble)
        early_positions = _iter_early_exit_positions(start, end) if has_early_exits else ()
        return self.append_stage(stages, ensemble, (*positions, (*early_positions, end)))

    def recompute_thresholds(self, stages: Stages) -> Stages:
        """Return `stages` with the thresholds that `miss_rates` give."""
        new_stages: Stages = ()
        for stage in stages:
            new_stages = self.append_stage(new_stages, stage.ensemble, stage.exit_positions)
        return new_stages

    def append_stage(
        self, stages: Stages, ensemble: Ensemble, exit_positions: tuple[tuple[int, ...], ...]
    ) -> Stages:
        """Return `stages` and a stage of `ensemble` with the highest permitted thresholds.

        The misses that a node may have are spread evenly over its exits.
        """
        scale = compute_quantization_scale(ensemble, self.family)
        is_accepted = (stages[-1].is_accepted if stages else self.validation.positive).copy()
        all_positions = [position for node in exit_positions for position in node]
        all_sums = iter_running_sums(ensemble, scale, self.validation, all_positions)
        first_index, exits = sum(len(stage.exit_positions) for stage in stages), []
        for index, positions in enumerate(exit_positions, first_index):
            input_count = np.count_nonzero(is_accepted)
            miss_rate = self.miss_rates[min(index, len(self.miss_rates) - 1)]
            for rank, (position, sums) in enumerate(zip(positions, all_sums, strict=False), 1):
                max_miss_count = int(miss_rate * input_count * rank / len(positions) + 1e-9)
                miss_count = max_miss_count - (input_count - np.count_nonzero(is_accepted))
                min_sum = int(np.partition(sums[is_accepted], miss_count)[miss_count])
                is_accepted &= sums >= min_sum
                exits.append(Exit(position, min_sum))
        return (*stages, CascadeStage(ensemble, scale, tuple(exits), exit_positions, is_accepted))


def classify_windows(stages: Sequence[QuantizedStage], source: Source) -> Bools:
    """Return whether each window of `source` passes all exits of `stages`."""
    is_accepted = np.ones(len(source.positive), dtype=bool)
    for stage in stages:
        positions = [stage_exit.tree_count for stage_exit in stage.exits]
        all_sums = iter_running_sums(stage.ensemble, stage.scale, source, positions)
        for sums, stage_exit in zip(all_sums, stage.exits, strict=True):
            is_accepted &= sums >= stage_exit.min_sum
    return is_accepted


def _iter_early_exit_positions(start: int, end: int) -> Iterator[int]:
    """Yield tree counts between `start` and `end`, ever sparser, since each exit costs recall."""
    while (start := start + max(4, start // 8)) < end:
        yield start


def iter_running_sums(
    ensemble: Ensemble, scale: float, source: Source, positions: Sequence[int]
) -> Iterator[NDArray[np.int32]]:
    """Yield the quantized sums of `source`'s windows after each tree count in `positions`."""
    sums = np.zeros(len(source.positive), dtype=np.int32)
    all_leaf_indices = compute_leaf_indices(source, ensemble.trees)
    trees = zip(quantize_leaves(ensemble, scale), all_leaf_indices, strict=True)
    for tree_count, (leaves, leaf_indices) in enumerate(trees, 1):
        sums += leaves.take(leaf_indices)
        if tree_count in positions:
            yield sums
