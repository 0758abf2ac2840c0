"""Converts ensembles to the model's types: integer leaves, and one list of features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascado.families import FeatureFamily
from cascado.learners import Ensemble
from cascado.model import Exit, Feature, Size, Stage, Tree, View
from cascado.training.config import Window

_MAX_SUM = 2**15 - 1


@dataclass(frozen=True)
class QuantizedStage:
    """A stage whose leaves are those of `ensemble` times `scale`, rounded."""

    ensemble: Ensemble
    scale: float
    exits: tuple[Exit, ...]


class FeatureTable:
    """Assigns an index to each feature of the trees that it encodes."""

    def __init__(self, family: FeatureFamily) -> None:
        self._family = family
        self._indices: dict[Any, int] = {}

    def encode_trees(self, ensemble: Ensemble, scale: float) -> tuple[Tree, ...]:
        """Return the trees of `ensemble`, with their leaves multiplied by `scale` and rounded."""
        trees = []
        for stumps, leaves in zip(ensemble.trees, quantize_leaves(ensemble, scale), strict=True):
            splits = tuple(
                (self._indices.setdefault(feature, len(self._indices)), threshold)
                for feature, threshold, _ in stumps
            )
            trees.append(Tree(splits, tuple(leaves[: len(stumps) + 1].tolist())))
        return tuple(trees)

    def encode_features(self, default: Any = None) -> tuple[Feature, ...]:
        """Return the features in the order of their indices, or `default` if there are none."""
        family, features = self._family, filter(None, self._indices or [default])
        return tuple({family.key: family.encode_parameters(feature)} for feature in features)


def quantize_leaves(ensemble: Ensemble, scale: float) -> NDArray[np.int32]:
    """Return the (trees, leaves) outputs of `ensemble`, multiplied by `scale` and rounded."""
    leaves: NDArray[np.int32] = np.rint(ensemble.leaves * scale).astype(np.int32)
    return leaves


def compute_quantization_scale(ensemble: Ensemble, family: FeatureFamily) -> float:
    """Return the largest scale at which no leaf and no sum of `ensemble` overflows."""
    max_leaves = np.abs(ensemble.leaves).max(axis=1)
    if max_leaves.sum() < 1e-4:
        return 1.0
    # Rounding adds up to a half per tree.
    sum_scale = (_MAX_SUM - len(max_leaves) / 2) / max_leaves.sum()
    return float(min(sum_scale, family.max_leaf / max_leaves.max()))


def encode_view(window: Window, stages: Sequence[QuantizedStage]) -> View:
    """Return the view that runs `stages` on `window`."""
    table = FeatureTable(window.family)
    encoded = tuple(Stage(table.encode_trees(it.ensemble, it.scale), it.exits) for it in stages)
    return View(
        window=Size(window.width, window.height),
        color=window.color,
        object_xyxy=window.object_xyxy,
        refinement_xyxy=(0, 0, 0, 0),
        overhang=window.overhang,
        mirror=False,
        margin_unit=1 / stages[-1].scale if stages else 1.0,
        features=table.encode_features(window.family.placeholder_feature),
        stages=encoded,
    )
