import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import cascado
import synthetic
from cascado.cli import main

TINY = cascado.Schedule(node_sizes=(2, 2), positives=300, negatives=300, reviews=[])


@pytest.mark.parametrize(
    ("setting", "name", "message"),
    [
        ("output", "labels.json", "is not a model"),
        ("output", "directory.json", "is a directory"),
        ("report", "labels.json", "must end in .html"),
        ("report", "directory.html", "is a directory"),
    ],
)
def test_train_rejects_invalid_output_before_reading(tmp_path, setting, name, message):
    (tmp_path / "labels.json").write_text("{}")
    (tmp_path / "directory.json").mkdir()
    (tmp_path / "directory.html").mkdir()
    reports = []
    with pytest.raises(ValueError, match=message):
        cascado.train(
            synthetic.make_dataset(0, 4), progress=reports.append, **{setting: tmp_path / name}
        )
    assert not reports
    assert (tmp_path / "labels.json").read_text() == "{}"


@pytest.fixture
def run_train(tmp_path, monkeypatch):
    """A function that runs `cascado train` with a tiny schedule on a data set in `tmp_path`."""
    monkeypatch.chdir(synthetic.write_coco(synthetic.make_dataset(0, 6), tmp_path))
    monkeypatch.setattr(cascado, "Schedule", lambda **settings: replace(TINY, **settings))
    # Only with an option such as --no-mirror does the command create a schedule.
    return lambda options: CliRunner().invoke(main, f"train annotations.json --no-mirror {options}")


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.usefixtures("low_effort")
def test_train_command_replaces_its_model_and_report(run_train):
    assert [run_train("-o out/a.json").exit_code for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.json", "a.report.html"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o annotations.json", "annotations.json: "),
        ("-o a.json --report notes.html", "is not a training report"),
        ("-o b.json", "is not a checkpoint"),
        ("-o b.json --restart", "is not a checkpoint"),
    ],
)
def test_train_command_keeps_files_of_other_types(options, message, run_train):
    Path("notes.html").write_text("<!doctype html><title>notes</title>")
    Path("b.json.checkpoint").write_text("notes")
    expected = read_all_files()
    result = run_train(options)
    assert (result.exit_code, message in result.output) == (1, True)
    assert read_all_files() == expected


@pytest.mark.usefixtures("low_effort")
def test_train_command_discards_checkpoint_only_with_restart(run_train):
    shutil.copy(Path(__file__).parents[1] / "fixtures/checkpoint-2.npz", "a.json.checkpoint")
    assert "--restart" in run_train("-o a.json").output
    assert Path("a.json.checkpoint").exists()
    assert run_train("-o a.json --restart").exit_code == 0
    assert not Path("a.json.checkpoint").exists()


@pytest.mark.parametrize("checkpoint", ["a.json", "images/000.png", "annotations.json"])
def test_train_rejects_checkpoint_that_is_another_file_of_run(checkpoint, run_train):
    expected = read_all_files()
    with pytest.raises(ValueError, match=checkpoint):
        cascado.train(cascado.read_dataset("."), output="a.json", checkpoint=checkpoint)
    assert read_all_files() == expected
