"""Splits are found in the layout of each tool, and joined only on request."""

import json

import pytest

from cascado import read_dataset
from label_files import get_image_stems, make_voc_xml, write_files

ROW = "0 .5 .5 .2 .2"
VOC = make_voc_xml(("plate", [10, 20, 40, 30], 0), filename="")
# The label files and the images of each layout. Image a is in train, and image b in val.
LAYOUTS = {
    "roboflow-voc": ({"train/a.xml": VOC, "valid/b.xml": VOC}, "train/a.png valid/b.png"),
    "roboflow-yolo": (
        {"train/labels/a.txt": ROW, "valid/labels/b.txt": ROW}
        | {"data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [plate]"},
        "train/images/a.png valid/images/b.png",
    ),
    "ultralytics": (
        {"labels/may/a.txt": ROW, "labels/june/b.txt": ROW}
        | {"data.yaml": "path: /gone\ntrain: images/may\nval: [images/june]\nnames: [plate]"},
        "images/may/a.png images/june/b.png",
    ),
    "ultralytics-lists": (
        {"labels/a.txt": ROW, "labels/b.txt": ROW, "1.txt": "./images/a.png", "2.txt": "b.png"}
        | {"data.yaml": "train: 1.txt\nval: 2.txt\nnames: [plate]"},
        "images/a.png images/b.png",
    ),
    "darknet": (
        {"obj/a.txt": ROW, "obj/b.txt": ROW, "train.txt": "data/obj/a.png", "valid.txt": "b.png"},
        "obj/a.png obj/b.png",
    ),
    "cvat-yolo": (
        {"obj_Train_data/a.txt": ROW, "obj_Validation_data/b.txt": ROW}
        | {"Train.txt": "data/obj_Train_data/a.png", "obj.names": "plate"},
        "obj_Train_data/a.png obj_Validation_data/b.png",
    ),
    "image-sets": (
        {"Annotations/a.xml": VOC, "Annotations/day/b.xml": VOC}
        | {"ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "day/b"}
        | {"ImageSets/Main/plate_val.txt": "day/b 1"},
        "JPEGImages/a.png JPEGImages/day/b.png",
    ),
    "two-exports": (
        {"train/Annotations/a.xml": VOC, "train/ImageSets/Main/default.txt": "a"}
        | {"val/Annotations/b.xml": VOC, "val/ImageSets/Main/default.txt": "b"},
        "train/JPEGImages/a.png val/JPEGImages/b.png",
    ),
    "coco": (
        {
            f"annotations/instances_{split}2017.json": json.dumps(
                {"images": [{"id": 1, "file_name": name}]}
            )
            for split, name in (("train", "a.png"), ("val", "b.png"))
        },
        "train2017/a.png val2017/b.png",
    ),
    "csv-beside-voc": (
        {"images/a.xml": VOC, "images/b.xml": VOC}
        | {"train_labels.csv": "a.png,10,20,40,30,plate"}
        | {"val_labels.csv": "b.png,10,20,40,30,plate"},
        "images/a.png images/b.png",
    ),
    "csv-column": (
        {"all.csv": "file,x1,y1,x2,y2,split\na.png,1,1,9,9,train\nb.png,1,1,9,9,val"},
        "a.png b.png",
    ),
    "crops": ({}, "train/pos/a.png val/pos/b.png"),
}


@pytest.fixture(params=LAYOUTS)
def root(request, tmp_path):
    """The directory of a data set in each of `LAYOUTS`."""
    return write_files(tmp_path / "set", *LAYOUTS[request.param])


def test_read_dataset_requires_split_when_several_exist(root):
    with pytest.raises(ValueError, match=r"(?i)the splits (train, val\w*|val, train)\b.*--split"):
        read_dataset(root)


def test_read_dataset_selects_requested_splits(root):
    for split, expected in [("train", "a"), ("Valid", "b"), ("train+val", "ab"), ("all", "ab")]:
        dataset = read_dataset(root, split=split)
        assert (sorted(get_image_stems(dataset)), dataset.notes) == (list(expected), [])


def test_read_dataset_rejects_unknown_split(root):
    with pytest.raises(ValueError, match="has no split 'test'; its splits are"):
        read_dataset(root, split="test")


@pytest.mark.parametrize(
    ("layout", "file", "split"),
    [("image-sets", "ImageSets/Main/val.txt", None), ("ultralytics", "data.yaml", "val")],
)
def test_read_dataset_accepts_split_list_or_yaml_as_path(tmp_path, layout, file, split):
    root = write_files(tmp_path / "set", *LAYOUTS[layout])
    assert get_image_stems(read_dataset(root / file, split=split)) == ["b"]


def test_yolo_list_distinguishes_images_with_same_name(tmp_path):
    texts = {"labels/x/0.txt": ROW, "labels/y/0.txt": ROW, "t.txt": "images/x/0.png"}
    texts |= {"v.txt": "images/y/0.png", "data.yaml": "train: t.txt\nval: v.txt\nnames: [plate]"}
    dataset = read_dataset(
        write_files(tmp_path, texts, "images/x/0.png images/y/0.png"), split="val"
    )
    assert ([photo.image.parent.name for photo in dataset.photos], dataset.notes) == (["y"], [])


def test_read_dataset_finds_bccd_splits(data_directory):
    with pytest.raises(ValueError, match="the splits test, train, trainval, val;"):
        read_dataset(data_directory / "bccd", "WBC")
    assert len(read_dataset(data_directory / "bccd", "WBC", split="trainval")) == 292


def test_read_dataset_reads_each_bccd_box_once_when_splits_overlap(data_directory):
    dataset = read_dataset(data_directory / "bccd", "RBC", split="all")
    assert sum("is empty" in note.text for note in dataset.notes) == 2
    assert (len(dataset), dataset.object_count + len(dataset.notes)) == (364, 4155)
    assert sum(len(photo.others_xyxy) for photo in dataset.photos) <= 372 + 361
