"""The order of the steps that train the views."""

from collections.abc import Iterator
from functools import partial

from cascado.training.context import TrainingContext
from cascado.training.proposers.cascade import CascadeTrainer, NegativeCollector
from cascado.training.proposers.label_search import SEARCHED_NODE_COUNT, search_missing_labels
from cascado.training.state import Step
from cascado.training.steps import TrainingStep, build_bootstrap_steps, skip_if_stopped

_COLLECTOR_MISS_RATE = 0.01


def build_proposer_steps(context: TrainingContext) -> Iterator[Step]:
    """Yield the steps that train each view."""
    cascade = context.config.cascade
    for view_index, (_, roll_degrees) in enumerate(cascade.views):
        name, trainer = f"proposer/{view_index}", CascadeTrainer.for_view(context, view_index)
        yield TrainingStep(f"{name}/sample", trainer.sample_positives)
        if cascade.collector_nodes:
            yield from _build_collector_steps(f"{name}/collector", trainer)
        # Unlabelled objects are upright, like the labelled ones.
        has_search = roll_degrees == min(cascade.rolls, key=abs) and not context.split.is_cropped
        for index, node in enumerate(cascade.nodes):
            yield from build_bootstrap_steps(name, trainer, index, node.tree_count)
            if has_search and index < SEARCHED_NODE_COUNT:
                search = skip_if_stopped(partial(search_missing_labels, trainer))
                yield TrainingStep(f"{name}/missing-labels/{index}", search)
        if trainer.miss_rates != cascade.miss_rates:
            yield TrainingStep(f"{name}/relax", trainer.relax_thresholds)
        if context.config.schedule.final_band is not None:
            yield TrainingStep(f"{name}/refit", trainer.refit_last_stage)
        yield TrainingStep(f"{name}/finish", trainer.finish_view)


def _build_collector_steps(name: str, trainer: CascadeTrainer) -> Iterator[Step]:
    """Yield the steps that train `Schedule.first_cascade` and keep only its negatives."""
    context, nodes = trainer.context, trainer.config.collector_nodes
    collector = NegativeCollector(
        context, trainer.window, trainer.roll_degrees, nodes, (_COLLECTOR_MISS_RATE,)
    )
    for index, node in enumerate(nodes):
        yield from build_bootstrap_steps(name, collector, index, node.tree_count)
    yield TrainingStep(f"{name}/merge", collector.merge_negatives)
