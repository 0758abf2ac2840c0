"""Run the classifier experiments of the pAUCEns paper. Only the toy data needs no --data."""

import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from matplotlib.figure import Figure
from sklearn.base import clone

from benches.common.arguments import add_selection, create_parser
from benches.common.reporting import ResultTable, print_mean_table, run_seeds
from benches.datasets import centrist, tabular
from benches.datasets.tabular import Samples
from benches.training.classifiers import get_score_function
from cascado import (
    AdaBoostClassifier,
    AsymBoostClassifier,
    CostSensitiveAdaBoostClassifier,
    PAUCEnsClassifier,
)
from cascado.metrics import partial_auc
from cascado.plots import plot_decision_boundary

# Not a `type` statement, which worker processes could not unpickle from `__main__`.
FprRange = tuple[float, float]

# The FPR range and stump count of each task.
TOY_TASKS: list[tuple[FprRange, int]] = [((0, 0.2), 10), ((0, 0.2), 25), ((0.49, 0.51), 10)]
VISION_FPR_RANGE = (0, 0.1)

# The hyperparameter grids of the paper's supplement. It gives none for ν on the vision data sets,
# so that grid is the one of its pedestrian experiment.
TOY_GRIDS: dict[str, Any] = {
    "asymmetry": np.logspace(-1, 2, 16, base=2),
    "cost": np.arange(5, 26) / 10,
    "nu": np.logspace(-4, 2, 13),
}
VISION_GRIDS: dict[str, Any] = {
    "asymmetry": np.logspace(-0.5, 0.5, 11, base=2),
    "cost": np.arange(2, 13) / 4,
    "nu": [0.1, 0.5, 1, 2, 10],
}


def fit_classifiers(
    training: Samples,
    validation: Samples,
    fpr_range: FprRange,
    stump_count: int,
    grids: dict[str, Any],
) -> dict[str, Any]:
    """Return each method fitted on `training`, with `grids` searched on `validation`."""

    def search_grid(classifier: Any, parameter: str, values: Any) -> Any:
        # Paper mode warns at the values of ν for which its weights collapse.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            candidates = [
                clone(classifier).set_params(**{parameter: value}).fit(*training)
                for value in values
            ]
        return max(candidates, key=lambda fitted: compute_pauc(fitted, validation, fpr_range))

    lightgbm = LGBMClassifier(n_estimators=stump_count, max_depth=1, n_jobs=1, verbose=-1)
    create_pauc_ens = partial(PAUCEnsClassifier, stump_count, max_depth=1)
    return {
        "pAUCEns": create_pauc_ens(fpr_range=fpr_range).fit(*training),
        "pAUCEns, paper mode": search_grid(
            create_pauc_ens(fpr_range=fpr_range, paper_mode=True), "nu", grids["nu"]
        ),
        "pAUCEns on [0, 1]": create_pauc_ens(fpr_range=(0, 1)).fit(*training),
        "AdaBoost": AdaBoostClassifier(stump_count).fit(*training),
        "AdaBoost + Fisher": AdaBoostClassifier(stump_count, reweight="fisher").fit(*training),
        "AsymBoost": search_grid(AsymBoostClassifier(stump_count), "asymmetry", grids["asymmetry"]),
        "Cost-sensitive AdaBoost": search_grid(
            CostSensitiveAdaBoostClassifier(stump_count), "asymmetry", grids["cost"]
        ),
        "LightGBM stumps": lightgbm.fit(*training),
        "LightGBM stumps, best rate": search_grid(lightgbm, "learning_rate", [0.1, 0.3, 0.6, 1]),
    }


def compute_pauc(classifier: Any, samples: Samples, fpr_range: FprRange) -> float:
    return partial_auc(samples.y, get_score_function(classifier)(samples.X), fpr_range)


def make_toy_splits(seed: int) -> list[Samples]:
    """Return the training, validation and test splits of the toy data."""
    rng = np.random.default_rng(seed)
    return [tabular.make_disc_and_ring(rng, count) for count in (200, 200, 2000)]


def run_toy_experiment(seed: int) -> ResultTable:
    """Return each method's test partial AUC on each of `TOY_TASKS`."""
    training, validation, test = make_toy_splits(seed)
    results = defaultdict[str, list[float]](list)
    for fpr_range, stump_count in TOY_TASKS:
        classifiers = fit_classifiers(training, validation, fpr_range, stump_count, TOY_GRIDS)
        for method, classifier in classifiers.items():
            results[method].append(compute_pauc(classifier, test, fpr_range))
    return results


def save_toy_figure(path: Path) -> None:
    """Plot the decision boundaries of four methods on each of `TOY_TASKS`, and save to `path`."""
    training, validation, test = make_toy_splits(0)
    methods = ["pAUCEns", "AdaBoost", "AsymBoost", "Cost-sensitive AdaBoost"]
    figure = Figure((10, 7.8), layout="constrained")
    rows = figure.subplots(3, 4, squeeze=False)
    for row, (fpr_range, stump_count) in zip(rows, TOY_TASKS, strict=True):
        classifiers = fit_classifiers(training, validation, fpr_range, stump_count, TOY_GRIDS)
        for ax, method in zip(row, methods, strict=True):
            classifier = classifiers[method]
            # All boundaries are drawn at the end of the FPR range, to make them comparable.
            negative_scores = classifier.decision_function(test.X[~test.y])
            classifier.threshold_ += np.quantile(negative_scores, 1 - fpr_range[1])
            plot_decision_boundary(classifier, *training, ax=ax).set(xticks=[], yticks=[])
            ax.set_title(f"{method}: {compute_pauc(classifier, test, fpr_range):.2f}", fontsize=10)
        row[0].set_ylabel(f"{list(fpr_range)}, {stump_count} stumps")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def run_vision_experiment(
    data_directory: Path, official_splits: dict[str, list[Samples]], names: list[str], seed: int
) -> ResultTable:
    """Return each method's test partial AUC on each data set of `names`.

    `official_splits` has the training and test splits of all but `"faces"`, which is sampled.
    """
    rng = np.random.default_rng(seed)
    results = defaultdict[str, list[float]](list)
    for name in names:
        development, test = (
            tabular.sample_face_patches(data_directory, rng, 2500, 2500, 24)
            if name == "faces"
            else official_splits[name]
        )
        indices = rng.permutation(len(development.y))[:4500]
        training, validation = map(
            development.select_rows, np.split(indices, [len(indices) * 2 // 3])
        )
        if name == "faces":
            training, validation, test = tabular.apply_pca(training, validation, test)
        classifiers = fit_classifiers(training, validation, VISION_FPR_RANGE, 100, VISION_GRIDS)
        for method, classifier in classifiers.items():
            results[method].append(compute_pauc(classifier, test, VISION_FPR_RANGE))
    return results


def main() -> None:
    parser = create_parser(__doc__, requires_data=False)
    add_selection(parser, "--only", ["toy", "usps", "scenes", "faces"])
    parser.add_argument("--seeds", type=int, help="default: 20 for the toy data, otherwise 10")
    parser.add_argument("--figures", type=Path, help="the output directory for the figure")
    arguments = parser.parse_args()
    names = [name for name in arguments.only if name != "toy"]
    if names and arguments.data is None:
        parser.error(f"--data is required for {', '.join(names)}")

    if "toy" in arguments.only:
        columns = [f"{list(fpr_range)}, {count} stumps" for fpr_range, count in TOY_TASKS]
        runs = run_seeds(run_toy_experiment, arguments.seeds or 20)
        print_mean_table("Toy data, test pAUC", columns, runs)
        if arguments.figures:
            save_toy_figure(arguments.figures / "toy.png")
    if names:
        official_splits = {}
        if "usps" in names:
            official_splits["usps"] = tabular.load_usps(arguments.data, [0, 2, 4, 6, 8])
        if "scenes" in names:
            official_splits["scenes"] = centrist.load_scenes(arguments.data)
        experiment = partial(run_vision_experiment, arguments.data, official_splits, names)
        runs = run_seeds(experiment, arguments.seeds or 10)
        print_mean_table("100 stumps, test pAUC on [0, 0.1]", names, runs)


if __name__ == "__main__":
    main()
