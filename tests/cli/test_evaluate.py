"""`cascado eval`, and the plots that it draws."""

import json
import shutil

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import cascado
import synthetic
from cascado.metrics import SUBSETS, runner
from cascado.plots import plot_miss_rate, plot_precision_recall
from cli_runner import run_cli


def test_eval_prints_column_per_model(detector, model_file, coco_directory):
    heading, names, *rows = run_cli("eval", model_file, "face", coco_directory).stdout.splitlines()
    assert heading == "24 'plate' objects in 12 images"
    assert names.split() == [str(model_file), "face"]
    actual = {row.rsplit(maxsplit=2)[0]: row.split()[-2:] for row in rows}
    data = cascado.read_dataset(coco_directory)
    expected = [cascado.evaluate(model, data) for model in (detector, cascado.load("face"))]
    assert actual["Average precision"] == [
        f"{evaluation.average_precision:.3f}" for evaluation in expected
    ]
    assert actual["Log-average miss rate"] == [
        f"{evaluation.log_average_miss_rate:.3f}" for evaluation in expected
    ]


def test_eval_matches_evaluate_for_each_subset(detector, model_file, coco_directory):
    arguments = (
        model_file,
        coco_directory,
        "--protocol",
        "caltech",
        "--each-subset",
        "--min-size",
        40,
    )
    records = [
        json.loads(line) for line in run_cli("eval", *arguments, "--json").stdout.splitlines()
    ]
    rows = [line.split() for line in run_cli("eval", *arguments).stdout.splitlines()[2:]]
    assert {"reasonable", "medium", "everyone"} <= {record["subset"] for record in records}
    data = cascado.read_dataset(coco_directory)
    for record, row in zip(records, rows, strict=True):
        settings = {"protocol": "caltech", "subset": record["subset"]}
        expected = cascado.evaluate(detector, data, min_size=40, **settings)
        summary = expected.summary(detector.threshold)
        assert record == {"model": str(model_file), **settings, **summary}
        assert (row[0], row[2]) == (record["subset"], str(expected.objects))
        assert row[3] == f"{expected.log_average_miss_rate:.3f}"


def test_eval_help_lists_every_subset():
    text = "".join(run_cli("eval", "--help").stdout.split())
    assert [name for name in SUBSETS if name not in text] == []


def test_eval_does_not_interpret_markup_in_names(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(matplotlib.rcParams, "svg.fonttype", "none")
    name, label = "_[bold]$a_b_c$.json", "[red]$x^^y$"
    shutil.copy(model_file, name)
    data = cascado.Dataset(synthetic.make_dataset(seed=5, image_count=3).photos, label)
    result = run_cli(
        "eval", name, "face", synthetic.write_coco(data, tmp_path / "set"), "--draw", "new/a.svg"
    )
    for text in (result.stdout, (tmp_path / "new/a.svg").read_text()):
        assert name in text
        assert label in text


def test_eval_draws_row_of_curves_per_subset(model_file, coco_directory, tmp_path):
    subsets = ("--protocol", "caltech", "--subset", "All", "--subset", "medium")
    result = run_cli(
        "eval", model_file, coco_directory, *subsets, "--json", "--draw", tmp_path / "curves.png"
    )
    assert [json.loads(line)["subset"] for line in result.stdout.splitlines()] == ["all", "medium"]
    with Image.open(tmp_path / "curves.png") as image:
        assert image.size == (1100, 900)


def test_plots_show_curves_of_evaluations():
    partial = cascado.Evaluation(np.array([3.0, 2, 1]), np.array([True, False, True]), 4, 10)
    empty = cascado.Evaluation(np.empty(0), np.empty(0, dtype=bool), 4, 10)
    miss_rate_axes, precision_axes = Figure().subplots(1, 2)
    plot_miss_rate({"partial": partial, "empty": empty}, ax=miss_rate_axes)
    plot_precision_recall({"partial": partial, "empty": empty}, ax=precision_axes)
    assert (miss_rate_axes.get_xscale(), miss_rate_axes.get_yscale()) == ("log", "log")
    assert [line.get_xydata().tolist() for line in miss_rate_axes.lines] == [
        [[0, 1], [0, 0.75], [0.1, 0.75], [0.1, 0.5], [10, 0.5]],
        [[0, 1], [10, 1]],
    ]
    assert precision_axes.lines[0].get_xydata().tolist() == [
        [0, 1],
        [0.25, 1],
        [0.25, 0.5],
        [0.5, 2 / 3],
    ]
    assert [text.get_text() for text in precision_axes.get_legend().texts] == [
        "0.417  partial",
        "0.000  empty",
    ]


def test_plot_miss_rate_shows_zero_within_axes():
    perfect = cascado.Evaluation(np.ones(1), np.ones(1, dtype=bool), 1, 1)
    ax = plot_miss_rate({"perfect": perfect}, ax=Figure().subplots())
    heights = {tick.get_text(): tick.get_position()[1] for tick in ax.get_yticklabels()}
    assert ax.lines[0].get_ydata()[-1] == heights["0"] > ax.get_ylim()[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--subset", "far"], "subsets need --protocol"),
        (["--protocol", "caltech", "--subset", "tall"], "subset is 'tall'"),
        (["--protocol", "caltech", "--subset", "large"], "no people in the subset 'large'"),
        (["--draw", "curves.txt"], "curves.txt: expected a name that ends in .png"),
        (["--draw", "images/001.png"], "001.png: the output would overwrite the input"),
    ],
)
def test_eval_rejects_invalid_option_before_scan(coco_directory, monkeypatch, arguments, message):
    monkeypatch.chdir(coco_directory)
    (coco_directory / "images/000.png").write_text("corrupt")
    result = run_cli("eval", "face", coco_directory, *arguments)
    assert result.exit_code != 0
    assert message in result.stderr


def test_eval_reports_skipped_images_of_split(tmp_path):
    for split, image_count in (("train", 2), ("test", 4)):
        synthetic.write_coco(
            synthetic.make_dataset(seed=5, image_count=image_count), tmp_path / split
        )
    assert "the splits test, train" in run_cli("eval", "face", tmp_path).stderr
    (tmp_path / "test/images/000.png").write_text("corrupt")
    (tmp_path / "test/images/001.png").unlink()
    result = run_cli("eval", "face", tmp_path, "--split", "test")
    assert result.stdout.startswith("4 'plate' objects in 2 images")
    mismatch, missing, corrupt, summary = result.stderr.splitlines()
    assert mismatch == "A model of 'face' is scored on the class 'plate'."
    assert "001.png" in missing
    assert "000.png: not an image" in corrupt
    assert summary == "Only 4 of 6 objects, in 2 of 3 images, are scored."


def edit_coco(directory, edit):
    """Apply `edit`, which changes a document in place, to the label file of `directory`."""
    path = directory / "annotations.json"
    edit(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))


def test_eval_uses_model_label_when_data_has_several_classes(model_file, coco_directory):
    def add_class(document):
        document["categories"].append({"id": 99, "name": "bolt"})
        document["annotations"][0]["category_id"] = 99

    edit_coco(coco_directory, add_class)
    assert json.loads(run_cli("eval", model_file, coco_directory, "--json").stdout)["objects"] == 23
    assert (
        json.loads(run_cli("eval", model_file, coco_directory, "--json", "--label", "bolt").stdout)[
            "objects"
        ]
        == 1
    )
    for models in (["face"], ["face", model_file]):
        assert "--label" in run_cli("eval", *models, coco_directory).stderr


def test_evaluate_equals_eval_when_images_are_resized_or_corrupt(
    detector, model_file, coco_directory, caplog
):
    for path in (coco_directory / "images").iterdir():
        with Image.open(path) as image:
            image.resize((2 * image.width, 2 * image.height)).save(path)
    (coco_directory / "images/000.png").write_text("corrupt")
    actual = cascado.evaluate(detector, cascado.read_dataset(coco_directory)).summary(
        detector.threshold
    )
    assert "000.png" in caplog.text
    assert (actual["images"], actual["objects"]) == (11, 22)
    assert actual["average_precision"] > 0.8
    result = run_cli("eval", model_file, "face", coco_directory, "--json")
    assert actual.items() <= json.loads(result.stdout.splitlines()[0]).items()
    assert result.stderr.count("000.png") == 1


def test_eval_escapes_missing_glyphs_in_plot(model_file, coco_directory, tmp_path, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "svg.fonttype", "none")
    monkeypatch.chdir(tmp_path)
    model_path = shutil.copy(model_file, "ж車.json")
    run_cli("eval", model_path, coco_directory, "--draw", tmp_path / "a.svg")
    assert r"ж\u8eca.json" in (tmp_path / "a.svg").read_text(encoding="utf-8")


def test_eval_decodes_each_image_once(model_file, coco_directory, monkeypatch):
    names, screen_photo = [], runner.screen_photo
    monkeypatch.setattr(
        runner, "screen_photo", lambda it, color: names.append(it.name) or screen_photo(it, color)
    )
    assert run_cli("eval", model_file, "face", coco_directory).exit_code == 0
    assert len(names) == len(set(names)) == 12
