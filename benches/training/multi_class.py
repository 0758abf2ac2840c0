"""Train with the command line's defaults on public data sets, and compare with YOLO."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import onnxruntime

import cascado
from benches.common.arguments import add_selection, create_parser
from benches.common.reporting import print_header, print_row
from benches.common.timing import MeasuredSeconds, time_interleaved
from cascado._types import Pixels


class Baseline(NamedTuple):
    """A published YOLO result."""

    map50: float
    image_size: int = 640


BASELINES = {
    "chess": Baseline(0.977),
    "barcodes": Baseline(0.995),
    "volleyball": Baseline(0.96),
    "pcb-defects": Baseline(0.877),
    "thermal-cheetah": Baseline(0.931),
    "tomatoes": Baseline(0.929),
    "helmets": Baseline(0.857, 600),
    "cable-damage": Baseline(0.91),
    "aquarium": Baseline(0.79),
    "asl-hands": Baseline(0.96),
}
_TIMED_IMAGE_COUNT = 20
_COMMAND = sys.executable, "-m", "cascado"


def train_model(directory: Path, model_path: Path, prefer: str) -> tuple[float, int]:
    """Run `cascado train` on one thread, and return its CPU seconds and peak megabytes."""
    options = f"--output={model_path}", f"--prefer={prefer}", "--threads=1"
    with subprocess.Popen([*_COMMAND, "train", directory, *options], stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"training on {directory} ended with status {status}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


def evaluate_model(directory: Path, model_path: Path) -> dict[str, Any]:
    """Return the output of `cascado eval` on the test split."""
    command = [*_COMMAND, "eval", str(model_path), str(directory), "--split=test", "--json"]
    summary: dict[str, Any] = json.loads(subprocess.check_output(command))
    return summary


def time_yolo(session: Any, image_size: int, image: Pixels) -> MeasuredSeconds:
    """Return the time of the graph alone, on `image` fitted into `image_size` and padded."""
    size = np.array(image.shape[1::-1]) * image_size / max(image.shape[:2])
    blob = cv2.dnn.blobFromImage(image, 1 / 255, (np.ceil(size / 32).astype(int) * 32).tolist())
    run = partial(session.run, None)
    inputs = [{session.get_inputs()[0].name: blob}]
    return MeasuredSeconds(time_interleaved({"": run}, inputs, warm_up=False)[""][0])


def time_detection(directory: Path, model_path: Path, yolo_path: Path | None) -> str:
    """Describe the median time per test image, and the median speedup over `yolo_path`."""
    photos = cascado.read_dataset(directory, split="test").photos
    photos = photos[:: max(len(photos) // _TIMED_IMAGE_COUNT, 1)]
    functions: dict[str, Any] = {"cascado": partial(cascado.load(model_path).detect, threads=1)}
    if yolo_path is not None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(yolo_path, options)
        functions["yolo"] = partial(time_yolo, session, BASELINES[directory.name].image_size)
    seconds = time_interleaved(functions, [photo.pixels(color=True) for photo in photos])
    speedup = f", {np.median(seconds['yolo'] / seconds['cascado']):.1f}x" if yolo_path else ""
    return f"{1000 * np.median(seconds['cascado']):.1f} ms{speedup}"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--prefer", choices=["speed", "balanced", "accuracy"], default="balanced")
    parser.add_argument("--yolo", type=Path, help="YOLO26n as ONNX, with a free height and width")
    parser.add_argument("--output", type=Path, help="a directory that keeps the models")
    add_selection(parser, "names", BASELINES)
    arguments = parser.parse_args()
    print_header("Data set", "Model", "mAP50", "YOLO's", "mAP50-95", "Detection", "Training")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in arguments.names:
            directory = arguments.data / name
            model_path = Path(arguments.output or temporary_directory, f"{name}.json")
            cpu_seconds, megabytes = train_model(directory, model_path, arguments.prefer)
            summary = evaluate_model(directory, model_path)
            print_row(
                name,
                "cascade" if cascado.load(model_path).window else "network",
                f"{summary['class_means']['average_precision']:.3f}",
                f"{BASELINES[name].map50:.3f}",
                f"{summary['ap50_95']:.3f}",
                time_detection(directory, model_path, arguments.yolo),
                f"{cpu_seconds:.0f} s, {megabytes} MB",
            )


if __name__ == "__main__":
    main()
