"""Migrates a checkpoint of format 1, which lists the finished nodes and refiners in order."""

import ast
import json
import zlib
from collections import deque
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from cascado._types import Pixels
from cascado.learners import Ensemble, Stump
from cascado.model import TreeRefiner
from cascado.training.checkpoint import Snapshot, check_fingerprint, compute_fingerprint
from cascado.training.context import TrainingContext
from cascado.training.data import TrainingData
from cascado.training.proposers.cascade import CascadeTrainer
from cascado.training.state import Step, TrainingState


@dataclass(frozen=True)
class CheckpointV1:
    """The contents of a checkpoint of format 1."""

    fingerprint: Mapping[str, str]
    entries: Sequence[tuple[Any, Mapping[str, Any]]]
    """The result of each node or refiner, and the state of the random generator after it."""
    negatives: Pixels
    """Those of the last entry."""

    @classmethod
    def from_arrays(cls, journal: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        """Parse the `journal` and the `arrays` of a file."""
        entries = [(_parse_result(step["value"]), step["rng"]) for step in journal["steps"]]
        return cls(dict(journal["origin"]), entries, arrays["windows"])

    def check_run(self, path: Path, context: TrainingContext, data: TrainingData) -> None:
        """Raise `CheckpointError` if the checkpoint at `path` belongs to other data or settings."""
        config, window = context.config, context.config.cascade.window
        # Reading groups more images and sets another `min_size` than it did then.
        stored = dict(self.fingerprint)
        stored["window"] = " ".join(stored["window"].rsplit(" ", 2)[::2])
        checksums = _compute_data_checksums(context, data)
        expected = compute_fingerprint(config, 0) | {
            "data": stored["data"] if stored["data"] in checksums else None,
            "learner": "auto" if config.is_auto_learner else config.learner_name,
            "window": f"{list(window.object_xyxy)} {window.color}",
            "schedule": repr(config.schedule),
        }
        check_fingerprint(path, stored, expected)

    def replay(
        self, context: TrainingContext, steps: Sequence[Step], state: TrainingState
    ) -> Snapshot:
        """Run `steps` from `state`, with the stored results in place of mining and fitting."""
        entries = deque(self.entries)
        for step in steps:
            match step.name.split("/"):
                case ["proposer", _, "node", _, "mine"]:
                    continue
                case ["proposer", view_index, "node", _, "fit"] if not state.stop_reason:
                    result, context.rng.bit_generator.state = entries.popleft()
                    trainer = CascadeTrainer.for_view(context, int(view_index))
                    record = {key: value for key, value in result.items() if key != "ensemble"}
                    state = replace(state, mining_record=record)
                    if not entries:
                        state = replace(state, negatives=self.negatives)
                    if "ensemble" in result:
                        state = trainer.add_node(state, result["ensemble"])
                    else:
                        state = trainer.stop_without_negatives(state, result["negatives"])
                case ["refiner", _, "finish"]:
                    (refiners, record), context.rng.bit_generator.state = entries.popleft()
                    state = state.reset_part(
                        model=replace(state.model, refiners=refiners),
                        refiner_records=(*state.refiner_records, record),
                    )
                case ["refiner", *_]:
                    continue
                case _:
                    state = step.run(state)
            if not entries:
                break
        return Snapshot(step.name, state, context.rng.bit_generator.state)


def _parse_result(text: str) -> Any:
    """Return a node's record with its ensemble, or the refiners so far and the last record."""
    result = json.loads(text)
    if isinstance(result, list):
        return msgspec.convert(result[0], tuple[TreeRefiner, ...]), result[1]
    if stored := result.get("ensemble"):
        nested_tuples = ast.literal_eval(stored["trees"])
        trees = [tuple(Stump(*stump) for stump in tree) for tree in nested_tuples]
        result["ensemble"] = Ensemble().plus(trees, stored["leaves"], **stored["details"])
    return result


def _compute_data_checksums(context: TrainingContext, data: TrainingData) -> list[str]:
    """Return format 1's checksum of `data`, with the images' groups and without."""
    checksums, photos = [0, 0], [*data.photos_with_outliers, *data.extra_backgrounds]
    for photo, image in context.cache.iter_images(photos, "reading"):
        for index, group in enumerate((photo.group, None)):
            for part in (image, photo.objects_xyxy, photo.ignored_xyxy, photo.others_xyxy):
                checksum = zlib.crc32(repr((part.shape, group)).encode(), checksums[index])
                checksums[index] = zlib.crc32(np.ascontiguousarray(part).data, checksum)
    return [f"{checksum:08x}" for checksum in checksums]
