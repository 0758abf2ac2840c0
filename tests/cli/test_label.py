"""`cascado label`."""

import csv
import shutil
from copy import replace

import numpy as np
import pytest
from PIL import Image

import cascado
import synthetic
import videos
from cascado import boxes
from cascado.autolabel.builder import DatasetBuilder
from cascado.autolabel.candidates import (
    Candidates,
    choose_min_objectness,
    find_parts,
    match_annotations,
)
from cascado.autolabel.frames import DuplicateFilter
from cascado.datasets.annotations import Annotation
from cascado.model import Model
from cli_runner import run_cli
from label_files import get_image_stems, make_voc_xml, write_files
from network_models import make_network_model


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_changes(directory):
    with (directory / "changes.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("format_name", ["yolo", "coco", "voc"])
def test_label_writes_detections(detector, model_file, coco_directory, tmp_path, format_name):
    images, output = coco_directory / "images", tmp_path / "out"
    assert (
        run_cli("label", model_file, images, "-o", output, "--format", format_name).exit_code == 0
    )
    data = cascado.read_dataset(output)
    assert (len(data), data.labels) == (12, ("plate",))
    for photo in data.photos:
        assert photo.image.read_bytes() == (images / photo.image.name).read_bytes()
        expected = detector.detect(photo.image).xyxy.clip(0, [200, 150] * 2)
        np.testing.assert_allclose(photo.objects_xyxy, expected, atol=0.51)


def test_label_gives_each_object_one_class(coco_directory, tmp_path):
    (detector := make_network_model().to_detector()).save(model := tmp_path / "model.json")
    image = coco_directory / "images" / "000.png"
    run_cli("label", model, image, "-o", tmp_path / "out", "--threshold", 0)
    detected = detector.detect(image, threshold=0).xyxy
    written = cascado.read_dataset(tmp_path / "out").photos[0].objects_xyxy
    actual = [np.triu(boxes.compute_iou(it, it), 1).max() > 0.601 for it in (detected, written)]
    assert actual == [True, False]


def test_label_restores_deleted_boxes_in_copy_when_threshold_is_too_high(detector, tmp_path):
    complete = synthetic.make_dataset(seed=6, image_count=16)
    photos = [
        replace(photo, objects_xyxy=photo.objects_xyxy[: 2 - index % 2])
        for index, photo in enumerate(complete.photos)
    ]
    original = synthetic.write_coco(cascado.Dataset(photos, "Plate"), tmp_path / "data")
    model = Model.from_detector(detector)
    replace(model, threshold=1.0).to_detector().save(tmp_path / "model.json")
    Image.fromarray(complete.photos[1].image).save(unlabelled := tmp_path / "new.png")
    contents = read_tree(original)
    result = run_cli("label", tmp_path / "model.json", original, unlabelled, "-o", tmp_path / "out")
    assert result.exit_code == 0

    assert read_tree(original) == contents
    copy = cascado.read_dataset(tmp_path / "out")
    assert (copy.labels, copy.notes) == (("Plate",), [])
    assert len(copy.photos[-1].objects_xyxy) == 2
    for photo, partial, expected in zip(copy.photos[:-1], photos, complete.photos, strict=True):
        kept, added = np.split(photo.objects_xyxy, [len(partial.objects_xyxy)])
        assert kept.tolist() == partial.objects_xyxy.tolist()
        assert (boxes.compute_iou(added, expected.objects_xyxy[1:]) > 0.5).all()
    changes = read_changes(tmp_path / "out")
    assert len(changes) == copy.object_count - 24 >= 9
    assert {(row["class"], row["change"]) for row in changes} == {("Plate", "added")}


def test_label_keeps_splits_and_yolo_class_indices(model_file, tmp_path):
    files = {
        "data.yaml": "train: train/images\nval: valid/images\nnames: [unused, plate, =cat]",
        "train/labels/a.txt": "2 0.5 0.5 0.2 0.2\n2 0.5 0.5 0.2 0.2\n",
        "valid/labels/a.txt": "1 0.25 0.5 0.1 0.4\n",
    }
    write_files(tmp_path / "data", files, "train/images/a.png valid/images/a.png other/b.png")
    result = run_cli("label", model_file, tmp_path / "data", "-o", output := tmp_path / "out")
    assert "other/b.png, are not in the data set" in result.stderr
    assert (output / "labels/train/a.txt").read_text() == "2 0.500000 0.500000 0.200000 0.200000\n"
    assert (output / "labels/val/a.txt").read_text() == "1 0.250000 0.500000 0.100000 0.400000\n"
    assert "is a duplicate; dropped" in read_changes(output)[1]["change"]
    assert cascado.read_dataset(output, split="train").labels == ("=cat",)


def test_label_keeps_only_split_when_it_is_test(model_file, tmp_path):
    files = {"data.yaml": "test: images\nnames: [plate]", "labels/a.txt": "0 0.5 0.5 0.2 0.2"}
    data = write_files(tmp_path / "data", files, "images/a.png")
    run_cli("label", model_file, data, "-o", tmp_path / "out")
    assert (tmp_path / "out/data.yaml").read_text().startswith("test: images/test\nnc:")


def test_label_lists_renamed_images(model_file, tmp_path):
    rows = "filename,class,xmin,ymin,xmax,ymax\nx/a.png,plate,1,2,30,40\ny/a.png,plate,5,6,30,40\n"
    data = write_files(tmp_path / "data", {"boxes.csv": rows}, "x/a.png y/a.png")
    run_cli("label", model_file, data, "-o", tmp_path / "out")
    actual = [(row["image"], row["change"]) for row in read_changes(tmp_path / "out")]
    assert actual == [("images/a-2.png", f"renamed from {data / 'y/a.png'}")]


def test_label_adds_unlisted_images_and_keeps_ignore_regions(model_file, coco_directory, tmp_path):
    files = {"a.xml": make_voc_xml(("plate", (1, 2, 30, 40), 1))}
    data = write_files(tmp_path / "voc", files, "a.png")
    shutil.copy(coco_directory / "images" / "000.png", data / "b.png")
    run_cli("label", model_file, data, "-o", tmp_path / "out")
    first, second = cascado.read_dataset(tmp_path / "out").photos
    assert (first.ignored_xyxy.tolist(), len(second.objects_xyxy)) == ([[1, 2, 30, 40]], 2)
    assert (tmp_path / "out/annotations/b.xml").is_file()


def test_label_samples_video_and_skips_duplicates(model_file, tmp_path):
    rng = np.random.default_rng(0)
    first, second = (synthetic.make_image(rng, 1, (160, 120))[0] for _ in range(2))
    video = videos.write_video(tmp_path / "v.mp4", [first] * 7 + [second] * 8 + [first] * 3)
    result = run_cli("label", model_file, video, "-o", tmp_path / "out", "--every", 0.3)
    assert get_image_stems(cascado.read_dataset(tmp_path / "out")) == ["v-000000", "v-000009"]
    assert "Skipped 4 near-duplicate frames" in result.stdout


@pytest.mark.parametrize(("xyxy", "expected"), [([], False), ([[0, 0, 16, 16]], True)])
def test_duplicate_filter_keeps_small_change_only_at_object(xyxy, expected):
    rng, duplicate_filter = np.random.default_rng(0), DuplicateFilter()
    first, second = rng.normal(100, 10, (2, 480, 640, 3)).astype(np.uint8)
    second[:16, :16] = 255
    assert duplicate_filter.add_frame(first, np.empty((0, 4)))
    assert duplicate_filter.add_frame(second, np.reshape(xyxy, (-1, 4))) == expected


def test_match_annotations_treats_only_separate_objects_as_new():
    annotations = [
        Annotation("a", [0, 0, 10, 20]),
        Annotation("b", [50, 0, 60, 20]),
        Annotation("a", [100, 0, 200, 100], is_ignored=True),
    ]
    cases = {
        "overlapping neighbor": ([4, 0, 14, 20], True),
        "match": ([0, 0, 10, 20], False),
        "part": ([1, 1, 9, 8], False),
        "loose fit of another class": ([54, 0, 64, 20], False),
        "ignored": ([110, 0, 120, 20], False),
    }
    xyxy, expected = zip(*cases.values(), strict=True)
    _, is_new = match_annotations(np.array(xyxy, float), ["a"] * len(xyxy), annotations)
    assert tuple(is_new) == expected


@pytest.mark.parametrize(("separate_count", "expected"), [(0, [0, 1, 1]), (6, [0, 1])])
def test_find_parts_keeps_small_objects_and_nested_classes(separate_count, expected):
    def make_candidates(xyxy, class_ids):
        scores = np.ones(len(class_ids))
        return Candidates(np.reshape(xyxy, (-1, 4)), scores, np.array(class_ids, np.intp), scores)

    nested = make_candidates([[0.0, 0, 10, 20], [0, 0, 10, 8], [2, 12, 5, 15]], [0, 1, 1])
    others = [make_candidates([], []), *[make_candidates([0.0, 0, 10, 8], [1])] * separate_count]
    images = [nested, *others]
    actual = nested.select_rows(~find_parts(images, [[]] * len(images), ["person", "vest"])[0])
    assert actual.class_ids.tolist() == expected
    assert actual.xyxy[-1].tolist() == [2, 12, 5, 15]


def test_find_parts_keeps_class_that_lies_inside_labelled_objects():
    person, vest, scores = [0.0, 0, 10, 20], [0.0, 4, 10, 12], np.ones(2)
    both = Candidates(np.array([person, vest]), scores, np.arange(2), scores)
    images = [both, *[both.select_rows(np.array([1]))] * 4]
    annotations = [[], *[[Annotation("person", person)]] * 4]
    assert not np.concatenate(find_parts(images, annotations, ["person", "vest"])).any()


@pytest.mark.parametrize("missing_count", [0, 100, 1200])
def test_choose_min_objectness_separates_missing_labels_from_background(missing_count):
    rng = np.random.default_rng(0)
    matched, missing = rng.normal(6, 1, 400), rng.normal(5.8, 1, missing_count)
    background = rng.normal(0, 1, 2000)
    actual = choose_min_objectness(matched, np.r_[missing, background])
    assert (missing >= actual).sum() >= 0.95 * missing_count
    assert (background >= actual).sum() <= 0.05 * missing_count


def test_label_skips_damaged_inputs(model_file, coco_directory, tmp_path):
    images = write_files(coco_directory / "images", {"bad.jpg": b"\xff\xd8\xff", "bad.mp4": b"x"})
    result = run_cli("label", model_file, images, "-o", tmp_path / "out")
    assert result.exit_code == 1
    assert all(f"Error: {images / name}" in result.stderr for name in ("bad.jpg", "bad.mp4"))
    assert len(cascado.read_dataset(tmp_path / "out")) == 12


def test_label_writes_each_page_of_tiff(model_file, tmp_path):
    first, second = (Image.fromarray(it.image) for it in synthetic.make_dataset(5, 2).photos)
    first.save(tmp_path / "a.tif", append_images=[second])
    run_cli("label", model_file, tmp_path / "a.tif", "-o", tmp_path / "out")
    actual = cascado.read_dataset(tmp_path / "out").photos[1].pixels()
    assert np.array_equal(actual[..., 0], second)


def test_label_writes_labels_when_interrupted(model_file, coco_directory, tmp_path, monkeypatch):
    add_image = DatasetBuilder.add_image

    def interrupt_after_two(builder, image):
        if builder.image_count == 2:
            raise KeyboardInterrupt
        add_image(builder, image)

    monkeypatch.setattr(DatasetBuilder, "add_image", interrupt_after_two)
    result = run_cli("label", model_file, coco_directory / "images", "-o", tmp_path / "out")
    assert result.exit_code == 130
    assert [len(it.objects_xyxy) for it in cascado.read_dataset(tmp_path / "out").photos] == [2, 2]


@pytest.mark.parametrize(
    ("model", "output", "expected"),
    [
        (None, "data/out", "is inside the input"),
        (None, "used", "is not an empty directory"),
        (None, "used/a.txt", "is not an empty directory"),
        (None, "used/a.txt/out", "Not a directory"),
        ("face", "out", "has the classes ['plate'], but the model has ['face']"),
    ],
)
def test_label_rejects_before_writing(
    model_file, coco_directory, tmp_path, model, output, expected
):
    contents = read_tree(write_files(tmp_path, {"used/a.txt": "corrected"}))
    result = run_cli("label", model or model_file, coco_directory, "-o", tmp_path / output)
    assert (result.exit_code, read_tree(tmp_path)) == (1, contents)
    assert expected in result.stderr


def test_label_copies_labels_of_image_that_model_rejects(coco_directory, tmp_path):
    model = replace(make_network_model(), requires_color=True)
    model.to_detector().save(tmp_path / "model.json")
    file = coco_directory / "annotations.json"
    file.write_text(file.read_text().replace("plate", "nut"))
    result = run_cli("label", tmp_path / "model.json", coco_directory, "-o", tmp_path / "out")
    assert "copied without new boxes" in result.stderr
    assert cascado.read_dataset(tmp_path / "out").object_count == 24
