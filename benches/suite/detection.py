"""Benchmark cases for detection and for OpenCV's cascade files."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from PIL import Image

import cascado
from benches.common.timing import MeasuredSeconds, time_call
from benches.datasets.frames import Pixels, load_speed_frames
from benches.detection.face_baseline import ALT2_PATH
from benches.detection.opencv_cascades import LBP_DIRECTORY
from benches.suite import cv2_detect
from benches.suite.case import (
    BenchmarkCase,
    SuiteContext,
    Workload,
    make_command_workload,
    make_python_workload,
    run_process,
)
from cascado import opencv

LBP_PATH = LBP_DIRECTORY / "lbpcascade_frontalface.xml"
# The width, height and frame count of each input. The HOG baseline needs a height of 128.
FRAME_INPUTS = ((192, 144, 21), (640, 480, 4), (2048, 1500, 1))
# Each model, the minimum object size of its baseline, and the baseline's `cv2_detect` model.
MODELS = (("face", 20, ALT2_PATH), ("person", 96, 8), ("person-hog-cov", 96, 4))


@cache
def build_rust_timer() -> str:
    """Build the Rust program `time_detect`, and return the path of its executable."""
    command = ["cargo", "build", "--release", "--package", "cascado-benches"]
    command += ["--bin", "time_detect", "--message-format=json"]
    output = run_process(*command, "--manifest-path", Path(__file__).parents[1] / "Cargo.toml")
    executables = (json.loads(line).get("executable") for line in output.splitlines())
    return str(next(filter(None, executables)))


def time_in_rust(*arguments: object) -> MeasuredSeconds:
    return MeasuredSeconds(run_process(build_rust_timer(), *arguments))


def make_map_workload(function: Callable[[Any], object], inputs: Sequence[Any]) -> Workload:
    """Warm up `function`, and return a workload that calls it on each of `inputs`."""
    function(inputs[0])
    return lambda: list(map(function, inputs))


def write_jpegs(frames: Sequence[Pixels], directory: Path, count: int) -> list[Path]:
    """Write `count` JPEG files to `directory`, cycling through `frames`. Return their paths."""
    directory.mkdir(exist_ok=True)
    paths = [directory / f"{index:05}.jpg" for index in range(count)]
    for path, frame in zip(paths, cycle(frames)):
        Image.fromarray(frame).save(path, quality=90)
    return paths


def generate_frame_cases(context: SuiteContext) -> Iterator[BenchmarkCase]:
    """Yield cases that run each bundled model and two OpenCV cascades on one thread."""
    opencv.setNumThreads(1)
    raw_path = context.temporary_directory / "frames.rgb"
    cascades = [(str(path), 20, path) for path in (ALT2_PATH, LBP_PATH) if path.exists()]
    for model, min_size, baseline_model in (*MODELS, *cascades):
        name = Path(model).stem
        detect: Callable[[Any], object]
        if model.endswith(".xml"):
            model_path, detect = Path(model), opencv.CascadeClassifier(model).detectMultiScale
        else:
            model_path = Path(cascado.__file__).with_name("models") / f"{model}.json"
            detect = partial(cascado.load(model).detect, min_size=min_size, threads=1)
        detect_baseline = cv2_detect.create_detect_function(str(baseline_model))
        for width, height, count in FRAME_INPUTS:
            frames = load_speed_frames(context.data_directory, width, height)[:count]
            np.array(frames).tofile(raw_path)
            description = f"{count} of {width} × {height}"
            workloads: dict[str, Workload] = {
                "Python": make_map_workload(detect, frames),
                "Rust": partial(time_in_rust, model_path, raw_path, width, height, min_size),
            }
            baseline = make_map_workload(detect_baseline, frames)
            yield BenchmarkCase(name, description, workloads, "cv2", baseline)

            paths = write_jpegs(frames, context.temporary_directory, count)
            options = "--min-size", min_size, "--threads", 1
            workloads = {"Command": make_command_workload("detect", model, *paths, *options)}
            baseline = make_python_workload(cv2_detect.__file__, baseline_model, *paths)
            yield BenchmarkCase(name, description, workloads, "cv2", baseline)


def generate_cold_start_cases(context: SuiteContext) -> Iterator[BenchmarkCase]:
    """Yield cases that import, load a model and detect in one image, in a new process."""
    script = "import cascado, sys; cascado.load(sys.argv[1]).detect(sys.argv[2])"
    baseline_script = (
        "import cv2, sys; "
        "cv2.CascadeClassifier(sys.argv[1]).detectMultiScale(cv2.imread(sys.argv[2]))"
    )
    for width, height, _ in FRAME_INPUTS:
        frames = load_speed_frames(context.data_directory, width, height)
        [path] = write_jpegs(frames, context.temporary_directory, 1)
        workloads = {
            "Python": make_python_workload("-c", script, "face", path),
            "Python, XML": make_python_workload("-c", script, ALT2_PATH, path),
            "Command": make_command_workload("detect", "face", path),
        }
        baseline = make_python_workload("-c", baseline_script, ALT2_PATH, path)
        yield BenchmarkCase(
            "Cold start", f"{width} × {height}", workloads, "cv2", baseline, min_repetitions=21
        )


def generate_batch_cases(context: SuiteContext) -> Iterator[BenchmarkCase]:
    """Yield cases that detect in many JPEG files on all cores, against perfect scaling."""
    detector, frames = cascado.load("face"), load_speed_frames(context.data_directory, 640, 480)

    def time_perfect_scaling(paths: list[Path]) -> MeasuredSeconds:
        """Return the time of decoding and detection on one thread, divided by the core count."""
        _, seconds = time_call(lambda: [detector.detect(path, threads=1) for path in paths])
        return MeasuredSeconds(seconds / opencv.getNumThreads())

    def detect_directory(directory: Path) -> list[cascado.BatchResult]:
        return list(cascado.detect_batch(detector, directory))

    opencv.setNumThreads(-1)
    for count, repetitions in ((100, 9), (1000, 9), (10_000, 1)):
        directory = context.temporary_directory / str(count)
        baseline = partial(time_perfect_scaling, write_jpegs(frames, directory, count))
        workloads = {
            "Python": make_map_workload(detect_directory, [directory]),
            "Command": make_command_workload("detect", "face", directory),
        }
        yield BenchmarkCase(
            "JPEGs, all cores", f"{count:,}", workloads, "perfect scaling", baseline, repetitions
        )


def generate_video_cases(context: SuiteContext) -> Iterator[BenchmarkCase]:
    """Yield cases that run `cascado detect` on MPEG-4 videos, with and without `--draw`."""
    frames = load_speed_frames(context.data_directory, 640, 480)
    path = context.temporary_directory / "clip.mp4"
    command = "detect", "face", path, "--threads", 1
    workloads = {
        "Command": make_command_workload(*command),
        "With --draw": make_command_workload(*command, "--draw", path.with_stem("output")),
    }
    baseline = make_python_workload(cv2_detect.__file__, ALT2_PATH, path)
    for count in (1, 10, 100):
        with av.open(path, "w") as container:
            stream: Any = container.add_stream("mpeg4", 25, width=640, height=480, bit_rate=10**7)
            for frame in islice(cycle(frames), count):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode())
        yield BenchmarkCase("Video", f"{count} frames", workloads, "cv2", baseline)


def generate_cascade_file_cases(context: SuiteContext) -> Iterator[BenchmarkCase]:
    """Yield cases that load, export and inspect cascade XML files."""
    paths = LBP_PATH, ALT2_PATH, ALT2_PATH.with_stem("haarcascade_frontalface_alt_tree")
    for path in filter(Path.exists, paths):
        description = f"{path.stat().st_size // 1000:,} kB"
        workloads = {"Python": partial(opencv.CascadeClassifier, path)}
        baseline = partial(cv2.CascadeClassifier, str(path))
        yield BenchmarkCase("Load XML", description, workloads, "cv2", baseline)
        export = make_command_workload("export", path, "-o", context.temporary_directory / "a.xml")
        yield BenchmarkCase("export", description, {"Command": export})
        inspect = make_command_workload("inspect", path)
        yield BenchmarkCase("inspect", description, {"Command": inspect})


def generate_grouping_cases(_: SuiteContext) -> Iterator[BenchmarkCase]:
    """Yield cases that run `groupRectangles` on clusters of ten boxes."""
    group_in_cv2: Any = cv2.groupRectangles
    for count in (10, 1000, 10_000):
        rng = np.random.default_rng(0)
        cluster_xywh = rng.integers(0, [1900, 1000, 100], (count // 10, 3))[:, [0, 1, 2, 2]]
        xywh = (cluster_xywh.repeat(10, axis=0) + rng.integers(24, 28, (count, 4))).astype(np.int32)
        workloads = {"Python": partial(opencv.groupRectangles, xywh, 3)}
        baseline = partial(group_in_cv2, xywh, 3)
        yield BenchmarkCase("groupRectangles", f"{count:,}", workloads, "cv2", baseline)
