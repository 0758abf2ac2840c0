"""`cascado train`, `demo`, `inspect` and `export`, and the behavior that all commands share."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import cascado
import synthetic
import training_effort
from cascado import boxes
from cascado.cli import main
from cli_runner import run_cli


def test_train_writes_accurate_model(coco_directory, tmp_path):
    model_path = tmp_path / "new" / "plate.json"
    result = run_cli("train", coco_directory, "-o", model_path, "--window", "20x20")
    assert result.exit_code == 0
    assert "negatives ran out" in result.stdout
    assert cascado.load(model_path).window == (20, 20)
    test_directory = synthetic.write_coco(
        synthetic.make_dataset(seed=6, image_count=10), tmp_path / "test"
    )
    metrics = json.loads(run_cli("eval", model_path, test_directory, "--json").stdout)
    assert metrics["objects"] == 20
    assert metrics["average_precision"] > 0.9
    assert (
        f"{metrics['average_precision']:.3f}" in run_cli("eval", model_path, test_directory).stdout
    )


def test_train_rejects_label_file_as_output(coco_directory):
    label_path = coco_directory / "annotations.json"
    expected = label_path.read_text()
    result = run_cli("train", coco_directory, "-o", label_path)
    assert (result.exit_code, label_path.read_text()) == (1, expected)
    assert "would overwrite the input" in result.stderr


@pytest.mark.parametrize("link_name", ["m.json", "m.report.html", "m.json.checkpoint"])
def test_train_rejects_link_to_empty_label_file_as_output(link_name, tmp_path, monkeypatch):
    """An empty file passes the check of an output's type, but in YOLO it labels a background."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for name, text in [("object", "0 0.5 0.5 0.4 0.4"), ("background", "")]:
        Image.new("L", (64, 64)).save(f"data/{name}.png")
        Path(f"data/{name}.txt").write_text(text)
    Path(link_name).symlink_to("data/background.txt")
    result = run_cli("train", "data", "-o", "m.json", "--restart")
    assert "would overwrite the input" in result.stderr
    assert Path("data/background.txt").read_text() == ""


@pytest.mark.parametrize(("option", "valid_name"), [("--features", "lbp"), ("--learner", "safs")])
def test_train_lists_valid_names_when_name_is_unknown(option, valid_name, coco_directory, tmp_path):
    result = run_cli("train", coco_directory, "-o", tmp_path / "m.json", option, "unknown")
    assert result.exit_code == 1
    assert repr(valid_name) in result.stderr


def test_detect_imports_no_training_module(coco_directory):
    program = (
        "import sys; from cascado.cli import main; main(standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    command = sys.executable, "-c", program, "detect", "face", coco_directory
    modules = set(
        subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    )
    assert "cascado.detector" in modules
    assert not modules & {"cascado.learners", "cascado.training", "cascado.opencv", "msgspec"}


def test_demo_detects_face_and_digits(tmp_path, monkeypatch):
    from skimage.data import astronaut

    # Only the digits use the effort "quick". With less effort, the faces get false positives.
    training_effort.scale_effort(monkeypatch, "quick", fraction=0.03, max_tree_count=32)
    training_effort.shrink_label_search(monkeypatch)
    assert run_cli("demo", "-o", tmp_path).exit_code == 0
    detections = cascado.load(tmp_path / "face.json").detect(astronaut())
    assert len(detections) == 1
    assert boxes.compute_iou(detections.xyxy, np.array([[175, 70, 275, 170]])) > 0.5
    assert (tmp_path / "astronaut.png").is_file()
    digits = cascado.load(tmp_path / "digits.json")
    assert digits.labels == tuple("01234")
    assert digits.training["validation"]["class_means"]["average_precision"] > 0.8
    assert (tmp_path / "digits.png").is_file()


@pytest.fixture(scope="module", params=["haar", "channels"])
def two_node_model_path(request, tmp_path_factory):
    schedule = cascado.Schedule("independent", (2, 3), positives=500, negatives=500)
    detector = cascado.train(
        synthetic.make_dataset(0, 10), features=request.param, schedule=schedule
    )
    detector.save(path := tmp_path_factory.mktemp("model") / "m.json")
    return path


def test_inspect_lists_nodes(two_node_model_path):
    lines = run_cli("inspect", two_node_model_path).stdout.splitlines()
    rows = [line.split() for line in lines if "%" in line]
    assert [row[:3] for row in rows] == [["0", "0", "2"], ["1", "1", "3"]]
    assert rows[0][5] == "100.000%"


def test_inspect_draws_heat_map(two_node_model_path, tmp_path):
    run_cli("inspect", two_node_model_path, "--draw", tmp_path / "heat.png")
    assert np.asarray(Image.open(tmp_path / "heat.png")).std() > 20


def test_inspect_lists_nodes_when_training_record_is_invalid(two_node_model_path, tmp_path):
    document = json.loads(two_node_model_path.read_text())
    document["model"]["training"] = {"views": "unknown"}
    (tmp_path / "m.json").write_text(json.dumps(document))
    last_row = run_cli("inspect", tmp_path / "m.json").stdout.splitlines()[-1]
    assert last_row.split()[:3] == ["1", "1", "3"]


@pytest.mark.parametrize("name", ["a.png", "a.JPG", "a.svg", "a.pdf"])
def test_draw_option_replaces_only_drawings(detector, coco_directory, tmp_path, name):
    detector.save(model_path := tmp_path / "m.json")
    drawing_path, commands = tmp_path / name, [["eval", model_path, coco_directory]]
    if drawing_path.suffix not in (".svg", ".pdf"):
        commands.append(["inspect", model_path])
    for command in commands * 2:
        assert run_cli(*command, "--draw", drawing_path).exit_code == 0
    drawing_path.write_text("a user's file")
    for command in commands:
        assert "is not a drawing" in run_cli(*command, "--draw", drawing_path).stderr
    assert drawing_path.read_text() == "a user's file"


def test_inspect_escapes_label_when_code_page_lacks_it(detector, tmp_path):
    model_path = tmp_path / "m.json"
    model_path.write_text(detector.to_json().replace('"plate"', '"车"'), encoding="utf-8")
    result = CliRunner(charset="cp1252").invoke(main, ["inspect", str(model_path)])
    assert result.exit_code == 0
    assert r"\u8f66" in result.stdout


def test_export_rejects_its_input_as_output(model_file):
    assert "would overwrite the input" in run_cli("export", model_file, model_file).stderr


def test_demo_replaces_only_its_own_drawing(tmp_path, monkeypatch):
    from skimage.data import astronaut

    from cascado.drawing import draw

    detector, path = cascado.load("face"), tmp_path / "astronaut.png"
    monkeypatch.setattr(
        sys.modules["cascado.cli.demo"], "train_with_output", lambda *_, **__: detector
    )
    faces = cascado.Dataset([cascado.Photo(astronaut(), [[175, 70, 275, 170]])] * 2, "face")
    monkeypatch.setattr("cascado.cli.demo_digits.create_digit_dataset", lambda _: faces)
    # Release 0.2.0 wrote no watermark.
    draw(astronaut(), detector.detect(astronaut())).save(path)
    assert [run_cli("demo", "-o", tmp_path).exit_code for _ in range(2)] == [0, 0]
    Image.fromarray(astronaut()).save(path)
    assert "is not a drawing" in run_cli("demo", "-o", tmp_path).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "detect face a.png -o a.csv --output b.csv",
        "eval face data --split a --split=b",
        "train data -o a.json --seed 1 --seed 2",
    ],
)
def test_command_rejects_repeated_single_valued_option(arguments):
    result = run_cli(*arguments.split())
    assert result.exit_code == 2
    assert "takes one value, but is given 2 times" in result.stderr


def test_opencv_command_reports_repeated_flag():
    assert "-num takes one value" in run_cli("createsamples", "-num", 1, "-NUM", 2).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "detect face {}.png",
        "detect {} a.png",
        "eval face {}",
        "inspect face {}",
        "export face {}.json",
    ],
)
def test_command_escapes_control_characters(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_cli(*(word.format("a\x1b]0;b\x07\n\x9b\u202eé") for word in arguments.split()))
    assert r"a\x1b]0;b\x07\n\x9b\u202eé" in result.output


def test_pyinstaller_hook_lists_models_and_lazy_modules():
    from cascado._pyinstaller import get_hook_directories

    (directory,) = get_hook_directories()
    hook = runpy.run_path(f"{directory}/hook-cascado.py")
    ((model_directory, destination),) = hook["datas"]
    assert Path(model_directory, "face.json").is_file()
    assert destination == "cascado/models"
    assert "cascado.detector" in hook["hiddenimports"]
