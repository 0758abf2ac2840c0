"""Measure `cascado label`, `cascado calibrate` and `cascado inspect` on public data sets."""

import csv
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import cascado
from benches.common.arguments import add_selection, create_parser
from cascado.images import as_pixels
from cascado.metrics.detection import match_objects

type Rows = Mapping[Path, Sequence[str]]
"""The rows of each image's YOLO label file."""

_SEED_IMAGE_COUNT, _DELETED_FRACTION, _MAX_FPPI = 20, 0.2, 0.1
_INSPECTED_IMAGE_COUNT, _CROP_SIZE = 10_000, 256


def run_command(*arguments: object) -> str:
    """Run `cascado` with `arguments` on one thread, and return its standard output."""
    command = [sys.executable, "-m", "cascado", *map(str, arguments), "--threads=1"]
    return subprocess.check_output(command, text=True)


def train_model(data: Path, model_path: Path) -> Path:
    """Train on `data` with the defaults unless `model_path` exists, and return that path."""
    if not model_path.exists():
        print(run_command("train", data, "-o", model_path), file=sys.stderr)
    return model_path


def read_rows(directory: Path) -> Rows:
    """Return the distinct label rows of each image of the YOLO split in `directory`."""
    return {
        image: sorted(set((directory / "labels" / f"{image.stem}.txt").read_text().splitlines()))
        for image in sorted((directory / "images").iterdir())
    }


def write_subset(source: Path, rows: Rows, directory: Path) -> Path:
    """Write a data set of links to the images of `rows`, with the classes of `source`."""
    shutil.rmtree(directory, ignore_errors=True)
    for name in ("images", "labels"):
        (directory / "train" / name).mkdir(parents=True)
    shutil.copy(source / "data.yaml", directory)
    for image, lines in rows.items():
        (directory / "train/images" / image.name).symlink_to(image.absolute())
        (directory / "train/labels" / f"{image.stem}.txt").write_text("\n".join(lines))
    return directory


def run_label(model_path: Path, input_path: Path, output: Path) -> Path:
    """Run `cascado label` with the defaults, replacing `output`, and return that path."""
    shutil.rmtree(output, ignore_errors=True)
    run_command("label", model_path, input_path, "-o", output)
    return output


def read_boxes(path: Path) -> Iterable[tuple[str, str, Sequence[float]]]:
    """Yield the image name, the class and the xyxy box of each object of the data set `path`."""
    data = cascado.read_dataset(path)
    for photo in data.photos:
        for xyxy, class_id in zip(photo.objects_xyxy, photo.class_ids, strict=True):
            yield Path(photo.name).name, data.labels[class_id], xyxy


def describe_boxes(actual: Iterable[tuple[str, str, Sequence[float]]], expected_path: Path) -> str:
    """Describe how many boxes of `expected_path` are in `actual`, with their class at IoU 0.5."""
    groups = defaultdict[tuple[str, str], list[list[Sequence[float]]]](lambda: [[], []])
    for index, rows in enumerate([actual, read_boxes(expected_path)]):
        for name, label, xyxy in rows:
            groups[name, label][index].append(xyxy)
    counts = np.zeros(3, int)
    for group in groups.values():
        found, expected = (np.reshape(each, (-1, 4)) for each in group)
        matches = match_objects(found, expected, np.empty((0, 4)), 0.5)
        counts += (matches >= 0).sum(), len(found), len(expected)
    true_count, found_count, expected_count = counts
    return (
        f"{true_count / expected_count:.1%} of {expected_count} boxes right, "
        f"{1 - true_count / found_count:.1%} of the {found_count} written are false"
    )


def measure_prelabelling(data: Path, directory: Path, rng: np.random.Generator) -> str:
    """Train on a few random training images of `chess`, and label the others."""
    rows = read_rows((source := data / "chess") / "train")
    images = [list(rows)[index] for index in rng.permutation(len(rows))]
    seed, others = (
        write_subset(source, {image: rows[image] for image in part}, directory / name)
        for name, part in (
            ("seed", images[:_SEED_IMAGE_COUNT]),
            ("others", images[_SEED_IMAGE_COUNT:]),
        )
    )
    model_path = train_model(seed, directory / "seed.json")
    output = run_label(model_path, others / "train/images", directory / "prelabelled")
    return describe_boxes(read_boxes(output), others)


def measure_completion(data: Path, directory: Path, rng: np.random.Generator) -> str:
    """Delete random training boxes of `chess`, train on the rest, and complete the labels."""
    rows = read_rows((source := data / "chess") / "train")
    count = sum(map(len, rows.values()))
    is_deleted = iter(rng.permutation(count) < _DELETED_FRACTION * count)
    deleted = {image: [row for row in rows[image] if next(is_deleted)] for image in rows}
    kept = {image: [row for row in rows[image] if row not in deleted[image]] for image in rows}
    partial = write_subset(source, kept, directory / "partial")
    model_path = train_model(partial, directory / "partial.json")
    output = run_label(model_path, partial, directory / "completed")
    with (output / "changes.csv").open() as file:
        added = [
            (Path(name).name, label, list(map(float, xyxy)))
            for name, label, _, *xyxy, change in csv.reader(file)
            if change == "added"
        ]
    return describe_boxes(added, write_subset(source, deleted, directory / "deleted"))


def measure_calibration(data: Path, directory: Path, rng: np.random.Generator) -> str:
    """Calibrate on each random half of the test images of `helmets`, and evaluate on the other."""
    rows = read_rows((source := data / "helmets") / "test")
    images = [list(rows)[index] for index in rng.permutation(len(rows))]
    halves = [
        write_subset(source, {it: rows[it] for it in images[index::2]}, directory / f"half{index}")
        for index in range(2)
    ]
    before, after = train_model(source, directory / "helmets.json"), directory / "calibrated.json"
    results = []
    for site, test in (halves, halves[::-1]):
        run_command("calibrate", before, site, "-o", after, "--max-fppi", _MAX_FPPI)
        old, new = map(json.loads, run_command("eval", before, after, test, "--json").splitlines())
        results.append(
            f"{old['fppi']:.3f} → {new['fppi']:.3f} false positives per image, "
            f"recall {old['recall']:.3f} → {new['recall']:.3f}"
        )
    return "; ".join(results)


def write_crops(source: Path, directory: Path, rng: np.random.Generator) -> None:
    """Write random crops of the training images of `source` as three splits, with their boxes."""
    photos = cascado.read_dataset(source, split="train").photos
    for index, photo in enumerate(photos):
        image = Image.open(photo.name)
        for number in range(index, _INSPECTED_IMAGE_COUNT, len(photos)):
            corner = rng.integers(np.subtract(image.size, _CROP_SIZE))
            corners = ((photo.objects_xyxy.reshape(-1, 2, 2) - corner) / _CROP_SIZE).clip(0, 1)
            rows = np.c_[photo.class_ids, corners.mean(axis=1), np.ptp(corners, axis=1)]
            split = directory / {0: "val", 1: "test"}.get(index % 10, "train")
            for name in ("images", "labels"):
                (split / name).mkdir(parents=True, exist_ok=True)
            left, top = corner.tolist()
            crop = image.crop((left, top, left + _CROP_SIZE, top + _CROP_SIZE))
            crop.save(split / f"images/{number}.jpg")
            np.savetxt(split / f"labels/{number}.txt", rows[rows[:, 3:].min(axis=1) > 0.05], "%g")


def measure_inspection(data: Path, directory: Path, rng: np.random.Generator) -> str:
    """Time `cascado inspect` on crops of `helmets`, and the decoding of those images alone."""
    if not (crops := directory / "crops").exists():
        write_crops(data / "helmets", crops, rng)
    start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run_command("inspect", crops)
    total_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds
    files, start_seconds = cascado.datasets.image_files(crops), time.process_time()
    for file in files:
        as_pixels(file)
    decoding_seconds = time.process_time() - start_seconds
    return f"{total_seconds:.1f} s for {len(files)} images, {decoding_seconds:.1f} s of it decoding"


_TASKS = {
    "prelabel": measure_prelabelling,
    "complete": measure_completion,
    "calibrate": measure_calibration,
    "inspect": measure_inspection,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--output", type=Path, help="a directory that keeps and reuses the models")
    parser.add_argument("--seed", type=int, default=0, help="selects the images and the boxes")
    add_selection(parser, "tasks", _TASKS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.output or Path(temporary_directory)
        for name in arguments.tasks:
            result = _TASKS[name](arguments.data, directory, np.random.default_rng(arguments.seed))
            print(f"{name}: {result}", flush=True)


if __name__ == "__main__":
    main()
