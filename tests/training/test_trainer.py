import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest

import cascado
import synthetic
import training_effort
from cascado import _core
from cascado.learners import SAFS, PAUCEns
from cascado.model import Model
from cascado.training.defaults import LEARNERS
from subprocess_runner import run_in_subprocess
from synthetic import QUICK_SCHEDULE

pytestmark = pytest.mark.usefixtures("low_effort")


@pytest.fixture(scope="module")
def train_data():
    return synthetic.make_dataset(seed=0)


@pytest.fixture(scope="module")
def test_data():
    return synthetic.make_dataset(seed=1, image_count=30)


def get_stages(detector):
    return json.loads(detector.to_json())["model"]["views"][0]["stages"]


def make_crops_and_backgrounds(count=60):
    rng = np.random.default_rng(2)
    patches = []
    for _ in range(count):
        patch, _ = synthetic.make_image(rng, object_count=0, size=(48, 48))
        patch[6:42, 6:42] = synthetic.draw_plate(36, rng)
        patches.append(patch)
    data = cascado.Dataset.from_patches(np.array(patches), box_xyxy=(6, 6, 42, 42))
    return data, [synthetic.make_image(rng, object_count=0)[0] for _ in range(30)]


@pytest.mark.parametrize(
    "learner",
    [
        *LEARNERS,
        PAUCEns(paper_mode=True),
        SAFS(paper_mode=True),
        cascado.PAUCEnsClassifier(fpr_range=(0, 0.3), nu=1, max_depth=2),
        cascado.AdaBoostClassifier(reweight="fisher", max_depth=3),
    ],
    ids=str,
)
@pytest.mark.parametrize("features", ["haar", "channels"])
def test_train_detects_objects_with_each_learner(train_data, test_data, features, learner):
    detector = cascado.train(
        train_data, features=features, learner=learner, schedule=QUICK_SCHEDULE
    )
    # Random selection is the baseline of chance, and varies from seed to seed.
    assert cascado.evaluate(detector, test_data).average_precision > (
        0.8 if learner == "random" else 0.9
    )


@pytest.mark.parametrize(
    ("learner", "structure", "sizes"),
    [
        ("pauc", "independent", [3, 4, 5]),
        ("pauc", "multi-exit", [3, 7, 12]),
        (PAUCEns(nu=10), "soft", [12]),
        ("adaboost", "multi-exit", [12]),
        ("safs", "independent", [3, 4, 5]),
    ],
)
def test_train_builds_stages_of_each_structure(train_data, test_data, learner, structure, sizes):
    schedule = replace(QUICK_SCHEDULE, structure=structure, node_sizes=(3, 4, 5), early_exits=False)
    detector = cascado.train(train_data, learner=learner, schedule=schedule)
    assert [len(stage["trees"]) for stage in get_stages(detector)] == sizes
    assert sum(len(stage["exits"]) for stage in get_stages(detector)) == 3
    assert cascado.evaluate(detector, test_data).recall_at(np.inf) > 0.8


@pytest.mark.parametrize(
    ("learner", "structure", "has_default_trees"),
    [
        ("pauc", None, True),
        (cascado.PAUCEnsClassifier(), "soft", True),
        ("pauc", "multi-exit", False),
        (cascado.PAUCEnsClassifier(max_depth=1), None, False),
        (PAUCEns(paper_mode=True, max_depth=None), "soft", False),
    ],
)
def test_pauc_has_real_leaves_only_by_default(train_data, learner, structure, has_default_trees):
    schedule = replace(QUICK_SCHEDULE, structure=structure, node_sizes=(2,), reviews=[])
    model = Model.from_detector(cascado.train(train_data, learner=learner, schedule=schedule))
    trees = model.views[0].stages[0].trees
    assert {len(tree.leaves) for tree in trees} == {4 if has_default_trees else 2}
    assert any(len(set(map(abs, tree.leaves))) > 1 for tree in trees) == has_default_trees


def test_train_uses_fpr_range_of_each_node(train_data):
    schedule = replace(QUICK_SCHEDULE, node_sizes=(2, 2, 2), bands=[(0, 0.9), (0, 0.7)])
    nodes = cascado.train(train_data, learner="pauc", schedule=schedule).training["views"][0][
        "nodes"
    ]
    assert [node["band_end"] for node in nodes] == [0.9, 0.7, 0.7]


def test_train_limits_miss_rate_of_each_node(train_data):
    nodes = cascado.train(train_data, schedule=replace(QUICK_SCHEDULE, miss_rate=0.05)).training[
        "views"
    ][0]["nodes"]
    recalls = np.array([1] + [node["held_out_recall"] for node in nodes])
    assert (recalls[1:] / recalls[:-1]).min() >= 0.95
    assert recalls[-1] < 0.99


def test_train_accepts_crops_with_backgrounds(test_data):
    detector = cascado.train(*make_crops_and_backgrounds(), schedule=QUICK_SCHEDULE)
    assert detector.window == (24, 24)
    assert cascado.evaluate(detector, test_data).summary(detector.threshold)["recall"] > 0.9


@pytest.mark.parametrize("window", [(19, 19), (15, 26)])
def test_train_accepts_any_window_shape(train_data, window):
    detector = cascado.train(train_data, window=window, schedule=QUICK_SCHEDULE)
    assert detector.window == window
    assert detector.training["validation"]["average_precision"] > 0.7


def test_train_records_stop_reason_when_negatives_run_out(train_data, test_data):
    detector = cascado.train(train_data, schedule=replace(QUICK_SCHEDULE, node_sizes=[32] * 40))
    assert detector.training["stopped"].startswith("negatives ran out")
    assert cascado.evaluate(detector, test_data).average_precision > 0.9


def test_train_calibration_holds_on_new_images():
    schedule = replace(QUICK_SCHEDULE, node_sizes=(2,))
    detector = cascado.train(synthetic.make_dataset(3, 400), schedule=schedule, max_fppi=1)
    evaluation = cascado.evaluate(detector, synthetic.make_dataset(4, 150))
    assert evaluation.scores.sum() == pytest.approx(evaluation.is_hit.sum(), rel=0.2)
    assert 0.6 < evaluation.summary(detector.threshold)["fppi"] < 1.4


def compute_model_digests(threads, seed):
    """Return the checksums of models of five learners and families, also in a new process."""
    data, digests = synthetic.make_dataset(0, 8), []
    for learner, features in [
        ("auto", "haar"),
        ("pauc", "haar"),
        ("safs", "haar"),
        ("auto", "channels"),
        ("pauc", "hog-cov"),
    ]:
        review = cascado.Review("channels", 1.25, 1, [2], 2, 1, 300, 300)
        positives, negatives = (300, 300) if features == "hog-cov" else (500, 4500)
        schedule = cascado.Schedule(
            node_sizes=(2, 2),
            positives=positives,
            negatives=negatives,
            reviews=[review] if features == "channels" else [],
        )
        with pytest.MonkeyPatch.context() as monkeypatch:
            training_effort.scale_effort(monkeypatch, "normal", fraction=0.12, max_tree_count=None)
            training_effort.shrink_label_search(monkeypatch)
            settings = {"window": (24, 24), "threads": threads, "seed": seed}
            model = cascado.train(
                data, learner=learner, schedule=schedule, features=features, **settings
            )
        digests.append(hashlib.sha256(model.to_json().encode()).hexdigest())
    return digests


def test_train_depends_only_on_seed(monkeypatch):
    expected = compute_model_digests(threads=1, seed=0)
    assert not set(compute_model_digests(threads=1, seed=1)) & set(expected)
    # A process reads these variables once.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    levels = _core.list_simd_levels()
    for level in set(levels) - {cascado.simd_level()} or levels:
        monkeypatch.setenv("CASCADO_SIMD", level)
        assert run_in_subprocess(compute_model_digests, 2, 0) == expected, level


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": "sift"}, "features is 'sift'"),
        ({"learner": "svm"}, "learner is 'svm'"),
        ({"window": (4, 24)}, "a side of the window is 4"),
        ({"window": (48, 16)}, "cannot match boxes"),
        ({"window": 24}, "expected .width, height."),
        ({"max_fppi": -1}, "max_fppi is -1"),
        ({"threads": 0}, "threads is 0"),
    ],
)
def test_train_rejects_invalid_settings(train_data, settings, message):
    with pytest.raises(ValueError, match=message):
        cascado.train(train_data, **settings)


def test_train_rejects_unusable_data(tmp_path):
    crops, _ = make_crops_and_backgrounds(10)
    with pytest.raises(ValueError, match="needs backgrounds"):
        cascado.train(crops)
    with pytest.raises(ValueError, match="holds no images"):
        cascado.train(crops, tmp_path)
    with pytest.raises(ValueError, match="too small"):
        cascado.train(crops, [np.zeros((10, 300), np.uint8)] * 5)
    with pytest.raises(ValueError, match="at least two images"):
        cascado.train(synthetic.make_dataset(0, 1))
    (tmp_path / "broken.jpg").write_text("not an image")
    with pytest.raises(ValueError, match=r"broken\.jpg"):
        cascado.train(crops, tmp_path)


def test_train_omits_early_exits_in_paper_mode(train_data):
    schedule = replace(QUICK_SCHEDULE, node_sizes=(6, 6))
    detector = cascado.train(train_data, learner=PAUCEns(paper_mode=True), schedule=schedule)
    assert [[exit["after"] for exit in stage["exits"]] for stage in get_stages(detector)] == [
        [6],
        [12],
    ]
    assert "paper_mode=True" in detector.training["learner"]


def test_train_lowers_min_size_when_objects_are_smaller_than_window(train_data, test_data):
    detector = cascado.train(train_data, window=(48, 48), schedule=QUICK_SCHEDULE)
    assert 25 < detector.min_size < 30
    assert cascado.evaluate(detector, test_data).summary(detector.threshold)["recall"] > 0.9


@pytest.mark.parametrize(
    ("scale", "message"), [(1 / 200, "fractions of the image"), (50, "outside")]
)
def test_train_rejects_impossible_boxes(train_data, scale, message):
    scaled = [cascado.Photo(photo.image, photo.objects_xyxy * scale) for photo in train_data.photos]
    with pytest.raises(ValueError, match=message):
        cascado.train(cascado.Dataset(scaled))


@pytest.mark.parametrize(("features", "view_count"), [("channels", 2), ("haar", 3)])
def test_train_detects_rotated_objects_with_rolled_views(train_data, features, view_count):
    detector = cascado.train(
        train_data, features=features, schedule=replace(QUICK_SCHEDULE, rolls=(0, 90))
    )
    upright = cascado.train(train_data, features=features, schedule=QUICK_SCHEDULE)
    assert len(detector.training["views"]) == view_count
    gray, _ = synthetic.make_image(np.random.default_rng(7))
    for turns in (0, 1, -1):
        assert len(detector.detect(np.rot90(gray, turns), threshold=0.2)) == 2
    best = [
        model.detect(np.rot90(gray), threshold=0).scores.max(initial=0)
        for model in (upright, detector)
    ]
    assert best[0] < best[1]


def test_train_uses_tree_depth_of_each_node(train_data):
    schedule = replace(QUICK_SCHEDULE, node_sizes=(2, 2), depths=(1, 3))
    (stage,) = get_stages(cascado.train(train_data, features="channels", schedule=schedule))
    assert [len(tree["leaves"]) for tree in stage["trees"]] == [2, 2, 8, 8]


def test_final_band_changes_only_leaves(train_data, test_data):
    schedule = replace(QUICK_SCHEDULE, node_sizes=(2, 2))
    original, reweighted = (
        cascado.train(train_data, schedule=replace(schedule, final_band=band))
        for band in (None, (0, 0.1))
    )
    before, after = (get_stages(detector)[0]["trees"] for detector in (original, reweighted))
    assert [tree["splits"] for tree in before] == [tree["splits"] for tree in after]
    assert before != after
    assert cascado.evaluate(reweighted, test_data).average_precision > 0.8


def test_train_recomputes_thresholds_after_training_miss_rate(train_data):
    def train_stage(**rates):
        schedule = replace(QUICK_SCHEDULE, node_sizes=(3, 3), early_exits=False, **rates)
        (stage,) = get_stages(cascado.train(train_data, features="haar", schedule=schedule))
        return stage["trees"], [exit["min_sum"] for exit in stage["exits"]]

    trees, strict = train_stage(miss_rate=0.2)
    same_trees, relaxed = train_stage(miss_rate=(0.2, 0), training_miss_rate=0.2)
    assert same_trees == trees
    assert relaxed[0] == strict[0]
    assert relaxed[1] < strict[1]


@pytest.mark.parametrize("count", [2, 3])
def test_train_accepts_tiny_dataset(count):
    detector = cascado.train(synthetic.make_dataset(0, count), effort="quick")
    assert detector.training["validation"]["images"] == 1


def test_train_accepts_images_of_mixed_sizes_and_channels(tmp_path):
    rng, photos = np.random.default_rng(0), []
    for index, size in enumerate([(200, 150), (150, 320), (400, 90)] * 4):
        gray, xyxy = synthetic.make_image(rng, size=size)
        photos.append(cascado.Photo(np.dstack([gray] * (1, 3, 4)[index // 4]), xyxy))
    backgrounds = [np.zeros((1, 1), np.uint8), np.zeros((5, 300, 3), np.uint8)]
    data = cascado.Dataset(photos)
    detector = cascado.train(data, backgrounds, effort="quick", report=tmp_path / "report.html")
    assert detector.training["objects"] == 24


def test_train_accepts_numpy_values_in_schedule(tmp_path):
    def train_model(convert):
        def convert_all(**settings):
            return {name: convert(value) for name, value in settings.items()}

        counts = convert_all(node_sizes=(2, 2), positives=300, negatives=300)
        review = cascado.Review(**counts, **convert_all(zoom=1.0, move_trees=1, depth=2))
        schedule = cascado.Schedule(
            **counts,
            **convert_all(depths=(1, 2), miss_rate=(0.02, 0.01), rolls=(0, 20), context=0.1),
            **convert_all(bands=[(0, 0.5)], scales_per_octave=3, early_exits=True),
            jitter=cascado.Jitter(**convert_all(mirror=False, roll_degrees=5.0)),
            grouping=cascado.Grouping(**convert_all(max_overlap=0.5, margin_power=2)),
            reviews=[review],
        )
        detector = cascado.train(
            synthetic.make_dataset(0, 8),
            learner="pauc",
            schedule=schedule,
            checkpoint=tmp_path / "checkpoint",
            **convert_all(seed=1, window=(24, 24), max_fppi=0.5),
        )
        return json.loads(detector.to_json())["model"] | {"training": None}

    assert train_model(lambda value: np.array(value)[()]) == train_model(lambda value: value)


def test_train_passes_average_precision_floor_on_real_faces():
    from skimage import data as samples

    faces, rng = (255 * samples.lfw_subset()[:100]).astype(np.uint8), np.random.default_rng(0)
    backgrounds = [getattr(samples, name)() for name in ("brick", "coins", "grass", "moon", "text")]
    detector = cascado.train(
        cascado.Dataset.from_patches(faces[:70]),
        backgrounds,
        features="haar",
        schedule=replace(QUICK_SCHEDULE, jitter=cascado.Jitter(roll_degrees=6)),
    )
    photos = []
    for face in faces[70:]:
        top, left = rng.integers(150, size=2)
        pixels = samples.coffee()[top : top + 200, 2 * left : 2 * left + 200, 1].copy()
        pixels[75:125, 75:125] = face.repeat(2, axis=0).repeat(2, axis=1)
        photos.append(cascado.Photo(pixels, [75, 75, 125, 125]))
    # The recorded value is 0.885.
    assert cascado.evaluate(detector, cascado.Dataset(photos)).average_precision > 0.8
