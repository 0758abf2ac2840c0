"""A layout or a field is read as the tool that wrote it defines it, or is rejected."""

import cProfile
import csv
import io
import json
import pstats

import numpy as np
import pytest
from PIL import Image

from cascado import read_dataset
from cascado.datasets import image_files, screen_photo
from label_files import HEIGHT, WIDTH, write_files

ROW, BOX = "0 0.25 0.5 0.3 0.2", [10, 20, 40, 30]
CONFIG = "train: images/train\nval: images/val\nnames: [plate, car]\n"
VOC = (
    "<annotation><object><name>plate</name>{}<bndbox><xmin>11</xmin><ymin>21</ymin>"
    "<xmax>40</xmax><ymax>30</ymax></bndbox></object></annotation>"
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_yolo(root, stems, texts=None, backgrounds=""):
    """Write an image and a label file for each of `stems`, which contain `images/`."""
    labels = {f"{stem.replace('images', 'labels')}.txt": ROW for stem in stems.split()}
    images = " ".join(f"{stem}.png" for stem in stems.split())
    return write_files(root, labels | (texts or {}), f"{images} {backgrounds}")


def make_coco(*annotations, names=("a.png",), **fields):
    """Return COCO JSON for the images `names`; annotation i is on image i, or on the last one."""
    size = {"width": WIDTH, "height": HEIGHT}
    document = {
        "images": [{"id": index, "file_name": name, **size} for index, name in enumerate(names)],
        "categories": [{"id": 1, "name": "plate"}],
        "annotations": [
            {"image_id": min(index, len(names) - 1), "category_id": 1, **annotation}
            for index, annotation in enumerate(annotations)
        ],
    }
    return json.dumps(document | fields)


def read_boxes(path, label="plate", **options):
    """Return the xyxy boxes of `label` in the data set at `path`, keyed by image stem."""
    photos = read_dataset(path, label, **options).photos
    return {photo.image.stem: photo.objects_xyxy.round(3).tolist() for photo in photos}


@pytest.mark.parametrize("path", ["set", "set/data.yaml", "set/labels"])
def test_yolo_split_includes_subdirectories(tmp_path, path):
    stems = "images/train/a images/train/1/2/3/4/b images/val/day/c"
    write_yolo(tmp_path / "set", stems, {"data.yaml": CONFIG}, "images/val/empty/d.png")
    assert read_boxes(path, split="train") == {"a": [BOX], "b": [BOX]}
    assert read_boxes(path, split="val") == {"c": [BOX], "d": []}
    assert read_boxes(path, split="all").keys() == set("abcd")


def test_yolo_subdirectory_excludes_rest_of_split(tmp_path):
    stems = "images/train/a images/train/day/b"
    write_yolo(tmp_path, stems, {"data.yaml": CONFIG}, "images/train/c.png")
    assert read_boxes("labels/train/day") == {"b": [BOX]}
    assert read_boxes("labels/train/a.txt") == {"a": [BOX]}


def test_split_includes_subdirectories_without_config(tmp_path):
    write_yolo(tmp_path, "images/train/a images/train/test_tubes/b images/val/day/c")
    assert read_boxes(".", split="train").keys() == {"a", "b"}
    assert read_boxes(".", split="val").keys() == {"c"}


@pytest.mark.parametrize(
    "prefix", ["", "./", "../", "/content/set/", "C:\\Users\\me\\set\\", "Plates-3/"]
)
def test_yolo_config_resolves_moved_paths(tmp_path, prefix):
    config = f"train: {prefix}train/images\nval: {prefix}valid/images\nnames: [plate]"
    stems = "train/images/a old/train/images/b images/c"
    write_yolo(tmp_path / "set", stems, {"data.yaml": config})
    write_yolo(tmp_path, "train/images/sibling")
    for path in ("set", "set/data.yaml"):
        assert read_boxes(path, split="train").keys() == {"a"}
        with pytest.raises(ValueError, match="has no split 'val'"):
            read_dataset(path, split="val")


def test_yolo_config_resolves_paths_outside_its_directory(tmp_path):
    config = {"configs/plates.yaml": f"path: {tmp_path / 'set'}\n{CONFIG}"}
    write_yolo(tmp_path, "set/images/train/a set/images/val/b", config)
    assert read_boxes("configs/plates.yaml", split="val") == {"b": [BOX]}


def test_yolo_unlabelled_split_is_not_background(tmp_path):
    config = {"data.yaml": CONFIG + "test: images/test"}
    write_yolo(tmp_path, "images/train/a", config, "images/test/b.png")
    assert read_boxes(".", split="all").keys() == {"a"}


def test_yolo_split_rejects_directory_of_invalid_labels(tmp_path):
    texts = {"data.yaml": CONFIG, "labels/train/day/b.txt": "plate 1 2 3 4"}
    write_yolo(tmp_path, "images/train/a images/train/day/b", texts)
    with pytest.raises(ValueError, match=r"b\.txt: line 1: 'plate' is not a number"):
        read_dataset(".", split="train")


def test_skipped_image_count_covers_only_selected_split(tmp_path):
    lists = {"train.txt": "./images/a.png\n./images/b.png\n", "val.txt": "./images/c.png"}
    write_yolo(tmp_path, "images/a images/b images/c images/d", lists | {"test.txt": "x.png"})
    (tmp_path / "images/b.png").unlink()
    counts = {
        split: read_dataset(".", split=split).skipped_image_count
        for split in ("train", "val", "unlisted")
    }
    assert counts == {"train": 1, "val": 0, "unlisted": 0}
    assert read_boxes(".", split="unlisted").keys() == {"d"}
    with pytest.raises(ValueError, match=r"test\.txt: cannot find 'x\.png'"):
        read_dataset(".", split="test")


def test_yolo_rejects_config_of_other_data_set(tmp_path):
    write_yolo(tmp_path, "images/train/a export/images/b", {"data.yaml": CONFIG})
    with pytest.raises(ValueError, match=r"data\.yaml: its splits do not include"):
        read_dataset("export")


def test_yolo_prefers_nearer_class_list_when_config_omits_directory(tmp_path):
    texts = {"data.yaml": CONFIG, "export/classes.txt": "car\nplate"}
    write_yolo(tmp_path, "images/train/a export/images/b", texts)
    assert read_dataset("export").label == "car"


def test_yolo_rejects_conflicting_class_list_unless_config_is_path(tmp_path):
    texts = {"data.yaml": CONFIG, "labels/train/classes.txt": "car\nplate"}
    write_yolo(tmp_path, "images/train/a", texts)
    with pytest.raises(ValueError, match=r"data\.yaml: its class indices differ.*classes\.txt"):
        read_dataset(".", split="train")
    assert read_dataset("data.yaml").label == "plate"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ({"coco.names": "person", "obj.names": "plate"}, "plate"),
        ({"data.yaml": "names: [no]"}, "no"),
        ({"data.yaml": "all: &all [007]\nnames: *all\ntest: null"}, "007"),
        ({"data.yaml": "names: [猫]".encode("utf-16")}, "猫"),
        ({"classes.txt": "pâté\r\n".encode("utf-16")}, "pâté"),
    ],
)
def test_yolo_reads_class_name_verbatim(tmp_path, texts, expected):
    assert read_dataset(write_yolo(tmp_path, "images/a", texts)).label == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "pâté"),
        ("data.yaml", "names: [pâté]"),
        ("boxes.csv", "image,x1,y1,x2,y2,class\na.png,1,1,9,9,pâté"),
        ("coco.json", make_coco({"bbox": BOX}).replace("plate", "pâté")),
        ("a.xml", VOC.format("").replace("plate", "pâté")),
    ],
)
def test_read_dataset_rejects_legacy_encoding(tmp_path, name, text):
    labels = {"a.txt": ROW} if name in ("classes.txt", "data.yaml") else {}
    write_files(tmp_path, labels | {name: text.encode("cp1252")}, "a.png")
    with pytest.raises(ValueError, match=rf"{name}: .*UTF-8"):
        read_dataset(".")


@pytest.mark.parametrize(
    "extra_values",
    [
        "0.8 1",
        "0.8 17",
        "0.2 0.45 0.3 0.45 0.25 0.5 0.21 0.55 0.29 0.55",
        "-1 -1 -1 -1 -1 -1 -1 -1 -1 -1",
        "0.2 0.45 2 0 0 0",
        "0.2 0.45 0.93",
    ],
)
def test_yolo_row_with_extra_values_is_box(tmp_path, extra_values):
    write_yolo(tmp_path, "images/a", {"labels/a.txt": f"{ROW} {extra_values}"})
    assert read_boxes(".") == {"a": [BOX]}


@pytest.mark.parametrize("vertex_count", [3, 4, 5, 8, 20])
def test_yolo_polygon_is_not_read_as_keypoints(tmp_path, vertex_count):
    rng = np.random.default_rng(vertex_count)
    for _ in range(20):
        angles = (np.arange(vertex_count) + rng.uniform(0, 0.4, vertex_count)) / vertex_count
        offsets = rng.uniform(0.02, 0.1, vertex_count) * np.exp(2j * np.pi * angles)
        points = rng.uniform(0.2, 0.8, 2) + np.c_[offsets.real, offsets.imag]
        write_yolo(tmp_path, "images/a", {"labels/a.txt": " ".join(map(str, [0, *points.flat]))})
        expected = np.ravel([points.min(axis=0), points.max(axis=0)] * np.array([WIDTH, HEIGHT]))
        np.testing.assert_allclose(read_boxes(".")["a"], [expected], atol=1e-3)


@pytest.mark.parametrize(
    ("stems", "images", "expected"),
    [
        ("9c1e44ab-a", "a.png", {"a"}),
        ("9c1e44ab__day%5Ca", "a.png", {"a"}),
        ("9c1e44ab-a_1", "a_(1).png", {"a_(1)"}),
        ("9c1e44ab-a 20250101-b", "a.png b.png", {"a", "b"}),
        ("a 20250101-b", "a.png b.png", {"a"}),
    ],
)
def test_label_studio_hash_prefix_is_removed(tmp_path, stems, images, expected):
    write_files(tmp_path / "yolo", {f"labels/{stem}.txt": ROW for stem in stems.split()}, images)
    names = [f"{stem}.png" for stem in stems.split()]
    coco = make_coco(*[{"bbox": BOX}] * len(names), names=names)
    write_files(tmp_path / "coco", {"result.json": coco}, images)
    for path in ("yolo", "coco"):
        assert {stem for stem, boxes in read_boxes(path).items() if boxes} == expected


def test_label_studio_coco_boxes_are_upright(tmp_path):
    coco = make_coco({"bbox": [5, 10, 20, 10]}, info={"contributor": "Label Studio"})
    write_files(tmp_path, {"result.json": coco})
    exif = Image.Exif()
    exif[0x0112] = 8
    Image.linear_gradient("L").resize((WIDTH, HEIGHT)).save("a.png", exif=exif)
    screened = screen_photo(read_dataset(".").photos[0], color=False)
    assert screened.photo.objects_xyxy.tolist() == [[5, 10, 25, 20]]


def test_label_studio_csv_has_one_annotation_per_image(tmp_path):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    box = {"x": 10, "y": 40, "width": 30, "height": 20, "rectanglelabels": ["plate"], **size}
    polygon = {"points": [[50, 0], [70, 40], [60, 80]], "polygonlabels": ["plate"], **size}
    rows = [
        ["annotation_id", "image", "box", "outline"],
        [1, "a.png", json.dumps([box | {"x": 11}]), ""],
        [2, "a.png", json.dumps([box]), json.dumps([polygon])],
        [3, "b.png", "", ""],
        ["", "c.png", "", ""],
    ]
    csv.writer(stream := io.StringIO()).writerows(rows)
    write_files(tmp_path, {"export.csv": stream.getvalue()}, "a.png b.png c.png")
    assert read_boxes(".") == {"a": [BOX, [50, 0, 70, 40]], "b": []}


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        ({"bbox": [0.1, 0.4, 0.3, 0.2]}, BOX),
        ({"bbox": [], "segmentation": [[10, 20, 15, 25, 12, 22], [40, 30, 35, 25, 38, 21]]}, BOX),
        ({"bbox": [20, 10, 10, 30], "attributes": {"rotation": 270}}, BOX),
        ({"bbox": [10, 20, 40, 30], "area": 1200}, [10, 20, 50, 50]),
    ],
)
def test_coco_converts_box_variants(tmp_path, annotation, expected):
    write_files(tmp_path, {"coco.json": make_coco(annotation)}, "a.png")
    assert read_boxes(".") == {"a": [expected]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("coco.json", make_coco({"bbox": [0.5, 0.5, 0.2, 0.2]}), "fractions"),
        ("coco.json", make_coco({"bbox": BOX, "area": 300}), "two corners"),
        ("coco.json", make_coco({"bbox": [60, 5, 90, 20]}, {"bbox": [5, 30, 9, 45]}), "2 of 2"),
        (
            "a.xml",
            VOC.format("")
            .replace("n>1", "n>0.")
            .replace("n>2", "n>0.")
            .replace("x>4", "x>0.4")
            .replace("x>3", "x>0.3"),
            "fractions",
        ),
        ("a.txt", f"{ROW} -0.7", "neither a score nor a track id"),
        ("boxes.csv", "image,x,y,w,h\na.png,0.8,0.5,0.3,0.2", "are the center"),
        ("boxes.csv", "image,x,y,w,h,rotation\na.png,1,1,9,9,30", "the rotation is 30"),
    ],
)
def test_read_dataset_rejects_ambiguous_coordinates(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_dataset(write_files(tmp_path, {name: text}, "a.png"))


def test_coco_other_tasks_are_not_splits(tmp_path):
    texts = {
        "annotations/instances_val2017.json": make_coco({"bbox": [10, 20, 30, 10]}),
        "annotations/person_keypoints_val2017.json": make_coco({"bbox": [1, 1, 9, 9]}),
        "annotations/image_info_test2017.json": make_coco(names=["b.png"]),
        "descriptions.json": make_coco({"caption": "A plate."}),
    }
    write_files(tmp_path, texts, "val2017/a.png test2017/b.png")
    assert read_boxes(".") == {"a": [BOX]}


def test_voc_applies_cvat_rotation(tmp_path):
    rotation = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute>"
    write_files(tmp_path, {"a.xml": VOC.format(f"{rotation}</attributes>")}, "a.png")
    assert read_boxes(".") == {"a": [[20, 10, 30, 40]]}


def test_voc_list_selects_only_longest_match(tmp_path):
    texts = dict.fromkeys(["Annotations/a.xml", "Annotations/day/a.xml"], VOC.format(""))
    texts |= {"ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "day/a"}
    write_files(tmp_path, texts, "JPEGImages/a.png JPEGImages/day/a.png")
    assert [photo.image.parent.name for photo in read_dataset(".", split="val").photos] == ["day"]


@pytest.mark.parametrize(("flag", "expected"), [(-1, [BOX]), (0, [BOX]), (1, [])])
def test_csv_ignores_open_images_group_boxes(tmp_path, flag, expected):
    text = f"ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,plate,0.1,0.4,0.4,0.6,{flag}"
    assert read_boxes(write_files(tmp_path, {"boxes.csv": text}, "a.png")) == {"a": expected}


def test_csv_split_column_selects_image_directory(tmp_path):
    text = "image,x1,y1,x2,y2,split\n0.png,1,1,9,9,train\n0.png,1,1,9,9,val"
    write_files(tmp_path, {"boxes.csv": text}, "train/0.png val/0.png")
    photos = read_dataset(".", split="all").photos
    assert [photo.image.parent.name for photo in photos] == ["train", "val"]


def test_read_dataset_reports_formats_that_disagree(tmp_path):
    write_yolo(tmp_path, "images/a", {"old.json": make_coco({"bbox": [10, 20, 30, 10]})})
    assert not read_dataset(".").notes
    write_files(tmp_path, {"old.json": make_coco({"bbox": [50, 20, 30, 10]})})
    assert "disagree on 1 image" in read_dataset(".").notes[0].text
    write_yolo(tmp_path, "images/b")
    with pytest.raises(ValueError, match=r"old\.json.*YOLO.*such as b\.png"):
        read_dataset(".")
    assert read_boxes("labels").keys() == {"a", "b"}


def test_photo_group_joins_copies_of_one_source(tmp_path):
    expected = {
        f"a_jpg.rf.{'1f' * 16}": "a",
        f"a_jpg.rf.{'2e' * 16}": "a",
        f"a_jpg.rf.{'2e' * 16}_jpg.rf.{'3d' * 16}": "a",
        f"b_jpg.rf.{'4c' * 16}": None,
        "c": "c",
        "c_aug_2": "c",
        "c_flipped": "c",
        "c_rotor": None,
    }
    write_yolo(tmp_path, " ".join(f"images/{stem}" for stem in expected))
    assert {photo.image.stem: photo.group for photo in read_dataset(".").photos} == expected


def test_unsupported_image_is_reported(tmp_path):
    texts = {"images/a.CR3": "raw", "images/b.heic": "heic", "labels/b.txt": ROW}
    dataset = read_dataset(write_yolo(tmp_path, "images/a", texts))
    assert [photo.image.name for photo in dataset.photos] == ["a.png"]
    assert [note.file for note in dataset.notes] == [str(tmp_path / "images/b.heic")]
    assert dataset.skipped_image_count == 1
    assert len(image_files("images")) == 3


# The files of one clip, with its index in place of `#`: label files, image, line of shared files.
CLIP_LAYOUTS = {
    "yolo": ({"c#/a.txt": ROW}, "c#/a.png", {}),
    "yolo-config": ({"labels/c#/a.txt": ROW}, "images/c#/a.png", {"data.yaml": "- images/c#"}),
    "yolo-list": ({"c#/a.txt": ROW}, "c#/a.png", {"train.txt": "c#/a.png"}),
    "yolo-shared-images": ({"c#/#.txt": ROW}, "images/#.png", {}),
    "voc": ({"c#/a.xml": VOC.format("")}, "c#/a.png", {}),
    "voc-list": ({"c#/#.xml": VOC.format("")}, "c#/#.png", {"ImageSets/Main/train.txt": "#"}),
    "bbgt": ({"c#/a.txt": "plate 1 1 9 9 0 0 0 0 0"}, "c#/a.png", {}),
    "coco": ({"c#.json": make_coco({"bbox": BOX}, names=["c#/a.png"])}, "c#/a.png", {}),
    "csv": ({"c#.csv": "#.png,1,1,9,9,plate"}, "c#/#.png", {}),
    "csv-splits": ({}, "#.png", {"boxes.csv": "#.png,1,1,9,9,c#"}),
    "opencv": ({"c#.dat": "#.png 1 1 1 9 9"}, "#.png", {"bg.txt": "#.png"}),
    "crops": ({}, "c#/pos/a.png", {}),
}
SHARED_FILE_HEADERS = {"data.yaml": "train:\n", "boxes.csv": "image,x1,y1,x2,y2,set\n"}


@pytest.mark.parametrize("layout", CLIP_LAYOUTS)
def test_read_dataset_is_linear_in_directory_count(tmp_path, layout):
    texts, image, shared_lines = CLIP_LAYOUTS[layout]

    def count_calls(clip_count):
        """Return the number of function calls that reading `clip_count` clips takes."""
        root, indices = tmp_path / str(clip_count), list(map(str, range(clip_count)))
        for index in indices:
            files = {
                name.replace("#", index): text.replace("#", index) for name, text in texts.items()
            }
            write_files(root, files, image.replace("#", index))
        for name, line in shared_lines.items():
            lines = "\n".join(line.replace("#", index) for index in indices)
            write_files(root, {name: SHARED_FILE_HEADERS.get(name, "") + lines})
        with cProfile.Profile() as profile:
            dataset = read_dataset(root, split="all")
        assert len(dataset) == clip_count
        return pstats.Stats(profile).total_calls

    count_calls(2)  # Excludes the lazy imports.
    assert count_calls(60) < 6.3 * count_calls(10)


def test_open_images_subset_has_no_skipped_images(tmp_path):
    rows = [f"{image_id},plate,0.1,0.4,0.4,0.6" for image_id in "abcdd"]
    text = "\n".join(["ImageID,LabelName,XMin,XMax,YMin,YMax", *rows])
    dataset = read_dataset(write_files(tmp_path, {"boxes.csv": text}, "a.png"))
    assert (len(dataset), dataset.skipped_image_count) == (1, 0)
    (note,) = dataset.notes
    assert "3 of its 4 images" in note.text


@pytest.mark.parametrize("names", ["#\nb\nc", "#1\nb\nc", "# characters\na\nb\nc"])
def test_yolo_class_indices_count_names_that_start_with_hash(tmp_path, names):
    write_files(tmp_path, {"classes.txt": names, "a.txt": "1 0.5 0.5 0.2 0.2"}, "a.png")
    assert read_dataset(".").label == "b"
