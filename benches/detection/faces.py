"""Measure a face detector's recall and speed, beside YuNet's."""

import csv
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

import cascado
from benches.common.arguments import add_selection, create_parser
from benches.common.reporting import print_header, print_row
from benches.common.timing import time_cpu, time_interleaved
from benches.datasets.faces import ignore_small_faces
from benches.datasets.frames import Pixels, create_frames
from benches.detection.face_baseline import MIN_FACE_SIZE, format_recalls
from benches.detection.yunet import Faces, YuNet
from cascado import boxes
from cascado._types import Bools, Floats
from cascado.metrics.detection import match_boxes
from cascado.training.data.synthetic_images import rotate_photo
from cascado.training.network.layers import Floats32

type Detect = Callable[[Pixels], tuple[Floats32, Floats32]]
type Result = tuple[cascado.Photo, Floats32, Floats32]

_YUNET_THRESHOLD = 0.7
_SIZE_EDGES = (MIN_FACE_SIZE, 32, 48, 96, np.inf)
# The distance between the eyes over that from the eyes to the mouth, which shrinks with the yaw.
_POSES = {
    "Frontal": (0.8, np.inf),
    "Turned": (0.5, 0.8),
    "Profile": (0, 0.5),
    "Missed by YuNet": (-1, 0),
}
_PORTRAIT_SIZE, _PORTRAIT_BORDER, _MIN_PORTRAIT_IOU = 64, 32, 0.3
_FRAME_STEP, _BACKGROUND_STEP = 20, 3


class FaceBenchmark:
    """Prints each figure of the model card, for `detector` and for `yunet`."""

    def __init__(self, data_directory: Path, detector: cascado.Detector, yunet: YuNet) -> None:
        self._data_directory, self._detector, self._yunet = data_directory, detector, yunet
        self._functions: dict[str, Detect] = {
            "cascado": self._detect_all,
            "YuNet": lambda image: yunet.detect(image)[:2],
        }
        self._thresholds = {"cascado": detector.threshold, "YuNet": _YUNET_THRESHOLD}

    def print_wider(self) -> None:
        """Print the recall on `wider-val`: of all faces, by size and by pose."""
        results: dict[str, list[Result]] = defaultdict(list)
        pose_ratios = []
        for photo in cascado.read_dataset(self._data_directory / "wider-val").photos:
            photo, pixels = ignore_small_faces(photo, MIN_FACE_SIZE), _decode_rgb(photo)
            faces = self._yunet.detect(pixels)
            results["cascado"].append((photo, *self._detect_all(pixels)))
            results["YuNet"].append((photo, faces.xyxy, faces.scores))
            pose_ratios.append(_estimate_pose_ratios(photo, faces))
        self._print_recalls("wider-val", results)
        all_xyxy = np.vstack([photo.objects_xyxy for photo, _, _ in results["YuNet"]])
        sizes, ratios = boxes.compute_mean_sizes(all_xyxy), np.concatenate(pose_ratios)
        subsets = {
            f"{low} to {high} px": (low <= sizes) & (sizes < high)
            for low, high in pairwise(_SIZE_EDGES)
        } | {name: (low <= ratios) & (ratios < high) for name, (low, high) in _POSES.items()}
        found = [_find_objects(each, max_fppi=1) for each in results.values()]
        print_header("At 1 false positive per image", "Faces", *results)
        for name, subset in subsets.items():
            print_row(name, f"{subset.sum()}", *(f"{each[subset].mean():.3f}" for each in found))

    def print_cmu(self) -> None:
        """Print the recall on `cmu-mit`, upright and rolled in both directions."""
        data = cascado.read_dataset(self._data_directory / "cmu-mit")
        for degrees in (0, 30):
            photos = [
                rotate_photo(photo, photo.pixels(color=False), angle)
                for angle in {degrees, -degrees}
                for photo in data.photos
            ]
            results = {
                name: [(photo, *detect(_decode_rgb(photo))) for photo in photos]
                for name, detect in self._functions.items()
            }
            self._print_recalls(f"cmu-mit, rolled ±{degrees}°", results)

    def print_fairface(self) -> None:
        """Print the recall at the default threshold for each group of FairFace's validation set."""
        start, end = _PORTRAIT_BORDER, _PORTRAIT_BORDER + _PORTRAIT_SIZE
        portrait_xyxy = np.array([[start, start, end, end]], np.float64)
        found: dict[str, list[list[bool]]] = defaultdict(list)
        for groups, pixels in _load_portraits(self._data_directory):
            row = []
            for name, detect in self._functions.items():
                xyxy, scores = detect(pixels)
                ious = boxes.compute_iou(xyxy[scores >= self._thresholds[name]], portrait_xyxy)
                row.append(bool((ious >= _MIN_PORTRAIT_IOU).any()))
            for group in groups:
                found[group].append(row)
        print_header("FairFace", "Faces", *self._functions)
        for group, rows in sorted(found.items()):
            print_row(group, f"{len(rows)}", *(f"{each:.3f}" for each in np.mean(rows, axis=0)))

    def print_speed(self) -> None:
        """Print the CPU time from an array to boxes on one thread, beside that of YuNet's graph."""
        paths = sorted((self._data_directory / "wider-val/images").iterdir())[::_FRAME_STEP]
        detect = partial(self._detector.detect, threads=1)
        for width, height in ((640, 480), (1920, 1080)):
            frames = create_frames(paths, width, height)
            functions: dict[str, Callable[[tuple[Pixels, Floats32]], object]] = {
                "cascado": lambda inputs: time_cpu(detect, inputs[0]),
                "YuNet": lambda inputs: time_cpu(self._yunet.run_graph, inputs[1]),
            }
            inputs = [(frame, self._yunet.create_input(frame)) for frame in frames]
            seconds, baseline = time_interleaved(functions, inputs, repetitions=3).values()
            print(
                f"{width}x{height}, {cascado.simd_level()}: {1000 * np.median(seconds):.1f} ms "
                f"against {1000 * np.median(baseline):.1f}, {np.median(baseline / seconds):.2f}x"
            )

    def _detect_all(self, image: Pixels) -> tuple[Floats32, Floats32]:
        detections = self._detector.detect(image, threshold=-np.inf, threads=1)
        return detections.xyxy, detections.scores

    def _print_recalls(self, title: str, results: Mapping[str, Sequence[Result]]) -> None:
        print(f"{title}: recall at 0.1 / 1 false positive per image; at the default threshold")
        for name, each in results.items():
            evaluation = cascado.Evaluation.from_detections(each)
            summary = evaluation.summary(self._thresholds[name])
            print(
                f"  {name}: {format_recalls(evaluation)}; {summary['recall']:.3f} at "
                f"{summary['fppi']:.2f}, of {evaluation.objects} faces"
            )


def _decode_rgb(photo: cascado.Photo) -> Pixels:
    pixels = photo.pixels()
    return pixels.repeat(3 // pixels.shape[2], axis=2)


def _load_portraits(data_directory: Path) -> Iterator[tuple[list[str], Pixels]]:
    """Yield the groups of each validation crop, and the crop with its edges repeated outwards.

    Images without a face follow, to show that the border alone causes no detection.
    """
    directory, background_directory = (
        data_directory / "fairface",
        data_directory / "inria-person/train_neg",
    )
    padding = [(_PORTRAIT_BORDER, _PORTRAIT_BORDER)] * 2 + [(0, 0)]
    with (directory / "val.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            image = Image.open(directory / row["file"]).convert("RGB")
            pixels = np.asarray(image.resize((_PORTRAIT_SIZE, _PORTRAIT_SIZE)))
            groups = [f"{column}: {row[column]}" for column in ("race", "gender")]
            yield groups, np.pad(pixels, padding, "edge")
    for path in sorted(background_directory.rglob("*.jpg"))[::_BACKGROUND_STEP]:
        image = Image.open(path).convert("RGB").resize((_PORTRAIT_SIZE, _PORTRAIT_SIZE))
        yield ["control: no face"], np.pad(np.asarray(image), padding, "edge")


def _estimate_pose_ratios(photo: cascado.Photo, faces: Faces) -> Floats:
    """Return the ratio of `_POSES` for each face of `photo`, or -1 if `faces` lacks it."""
    ratios = np.full(len(photo.objects_xyxy), -1.0)
    matches = match_boxes(faces.xyxy.astype(float), photo)
    points, norm = faces.landmarks[matches >= 0], partial(np.linalg.norm, axis=1)
    heights = norm(points[:, :2].mean(axis=1) - points[:, 3:].mean(axis=1))
    ratios[matches[matches >= 0]] = norm(points[:, 0] - points[:, 1]) / heights
    return ratios


def _find_objects(results: Sequence[Result], max_fppi: float) -> Bools:
    """Return for each object of `results` whether it is found at `max_fppi`."""
    evaluation = cascado.Evaluation.from_detections(results)
    false_scores = np.append(evaluation.scores[~evaluation.is_hit], -np.inf)
    limit = false_scores[min(int(max_fppi * len(results)), len(false_scores) - 1)]
    return np.concatenate(
        [
            np.isin(range(len(photo.objects_xyxy)), match_boxes(xyxy[scores > limit], photo))
            for photo, xyxy, scores in results
        ]
    )


def add_yunet_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--yunet", type=Path, required=True, metavar="FILE", help="yunet_n_dynamic.onnx"
    )


def main() -> None:
    parser = create_parser(__doc__)
    add_yunet_argument(parser)
    parser.add_argument("--model", default="face", help="a name or a file; default: face")
    add_selection(parser, "figures", ["wider", "cmu", "fairface", "speed"])
    arguments = parser.parse_args()
    benchmark = FaceBenchmark(arguments.data, cascado.load(arguments.model), YuNet(arguments.yunet))
    for figure in arguments.figures:
        getattr(benchmark, f"print_{figure}")()


if __name__ == "__main__":
    main()
