"""`cascado inspect` of a data set."""

import re

import pytest
from PIL import Image

import synthetic
from cascado.images import read_image_header
from cli_runner import run_cli
from label_files import make_voc_xml, write_files


@pytest.fixture
def yolo_directory(tmp_path):
    """Four training and two test images of 200x150, with a 40x30 box in all but one."""
    directory, photos = tmp_path / "data", synthetic.make_dataset(seed=3, image_count=6).photos
    names = ["train/a", "train/b", "train/c", "train/d", "test/e", "test/f"]
    files = {f"{name}.txt": f"{index % 2} 0.5 0.5 0.2 0.2" for index, name in enumerate(names)}
    write_files(directory, files | {"train/d.txt": "", "classes.txt": "cat\n../dog"})
    for name, photo in zip(names, photos, strict=True):
        Image.fromarray(photo.image).save(directory / f"{name}.png")
    return directory


def test_inspect_counts_splits_and_classes(yolo_directory):
    result = run_cli("inspect", yolo_directory)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert {
        "train 4 1 3 0 0 200x150",
        "test 2 0 2 0 0 200x150",
        "cat 2 in 2 1 in 1 40 / 40 / 40 30 / 30 / 30",
        "Errors: none",
        "Duplicates across splits: none",
    } <= set(lines)
    assert re.match(r"Training time: about \d+ to \d+ min", lines[-1])


def test_inspect_lists_every_invalid_file(yolo_directory):
    files = {"train/a.txt": "0 100 75 40 30", "test/e.txt": "7 .5 .5 .1 .1", "train/d.png": "x"}
    result = run_cli("inspect", write_files(yolo_directory, files))
    assert result.exit_code == 1
    for expected in ("Errors: 2", "a.txt: line 1: 100", "e.txt: line 1: the class 7", "d.png: not"):
        assert expected in result.stdout


def test_inspect_finds_copies_across_splits_but_not_changed_images(yolo_directory):
    with Image.open(yolo_directory / "train/a.png") as file:
        image = file.copy()
    image.transpose(Image.Transpose.ROTATE_90).resize((105, 140)).save(
        yolo_directory / "test/g.jpg"
    )
    image.paste(255 - image.getpixel((16, 16)), (10, 10, 22, 22))
    image.save(yolo_directory / "test/h.png")
    (yolo_directory / "test/f.png").rename(yolo_directory / "test/b_flipped.png")
    actual = re.findall(
        r"(\w+)\.\w+: in test, .*/(\w+)\.png", run_cli("inspect", yolo_directory).stdout
    )
    assert sorted(actual) == [("b_flipped", "b"), ("g", "a")]


def test_inspect_draws_sheet_per_class(yolo_directory, tmp_path):
    assert run_cli("inspect", yolo_directory, "--draw", tmp_path / "sheets").exit_code == 0
    actual = {path.name: read_image_header(path).size for path in (tmp_path / "sheets").iterdir()}
    assert actual == {"cat.jpg": (3 * 160, 176), "_._dog.jpg": (2 * 160, 176)}
    result = run_cli("inspect", yolo_directory, "--draw", yolo_directory / "train")
    assert "is among the data set's images" in result.stderr


def test_inspect_reads_label_file(coco_directory):
    assert "24 in 12" in run_cli("inspect", coco_directory / "annotations.json").stdout


def test_inspect_omits_union_split_of_voc(tmp_path):
    box, lists = ("cat", (1, 2, 30, 40), 0), {"train": "a", "val": "b", "trainval": "a\nb"}
    files = {f"Annotations/{it}.xml": make_voc_xml(box, filename=f"{it}.png") for it in "ab"}
    files |= {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    result = run_cli("inspect", write_files(tmp_path, files, "JPEGImages/a.png JPEGImages/b.png"))
    assert result.exit_code == 0
    assert not re.search(r"\btrainval\b", result.stdout)


def test_inspect_predicts_failure_when_only_label_file_is_truncated(coco_directory):
    file = coco_directory / "annotations.json"
    file.write_text(file.read_text()[:-20])
    result = run_cli("inspect", file)
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "Training would fail.")
