"""Train the pedestrian detectors, and compare them with OpenCV's HOG detector.

The bundled models are replaced in the package. The others are saved to target/people.
"""

from collections.abc import Callable
from copy import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cascado
from benches.common.arguments import add_selection, create_parser
from benches.common.measure_training import TrainingData, train_in_subprocess
from benches.datasets.inria import COLOR_BLUR, load_crop_training_data
from benches.datasets.inria_full import load_full_training_data
from benches.detection.pedestrian_baseline import OpenCvBaseline, format_miss_rates
from benches.detection.speed import print_detection_speed
from benches.recipes import REPOSITORY_ROOT
from cascado.detector import BUNDLED_MODELS
from cascado.learners import Effort, PAUCEns
from cascado.model import Calibration, Model
from cascado.training import PAPER_CASCADE, PAPER_STRONG_CLASSIFIER

BUNDLED_DIRECTORY = REPOSITORY_ROOT / "python/cascado/models"
OUTPUT_DIRECTORY = REPOSITORY_ROOT / "target/people"
TEST_MIN_SIZE, SPEED_MIN_SIZE = 80, 96

# People stand upright, and jitter beyond the scanner's step sizes reduces accuracy.
JITTER = cascado.Jitter(roll_degrees=3, scale=0.05, aspect=0.05, shift_px=1, lighting=0.2)
BLOCK_JITTER = replace(JITTER, scale=0.025, shift_px=2)
EFFORT = Effort(candidates=1536, searches_per_draw=21)
BLOCK_EFFORT = Effort(draws=1024, searches_per_draw=1)
PAUC_LEARNER = PAUCEns(nu=1)

PERSON_SCHEDULE = cascado.Schedule(
    node_sizes=(4, 4, 8, 16, 32, 64, 128, 256, 256, 256),
    miss_rate=0.01,
    training_miss_rate=0.03,
    positives=20_000,
    negatives=20_000,
    jitter=JITTER,
    effort=EFFORT,
    scales_per_octave=6,
    context=1 / 6,
    color_blur=COLOR_BLUR,
    grouping=cascado.Grouping(),
    reviews=[
        cascado.Review(
            zoom=1.5, move_trees=32, depth=3, positives=20_000, negatives=15_000, effort=EFFORT
        ),
        cascado.Review(
            "hog-cov",
            zoom=2,
            move_trees=0,
            node_sizes=(32, 64, 96, 128, 192),
            depth=1,
            earlier_power=1,
            positives=14_000,
        ),
    ],
)
# On training images, this drops 45% of the proposals, and none that ends with a score above 0.1.
SECOND_REFINER_MIN_SCORE = 0.35
BLOCK_CASCADE = replace(PAPER_CASCADE, positives=14_000, effort=BLOCK_EFFORT)
# One node, since each round of mining is a scan of the slow cascade.
CASCADE_REFINER = cascado.Review(
    move_trees=16,
    node_sizes=(512,),
    depth=3,
    earlier_power=3,
    positives=14_000,
    negatives=7248,
    effort=EFFORT,
)


class Recipe(NamedTuple):
    load_data: Callable[[Path], TrainingData]
    options: dict[str, Any]
    """The keyword arguments of `cascado.train`."""
    baseline_stride: int

    @classmethod
    def from_paper(
        cls,
        schedule: cascado.Schedule,
        learner: PAUCEns | str = PAUC_LEARNER,
        load_data: Callable[[Path], TrainingData] = load_full_training_data,
    ) -> Recipe:
        """Return a recipe with the features and the stride of the pAUCEns paper."""
        schedule = replace(schedule, jitter=BLOCK_JITTER)
        options = {"features": "hog-cov", "window": (40, 96), "learner": learner}
        return cls(load_data, options | {"schedule": schedule}, 4)


RECIPES = {
    "person": Recipe(
        load_crop_training_data, {"color": True, "window": (20, 48), "schedule": PERSON_SCHEDULE}, 8
    ),
    "person-hog-cov": Recipe.from_paper(replace(BLOCK_CASCADE, reviews=[CASCADE_REFINER])),
    "cascade-adaboost": Recipe.from_paper(BLOCK_CASCADE, "adaboost"),
    "strong": Recipe.from_paper(PAPER_STRONG_CLASSIFIER, load_data=load_crop_training_data),
}


def load_detector(name: str, data_directory: Path, *, retrain: bool = False) -> cascado.Detector:
    """Return the model of the recipe `name`, which is trained if it is missing or on `retrain`.

    `"cascade"` is `person-hog-cov` without its refiner. Its scores are not calibrated.
    """
    if name == "cascade":
        model = Model.from_detector(load_detector("person-hog-cov", data_directory))
        return replace(model, refiners=(), calibration=Calibration()).to_detector()
    path, recipe = get_model_file(name), RECIPES[name]
    if retrain or not path.exists():
        load_data = partial(recipe.load_data, data_directory)
        print(f"{name}: training", flush=True)
        print(" ", train_in_subprocess(load_data, path, **recipe.options))
        if name == "person":
            model = Model.from_detector(cascado.load(path))
            first, second = model.refiners
            refiners = first, replace(second, min_score=SECOND_REFINER_MIN_SCORE)
            replace(model, refiners=refiners).to_detector().save(path)
    return cascado.load(path)


def get_model_file(name: str) -> Path:
    directory = BUNDLED_DIRECTORY if name in BUNDLED_MODELS else OUTPUT_DIRECTORY
    return directory / f"{name}.json"


def print_accuracy(detector: cascado.Detector, test_data: cascado.Dataset) -> None:
    """Print the Caltech miss rates on `test_data`, and the recall at the default threshold."""
    evaluation = cascado.evaluate(
        detector, test_data, protocol="caltech", subset="everyone", min_size=TEST_MIN_SIZE
    )
    summary = evaluation.summary(detector.threshold)
    print(f"  {format_miss_rates(evaluation)}")
    print(f"  default threshold: recall {summary['recall']:.3f} at {summary['fppi']:.2f} FPPI")


def main() -> None:
    parser = create_parser(__doc__)
    add_selection(parser, "recipes", RECIPES, default=["person", "person-hog-cov"])
    parser.add_argument("--reuse", action="store_true", help="train only the missing models")
    parser.add_argument("--no-speed", action="store_true", help="skip the speed comparison")
    arguments = parser.parse_args()
    test_data = cascado.read_dataset(arguments.data / "inria-person/test")

    for name in arguments.recipes:
        detector = load_detector(name, arguments.data, retrain=not arguments.reuse)
        size = get_model_file(name).stat().st_size
        print(f"{name}: {size:,} bytes; {detector.training['stopped']}", flush=True)
        print_accuracy(detector, test_data)
        if not arguments.no_speed:
            baseline = OpenCvBaseline(RECIPES[name].baseline_stride)
            print_detection_speed(
                arguments.data, baseline.detect, {name: detector}, SPEED_MIN_SIZE, repetitions=1
            )


if __name__ == "__main__":
    main()
