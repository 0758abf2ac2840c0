"""Run the SAFS paper's experiment: one node of Haar stumps, on 1,000 faces and 1,000 negatives."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import cascado
from benches.common.arguments import add_seed_count, create_parser
from benches.common.reporting import print_mean_table, run_seeds
from benches.datasets.tabular import Samples, sample_face_patches
from cascado.learners import Effort, WindowSource
from cascado.metrics import operating_point
from cascado.plots import plot_roc

STUMP_COUNTS = (10, 25, 50, 100, 200, 300)
MISS_RATES = (0.001, 0.005, 0.01)
FEATURE_COUNT = 5000
ROC_STUMP_COUNT = 100


class ExperimentResult(NamedTuple):
    fpr_percent: dict[float, dict[str, list[float]]]
    """The test false positive rate by miss rate, method and stump count."""
    roc_scores: dict[str, NDArray[np.float64]]
    """Each method's test scores at `ROC_STUMP_COUNT`."""
    is_positive: NDArray[np.bool_]


def create_classifiers(stump_count: int, miss_rate: float, seed: int) -> dict[str, Any]:
    """Return an unfitted classifier of `stump_count` stumps for each method, by name."""
    return {
        "SAFS, paper mode": cascado.SAFSClassifier(
            stump_count, miss_rate=miss_rate, paper_mode=True
        ),
        "SAFS, defaults": cascado.SAFSClassifier(stump_count),
        "FFS": cascado.FFSClassifier(stump_count),
        "Random selection": cascado.RandomSelectionClassifier(stump_count, random_state=seed),
        "LACBoost, pure": cascado.LACBoostClassifier(stump_count, theta=0.02, negative_spread=0),
        "LACBoost, defaults": cascado.LACBoostClassifier(stump_count),
        "FisherBoost": cascado.FisherBoostClassifier(stump_count),
        "AdaBoost": cascado.AdaBoostClassifier(stump_count),
    }


def sample_cbcl_patches(data_directory: Path, rng: np.random.Generator) -> list[Samples]:
    """Return two disjoint splits of CBCL's training set, padded from 19x19 to 20x20."""
    patches = np.load(data_directory / "cbcl/cbcl.npz")
    faces, negatives = (
        np.pad(rng.permutation(patches[name])[:2000], ((0, 0), (0, 1), (0, 1)), "edge")
        for name in ("train_faces", "train_nonfaces")
    )
    return [
        Samples.from_classes(faces[:1000], negatives[:1000]),
        Samples.from_classes(faces[1000:], negatives[1000:]),
    ]


def compute_haar_features(splits: list[Samples], rng: np.random.Generator) -> list[Samples]:
    """Return the patches of `splits` as `FEATURE_COUNT` Haar features, pooled on the first."""
    effort = Effort(pool_size=2 * FEATURE_COUNT)
    sources = [WindowSource("haar", *split, rng, 1, effort) for split in splits]
    stumps = sources[0].pool(np.ones(len(splits[0].y))).stumps[:FEATURE_COUNT]
    features = [stump.feature for stump in stumps]
    return [
        Samples(source.values(features).T.astype(np.float32), source.positive) for source in sources
    ]


def run_experiment(data_directory: Path, dataset_name: str, seed: int) -> ExperimentResult:
    """Fit and test every method at each of `MISS_RATES` and `STUMP_COUNTS`."""
    rng = np.random.default_rng(seed)
    splits = (
        sample_cbcl_patches(data_directory, rng)
        if dataset_name == "cbcl"
        else sample_face_patches(data_directory, rng, 1000, 1000, 36)
    )
    training, test = compute_haar_features(splits, rng)

    # Only paper mode depends on the miss rate, so the other methods are fitted once.
    score_cache: dict[str, Any] = {}
    result = ExperimentResult({miss_rate: {} for miss_rate in MISS_RATES}, {}, test.y)
    for miss_rate, fpr_by_method in result.fpr_percent.items():
        for stump_count in STUMP_COUNTS:
            for method, classifier in create_classifiers(stump_count, miss_rate, seed).items():
                if (key := repr(classifier)) not in score_cache:
                    score_cache[key] = classifier.fit(*training).decision_function(test.X)
                point = operating_point(test.y, score_cache[key], min_tpr=1 - miss_rate)
                fpr_by_method.setdefault(method, []).append(100 * point.fpr)
                if stump_count == ROC_STUMP_COUNT:
                    result.roc_scores[method] = score_cache[key]
    return result


def save_figure(runs: list[ExperimentResult], path: Path) -> None:
    """Plot the mean false positive rates of `runs` and the first's ROC curves to `path`."""
    figure = Figure((10, 7.5), layout="constrained")
    *rate_axes, roc_ax = figure.subplots(2, 2, squeeze=False).flat
    for method, scores in runs[0].roc_scores.items():
        plot_roc(runs[0].is_positive, scores, label=method, ax=roc_ax)
    for ax, miss_rate in zip(rate_axes, MISS_RATES, strict=True):
        for method in runs[0].roc_scores:
            rates = [run.fpr_percent[miss_rate][method] for run in runs]
            ax.semilogy(STUMP_COUNTS, np.mean(rates, axis=0))
        ax.set(title=f"β = {miss_rate}", xlabel="Features", ylabel="False-positive rate, %")
    roc_ax.set(title=f"{ROC_STUMP_COUNT} features, first seed", xlim=(0, 0.3), ylim=(0.9, 1.001))
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--faces",
        choices=["caltech", "cbcl"],
        default="caltech",
        help="the data set; CBCL's terms restrict publishing results",
    )
    add_seed_count(parser, 6)
    parser.add_argument("--figures", type=Path, help="the output directory for the figure")
    arguments = parser.parse_args()
    runs = run_seeds(partial(run_experiment, arguments.data, arguments.faces), arguments.seeds)
    for miss_rate in MISS_RATES:
        title = f"Test false positive rate in % at β = {miss_rate}, by feature count"
        tables = [run.fpr_percent[miss_rate] for run in runs]
        print_mean_table(title, list(map(str, STUMP_COUNTS)), tables, digits=1)
    if arguments.figures:
        save_figure(runs, arguments.figures / f"safs-{arguments.faces}.png")


if __name__ == "__main__":
    main()
