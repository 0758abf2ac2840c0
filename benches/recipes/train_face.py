"""Train the bundled face detector. It needs PyTorch: pip install --group face-recipe

The result of each step is cached in target/face, so an interrupted run continues.
"""

import pickle
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

import cascado
from benches.common.arguments import create_parser
from benches.datasets.faces import ignore_small_faces
from benches.detection.face_baseline import MIN_FACE_SIZE, format_recalls
from benches.detection.faces import add_yunet_argument
from benches.detection.yunet import YuNet
from benches.recipes import REPOSITORY_ROOT
from benches.recipes.face.compositing import Compositor
from benches.recipes.face.labels import label_portraits, label_scenes

BUNDLED_MODEL_PATH = REPOSITORY_ROOT / "python/cascado/models/face.json"
CACHE_DIRECTORY = REPOSITORY_ROOT / "target/face"
PROPOSER_STEP_COUNTS = 20_000, 30_000
# The proposer's second round has its likelier false proposals, and more strongly rolled faces.
MIN_HARD_SCORE, SECOND_WIDE_ROLL_RATE = 0.25, 0.6
VALIDATION_FPPI = 0.05


def run_cached[Result](name: str, function: Callable[..., Result], *arguments: object) -> Result:
    """Return the stored result of the step `name`, or else compute and store it."""
    path = CACHE_DIRECTORY / f"{name}.pickle"
    if not path.exists():
        print(f"Computing {name}", flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(function(*arguments)))
    result: Result = pickle.loads(path.read_bytes())
    return result


def train_face_detector(data_directory: Path, yunet: YuNet) -> cascado.Detector:
    """Return the uncalibrated detector, trained on one thread."""
    import torch

    from benches.recipes.face import export, mining, proposer, refiner
    from benches.recipes.face.networks import CropNetwork, ProposerNetwork

    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    scenes = run_cached("scenes", lambda: list(label_scenes(data_directory, "train", yunet)))
    portraits = run_cached("portraits", label_portraits, data_directory, yunet)
    compositor = Compositor(scenes, portraits, np.random.default_rng(0))
    torch.manual_seed(0)
    train_proposer, (first_count, second_count) = proposer.train_proposer, PROPOSER_STEP_COUNTS
    network = run_cached("proposer", train_proposer, ProposerNetwork(), compositor, [], first_count)
    refiners, all_negatives = list[CropNetwork](), []
    for index, config in enumerate(refiner.REFINER_CONFIGS, 1):
        miner = export.build_miner(network, refiners)
        negatives = run_cached(f"negatives-{index}", mining.mine_negatives, scenes, miner)
        all_negatives.append(negatives)
        torch.manual_seed(index)
        compositor.rng = np.random.default_rng(index)
        refiners.append(
            run_cached(f"refiner-{index}", refiner.train_refiner, compositor, negatives, config)
        )
    compositor.rng = np.random.default_rng(len(refiners) + 1)
    compositor.portrait_wide_roll_rate = SECOND_WIDE_ROLL_RATE
    negatives = [
        each
        for each in all_negatives[0]
        if each.probability >= MIN_HARD_SCORE and not each.quarter_turns
    ]
    network = run_cached("proposer-2", train_proposer, network, compositor, negatives, second_count)
    return export.build_model(network, refiners).to_detector()


def main() -> None:
    parser = create_parser(__doc__)
    add_yunet_argument(parser)
    parser.add_argument(
        "--output", type=Path, default=BUNDLED_MODEL_PATH, help="default: the bundled model's file"
    )
    arguments = parser.parse_args()
    yunet = YuNet(arguments.yunet)
    detector = train_face_detector(arguments.data, yunet)
    # The scenes' second split has no role in any figure, so it is the validation set.
    scenes = label_scenes(arguments.data, "test", yunet)
    photos = [ignore_small_faces(scene.to_photo(), MIN_FACE_SIZE) for scene in scenes]
    validation = cascado.Dataset(photos, "face")
    detector = cascado.calibrate(detector, validation, max_fppi=VALIDATION_FPPI)
    detector.save(arguments.output)
    print(f"Validation recall: {format_recalls(cascado.evaluate(detector, validation))}")


if __name__ == "__main__":
    main()
