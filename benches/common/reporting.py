"""Runs an experiment for several seeds, and prints results as Markdown tables."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from joblib import Parallel, delayed

type ResultTable = Mapping[str, Sequence[float]]
"""The results of one seed: a row of values for each method."""


def run_seeds[Result](experiment: Callable[[int], Result], seed_count: int) -> list[Result]:
    """Return `experiment(seed)` for each seed below `seed_count`, computed on all cores."""
    results: list[Result] = Parallel(-1)(delayed(experiment)(seed) for seed in range(seed_count))
    return results


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*columns: str) -> None:
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_mean_table(
    title: str, columns: Sequence[str], runs: Sequence[ResultTable], digits: int = 3
) -> None:
    """Print the mean and standard deviation of each cell over `runs`, with `digits` decimals."""
    print(f"\n{title}; mean ± standard deviation of {len(runs)} seeds\n")
    print_header("", *columns)
    for method in runs[0]:
        cells = np.transpose([run[method] for run in runs])
        print_row(
            method, *(f"{cell.mean():.{digits}f} ± {cell.std():.{digits}f}" for cell in cells)
        )
