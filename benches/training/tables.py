"""Compare the default pAUCEns with LightGBM and XGBoost on real tables, and on speed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from threadpoolctl import threadpool_limits
from xgboost.sklearn import XGBClassifier

from benches.common.arguments import add_selection, create_parser
from benches.common.reporting import print_header, print_row
from benches.common.timing import time_cpu, time_interleaved
from benches.datasets.tabular import make_gaussians
from benches.training.classifiers import get_score_function
from cascado import PAUCEnsClassifier
from cascado.metrics import partial_auc, partial_auc_scorer

TABLE_NAMES = [
    "1_ALOI",
    "2_annthyroid",
    "5_campaign",
    "7_Cardiotocography",
    "12_fault",
    "17_InternetAds",
    "19_landsat",
    "20_letter",
    "22_magic.gamma",
    "27_PageBlocks",
    "35_SpamBase",
    "41_Waveform",
    "44_Wilt",
    "47_yeast",
]
SEARCH_GRID = {"num_leaves": [15, 63], "min_child_samples": [5, 20], "colsample_bytree": [0.3, 1]}
# The row count, column count and positive fraction of each table.
SPEED_SHAPES = [(200, 10, 0.3), (10_000, 30, 0.1), (1_000_000, 30, 0.01)]


def create_lightgbm() -> LGBMClassifier:
    return LGBMClassifier(n_jobs=1, verbose=-1)


def create_lightgbm_search() -> GridSearchCV:
    """Return a search of `SEARCH_GRID` by partial AUC, in three folds of the training rows."""
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    return GridSearchCV(create_lightgbm(), SEARCH_GRID, scoring=partial_auc_scorer(), cv=folds)


METHODS: dict[str, Callable[[], Any]] = {
    "pAUCEns": PAUCEnsClassifier,
    "LightGBM": create_lightgbm,
    "LightGBM, searched": create_lightgbm_search,
    "XGBoost": partial(XGBClassifier, n_jobs=1),
    "pAUCEns, `max_depth=1`": partial(PAUCEnsClassifier, max_depth=1),
}


def evaluate_method(name: str, split: list[Any]) -> tuple[float, float]:
    """Return the test partial AUC of method `name` on `split`, and the CPU seconds of its fit."""
    model, (training_table, test_table, training_labels, test_labels) = METHODS[name](), split
    seconds = time_cpu(model.fit, training_table, training_labels)
    if isinstance(model, XGBClassifier):
        scores = model.predict(test_table, output_margin=True)
    else:
        scores = get_score_function(getattr(model, "best_estimator_", model))(test_table)
    return partial_auc(test_labels, scores), seconds


def print_accuracy_table(data_directory: Path, method_names: list[str]) -> None:
    """Print each method's test partial AUC on each table, as the mean of two halvings."""
    print_header("Test pAUC on [0, 0.1]", "Rows × columns", *method_names)
    results = []
    for table_name in TABLE_NAMES:
        with np.load(data_directory / "adbench" / f"{table_name}.npz") as arrays:
            table, labels = arrays["X"], arrays["y"]
        halve = partial(train_test_split, table, labels, test_size=0.5, stratify=labels)
        splits = [halve(random_state=seed) for seed in (0, 1)]
        runs = [[evaluate_method(name, split) for name in method_names] for split in splits]
        results.append(np.mean(runs, axis=0))
        shape = "{:,} × {:,}".format(*table.shape)
        print_row(table_name.split("_")[1], shape, *(f"{pauc:.3f}" for pauc, _ in results[-1]))
    print_row("Mean", "", *(f"{pauc:.3f}" for pauc, _ in np.mean(results, axis=0)))
    print_row("Total fit, CPU s", "", *(f"{total:.1f}" for _, total in np.sum(results, axis=0)))


def print_timing(name: str, functions: list[Any], inputs: list[Any], repetitions: int) -> None:
    """Print the median CPU time of pAUCEns's and LightGBM's entry in `functions` on `inputs`."""
    timed = {str(index): partial(time_cpu, function) for index, function in enumerate(functions)}
    times = time_interleaved(timed, inputs, repetitions=repetitions, warm_up=False).values()
    actual, baseline = (1e3 * float(np.median(seconds)) for seconds in times)
    print_row(name, f"{actual:,.3f}", f"{baseline:,.3f}", f"{baseline / actual:.1f}x")


def score_each_row(score: Callable[[Any], object], rows: list[Any]) -> None:
    for row in rows:
        score(row)


def print_speed_table() -> None:
    """Print the CPU time of fitting and of scoring on each of `SPEED_SHAPES`."""
    print_header("CPU ms", "pAUCEns", "LightGBM", "Speedup")
    for shape in SPEED_SHAPES:
        training, test = (make_gaussians(*shape, seed=seed) for seed in (1, 2))
        models: list[Any] = [PAUCEnsClassifier(), create_lightgbm()]
        repetitions = 5 if shape[0] < 100_000 else 1
        fits = [partial(model.fit, y=training.y) for model in models]
        print_timing(f"Fit {shape[0]:,} × {shape[1]}", fits, [training.X], repetitions)
        functions = [get_score_function(model) for model in models]
        rows = np.split(test.X[:200], 200)
        loops = [partial(score_each_row, function) for function in functions]
        print_timing("Score 200 rows one by one", loops, [rows], 5)
        # Each call then starts with the other library's data in the caches.
        print_timing("Score 1 row, alternating", functions, rows, 3)
        print_timing(f"Score {shape[0]:,} rows", functions, [test.X], repetitions)
        paucs = (partial_auc(test.y[:100_000], score(test.X[:100_000])) for score in functions)
        print_row("Test pAUC", *(f"{pauc:.3f}" for pauc in paucs), "")


def main() -> None:
    parser = create_parser(__doc__, requires_data=False)
    add_selection(parser, "--only", ["accuracy", "speed"])
    add_selection(parser, "--methods", METHODS)
    arguments = parser.parse_args()
    if "accuracy" in arguments.only and arguments.data is None:
        parser.error("--data is required for the accuracy table")
    with threadpool_limits(1):
        if "accuracy" in arguments.only:
            print_accuracy_table(arguments.data, arguments.methods)
        if "speed" in arguments.only:
            print_speed_table()


if __name__ == "__main__":
    main()
