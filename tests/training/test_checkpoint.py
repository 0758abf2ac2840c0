"""Resuming from a checkpoint and mining on a cluster give the model of an uninterrupted run."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import cascado
import synthetic
from cascado.cli import main
from cascado.learners import AdaBoost
from cascado.training.checkpoint import CheckpointWriter, compute_fingerprint
from dask_cluster import cluster  # noqa: F401

DATA = synthetic.make_dataset(0, image_count=20)
REVIEW = cascado.Review(move_trees=2, node_sizes=(4,), depth=2, positives=400, negatives=300)
SCHEDULE = cascado.Schedule(
    node_sizes=(2, 2, 4, 4, 4, 8), positives=600, negatives=600, reviews=[REVIEW]
)
TINY = cascado.Schedule(node_sizes=(2, 2), positives=200, negatives=200, reviews=[])


@pytest.fixture(scope="module")
def checkpoint_contents(tmp_path_factory):
    def raise_in_second_node(progress):
        if progress.phase == "learning" and progress.done == 3:
            raise KeyboardInterrupt

    path = tmp_path_factory.mktemp("checkpoint") / "state"
    with pytest.raises(KeyboardInterrupt):
        cascado.train(DATA, schedule=SCHEDULE, checkpoint=path, progress=raise_in_second_node)
    return path.read_bytes()


@pytest.fixture
def checkpoint(checkpoint_contents, tmp_path):
    """The checkpoint of a run on `DATA` with `SCHEDULE` that was interrupted in its second node."""
    (path := tmp_path / "state").write_bytes(checkpoint_contents)
    return path


class CustomLearner:
    """A learner that is not a dataclass, and records NumPy values."""

    def extend(self, source, rounds, *arguments, **settings):
        ensemble = AdaBoost().extend(source, rounds, *arguments, **settings)
        return replace(ensemble, details={"error": np.float32(0.25), "rounds": np.int64(rounds)})


def make_color_dataset():
    photos = [replace(it, image=np.dstack([it.image] * 2 + [it.image // 2])) for it in DATA.photos]
    return cascado.Dataset(photos[:6])


# Together these have every type of step.
RUNS = {
    "refiners": {"schedule": replace(TINY, reviews=[replace(REVIEW, move_trees=1)] * 2)},
    "views_in_color": {"data": make_color_dataset(), "schedule": replace(TINY, rolls=(0, 20))},
    "lbp_refit": {
        "features": "lbp",
        "learner": "pauc",
        "schedule": replace(
            TINY, final_band=(0, 0.1), training_miss_rate=0.1, grouping=cascado.Grouping()
        ),
    },
    "hog_collector": {
        "features": "hog",
        "window": (24, 24),
        "schedule": replace(
            TINY, first_cascade=(1, 1), scales_per_octave=2, grouping=cascado.Grouping()
        ),
    },
    "opencv_custom_learner": {
        "target": "opencv",
        "learner": CustomLearner(),
        "schedule": replace(TINY, scales_per_octave=2, grouping=cascado.Grouping()),
    },
    "stopped": {"schedule": replace(TINY, node_sizes=(16,) * 3, miss_rate=0.9)},
}


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.usefixtures("low_effort")
def test_train_resumes_to_same_model_after_each_step(name, tmp_path, monkeypatch):
    settings = {"data": replace(DATA, photos=DATA.photos[:6])} | RUNS[name]
    checkpoint, step_names, saved_files = tmp_path / "checkpoint", [], []

    def save_snapshot(writer, snapshot, update=CheckpointWriter.update):
        update(writer, snapshot)
        writer.flush()
        step_names.append(snapshot.step_name)
        saved_files.append(checkpoint.read_bytes())

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointWriter, "update", save_snapshot)
        expected = cascado.train(**settings, checkpoint=checkpoint, threads=1).to_json()
    assert ("negatives ran out" in expected) or name != "stopped"

    run_names = []
    monkeypatch.setattr(CheckpointWriter, "update", lambda _, it: run_names.append(it.step_name))
    for index, contents in enumerate(saved_files):
        checkpoint.write_bytes(contents)
        run_names.clear()
        actual = cascado.train(**settings, checkpoint=checkpoint, threads=2).to_json()
        assert actual == expected, step_names[index]
        assert run_names == step_names[index + 1 :]
        assert not checkpoint.exists()


def shift_first_boxes(data):
    first = replace(data.photos[0], objects_xyxy=data.photos[0].objects_xyxy + 1)
    return replace(data, photos=[first, *data.photos[1:]])


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"seed": 1}, "seed"),
        ({"learner": "pauc"}, "learner"),
        ({"effort": "quick"}, "effort"),
        ({"data": shift_first_boxes(DATA)}, "data"),
        ({"backgrounds": [DATA.photos[0].image]}, "data"),
        ({"schedule": replace(SCHEDULE, miss_rate=0.1)}, "schedule"),
    ],
)
def test_train_rejects_checkpoint_of_other_run(change, name, checkpoint):
    expected = checkpoint.read_bytes()
    with pytest.raises(ValueError, match=f"state: comes from a run with other .*{name}"):
        cascado.train(**{"data": DATA, "schedule": SCHEDULE} | change, checkpoint=checkpoint)
    assert checkpoint.read_bytes() == expected


def test_train_rejects_checkpoint_of_other_split(checkpoint):
    # The same images in the same order, of which the last are now the validation images.
    data, validation = (replace(DATA, photos=it) for it in (DATA.photos[:-2], DATA.photos[-2:]))
    with pytest.raises(ValueError, match="with other validation images"):
        cascado.train(data, validation=validation, schedule=SCHEDULE, checkpoint=checkpoint)


def test_train_rejects_damaged_checkpoint(checkpoint):
    damaged = checkpoint.read_bytes()[:2000]
    for contents, message in [
        (damaged, "is damaged"),
        (b"notes", "exists and is not a checkpoint"),
    ]:
        checkpoint.write_bytes(contents)
        with pytest.raises(ValueError, match=f"state: {message}"):
            cascado.train(DATA, schedule=SCHEDULE, checkpoint=checkpoint)
        assert checkpoint.read_bytes() == contents


def test_train_command_resumes_to_same_model_after_kill(tmp_path, monkeypatch):
    monkeypatch.chdir(synthetic.write_coco(replace(DATA, photos=DATA.photos[:4]), tmp_path))
    arguments = ["train", "annotations.json", "--effort", "quick", "--no-review", "-o"]
    with subprocess.Popen([sys.executable, "-m", "cascado", *arguments, "a.json"]) as process:
        while process.poll() is None and not Path("a.json.checkpoint").exists():
            time.sleep(0.005)
        process.kill()
    assert "resuming" in CliRunner().invoke(main, [*arguments, "a.json"]).stderr
    assert CliRunner().invoke(main, [*arguments, "b.json"]).exit_code == 0
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()
    assert not list(tmp_path.glob("*.checkpoint"))


@pytest.mark.usefixtures("low_effort")
def test_train_on_cluster_gives_same_model_when_worker_dies(cluster, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    data = cascado.read_dataset(synthetic.write_coco(synthetic.make_dataset(0), Path("photos")))

    def kill_worker_during_mining(progress):
        if progress.phase == "mining" and len(cluster.workers) == 2 and next(report_indices) == 3:
            cluster.kill_worker()

    report_indices = iter(range(1000))
    actual = cascado.train(
        data, schedule=SCHEDULE, scheduler=cluster.address, progress=kill_worker_during_mining
    )
    assert len(cluster.workers) == 1
    assert actual.to_json() == cascado.train(data, schedule=SCHEDULE).to_json()


def test_train_rejects_checkpoint_of_auto_learner_for_explicit_learner(checkpoint):
    learner = replace(cascado.training.defaults.LEARNERS["auto"])
    with pytest.raises(ValueError, match="other learner"):
        cascado.train(DATA, schedule=SCHEDULE, learner=learner, checkpoint=checkpoint)


@pytest.mark.usefixtures("low_effort")
def test_train_keeps_checkpoint_when_saving_fails(tmp_path):
    output = tmp_path / "model.json"
    settings = {"schedule": SCHEDULE, "checkpoint": tmp_path / "state", "output": output}
    with pytest.raises(ValueError, match="is a directory"):
        cascado.train(DATA, progress=lambda _: output.mkdir(exist_ok=True), **settings)
    output.rmdir()
    assert settings["checkpoint"].exists()
    assert cascado.train(DATA, **settings).to_json() == output.read_text()
    assert not settings["checkpoint"].exists()


@pytest.mark.parametrize("has_record", [True, False])
def test_train_resumes_with_short_searches_only_when_recorded(has_record, tmp_path, monkeypatch):
    path, configs = tmp_path / "checkpoint", []

    def write_fingerprint(context, data, _):
        configs.append(context.config)
        fingerprint = compute_fingerprint(context.config, data.compute_checksum())
        if not has_record:
            del fingerprint["short searches"]
        journal = json.dumps({"cascado_checkpoint": 2, "origin": fingerprint})
        with path.open("wb") as file:
            np.savez(file, journal=np.frombuffer(journal.encode(), np.uint8))
        raise KeyboardInterrupt

    monkeypatch.setattr("cascado.training.trainer.run_training_steps", write_fingerprint)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            cascado.train(synthetic.make_dataset(0, 8), prefer="speed", checkpoint=path)

    first, resumed = configs
    assert first.has_short_searches
    assert resumed.has_short_searches == has_record
    assert (resumed.cascade.nodes == first.cascade.nodes) == has_record
