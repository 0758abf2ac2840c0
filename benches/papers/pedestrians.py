"""Print tables 2 and 3 of the pAUCEns paper's supplement: miss rates on INRIA, ETH and Caltech.

A model that is not bundled is trained if target/people lacks it. Detections are cached there too,
so an interrupted run continues.
"""

import hashlib
import re
import shelve
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import cascado
from benches.common.arguments import add_selection, create_parser
from benches.common.reporting import print_header, print_row
from benches.recipes.train_person import OUTPUT_DIRECTORY, TEST_MIN_SIZE, load_detector
from cascado.datasets.loader import check_exists
from cascado.metrics import evaluate_subsets
from cascado.metrics.detection import DetectionResult

MODEL_NAMES = "cascade", "cascade-adaboost", "person-hog-cov", "person"
_MAX_FPPIS = 0.1, 1
_PASCAL_BOX = re.compile(r"\((-?\d+), (-?\d+)\) - \((-?\d+), (-?\d+)\)")


class PedestrianSet(NamedTuple):
    directories: Sequence[str]
    protocol: str
    min_size: int
    published: Mapping[str, tuple[float, float]]
    """The paper's mean miss rates in percent by subset, one for each of `_MAX_FPPIS`."""


TEST_SETS = {
    "INRIA": PedestrianSet(
        ["inria-person/test"],
        "caltech",
        TEST_MIN_SIZE,
        {
            "reasonable": (27.4, 16.0),
            "all": (27.4, 16.0),
            "large": (26.0, 14.4),
            "near": (25.9, 14.4),
            "medium": (100, 100),
        },
    ),
    "ETH": PedestrianSet(
        ["eth/ETH-Bahnhof", "eth/ETH-Sunnyday"],
        "caltech",
        48,
        {
            "reasonable": (62.8, 37.1),
            "all": (67.5, 41.4),
            "large": (42.9, 24.8),
            "near": (51.3, 29.4),
            "medium": (67.2, 44.0),
        },
    ),
    "Caltech": PedestrianSet(
        ["caltech-usa"],
        "caltech-usa",
        48,
        {
            "reasonable": (68.3, 50.7),
            "all": (89.2, 82.1),
            "large": (36.4, 26.5),
            "near": (44.0, 28.6),
            "medium": (86.3, 76.3),
            "far": (100, 100),
            "partial-occlusion": (85.3, 68.2),
            "heavy-occlusion": (96.8, 92.0),
            "atypical": (82.2, 64.8),
        },
    ),
}


def detect_cached(
    detector: cascado.Detector,
    photos: Sequence[cascado.Photo],
    min_size: int,
    cache_path: Path,
    threads: int | None = None,
) -> Iterator[DetectionResult]:
    """Yield each of `photos` with all its detections, and scan only those that the cache lacks."""
    model_hash = hashlib.sha256(detector.to_json().encode()).hexdigest()
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    with shelve.open(cache_path) as cache:
        for photo in photos:
            key = f"{model_hash} {min_size} {Path(photo.name).resolve()}"
            if key not in cache:
                pixels = photo.pixels()
                detections = detector.detect(
                    pixels, min_size=min_size, threshold=0, threads=threads
                )
                cache[key] = detections.xyxy, detections.scores
            xyxy, scores = cache[key]
            yield photo, xyxy, scores


def add_ignore_regions(photo: cascado.Photo, directory: Path) -> cascado.Photo:
    """Return `photo` with the boxes of its PASCAL text file in `directory` as ignore regions."""
    path = directory / f"{Path(photo.name).stem}.txt"
    corners = _PASCAL_BOX.findall(path.read_text("latin-1")) if path.exists() else []
    return replace(photo, ignored_xyxy=np.array(corners, float))


def print_miss_rates(
    test_set: PedestrianSet, evaluations: Mapping[str, Mapping[str, cascado.Evaluation]]
) -> None:
    """Print a row for each subset of `evaluations`, which are keyed by model and then by subset."""
    print_header("Subset", "People", "Published", *evaluations)
    for subset, first in next(iter(evaluations.values())).items():
        measured = (
            [100 * by_subset[subset].mean_miss_rate(fppi) for fppi in _MAX_FPPIS]
            for by_subset in evaluations.values()
        )
        cells = test_set.published.get(subset, ()), *measured
        texts = (" / ".join(f"{rate:.1f}" for rate in rates) for rates in cells)
        print_row(subset, f"{first.objects:,}", *texts)


def main() -> None:
    parser = create_parser(__doc__)
    add_selection(parser, "models", MODEL_NAMES)
    add_selection(parser, "--sets", TEST_SETS)
    for name in ("eth", "caltech"):
        parser.add_argument(
            f"--{name}-step", type=int, default=1, metavar="N", help="score every N-th frame"
        )
    parser.add_argument(
        "--inria-ignore",
        type=check_exists,
        metavar="DIR",
        help="Sermanet's boxes of the people that INRIA's test labels omit; see docs/papers.md",
    )
    parser.add_argument("--threads", type=int, help="of each scan; default: one per core")
    arguments = parser.parse_args()
    steps = {"INRIA": 1, "ETH": arguments.eth_step, "Caltech": arguments.caltech_step}
    if min(steps.values()) < 1:
        parser.error("--eth-step and --caltech-step must be at least 1")
    detectors = {name: load_detector(name, arguments.data) for name in arguments.models}
    cache_path = OUTPUT_DIRECTORY / "detections.sqlite"

    print("Mean miss rate in percent over [0, 0.1] / [0, 1] false positives per image")
    for set_name in arguments.sets:
        test_set = TEST_SETS[set_name]
        datasets = (cascado.read_dataset(arguments.data / each) for each in test_set.directories)
        all_photos = [photo for dataset in datasets for photo in dataset.photos]
        photos, min_size = all_photos[:: steps[set_name]], test_set.min_size
        if set_name == "INRIA" and arguments.inria_ignore:
            photos = [add_ignore_regions(photo, arguments.inria_ignore) for photo in photos]
        region_count = sum(len(photo.ignored_xyxy) for photo in photos)
        title = f"{set_name}: {len(photos):,} of {len(all_photos):,} images, from {min_size} pixels"
        print(f"\n{title}; {region_count:,} ignore regions\n", flush=True)
        evaluations = {}
        for name, detector in detectors.items():
            results = detect_cached(detector, photos, min_size, cache_path, arguments.threads)
            evaluations[name] = evaluate_subsets(results, protocol=test_set.protocol)
        print_miss_rates(test_set, evaluations)


if __name__ == "__main__":
    main()
