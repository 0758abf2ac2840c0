"""MOTChallenge's gt.txt."""

import numpy as np
import pytest

import cascado
from label_files import get_image_stems, write_files

FRAMES = "img1/000001.png img1/000002.png img1/000003.png"
MOT15 = "1,1,11,6,20,30,1,-1,-1,-1\n1,2,41,6,10,20,0,4.5,7.1,0\n3,1,12.5,6,20,30,1,-1,-1,-1\n"


@pytest.mark.parametrize("path", ["", "gt/gt.txt"])
@pytest.mark.parametrize(
    "text",
    [
        MOT15,
        MOT15.replace(",", ", "),
        MOT15.replace(",", "\t"),
        MOT15.replace(",", ";").replace(".", ","),
        f"Sequence 1\nframe,id,left,top,width,height,conf,x,y,z\n{MOT15},,,\n",
    ],
    ids=["plain", "spaces", "tabs", "semicolons", "header"],
)
def test_read_dataset_reads_mot15_sequence(tmp_path, path, text):
    write_files(tmp_path, {"gt/gt.txt": text, "det/det.txt": "1,-1,1,1,9,9,0.5,-1,-1,-1"}, FRAMES)
    data = cascado.read_dataset(tmp_path / path)
    assert (data.labels, data.notes) == (("person",), [])
    actual = [photo.objects_xyxy.tolist() for photo in data.photos]
    assert actual == [[[10, 5, 30, 35]], [], [[11.5, 5, 31.5, 35]]]
    assert data.photos[0].ignored_xyxy.tolist() == [[40, 5, 50, 25]]


def test_read_dataset_ignores_mot17_distractors_and_omits_vehicles(tmp_path):
    text = "1,1,1,1,9,9,1,1,0.25\n1,2,11,1,9,9,1,1,1\n1,3,21,1,9,9,0,7,1\n1,4,31,1,9,9,0,3,1\n"
    photo = cascado.read_dataset(write_files(tmp_path, {"gt/gt.txt": text}, FRAMES)).photos[0]
    assert photo.object_visibility.tolist() == [0.25, np.inf]
    assert photo.ignored_xyxy.tolist() == [[20, 0, 29, 9]]
    assert not len(photo.others_xyxy)


def test_read_dataset_reads_cvat_mot_export(tmp_path):
    files = {"gt/gt.txt": "2,1,1,1,9,9,1,2,1.0\n", "gt/labels.txt": "cat\ndog\n"}
    data = cascado.read_dataset(write_files(tmp_path, files, "img1/frame_0.png img1/frame_1.png"))
    assert data.labels == ("dog",)
    assert [len(photo.objects_xyxy) for photo in data.photos] == [0, 1]


def test_read_dataset_joins_mot_sequences_of_split_and_counts_missing_frames(tmp_path):
    files = {f"train/{name}/gt/gt.txt": MOT15 for name in "ab"}
    write_files(tmp_path, files, "train/a/img1/1.png train/a/img1/3.png train/b/img1/3.png")
    data = cascado.read_dataset(tmp_path, split="train")
    assert (get_image_stems(data), data.skipped_image_count) == (["1", "3", "3"], 1)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("0,1,1,1,9,9,1,1,1", "the frame is 0"),
        ("1,1,1,1,9,9,1,1", "expected 9 values, but got 8"),
        ("1,1,1,,9,9,1,1,1", "'' is not a number"),
        ("1;1;1.200;1,5;9;9;1;1;1", "a point among decimal commas"),
        ("1,1,1,1,9,9,1,3,1", "the class 3 has no name"),
        ("1,1,1,1,9,9,1,1,50", "the visibility is 50"),
    ],
)
def test_read_dataset_rejects_invalid_mot_row(tmp_path, row, expected):
    write_files(tmp_path, {"gt/gt.txt": f"1,1,1,1,9,9,1,1,1\n{row}\n"}, FRAMES)
    with pytest.raises(ValueError, match=f"gt.txt: line 2: {expected}"):
        cascado.read_dataset(tmp_path)
