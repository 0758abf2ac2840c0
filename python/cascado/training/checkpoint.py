"""Stores the state of training after a step, so that a resumed run gives the same model.

A checkpoint is a NumPy `.npz` file. Its `journal` is JSON, with the format version, the fingerprint
of the run, the name of the last finished step and the state of the random generator. Its `state` is
MessagePack, in which each array is the name of another member of the file.
"""

import json
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from cascado.learners import Ensemble, Stump
from cascado.outputs import OutputFile, OutputType
from cascado.training.config.resolved import TrainingConfig
from cascado.training.state import TrainingState

FORMAT_VERSION = 2
# Saving takes at most about this fraction of the training time.
_MAX_SAVE_TIME_FRACTION = 0.05

CHECKPOINT_OUTPUT = OutputType.from_header("a checkpoint", rb"PK\x03\x04.{26}journal\.npy")


class CheckpointError(ValueError):
    """A checkpoint is damaged, or belongs to other data or settings."""


class Snapshot(NamedTuple):
    """The state after the step `step_name`, and that of the random generator."""

    step_name: str
    state: TrainingState
    rng_state: Mapping[str, Any]


class CheckpointWriter:
    """Writes the latest snapshot to `output_file`, as often as its time budget allows."""

    def __init__(self, output_file: OutputFile | None, fingerprint: Mapping[str, Any]) -> None:
        self._output_file, self._fingerprint = output_file, fingerprint
        self._unsaved: Snapshot | None = None
        self._next_save_time = 0.0

    def update(self, snapshot: Snapshot) -> None:
        """Make `snapshot` the latest, and write it unless the last write was too recent."""
        self._unsaved = snapshot
        if (start_time := time.monotonic()) >= self._next_save_time:
            self.flush()
            duration = time.monotonic() - start_time
            self._next_save_time = start_time + duration / _MAX_SAVE_TIME_FRACTION

    def flush(self) -> None:
        """Write the latest snapshot, if it has not been written."""
        if self._output_file is None or self._unsaved is None:
            return
        step_name, state, rng_state = self._unsaved
        journal = {
            "cascado_checkpoint": FORMAT_VERSION,
            "origin": self._fingerprint,
            "step": step_name,
            "rng": rng_state,
        }
        arrays: dict[str, Any] = {"journal": np.frombuffer(json.dumps(journal).encode(), np.uint8)}

        def encode_numpy_value(value: np.ndarray | np.generic) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            arrays[name := f"array_{len(arrays)}"] = value
            return name

        encoded_state = msgspec.msgpack.encode(state, enc_hook=encode_numpy_value)
        with self._output_file.open_atomic() as file:
            np.savez(file, **arrays, state=np.frombuffer(encoded_state, np.uint8))
        self._unsaved = None


@contextmanager
def open_checkpoint(path: Path) -> Iterator[tuple[dict[str, Any], Mapping[str, Any]]]:
    """Yield the journal and the arrays of `path`. A parsing error becomes a `CheckpointError`."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            journal = json.loads(arrays["journal"].tobytes())
            if (version := journal["cascado_checkpoint"]) not in range(1, FORMAT_VERSION + 1):
                raise CheckpointError(
                    f"{path}: has format {version}; this cascado reads 1 to {FORMAT_VERSION}"
                )
            yield journal, arrays
    except CheckpointError:
        raise
    except ValueError, LookupError, TypeError, EOFError, SyntaxError, zipfile.BadZipFile:
        raise CheckpointError(
            f"{path}: is damaged, or not a checkpoint; remove it to restart"
        ) from None


def decode_snapshot(journal: Mapping[str, Any], arrays: Mapping[str, Any]) -> Snapshot:
    """Return the snapshot that `CheckpointWriter` stored as `journal` and `arrays`."""
    state = msgspec.msgpack.decode(
        arrays["state"].tobytes(), type=TrainingState, dec_hook=lambda _, name: arrays[name]
    )
    state = replace(
        state,
        stages=tuple(replace(it, ensemble=_restore_tuples(it.ensemble)) for it in state.stages),
        ensembles={name: _restore_tuples(it) for name, it in state.ensembles.items()},
    )
    return Snapshot(journal["step"], state, journal["rng"])


def compute_fingerprint(config: TrainingConfig, data_checksum: int) -> dict[str, Any]:
    """Return, as JSON values, everything that the results of the steps depend on.

    `data_checksum` is from `TrainingData.compute_checksum`.
    """
    window, budget, learner = config.cascade.window, config.budget, config.learner
    network = config.network
    shapes = [shape.object_xyxy for shape in config.cascade.shapes]
    split_checksum, image_checksum = divmod(data_checksum, 1 << 32)
    fingerprint = {
        "data": f"{image_checksum:08x}",
        "validation images": f"{split_checksum:08x}",
        "features or target": f"{window.family.name} {config.target.name}",
        "effort": f"{budget.positive_count} {budget.negative_count}",
        "learner": "auto" if config.is_auto_learner else [type(learner).__name__, learner],
        "window": [window.object_xyxy, window.min_size, window.color],
        "schedule": config.schedule,
        "seed": str(config.seed),
        "classes": config.labels if len(config.labels) > 1 else None,
        "prefer": network
        and [
            network.input_size,
            network.round_count + network.refit_round_count,
            network.tolerance,
        ],
        "max_fppi": network and network.refit_round_count,
        "window shapes": shapes if config.is_adaptive else None,
        "short searches": config.has_short_searches,
    }
    return dict(json.loads(json.dumps(fingerprint, default=_encode_setting)))


def has_adaptive_defaults(path: Path) -> bool:
    """Return whether the run of the checkpoint at `path` had `TrainingRequest.is_adaptive`."""
    with open_checkpoint(path) as (journal, _):
        return dict(journal["origin"]).get("window shapes") is not None


def has_short_searches(path: Path) -> bool:
    """Return whether the checkpoint at `path` records `TrainingConfig.has_short_searches`."""
    with open_checkpoint(path) as (journal, _):
        return bool(dict(journal["origin"]).get("short searches"))


def has_paper_trees(path: Path) -> bool:
    """Return whether the learner of the checkpoint at `path` had an integer `max_depth`."""
    with open_checkpoint(path) as (journal, _):
        match dict(journal["origin"]).get("learner"):
            case [_, {"max_depth": None}]:
                return False
        return True


def check_fingerprint(path: Path, stored: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    """Raise `CheckpointError` if an entry of the `stored` fingerprint differs from `expected`."""
    # An entry that a later release adds cannot be in an earlier release's file.
    if changed := [key for key, value in dict(stored).items() if expected.get(key) != value]:
        raise CheckpointError(
            f"{path}: comes from a run with other {', '.join(changed)}; "
            "restore those, or remove it to restart"
        )


def _encode_setting(value: Any) -> Any:
    """Return a JSON value for `value`. Fields at their default are omitted, so new ones match."""
    if is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        return {
            field.name: item
            for field, item in pairs
            if field.default is MISSING or not np.array_equal(item, field.default)
        }
    is_numeric = isinstance(value, np.ndarray | np.generic | range)
    return np.asarray(value).tolist() if is_numeric else None


def _restore_tuples(ensemble: Ensemble) -> Ensemble:
    """Return `ensemble` with hashable features, which MessagePack decodes as lists."""

    def to_tuples(value: Any) -> Any:
        return tuple(map(to_tuples, value)) if isinstance(value, list | tuple) else value

    trees = tuple(tuple(Stump(*to_tuples(stump)) for stump in tree) for tree in ensemble.trees)
    return replace(ensemble, trees=trees)
