"""The arguments that `cascado train` passes to `cascado.train`."""

import pytest

import cascado
import synthetic
from cli_runner import run_cli


@pytest.fixture
def run_train(tmp_path, monkeypatch):
    """A function that runs the command with options, and returns the arguments of `train`."""
    arguments = {}
    monkeypatch.setattr(cascado, "train", lambda data, **rest: arguments.update(rest, data=data))
    for split, image_count in (("train", 3), ("valid", 2), ("test", 1)):
        synthetic.write_coco(synthetic.make_dataset(0, image_count), tmp_path / "splits" / split)

    def run_command(*options):
        result = run_cli("train", tmp_path / "splits", "-o", tmp_path / "model.json", *options)
        assert result.exit_code == 0, result.stderr
        return arguments

    return run_command


def test_train_defaults_to_training_split_without_schedule(run_train):
    actual = run_train()
    assert (len(actual["data"]), len(actual["data"].validation)) == (3, 2)
    assert (actual["schedule"], actual["validation"], actual["prefer"]) == (None, None, "balanced")


def test_train_passes_given_options(run_train, coco_directory):
    actual = run_train(
        "--validation", coco_directory, "--no-report", "--no-mirror", "--prefer", "speed"
    )
    assert (len(actual["validation"]), actual["report"], actual["prefer"]) == (12, None, "speed")
    assert actual["schedule"].jitter.mirror is False
