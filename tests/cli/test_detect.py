"""`cascado detect`."""

import csv
import io
import json
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cascado
import videos
from cascado.batch import formats
from cascado.drawing import draw
from cli_runner import run_cli


def test_detect_prints_detections_of_library(detector, model_file, coco_directory):
    result = run_cli("detect", model_file, coco_directory)
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.exit_code, len(records)) == (0, 12)
    actual, expected = records[3]["detections"], detector.detect(records[3]["image"])
    assert np.array([box["xyxy"] for box in actual]) == pytest.approx(expected.xyxy, abs=0.006)
    assert np.array_equal(np.float32([box["score"] for box in actual]), expected.scores)


def test_detect_draws_boxes(detector, model_file, coco_directory, tmp_path):
    run_cli("detect", model_file, coco_directory, "--draw", tmp_path / "drawn")
    left, top, _, bottom = detector.detect(coco_directory / "images" / "003.png").xyxy[0]
    drawing = Image.open(tmp_path / "drawn" / "003.png")
    assert drawing.getpixel((int(left) + 1, int((top + bottom) / 2))) == (0, 230, 118)


def test_detect_continues_when_input_is_unreadable(model_file, coco_directory):
    (coco_directory / "images" / "004.png").write_text("corrupt")
    result = run_cli("detect", model_file, "absent.jpg", coco_directory)
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 11)
    assert "absent.jpg: No such file" in result.stderr
    assert "004.png: not an image" in result.stderr


def test_detect_rejects_drawing_over_input(model_file, coco_directory):
    image_path = coco_directory / "images" / "000.png"
    expected = image_path.read_bytes()
    assert run_cli("detect", model_file, image_path, "--draw", image_path.parent).exit_code == 1
    assert image_path.read_bytes() == expected


def test_detect_numbers_drawings_when_inputs_share_name(model_file, coco_directory, tmp_path):
    image_path = coco_directory / "images" / "000.png"
    run_cli(
        "detect", model_file, image_path, image_path.copy_into(tmp_path), "--draw", tmp_path / "out"
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["000-2.png", "000.png"]


def test_detect_prints_one_error_line_when_model_is_invalid(coco_directory):
    result = run_cli("detect", coco_directory / "annotations.json", coco_directory)
    assert result.exit_code == 1
    assert result.stderr.count("\n") == 1
    assert "annotations.json: not a cascado model" in result.stderr


def write_renamed_model(detector, label, path):
    """Write `detector` to `path` with the class name `label`, and return `path`."""
    document = json.loads(detector.to_json())
    document["model"]["label"] = label
    path.write_text(json.dumps(document))
    return path


def test_detect_accepts_models_as_arguments_or_options(
    detector, model_file, coco_directory, monkeypatch
):
    monkeypatch.chdir(coco_directory)
    second_model, image = (
        write_renamed_model(detector, "lock", coco_directory / "lock.json"),
        "images/000.png",
    )
    result = run_cli("detect", "face", model_file, second_model, image)
    labels = [box["label"] for box in json.loads(result.stdout)["detections"]]
    assert labels == ["plate", "lock", "plate", "lock"]
    assert (
        run_cli("detect", "-m", "face", "-m", model_file, "-m", second_model, image).stdout
        == result.stdout
    )
    assert (
        run_cli("detect", "face", model_file, image, "--model", second_model).stdout
        == result.stdout
    )


def test_detect_treats_bundled_name_as_input_when_directory_exists(
    model_file, coco_directory, monkeypatch
):
    monkeypatch.chdir(coco_directory)
    assert run_cli("detect", model_file, "person").exit_code == 2
    Path("images").rename("person")
    assert len(run_cli("detect", model_file, "person").stdout.splitlines()) == 12


def test_draw_uses_one_color_per_label():
    xyxy = np.float32([[10, 30, 40, 60], [60, 30, 90, 60]])
    detections = cascado.Detections(xyxy, np.float32([0.9, 0.8]), np.array(["b", "a"]))
    image = np.zeros((70, 100), dtype=np.uint8)
    full, partial = draw(image, detections, ["a", "b"]), draw(image, detections[0], ["a", "b"])
    assert full.getpixel((60, 45)) == (0, 230, 118)
    assert full.getpixel((10, 45)) == partial.getpixel((10, 45)) == (255, 64, 129)


def test_coco_ids_give_results_that_pycocotools_evaluates(model_file, coco_directory, tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    labels, output = coco_directory / "annotations.json", tmp_path / "new" / "results.json"
    document = json.loads(labels.read_text())
    document["categories"] = [{"id": 1, "name": "bolt"}, {"id": 7, "name": "Plate"}]
    for image in document["images"]:
        image.update(id=500 - image["id"], file_name=f"C:\\old\\images\\{image['file_name']}")
    for annotation in document["annotations"]:
        area = annotation["bbox"][2] * annotation["bbox"][3]
        annotation.update(
            image_id=500 - annotation["image_id"], category_id=7, area=area, iscrowd=0
        )
    labels.write_text(json.dumps(document))
    Image.new("L", (50, 50)).save(coco_directory / "unlisted.png")

    result = run_cli("detect", model_file, coco_directory, "-o", output, "--coco-ids", labels)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "unlisted.png: is not among the images" in result.stderr
    ground_truth = COCO(labels)
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(str(output)), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert evaluator.stats[1] > 0.9


def test_coco_ids_reject_model_without_category(coco_directory):
    document = json.loads((path := coco_directory / "annotations.json").read_text())
    document["categories"].append({"id": 99, "name": "bolt"})
    path.write_text(json.dumps(document))
    result = run_cli("detect", "face", coco_directory, "--coco-ids", path)
    assert "no category 'face'" in result.stderr


def test_detect_numbers_coco_ids_from_one_by_default(model_file, coco_directory):
    records = json.loads(
        run_cli("detect", "face", model_file, coco_directory, "--format", "coco").stdout
    )
    ids = {(it["image_id"], it["category_id"], Path(it["image"]).name) for it in records}
    assert ids >= {(index + 1, 2, f"{index:03}.png") for index in range(12)}


def test_detect_prints_empty_coco_list_when_nothing_is_detected(model_file, coco_directory):
    result = run_cli("detect", model_file, coco_directory, "--format=coco", "--threshold=1")
    assert json.loads(result.stdout) == []


def test_detect_writes_csv_rows_with_escaped_formulas(detector, coco_directory, monkeypatch):
    monkeypatch.chdir(coco_directory)
    model = write_renamed_model(detector, '=1+1,"x"', coco_directory / "m.json")
    image = Path("images/000.png").rename("@a.png")
    assert run_cli("detect", model, image, "-o", "results.CSV").exit_code == 0
    rows = list(csv.DictReader(io.StringIO(Path("results.CSV").read_text())))
    assert [(row["image"], row["label"]) for row in rows] == 2 * [("'@a.png", '\'=1+1,"x"')]
    xyxy = [[float(row[edge]) for edge in ("left", "top", "right", "bottom")] for row in rows]
    assert np.array(xyxy) == pytest.approx(detector.detect(image).xyxy, abs=0.006)


@pytest.mark.parametrize("name", ["images/000.png", "link.csv", "m.json", "annotations.json"])
def test_detect_rejects_input_as_output(detector, coco_directory, name):
    detector.save(coco_directory / "m.json")
    (coco_directory / "link.csv").symlink_to(coco_directory / "images" / "001.png")
    expected = (coco_directory / name).read_bytes()
    assert (
        run_cli(
            "detect", coco_directory / "m.json", coco_directory, "-o", coco_directory / name
        ).exit_code
        == 1
    )
    assert (coco_directory / name).read_bytes() == expected


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("a.csv", "image,left,top\n"),
        ("a.json", '[{"data": {}}]'),
        ("b.json", '[{"image_id": 1}]'),
        ("c.json", '[{"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1], "score": 1}]'),
        ("a.jsonl", '{"image": "a.png", "detections": [{"box": [0, 0, 1, 1]}]}'),
        ("a.txt", "0 .5 .5 .1 .1"),
    ],
)
def test_detect_replaces_only_result_files(model_file, coco_directory, name, labels):
    arguments = (
        "detect",
        model_file,
        coco_directory / "images" / "000.png",
        "-o",
        coco_directory / name,
    )
    assert [run_cli(*arguments).exit_code for _ in range(2)] == [0, 0]
    (coco_directory / name).write_text(labels)
    assert "is not a file of detection results" in run_cli(*arguments).stderr
    assert (coco_directory / name).read_text() == labels


def test_detect_keeps_earlier_output_when_run_fails(
    model_file, coco_directory, tmp_path, monkeypatch
):
    output = tmp_path / "results.jsonl"
    run_cli("detect", model_file, coco_directory / "images" / "000.png", "-o", output)
    earlier_text = output.read_text()
    assert run_cli("detect", model_file, tmp_path / "absent.png", "-o", output).exit_code == 1

    def detect_then_fail(*arguments, detect_batch=cascado.detect_batch, **settings):
        yield from detect_batch(*arguments, **settings)
        raise ConnectionError("the cluster disconnected")

    monkeypatch.setattr(cascado, "detect_batch", detect_then_fail)
    assert (
        "cluster disconnected" in run_cli("detect", model_file, coco_directory, "-o", output).stderr
    )
    assert output.read_text() == earlier_text
    partial = tmp_path / "results.partial.jsonl"
    assert set(tmp_path.iterdir()) == {output, partial, coco_directory}
    assert len(partial.read_text().splitlines()) == 12


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm", ".avi"])
def test_detect_preserves_timestamps_in_drawn_video(model_file, suffix, tmp_path):
    odd_sized_frames = [image[:119, :159] for image in videos.make_frames(4)]
    path = videos.write_video(tmp_path / "a.mkv", odd_sized_frames, "ffv1")
    result = run_cli("detect", model_file, path, "--draw", tmp_path / f"drawn{suffix}")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["frame"], line["time"]) for line in lines] == [(n, n / 10) for n in range(4)]
    times, frames = zip(*videos.read_video(tmp_path / f"drawn{suffix}"), strict=True)
    assert times == pytest.approx([0, 0.1, 0.2, 0.3])
    left, top, _, bottom = lines[3]["detections"][0]["xyxy"]
    red, green, _ = frames[3][int((top + bottom) / 2), int(left) + 1].astype(int)
    assert green > red + 50


def test_detect_continues_when_drawing_fails(model_file, coco_directory, tmp_path, monkeypatch):
    videos.write_video(coco_directory / "m.mp4", videos.make_frames(3))
    videos.write_video(coco_directory / "n.ts", videos.make_frames(2))

    def draw_and_block_video(*arguments):
        (tmp_path / "drawn" / "m.mp4").mkdir(parents=True, exist_ok=True)
        return draw(*arguments)

    monkeypatch.setattr("cascado.drawing.draw", draw_and_block_video)
    result = run_cli("detect", model_file, coco_directory, "--draw", tmp_path / "drawn")
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 17)
    assert result.stderr.count("Error") == 1
    assert len(videos.read_video(tmp_path / "drawn" / "n.mp4")) == 2


def run_interrupted(monkeypatch, signal_number, *arguments):
    """Run `detect`, and send `signal_number` while frame 4 is written."""

    format_result = formats.CocoFormat.format_result

    def format_and_signal(self, result):
        if result.frame == 4:
            signal.raise_signal(signal_number)
        return format_result(self, result)

    monkeypatch.setattr(formats.CocoFormat, "format_result", format_and_signal)
    # A test run in the background may inherit SIG_IGN.
    previous_handler = signal.signal(signal_number, signal.default_int_handler)
    try:
        result = run_cli("detect", *arguments)
    finally:
        signal.signal(signal_number, previous_handler)
        monkeypatch.setattr(formats.CocoFormat, "format_result", format_result)
    assert result.exit_code == 130
    return result


def count_frames(results_path, video_path):
    """Return the numbers of frames in the COCO results and in the drawn video."""
    frames = {record["frame"] for record in json.loads(Path(results_path).read_text())}
    return len(frames), len(videos.read_video(video_path))


@pytest.fixture
def video_arguments(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = videos.write_video(Path("a.mp4"), videos.make_frames(8))
    return model_file, path, "-o", "results.json", "--draw", "drawn.mp4"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_detect_finalizes_new_outputs_when_interrupted(video_arguments, signal_number, monkeypatch):
    run_interrupted(monkeypatch, signal_number, *video_arguments)
    assert count_frames("results.json", "drawn.mp4") == (5, 5)


def test_detect_keeps_earlier_outputs_when_interrupted(video_arguments, monkeypatch):
    run_cli("detect", *video_arguments)
    Path("results.json").chmod(0o600)
    for marker in ("partial", "partial-2"):
        result = run_interrupted(monkeypatch, signal.SIGTERM, *video_arguments)
        paths = Path(f"results.{marker}.json"), Path(f"drawn.{marker}.mp4")
        assert count_frames(*paths) == (5, 5)
        assert all(str(path) in result.stderr for path in paths)
        assert paths[0].stat().st_mode == Path("results.json").stat().st_mode
    assert count_frames("results.json", "drawn.mp4") == (8, 8)


def test_detect_replaces_outputs_when_camera_is_interrupted(video_arguments, monkeypatch):
    run_cli("detect", *video_arguments)
    monkeypatch.setattr("cascado.batch.result_writer.is_camera", lambda source: True)
    run_interrupted(monkeypatch, signal.SIGINT, *video_arguments)
    assert count_frames("results.json", "drawn.mp4") == (5, 5)


def test_detect_prints_valid_json_when_interrupted(video_arguments, monkeypatch):
    result = run_interrupted(monkeypatch, signal.SIGINT, *video_arguments[:2], "--format", "coco")
    assert {record["frame"] for record in json.loads(result.stdout)} == set(range(5))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".mp4", ".mov", ".mkv", ".webm", ".avi"])
def test_detect_replaces_only_drawings(model_file, coco_directory, suffix, tmp_path):
    source, drawing_path = coco_directory / "images" / "000.png", tmp_path / f"a{suffix}"
    if suffix not in (".jpg", ".png"):
        source = videos.write_video(tmp_path / "clip.mp4", videos.make_frames(40))
    assert [
        run_cli("detect", model_file, source, "--draw", drawing_path).exit_code for _ in range(2)
    ] == [0, 0]
    drawing_path.write_bytes(source.read_bytes())
    assert (
        "is not a drawing" in run_cli("detect", model_file, source, "--draw", drawing_path).stderr
    )
    assert drawing_path.read_bytes() == source.read_bytes()


def test_detect_rejects_output_that_is_drawing_directory(model_file, coco_directory, tmp_path):
    result = run_cli(
        "detect", model_file, coco_directory, "-o", tmp_path / "out", "--draw", tmp_path / "out"
    )
    assert "another output" in result.stderr
    assert not (tmp_path / "out").exists()


def test_coco_ids_use_annotated_category_and_labelled_size(model_file, coco_directory):
    path = coco_directory / "annotations.json"
    arguments = "detect", model_file, coco_directory / "images" / "000.png", "--coco-ids", path
    original_records = json.loads(run_cli(*arguments).stdout)
    document = json.loads(path.read_text())
    document["categories"].append({"id": 99, "name": "plate"})
    with Image.open(arguments[2]) as image:
        width, height = image.size
    document["images"][0].update(width=2 * width, height=2 * height)
    path.write_text(json.dumps(document))
    result = run_cli(*arguments)
    assert "--threshold 0" in result.stderr
    assert len(original_records) == 2
    for actual, original in zip(json.loads(result.stdout), original_records, strict=True):
        assert actual["category_id"] == original["category_id"]
        assert actual["bbox"] == pytest.approx(2 * np.array(original["bbox"]))


@pytest.mark.parametrize("labels", [("é", "è"), ("да", "до"), ("車", "人"), ("\x01", "\x02")])
def test_draw_distinguishes_non_ascii_labels(labels):
    def draw_label(label):
        detections = cascado.Detections(
            np.float32([[9, 30, 50, 60]]), np.ones(1), np.array([label])
        )
        return draw(np.zeros((70, 200), np.uint8), detections, [label, "other"]).tobytes()

    assert len(set(map(draw_label, labels))) == 2


def test_detect_draws_each_page_into_its_own_file(
    model_file, labelled_image, tmp_path, monkeypatch
):
    (source := tmp_path / "scan.tif").touch()
    (result,) = cascado.detect_batch(model_file, [labelled_image[0]], keep_pixels=True)
    pages = (replace(result, source=source, frame=frame) for frame in range(3))
    monkeypatch.setattr(cascado, "detect_batch", lambda *_, **__: pages)
    assert run_cli("detect", model_file, source, "--draw", tmp_path / "drawn").exit_code == 0
    actual = {path.name for path in (tmp_path / "drawn").iterdir()}
    assert actual == {"scan.png", "scan.1.png", "scan.2.png"}


def test_coco_ids_strip_category_names(model_file, coco_directory):
    document = json.loads((path := coco_directory / "annotations.json").read_text())
    document["categories"] = [{"id": 7, "name": "other"}, {"id": 8, "name": " plate "}]
    path.write_text(json.dumps(document))
    result = run_cli(
        "detect", model_file, coco_directory / "images" / "000.png", "--coco-ids", path
    )
    assert {record["category_id"] for record in json.loads(result.stdout)} == {8}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"images": [],}', "not valid JSON"),
        ('{"images": [{"id": 1}]}', "image 0 has no 'file_name'"),
        ('{"images": [{"id": 1, "file_name": "a", "width": Infinity}]}', "'inf' is not a number"),
    ],
)
def test_coco_ids_error_names_cause(tmp_path, text, expected):
    (path := tmp_path / "ids.json").write_text(text)
    result = run_cli("detect", "face", tmp_path, "--coco-ids", path)
    assert result.exit_code == 1
    assert expected in result.stderr


@pytest.mark.parametrize("name", ["a.CR2", "a.dng", "a.nef"])
def test_detect_rejects_preview_of_camera_raw_file(tmp_path, name):
    Image.new("RGB", (160, 120)).save(tmp_path / name, "TIFF")
    result = run_cli("detect", "face", tmp_path)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "convert camera raw files" in result.stderr
