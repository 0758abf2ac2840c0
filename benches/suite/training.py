"""Benchmark cases for training detectors and classifiers."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from PIL import Image

import cascado
from benches.datasets.tabular import make_gaussians
from benches.datasets.traincascade_samples import load_splits
from benches.suite.case import (
    BenchmarkCase,
    SuiteContext,
    Workload,
    make_command_workload,
    run_process,
)
from benches.suite.evaluation import write_coco
from benches.training.classifiers import create_stump_classifiers, get_score_function
from benches.training.custom_objects import TASKS
from benches.training.dlib_baseline import train_dlib


def generate_detector_cases(context: SuiteContext) -> Iterator[BenchmarkCase]:
    """Yield cases that train a car detector from a COCO file on one thread, against dlib."""
    task, model_path = TASKS["cars"], context.temporary_directory / "model.json"
    cars = task.read_split(context.data_directory, "training")

    def train_cascado(coco_path: Path) -> None:
        cascado.train(cascado.read_dataset(coco_path), threads=1)

    def train_baseline(coco_path: Path) -> None:
        data = cascado.read_dataset(coco_path)
        train_dlib(data, task.dlib_options, model_path.with_suffix(".svm"))

    for count in (20, 170, 1700):
        data = replace(cars, photos=([*cars.photos] * 10)[:count])
        coco_path = write_coco(data, context.temporary_directory / f"cars-{count}")
        workloads: dict[str, Workload] = {
            "Python": partial(train_cascado, coco_path),
            "Command": make_command_workload("train", coco_path, "-o", model_path, "--threads", 1),
        }
        baseline = partial(train_baseline, coco_path)
        yield BenchmarkCase("Train cars", f"{count:,} images", workloads, "dlib", baseline)


def generate_classifier_cases(_: SuiteContext) -> Iterator[BenchmarkCase]:
    """Yield cases that fit stump ensembles and then score with them, against LightGBM."""
    for row_count in (200, 20_000, 200_000):
        samples, description = make_gaussians(row_count, 100, 0.1, seed=3), f"{row_count:,} × 100"
        classifiers = create_stump_classifiers()
        workloads = {name: partial(model.fit, *samples) for name, model in classifiers.items()}
        baseline = workloads.pop("LightGBM")
        yield BenchmarkCase("Fit 200 stumps", description, workloads, "LightGBM", baseline)

        workloads = {
            name: partial(get_score_function(model), samples.X)
            for name, model in classifiers.items()
        }
        baseline = workloads.pop("LightGBM")
        yield BenchmarkCase("Score", description, workloads, "LightGBM", baseline)


def generate_opencv_program_cases(context: SuiteContext) -> Iterator[BenchmarkCase]:
    """Yield cases for `createsamples` and `traincascade`, against OpenCV's programs if given."""
    directory, program_directory = context.temporary_directory, context.opencv_program_directory
    samples = load_splits(context.data_directory)["training"]
    sample_flags = samples.write_files(directory)
    stage_directory, face_path = directory / "stages", directory / "face.png"
    Image.fromarray(samples.faces[0]).resize((96, 96)).save(face_path)

    def run_baseline(program: Path, *flags: object) -> None:
        # opencv_traincascade would resume from the stages of the previous repetition.
        shutil.rmtree(stage_directory, ignore_errors=True)
        stage_directory.mkdir()
        run_process(program, *flags)

    def create_case(command: str, description: str, *flags: object) -> BenchmarkCase:
        workloads, baseline = {"Command": make_command_workload(command, *flags)}, None
        if program_directory:
            baseline = partial(run_baseline, program_directory / f"opencv_{command}", *flags)
        return BenchmarkCase(command, description, workloads, "OpenCV 3.4", baseline)

    # opencv_createsamples resolves every path against the list's directory, even an absolute one.
    list_path = directory / "relative.txt"
    list_path.write_text(
        "".join(f"{os.path.relpath(path, directory)}\n" for path in samples.background_paths)
    )
    for count in (100, 1000, 10_000):
        flags = ["-img", face_path, "-bg", list_path, "-num", count, "-vec", directory / "out.vec"]
        yield create_case("createsamples", f"{count:,}", *flags)
    for count in (20, 200, 2000):
        flags = [*sample_flags, "-data", stage_directory, "-numPos", count, "-numNeg", count]
        flags += ["-numStages", 10, "-featureType", "LBP", "-numThreads", 1]
        yield create_case("traincascade", f"LBP, {count:,} + {count:,}", *flags)
