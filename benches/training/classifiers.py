"""Compare the classifiers' stumps with LightGBM's: speed and memory."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score

from benches.common.arguments import create_parser
from benches.common.reporting import print_header, print_row
from benches.common.timing import time_interleaved
from benches.datasets import tabular
from cascado import AdaBoostClassifier, PAUCEnsClassifier, SAFSClassifier

STUMP_COUNT = 200
# The row count, column count and positive fraction of each table.
TABLE_SHAPES = [(10_000, 2000, 0.5), (1_000_000, 30, 0.01)]


def create_stump_classifiers() -> dict[str, Any]:
    """Return an unfitted ensemble of `STUMP_COUNT` stumps for each method, by name."""
    return {
        "LightGBM": LGBMClassifier(n_estimators=STUMP_COUNT, max_depth=1, n_jobs=1, verbose=-1),
        "AdaBoost": AdaBoostClassifier(STUMP_COUNT),
        "pAUCEns": PAUCEnsClassifier(STUMP_COUNT, max_depth=1),
        "SAFS": SAFSClassifier(STUMP_COUNT),
    }


def get_score_function(classifier: Any) -> Any:
    """Return the fitted `classifier`'s fastest function from features to raw scores."""
    if isinstance(classifier, LGBMClassifier):
        return partial(classifier.booster_.predict, raw_score=True, num_threads=1)
    return classifier.decision_function


def measure_fit_memory(name: str, shape: tuple[int, int, float]) -> float:
    """Return the peak memory that fitting classifier `name` adds, divided by the table's size.

    It needs Linux, and a new process.
    """

    def read_kilobytes(field: str) -> int:
        return int(Path("/proc/self/status").read_text().split(field)[1].split()[0])

    training = tabular.make_gaussians(*shape, seed=1)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak, VmHWM.
    initial_kilobytes = read_kilobytes("VmRSS:")
    create_stump_classifiers()[name].fit(*training)
    return 1024 * (read_kilobytes("VmHWM:") - initial_kilobytes) / training.X.nbytes


def print_speed_tables() -> None:
    """Print the cost of fitting on each of `TABLE_SHAPES`, and of scoring the last."""
    for shape in TABLE_SHAPES:
        training, test = (tabular.make_gaussians(*shape, seed=seed) for seed in (1, 2))
        classifiers = create_stump_classifiers()
        fits = {name: partial(model.fit, y=training.y) for name, model in classifiers.items()}
        seconds = time_interleaved(fits, [training.X], repetitions=2)
        print(f"\n{STUMP_COUNT} stumps on {shape[0]:,} x {shape[1]:,}, {shape[2]:.0%} positives\n")
        print_header("", "Fit, s", "Speedup", "Test AUC", "Extra memory / table size")
        for name, classifier in classifiers.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                memory = executor.submit(measure_fit_memory, name, shape).result()
            print_row(
                name,
                f"{np.median(seconds[name]):.2f}",
                f"{np.median(seconds['LightGBM'] / seconds[name]):.1f}x",
                f"{roc_auc_score(test.y, get_score_function(classifier)(test.X)):.4f}",
                f"{memory:.2f}",
            )
    functions = {name: get_score_function(classifiers[name]) for name in ("LightGBM", "pAUCEns")}
    for inputs in (np.split(test.X[:1000], 1000), [test.X]):
        lightgbm, pauc_ens = time_interleaved(functions, inputs, repetitions=3).values()
        print(
            f"\nScoring {len(inputs[0]):,} rows: {1e6 * np.median(pauc_ens):,.1f} µs against "
            f"{1e6 * np.median(lightgbm):,.1f} µs, {np.median(lightgbm / pauc_ens):.0f}x"
        )


def main() -> None:
    create_parser(__doc__, requires_data=False).parse_args()
    print_speed_tables()


if __name__ == "__main__":
    main()
