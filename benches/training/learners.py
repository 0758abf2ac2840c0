"""Compare pAUCEns and SAFS with AdaBoost in cascades, each where its objective is the task."""

import time
from collections.abc import Callable, Mapping
from copy import replace
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import cascado
from benches.common.arguments import add_seed_count, add_selection, create_parser
from benches.common.reporting import print_header, print_row
from benches.common.timing import time_cpu, time_interleaved
from benches.datasets.faces import load_face_training_data
from benches.datasets.frames import load_speed_frames
from benches.detection.face_baseline import MIN_FACE_SIZE, format_recalls
from benches.training.custom_objects import TASKS
from cascado.boxes import compute_iou
from cascado.learners import SAFS, AdaBoost, Ensemble, PAUCEns, Source
from cascado.metrics import match_boxes
from cascado.model import Model
from cascado.training.data import read_training_data
from cascado.training.defaults import LEARNERS
from cascado.training.image_cache import ImageCache

FACES = "faces"
TIMED_IMAGE_COUNT = 20
# Each of the first four nodes has one exit, so the training record has the pass rate of each.
FIRST_NODE_COUNT, FIRST_NODE_SIZE, LATER_NODE_SIZES = 4, 4, (16, 32, 64)
MISS_RATE = 0.003
SAFS_VOTE_WEIGHT = 0.5
EXPONENT_STEP = 1e-3


@dataclass(frozen=True)
class Experiment:
    """Trains and measures the cascades of `task`. A model in `output_directory` is reused."""

    task: str
    data_directory: Path
    output_directory: Path

    def train_detector(self, name: str, seed: int, **options: Any) -> cascado.Detector:
        """Return the detector called `name`, whose record also has its CPU seconds."""
        path = self.output_directory / f"{self.task}-{name}-{seed}.json"
        if not path.exists():
            if self.task == FACES:
                data, backgrounds = load_face_training_data(self.data_directory)
                options |= {"features": "haar", "backgrounds": backgrounds}
            else:
                data = TASKS[self.task].read_split(self.data_directory, "training")
            start = time.process_time()
            detector = cascado.train(data, prefer="speed", seed=seed, threads=1, **options)
            record = detector.training | {"cpu_seconds": time.process_time() - start}
            replace(Model.from_detector(detector), training=record).to_detector().save(path)
        return cascado.load(path)

    def read_test_data(self) -> cascado.Dataset:
        if self.task == FACES:
            return cascado.read_dataset(self.data_directory / "cmu-mit")
        return TASKS[self.task].read_split(self.data_directory, "test")

    def format_test_accuracy(self, detectors: list[cascado.Detector]) -> str:
        """Format the mean AP of `detectors` with its range, and for faces also their recall."""
        data, min_size = self.read_test_data(), MIN_FACE_SIZE if self.task == FACES else None
        results = [cascado.evaluate(it, data, min_size=min_size, threads=1) for it in detectors]
        precisions = [result.average_precision for result in results]
        text = f"{np.mean(precisions):.3f} ({min(precisions):.3f} to {max(precisions):.3f})"
        return f"{text}; recall {format_recalls(*results)}" if self.task == FACES else text

    def time_scans(self, detectors: Mapping[str, list[cascado.Detector]]) -> dict[str, float]:
        """Return the mean CPU milliseconds per image of each list of `detectors`."""
        if self.task == FACES:
            images, min_size = load_speed_frames(self.data_directory, 640, 480), MIN_FACE_SIZE
        else:
            photos = self.read_test_data().photos[:TIMED_IMAGE_COUNT]
            images, min_size = [photo.pixels() for photo in photos], None
        functions: dict[str, Callable[[Any], object]] = {
            f"{name} {index}": partial(time_cpu, partial(it.detect, min_size=min_size, threads=1))
            for name, group in detectors.items()
            for index, it in enumerate(group)
        }
        seconds = np.array([*time_interleaved(functions, images, repetitions=3).values()])
        means = np.median(seconds.reshape(len(detectors), -1, 3, len(images)), axis=2).mean((1, 2))
        return dict(zip(detectors, 1000 * means, strict=True))


def print_learner_rows(experiment: Experiment, seeds: range) -> None:
    """Print the accuracy and the costs of the default cascade with AdaBoost and with pAUCEns."""
    detectors = {
        name: [experiment.train_detector(name, seed, learner=name) for seed in seeds]
        for name in ("auto", "pauc")
    }
    milliseconds = experiment.time_scans(detectors)
    for name, group in detectors.items():
        records = [detector.training for detector in group]
        print_row(
            experiment.task,
            name,
            f"{np.mean([record['validation']['average_precision'] for record in records]):.3f}",
            experiment.format_test_accuracy(group),
            f"{milliseconds[name]:.2f}, {milliseconds[name] / milliseconds['auto']:.2f}x",
            f"{np.mean([record['cpu_seconds'] for record in records]):.0f}",
        )


@dataclass(frozen=True)
class FirstStages:
    """SAFS or AdaBoost for the first nodes, and then AdaBoost at the rates of `learner="auto"`."""

    uses_safs: bool
    max_depth: int

    def extend(self, source: Source, rounds: int, earlier: Ensemble, **options: Any) -> Ensemble:
        if self.uses_safs and len(earlier) < FIRST_NODE_COUNT * FIRST_NODE_SIZE:
            safs = SAFS(MISS_RATE, max_depth=self.max_depth)
            votes = replace(earlier, leaves=earlier.leaves / SAFS_VOTE_WEIGHT)
            votes = safs.extend(source, rounds, votes, **options)
            return replace(votes, leaves=votes.leaves * SAFS_VOTE_WEIGHT)
        booster = LEARNERS["auto"]
        assert isinstance(booster, AdaBoost)
        rate = 0.6 if len(earlier) < 32 else booster.learning_rate
        booster = replace(booster, learning_rate=rate, max_depth=self.max_depth)
        return booster.extend(source, rounds, earlier, **options)


def print_first_stage_rows(experiment: Experiment, seeds: range) -> None:
    """Print how fast SAFS and AdaBoost reject windows in the first nodes, at equal recall."""
    depth, detectors = 1 if experiment.task == FACES else 2, dict[str, list[cascado.Detector]]()
    node_sizes = (*[FIRST_NODE_SIZE] * FIRST_NODE_COUNT, *LATER_NODE_SIZES)
    for seed in seeds:
        miss_rates = [MISS_RATE]
        for name in ("SAFS", "AdaBoost"):
            schedule = cascado.Schedule(node_sizes=node_sizes, miss_rate=miss_rates, reviews=[])
            learner = FirstStages(name == "SAFS", depth)
            detector = experiment.train_detector(
                f"first-{name}", seed, learner=learner, schedule=schedule, effort="normal"
            )
            detectors.setdefault(name, []).append(detector)
            # Tied votes keep SAFS below its miss rate, so AdaBoost gets the rates that SAFS had.
            recalls = np.append(1, get_node_values(detector, "held_out_recall")[:FIRST_NODE_COUNT])
            miss_rates = [*(1 - recalls[1:] / recalls[:-1]).tolist(), MISS_RATE]
    milliseconds = experiment.time_scans(detectors)
    for name, group in detectors.items():
        recalls, pass_rates = (
            np.mean([get_node_values(it, key)[: FIRST_NODE_COUNT + 1] for it in group], axis=0)
            for key in ("held_out_recall", "background_pass_rate_before")
        )
        split_count = pass_rates[:-1].sum() * FIRST_NODE_SIZE * (2**depth - 1)
        print_row(
            experiment.task,
            name,
            f"{recalls[FIRST_NODE_COUNT - 1]:.3f}",
            f"{1 - pass_rates[-1]:.3f}",
            f"{(1 - pass_rates[-1]) / split_count:.4f}",
            f"{milliseconds[name]:.2f}",
            f"{np.mean([it.training['validation']['average_precision'] for it in group]):.3f}",
        )


def get_node_values(detector: cascado.Detector, key: str) -> list[float]:
    return [node[key] for node in detector.training["views"][0]["nodes"]]


def compute_score_terms(detector: cascado.Detector, photos: list[cascado.Photo]) -> list[Any]:
    """Return each of `photos` with its boxes, and their refiner's and cascade's log scores."""
    model, cache = Model.from_detector(detector), ImageCache(True, 1)
    (refiner,) = model.refiners
    exponent, rows = refiner.prior_exponent, []
    # A log score is linear in the exponent, and its slope is the cascade's term.
    shifted = replace(model, refiners=(replace(refiner, prior_exponent=exponent + EXPONENT_STEP),))
    results = (cache.detect_objects(it, photos, "calibrating") for it in (model, shifted))
    for (photo, xyxy, scores, _), (_, new_xyxy, new_scores, _) in zip(*results, strict=True):
        matches = compute_iou(xyxy, new_xyxy).argmax(axis=1) if len(xyxy) else slice(0)
        priors = np.log(new_scores[matches] / scores).clip(-0.1, 0.1) / EXPONENT_STEP
        rows.append((photo, xyxy, np.array([np.log(scores) - exponent * priors, priors])))
    return rows


def fit_term_weights(rows: list[Any], initial: Any) -> Any:
    """Return the weights that pAUCEns gives the two terms of the detections in `rows`."""
    positive = np.concatenate([match_boxes(xyxy, photo) >= 0 for photo, xyxy, _ in rows])
    if positive.all() or not positive.any():
        return initial
    targets: Any = SimpleNamespace(positive=positive, sample_weight=None, threads=1)
    terms = np.hstack([terms for _, _, terms in rows]).astype(np.float32)
    return PAUCEns((0, 0.1), nu=30).fit_coefficients(targets, terms, initial)[0]


def compute_average_precision(rows: list[Any], weights: Any) -> float:
    results = ((photo, xyxy, weights @ terms) for photo, xyxy, terms in rows)
    return cascado.Evaluation.from_detections(results).average_precision


def print_combination_row(experiment: Experiment, seeds: range) -> None:
    """Print the AP when pAUCEns combines the cascade's and the refiner's scores, and by default.

    Each half of the validation images is scored with the weights of the other half.
    """
    if experiment.task == FACES:
        return
    data, results = TASKS[experiment.task].read_split(experiment.data_directory, "training"), []
    for seed in seeds:
        detector = experiment.train_detector("auto", seed)
        split = read_training_data(data, [], ImageCache(True, 1), np.random.default_rng(seed)).split
        validation = compute_score_terms(detector, split.validation_objects)
        test = compute_score_terms(detector, list(experiment.read_test_data().photos))
        default = np.array([1, Model.from_detector(detector).refiners[0].prior_exponent])
        cases = [(validation[index::2], validation[1 - index :: 2]) for index in (0, 1)]
        results.append(
            [
                [compute_average_precision(scored, it) for it in (default, fitted)]
                for scored, rows in [*cases, (test, validation)]
                for fitted in [fit_term_weights(rows, default)]
            ]
        )
    *halves, test_precisions = np.mean(results, axis=0)
    precisions = *np.mean(halves, axis=0), *test_precisions
    print_row(experiment.task, *(f"{precision:.3f}" for precision in precisions))


TABLES = {
    "learners": (
        print_learner_rows,
        ("Learner", "Validation AP", "Test AP", "Scan, ms", "Training, CPU s"),
    ),
    "first-stages": (
        print_first_stage_rows,
        ("First nodes", "Recall", "Rejected", "Per split", "Scan, ms", "Validation AP"),
    ),
    "combination": (
        print_combination_row,
        ("Validation AP", "With pAUCEns", "Test AP", "With pAUCEns"),
    ),
}


def main() -> None:
    parser = create_parser(__doc__)
    add_selection(parser, "tasks", [*TASKS, FACES])
    add_selection(parser, "--only", TABLES)
    add_seed_count(parser, 3)
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("target/learners"),
        help="the directory for the models; those of an earlier run in it are reused",
    )
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        print_rows, columns = TABLES[name]
        print()
        print_header("Task", *columns)
        for task in arguments.tasks:
            print_rows(Experiment(task, arguments.data, arguments.output), range(arguments.seeds))


if __name__ == "__main__":
    main()
