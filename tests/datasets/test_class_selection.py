"""Data sets of several classes, and their validation split."""

import numpy as np
import pytest

from cascado import Dataset, Photo, read_dataset
from cascado.datasets import screen_photo
from label_files import get_image_stems, write_files


def write_yolo(root, splits="val: valid/images\ntest: test/images"):
    """Write three splits; `splits` is the part of data.yaml that declares the last two."""
    contents = {
        "data.yaml": f"train: train/images\n{splits}\nnames: [zebra, unused, ant, bee]",
        "train/labels/a.txt": "2 .2 .2 .2 .2\n0 .6 .6 .2 .2",
        "valid/labels/b.txt": "3 .2 .2 .2 .2\n2 .6 .6 .2 .2",
        "test/labels/c.txt": "0 .5 .5 .2 .2",
    }
    return write_files(root, contents, "train/images/a.png valid/images/b.png test/images/c.png")


@pytest.mark.parametrize(
    ("label", "expected_labels", "expected_ids"),
    [
        (None, ("zebra", "ant"), [1, 0]),
        (["ANT", "0"], ("ant", "zebra"), [0, 1]),
        (["ant"], ("ant",), [0]),
    ],
)
def test_class_ids_follow_label_order(tmp_path, label, expected_labels, expected_ids):
    dataset = read_dataset(write_yolo(tmp_path), label, default_split="train")
    assert (dataset.labels, dataset.photos[0].class_ids.tolist()) == (expected_labels, expected_ids)


def test_validation_split_has_training_labels(tmp_path):
    dataset = read_dataset(write_yolo(tmp_path), split="train")
    (photo,) = dataset.validation.photos
    assert (dataset.validation.labels, get_image_stems(dataset.validation)) == (
        dataset.labels,
        ["b"],
    )
    assert (photo.class_ids.tolist(), len(photo.others_xyxy)) == ([1], 1)
    assert tmp_path / "test/labels/c.txt" in dataset.label_paths


@pytest.mark.parametrize("splits", ["val: train/images", "val: test/images\ntest: test/images"])
def test_validation_excludes_training_and_test_images(tmp_path, splits):
    assert read_dataset(write_yolo(tmp_path, splits), split="train").validation is None


def test_invalid_validation_split_gives_warning(tmp_path):
    (write_yolo(tmp_path) / "valid/labels/b.txt").write_text("9 .5 .5 .2 .2")
    dataset = read_dataset(tmp_path, split="train")
    assert dataset.validation is None
    assert "b.txt" in dataset.notes[-1].text


def test_screen_photo_drops_class_id_with_box():
    pixels = np.arange(100, dtype=np.uint8).reshape(10, 10)
    photo = Photo(pixels, [[50, 50, 60, 60], [1, 1, 5, 5]], class_ids=[1, 2])
    assert screen_photo(photo, False).photo.class_ids.tolist() == [2]


@pytest.mark.parametrize("class_ids", [[2], [-1], [0.5], [1, 1]])
def test_dataset_rejects_invalid_class_ids(class_ids):
    with pytest.raises(ValueError, match=r"class.id"):
        Dataset([Photo("image", [[1, 1, 5, 5]], class_ids=class_ids)], ["a", "b"])
