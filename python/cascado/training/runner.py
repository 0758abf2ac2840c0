"""Lists the steps of a run, and runs those that a checkpoint does not hold."""

import logging
from functools import partial
from pathlib import Path

from cascado.model import Model, Suppression
from cascado.outputs import OutputFile
from cascado.training import checkpoint
from cascado.training.calibration import build_calibration_steps, check_gray_recall
from cascado.training.checkpoint import CheckpointError, CheckpointWriter, Snapshot
from cascado.training.checkpoint_v1 import CheckpointV1
from cascado.training.config.schedule import build_suppression
from cascado.training.context import TrainingContext
from cascado.training.data import TrainingData
from cascado.training.proposers.steps import build_proposer_steps
from cascado.training.refiners.crops import add_filter_head
from cascado.training.refiners.trees import RefinerTrainer
from cascado.training.selection import ChainSelector
from cascado.training.state import Step, TrainingState
from cascado.training.steps import TrainingStep

_logger = logging.getLogger("cascado")


def build_training_steps(context: TrainingContext) -> list[Step]:
    """Return all steps of a run, in order."""
    steps = list(build_proposer_steps(context))
    for index, config in enumerate(context.config.refiners):
        steps += RefinerTrainer(context, config).build_steps(f"refiner/{index}")
    steps += build_calibration_steps(context)
    if len(context.config.labels) > 1:
        steps.append(TrainingStep("head", partial(add_filter_head, context)))
    refit_steps = list[Step]()
    if context.config.network is not None:
        selector = ChainSelector(context, context.config.network)
        steps, refit_steps = list(selector.build_steps(steps)), list(selector.build_refit_steps())
    if context.config.may_require_color:
        steps.append(TrainingStep("calibration/gray", partial(check_gray_recall, context)))
    # Every step that reads the validation images must precede training on them.
    return steps + refit_steps


def run_training_steps(
    context: TrainingContext, data: TrainingData, checkpoint_file: OutputFile | None
) -> TrainingState:
    """Return the final state. The run resumes from `checkpoint_file` if it exists."""
    steps, progress = build_training_steps(context), context.cache.progress
    progress.total_rounds = sum(step.round_count for step in steps)
    state, start = _create_initial_state(context), 0
    if checkpoint_file is not None and checkpoint_file.path.is_file():
        start, state = _restore_checkpoint(checkpoint_file.path, context, data, steps)
    fingerprint = checkpoint.compute_fingerprint(context.config, data.compute_checksum())
    writer = CheckpointWriter(checkpoint_file, fingerprint)
    try:
        for index, step in enumerate(steps[start:], start):
            progress.completed_rounds = sum(earlier.round_count for earlier in steps[:index])
            state = step.run(state)
            writer.update(Snapshot(step.name, state, context.rng.bit_generator.state))
    finally:
        writer.flush()
    return state


def _create_initial_state(context: TrainingContext) -> TrainingState:
    """Return the state before the first step, whose model has no views."""
    cascade, grouping = context.config.cascade, context.config.schedule.grouping
    model = Model(
        min_size=cascade.window.min_size,
        scales_per_octave=cascade.scales_per_octave,
        grouping=Suppression() if grouping is None else build_suppression(grouping),
    )
    return TrainingState(model)


def _restore_checkpoint(
    path: Path, context: TrainingContext, data: TrainingData, steps: list[Step]
) -> tuple[int, TrainingState]:
    """Restore `context.rng`, and return the number of finished `steps` and the state after them."""
    with checkpoint.open_checkpoint(path) as (journal, arrays):
        snapshot: Snapshot | CheckpointV1
        if journal["cascado_checkpoint"] == 1:
            snapshot = CheckpointV1.from_arrays(journal, arrays)
        else:
            expected = checkpoint.compute_fingerprint(context.config, data.compute_checksum())
            checkpoint.check_fingerprint(path, journal["origin"], expected)
            snapshot = checkpoint.decode_snapshot(journal, arrays)
    if isinstance(snapshot, CheckpointV1):
        snapshot.check_run(path, context, data)
        snapshot = snapshot.replay(context, steps, _create_initial_state(context))
    names = [step.name for step in steps]
    if snapshot.step_name not in names:
        raise CheckpointError(f"{path}: ends with the unknown step {snapshot.step_name!r}")
    _logger.warning("%s: resuming after the step %s", path, snapshot.step_name)
    context.rng.bit_generator.state = snapshot.rng_state
    return names.index(snapshot.step_name) + 1, snapshot.state
