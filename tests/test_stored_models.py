"""Files that earlier releases wrote. Add to them; never write one again."""

import ast
import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

import cascado
from cascado.images import as_gray
from cascado.model import Model, TreeRefiner
from cascado.training.checkpoint import decode_snapshot, open_checkpoint

FIXTURES = Path(__file__).with_name("fixtures")
DETECTIONS = json.loads((FIXTURES / "detections.json").read_text())


def detect_fixture_image(detector):
    image = FIXTURES / "scene.png"
    if Model.from_detector(detector).requires_color:
        pixels = np.dstack([as_gray(image)] * 3).astype(int)
        pixels[50:102, 83:135] += [20, -10, 0]
        image = pixels.clip(0, 255).astype(np.uint8)
    detections = detector.detect(image, threshold=-np.inf)
    return np.c_[detections.xyxy, detections.scores]


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*.json")), ids=lambda path: path.stem)
def test_stored_model_gives_recorded_detections(path):
    detector = cascado.load(path)
    assert detect_fixture_image(detector) == pytest.approx(
        np.array(DETECTIONS[path.name]), abs=1e-4
    )
    assert json.loads(detector.to_json())["model"] == json.loads(path.read_text())["model"]


def train_on_fixture_image(checkpoint, progress=None, learner="auto"):
    """Run the training that wrote `checkpoint`. Its data do not depend on any library."""
    pixels = as_gray(FIXTURES / "scene.png")
    boxes = np.rint(DETECTIONS["format-1-haar.json"])[:, :4]
    photos = [cascado.Photo(pixels // 2 + 9 * index, boxes, group=index) for index in range(6)]
    review = cascado.Review(move_trees=1, node_sizes=(2,), depth=2, positives=40, negatives=20)
    reviews = [review] if "refiner" in checkpoint.name else None
    schedule = cascado.Schedule(node_sizes=(2, 2, 2), positives=200, negatives=40, reviews=reviews)
    detector = cascado.train(
        cascado.Dataset(photos),
        features="haar",
        learner=learner,
        window=(12, 12),
        schedule=schedule,
        checkpoint=checkpoint,
        progress=progress,
    )
    return Model.from_detector(detector)


def assert_starts_with_trees(model, stumps, leaves):
    """Check the features, thresholds and leaves of the first trees, which have one stump each."""
    view = model.views[0]
    trees = view.stages[0].trees[: len(stumps)]
    actual = [
        (tuple(view.features[index]["haar"].values()), threshold)
        for tree in trees
        for index, threshold in tree.splits
    ]
    assert actual == [(feature, pytest.approx(threshold)) for ((feature, threshold, _),) in stumps]
    actual_leaves = np.array([tree.leaves for tree in trees]) * view.margin_unit
    assert actual_leaves == pytest.approx(np.array(leaves), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "step_name"),
    [
        ("checkpoint-1.npz", "proposer/0/node/1/fit"),
        ("checkpoint-1-refiner.npz", "refiner/0/finish"),
    ],
)
def test_format_1_checkpoint_resumes_with_stored_trees(name, step_name, tmp_path, caplog):
    with open_checkpoint(FIXTURES / name) as (journal, _):
        results = [json.loads(step["value"]) for step in journal["steps"]]
    model = train_on_fixture_image((FIXTURES / name).copy_into(tmp_path))
    assert f"resuming after the step {step_name}" in caplog.text
    ensemble = [result["ensemble"] for result in results if "ensemble" in result][-1]
    assert_starts_with_trees(model, ast.literal_eval(ensemble["trees"]), ensemble["leaves"])
    assert len(model.views[0].stages[0].trees) == 6
    expected = results[-1][0] if "refiner" in name else []
    assert model.refiners == msgspec.convert(expected, tuple[TreeRefiner, ...])


def test_format_1_checkpoint_of_pauc_resumes_with_stumps(tmp_path):
    with open_checkpoint(FIXTURES / "checkpoint-1.npz") as (journal, arrays):
        name = "PAUCEns(fpr_range=None, nu=10, paper_mode=False, min_tpr=None, max_depth=1)"
        journal["origin"]["learner"] = name
        arrays = {**arrays, "journal": np.frombuffer(json.dumps(journal).encode(), np.uint8)}
    np.savez(path := tmp_path / "checkpoint.npz", journal=arrays.pop("journal"), **arrays)
    model = train_on_fixture_image(path, learner="pauc")
    assert model.training["learner"] == name
    assert [sum(tree.leaves) for tree in model.views[0].stages[0].trees[4:]] == [0, 0]


def test_format_2_checkpoint_resumes_with_stored_trees(tmp_path, caplog):
    with open_checkpoint(path := FIXTURES / "checkpoint-2.npz") as contents:
        ensemble = decode_snapshot(*contents).state.stages[0].ensemble
    model = train_on_fixture_image(path.copy_into(tmp_path))
    assert "resuming after the step proposer/0/node/2/mine" in caplog.text
    assert len(ensemble) == 4
    assert_starts_with_trees(model, ensemble.trees, ensemble.leaves)
