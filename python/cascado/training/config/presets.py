"""The two schedules of the pAUCEns paper's pedestrian detector, for `features="hog-cov"`."""

from cascado.training.config.schedule import Grouping, Schedule

PAPER_NODE_SIZES = (5, 5, 10, 10, 20, 20, 40, 40, *[80] * 11)

# Many windows cover each person, so the first exits can lose some, and they decide the speed.
_MISS_RATES = (0.025, 0.02, 0.012, 0.008, 0.005, 0.003, 0.002)

PAPER_CASCADE = Schedule(
    structure="multi-exit",
    node_sizes=PAPER_NODE_SIZES,
    bands=[(0.49, 0.51)],
    miss_rate=_MISS_RATES,
    training_miss_rate=0.012,
    early_exits=False,
    grouping=Grouping(),
)
"""19 exits, with negatives mined again before each."""

PAPER_STRONG_CLASSIFIER = Schedule(
    structure="multi-exit",
    node_sizes=(10, 10, 30, 50, 100, 300),
    bands=[(0, 0.1)],
    miss_rate=_MISS_RATES,
    early_exits=False,
    grouping=Grouping(),
    # The paper gives only the number of nodes.
    first_cascade=tuple(2 + node for node in range(20)),
)
"""500 weak learners on one set of negatives, with exits after 10, 20, 50, 100 and 200."""
