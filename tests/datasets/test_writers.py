"""The label writers, against cascado's readers, pycocotools and supervision."""

import numpy as np
import pytest
import supervision as sv
from pycocotools.coco import COCO

import cascado
from cascado.datasets.annotations import Annotation, ImageAnnotations
from cascado.datasets.formats import coco, voc, yolo
from cascado.datasets.writer import DatasetWriter

FORMATS = {"yolo": yolo.FORMAT, "coco": coco.FORMAT, "voc": voc.FORMAT}
CLASS_NAMES = ["no", "a: <b> & 'c'", "猫", "007"]
WIDTH, HEIGHT = 100, 60


def make_annotations(rng, count):
    corners = rng.integers(0, 30, (count, 2))
    xyxy = np.c_[corners, corners + rng.integers(2, 30, (count, 2))].tolist()
    return [Annotation(CLASS_NAMES[index % 4], box) for index, box in enumerate(xyxy)]


def write_dataset(directory, format_name, splits):
    """Write `splits`, {split: {image stem: annotations}}, and return them by file name."""
    writer, pixels = DatasetWriter(directory), np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    written = {
        split: {
            writer.encode_image(split, stem, ".png", pixels): ImageAnnotations(it, (WIDTH, HEIGHT))
            for stem, it in images.items()
        }
        for split, images in splits.items()
    }
    writer.write_labels(FORMATS[format_name], written, CLASS_NAMES)
    return written


def assert_boxes_equal(names, xyxy, expected):
    assert list(names) == [each.class_name for each in expected]
    expected_xyxy = np.reshape([each.xyxy for each in expected], (-1, 4))
    np.testing.assert_allclose(np.reshape(xyxy, (-1, 4)), expected_xyxy, atol=1e-3)


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("splits", [[""], ["train", "val", "test"]])
def test_written_dataset_round_trips(tmp_path, format_name, splits):
    rng = np.random.default_rng(0)
    stems = ["a", "A", "a.png", "classes", ".b\\c\n\udcff", "é 50%20 #1", "x" * 300]
    images = {
        split: {stem: make_annotations(rng, 6 - index) for index, stem in enumerate(stems)}
        for split in splits
    }
    for split, expected in write_dataset(tmp_path, format_name, images).items():
        data = cascado.read_dataset(tmp_path, split=split or None)
        assert (len(data), data.notes) == (len(stems), [])
        for photo in data.photos:
            assert photo.image.parent == tmp_path / "images" / split
            names = np.take(data.labels, photo.class_ids)
            assert_boxes_equal(names, photo.objects_xyxy, expected[photo.image.name].annotations)


@pytest.mark.parametrize("format_name", FORMATS)
def test_supervision_reads_written_dataset(tmp_path, format_name):
    rng = np.random.default_rng(1)
    images = {"": {stem: make_annotations(rng, count) for stem, count in (("a", 5), ("b", 0))}}
    expected = write_dataset(tmp_path, format_name, images)[""]
    read, *paths = {
        "yolo": (sv.DetectionDataset.from_yolo, "labels", "data.yaml"),
        "coco": (sv.DetectionDataset.from_coco, "annotations.json"),
        "voc": (sv.DetectionDataset.from_pascal_voc, "annotations"),
    }[format_name]
    data = read(*(str(tmp_path / path) for path in ("images", *paths)))
    for name, (annotations, _) in expected.items():
        actual = data.annotations[str(tmp_path / "images" / name)]
        assert_boxes_equal([data.classes[it] for it in actual.class_id], actual.xyxy, annotations)


def test_pycocotools_reads_written_coco(tmp_path):
    boxes = [Annotation("猫", [1.5, 2, 11.5, 22]), Annotation("no", [0, 0, 9, 9], is_ignored=True)]
    write_dataset(tmp_path, "coco", {"": {"a": [], "b": boxes}})
    actual = COCO(tmp_path / "annotations.json")
    (record,) = actual.loadAnns(actual.getAnnIds(iscrowd=False))
    assert (record["bbox"], record["area"]) == ([1.5, 2, 10, 20], 200)
    assert actual.cats[record["category_id"]]["name"] == "猫"
    assert actual.imgs[record["image_id"]]["file_name"] == "b.png"
    assert len(actual.getAnnIds(iscrowd=True)) == 1


@pytest.mark.parametrize(("format_name", "expected"), [("coco", 1), ("voc", 1), ("yolo", 0)])
def test_ignore_region_is_never_written_as_object(tmp_path, format_name, expected):
    boxes = [Annotation("no", [1, 2, 11, 22]), Annotation("no", [30, 0, 50, 9], is_ignored=True)]
    write_dataset(tmp_path, format_name, {"": {"a": boxes}})
    (photo,) = cascado.read_dataset(tmp_path).photos
    assert (len(photo.objects_xyxy), len(photo.ignored_xyxy)) == (1, expected)
