"""The unit of training and of checkpointing, and the steps of bootstrapping.

Bootstrapping mines the negatives that the model still accepts, fits a node to them, and repeats.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol


class TrainingStep[State](NamedTuple):
    """A named function from one state of training to the next."""

    name: str
    """Unique within a run, such as `"proposer/0/node/3/fit"`."""
    run: Callable[[State], State]
    round_count: int = 0
    """The number of boosting rounds that the step runs at most, for progress reports."""


class BootstrapState(Protocol):
    """What the bootstrap loop reads of a state."""

    @property
    def stop_reason(self) -> str | None:
        """Why no further node can be trained, or `None` while training goes on."""


class NodeTrainer[State](Protocol):
    """Trains the nodes of a cascade or a refiner. Either method may set the `stop_reason`."""

    def mine_negatives(self, state: State) -> State:
        """Return `state` with the negatives for the next node."""

    def fit_node(self, state: State) -> State:
        """Return `state` with one more node."""


def build_bootstrap_steps[State: BootstrapState](
    name: str, trainer: NodeTrainer[State], index: int, tree_count: int = 0
) -> Iterator[TrainingStep[State]]:
    """Yield the steps that train node `index`. They do nothing once training has stopped."""
    yield TrainingStep(f"{name}/node/{index}/mine", skip_if_stopped(trainer.mine_negatives))
    yield TrainingStep(f"{name}/node/{index}/fit", skip_if_stopped(trainer.fit_node), tree_count)


def skip_if_stopped[State: BootstrapState](
    run: Callable[[State], State],
) -> Callable[[State], State]:
    """Return a function that calls `run` only on a state without a `stop_reason`."""
    return lambda state: state if state.stop_reason else run(state)
