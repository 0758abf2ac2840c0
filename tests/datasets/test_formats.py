"""One small data set in every format, as its tools and their users write it."""

import json
import math
import unicodedata

import numpy as np
import pytest
from PIL import Image

from cascado import read_dataset
from label_files import get_image_stems, make_voc_xml, write_files

PLATES, CARS, IGNORED = [[10, 20, 40, 30], [50, 0, 70, 40]], [[0, 0, 25, 10]], [[80, 5, 90, 15]]


VOC = make_voc_xml(
    *(("plate", box, 0) for box in PLATES), ("car", CARS[0], 0), ("plate", IGNORED[0], 1)
)
YOLO = "1 0.25 0.5 0.3 0.2\n1 0.6 0.4 0.2 0.8\n0 0.125 0.1 0.25 0.2\n"
DLIB = """\
<?xml version='1.0' encoding='ISO-8859-1'?>
<?xml-stylesheet type='text/xsl' href='image_metadata_stylesheet.xsl'?>
<dataset><name>imglab dataset</name><images>
  <image file='images/a.png'>
    <box top='20' left='10' width='30' height='10'><label>plate</label></box>
    <box top='0' left='50' width='20' height='40'><label>plate</label><part name='0'/></box>
    <box top='0' left='0' width='25' height='10'><label>car</label></box>
    <box top='5' left='80' width='10' height='10' ignore='1'/>
  </image>
  <image file='images/b.png'/>
</images></dataset>
"""
CSV = """\
filename,width,height,class,xmin,ymin,xmax,ymax,difficult
images/a.png,100,50,plate,10.0,20,40,30,0
images/a.png,100,50,plate,50,0,70,40,
images/a.png,100,50,car,0,0,25,10,0
images/a.png,100,50,plate,80,5,90,15,TRUE
images/b.png,100,50,,,,,,
"""
COCO = json.dumps(
    {
        "images": [{"id": 1, "file_name": "images/a.png"}, {"id": 2, "file_name": "images/b.png"}],
        "categories": [{"id": 0, "name": "car"}, {"id": 1, "name": "plate"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [10, 20, 30, 10]},
            {"image_id": 1, "category_id": 1, "bbox": [50, 0, 20, 40]},
            {"image_id": 1, "category_id": 0, "bbox": [0, 0, 25, 10]},
            {"image_id": 1, "category_id": 1, "bbox": [80, 5, 10, 10], "iscrowd": 1},
        ],
    }
)
FILES_BY_FORMAT = {
    "coco": {"result.json": COCO},
    "voc": {"Annotations/a.xml": VOC, "Annotations/b.xml": make_voc_xml(filename="b")},
    "yolo": {"labels/a.txt": YOLO, "labels/b.txt": "", "classes.txt": "car\nplate\n"},
    "dlib": {"set.xml": DLIB},
    "csv": {"boxes.csv": CSV},
    "opencv": {"info.dat": "images/a.png 2 10 20 30 10 50 0 20 40\n", "bg.txt": "images/b.png\n"},
    "fddb": {"fold.txt": "images/a\n2\n15 5 0 25 25 1\n20 10 1.5707963268 60 20  1\nimages/b\n0\n"},
}
every_format = pytest.mark.parametrize("format_name", FILES_BY_FORMAT)


def write_dataset(root, texts, images=("images/a.png", "images/b.png")):
    """Write the label files `texts` and `images` below `root`, and return `root`."""
    return write_files(root, texts, images)


def assert_boxes_close(actual, expected):
    np.testing.assert_allclose(actual, np.reshape(expected, (-1, 4)), atol=1e-6)


def assert_reads_expected_dataset(path, format_name):
    """Assert that `path` reads as the unmodified `FILES_BY_FORMAT[format_name]` does."""
    label = "face" if format_name == "fddb" else "plate"
    dataset = read_dataset(path, label)
    first, second = dataset.photos
    assert (dataset.label, dataset.cropped, list(dataset.notes)) == (label, False, [])
    assert_boxes_close(first.objects_xyxy, PLATES)
    assert_boxes_close(first.others_xyxy, [] if format_name in ("opencv", "fddb") else CARS)
    assert_boxes_close(
        first.ignored_xyxy, [] if format_name in ("opencv", "fddb", "yolo") else IGNORED
    )
    assert len(second.objects_xyxy) == 0
    assert first.pixels().shape[:2] == (50, 100)


@every_format
@pytest.mark.parametrize(
    "transform",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace("images/", "C:\\\\Users\\\\me\\\\"),
        lambda text: text.replace("images/", "/home/me/images/"),
    ],
)
def test_read_dataset_gives_same_boxes_for_each_format(tmp_path, format_name, transform):
    write_dataset(
        tmp_path, {name: transform(text) for name, text in FILES_BY_FORMAT[format_name].items()}
    )
    assert_reads_expected_dataset(tmp_path, format_name)


@every_format
def test_read_dataset_accepts_label_file_as_path(tmp_path, monkeypatch, format_name):
    monkeypatch.chdir(write_dataset(tmp_path, FILES_BY_FORMAT[format_name]))
    dataset = read_dataset(
        next(iter(FILES_BY_FORMAT[format_name])), "face" if format_name == "fddb" else "plate"
    )
    assert get_image_stems(dataset) == (["a"] if format_name in ("voc", "yolo") else ["a", "b"])
    assert_boxes_close(dataset.photos[0].objects_xyxy, PLATES)


@pytest.mark.parametrize("format_name", ["coco", "yolo", "dlib", "csv", "opencv", "fddb"])
def test_read_dataset_resolves_unusual_file_names(tmp_path, format_name):
    stem = "2 é & it's 1.5"
    texts = {
        name.upper().replace("/A.", f"/{stem}."): text.replace("images/a", stem)
        for name, text in FILES_BY_FORMAT[format_name].items()
    }
    write_dataset(
        tmp_path, texts, [unicodedata.normalize("NFD", f"Images/{stem}.JPG"), "Images/b.PNG"]
    )
    assert_reads_expected_dataset(tmp_path, format_name)


@pytest.mark.parametrize("format_name", ["coco", "voc", "yolo", "dlib", "csv"])
def test_read_dataset_reads_all_classes_by_default(tmp_path, format_name):
    dataset = read_dataset(path := write_dataset(tmp_path, FILES_BY_FORMAT[format_name]))
    assert sorted(dataset.labels) == ["car", "plate"]
    for class_id, label in enumerate(dataset.labels):
        actual = [photo.select_class(class_id).objects_xyxy.tolist() for photo in dataset.photos]
        assert actual == [photo.objects_xyxy.tolist() for photo in read_dataset(path, label).photos]


@every_format
def test_read_dataset_warns_when_image_is_missing(tmp_path, format_name):
    label = "face" if format_name == "fddb" else "plate"
    extra = {"labels/b.txt": YOLO} if format_name == "yolo" else {}
    dataset = read_dataset(
        write_dataset(tmp_path, FILES_BY_FORMAT[format_name] | extra, ["images/a.png"]), label
    )
    (note,) = dataset.notes
    assert get_image_stems(dataset) == ["a"]
    assert "cannot find" in note.text


@every_format
def test_read_dataset_raises_when_all_images_are_missing(tmp_path, format_name):
    write_dataset(tmp_path, FILES_BY_FORMAT[format_name], images=[])
    with pytest.raises(ValueError, match=r"none of its images can be used.*cannot find"):
        read_dataset(tmp_path)


def test_read_dataset_repairs_invalid_boxes_with_warnings(tmp_path):
    # As written, the second runs from 70 back to 51, and the last from 5 to 5.
    boxes = [PLATES[0], [69, 0, 51, 40], PLATES[0], [4, 4, 5, 5]]
    write_dataset(tmp_path, {"images/a.xml": make_voc_xml(*(("plate", box, 0) for box in boxes))})
    dataset = read_dataset(tmp_path)
    assert_boxes_close(dataset.photos[0].objects_xyxy, PLATES)
    assert {note.file for note in dataset.notes} == {str(tmp_path / "images/a.png")}
    assert [note.text.partition("] ")[2] for note in dataset.notes] == [
        "has swapped corners; reordered",
        "is a duplicate; dropped",
        "is empty; dropped",
    ]


@pytest.mark.parametrize(
    ("format_name", "old", "new", "message"),
    [
        ("voc", "</annotation>", "", r"a\.xml: cannot read the XML"),
        ("voc", "<xmax>40</xmax>", "", r"a\.xml: object 1 has no 'xmax'"),
        ("voc", ">40<", ">1,040<", "may mark decimals or thousands"),
        ("yolo", "0.6 0.4", "60 20", r"a\.txt: line 2: 60 is not a fraction"),
        ("yolo", "1 0.6", "2 0.6", "line 2: the class 2 has no name"),
        ("yolo", "0.2 0.8", "0.2", "line 2: expected a class and 4 numbers"),
        ("dlib", "top='20'", "top='x'", r"set\.xml: image 1: 'x' is not a number"),
        ("csv", "10.0", "10,0,0", r"boxes\.csv: line 2: has 11 fields; expected 9"),
        ("csv", "10.0", '"1,010"', "line 2: the comma in '1,010' may mark"),
        ("csv", ",car", ',"car', "is never closed"),
        ("csv", "xmin", "a", r"boxes\.csv: found no header like"),
        ("opencv", "png 2", "png 3", r"info\.dat: line 1: the count is 3"),
        ("fddb", "b\n0", "b\n1", r"fold\.txt: line 5: declares 1 faces, but 0 follow"),
    ],
)
def test_read_dataset_error_names_location_of_invalid_label(
    tmp_path, format_name, old, new, message
):
    write_dataset(
        tmp_path,
        {name: text.replace(old, new) for name, text in FILES_BY_FORMAT[format_name].items()},
    )
    with pytest.raises(ValueError, match=message):
        read_dataset(tmp_path, "plate")


@pytest.mark.parametrize("root", ["annotation", "dataset"])
def test_read_dataset_rejects_xml_entities(tmp_path, root):
    text = f'<!DOCTYPE {root} [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><{root}>&b;</{root}>'
    with pytest.raises(ValueError, match=r"a\.xml: .*declares the entity 'a'"):
        read_dataset(write_dataset(tmp_path, {"a.xml": text}))


def test_voc_prefers_file_stem_to_recorded_filename(tmp_path):
    texts = {
        "a.xml": VOC.replace("a.png", "b.png"),
        "x.xml": make_voc_xml(filename="b.png").encode("utf-16"),
    }
    assert_reads_expected_dataset(write_dataset(tmp_path, texts, ["a.png", "b.png"]), "voc")


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";").replace("10.0", "10,0"),
        "sep=;\nMy boxes\n" + CSV.replace(",", ";").upper().replace("PLATE", "plate"),
        CSV.replace(",", "\t"),
        CSV + CSV.partition("\n")[0],
    ],
)
def test_csv_reads_spreadsheet_dialects(tmp_path, text):
    assert_reads_expected_dataset(write_dataset(tmp_path, {"boxes.csv": text}), "csv")


def make_label_studio_cell(**changes):
    """Return a quoted CSV cell with one rectangle: `PLATES[0]`, with the fields `changes`."""
    box = {"x": 10, "y": 40, "width": 30, "height": 20, "rectanglelabels": ["plate"]}
    box |= {"original_width": 100, "original_height": 50} | changes
    return '"{}"'.format(json.dumps([box]).replace('"', '""'))


@pytest.mark.parametrize(
    "text",
    [
        "a.png,10,20,40,30,plate\nb.png,,,,,\n",
        "Label Name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\nplate,10,20,30,10,a.png",
        "image,label,cx,cy,w,h\na.png,plate,0.25,0.5,0.3,0.2",
        "path,label,x0,y0,x1,y1\na.png,plate,10,20,40,30",
        f"id,image,label\n1,/data/upload/1/0a1b2c3d-a.png,{make_label_studio_cell()}\n2,b.png,",
        f"image,tag\na.png,{make_label_studio_cell(x=40, width=10, height=60, rotation=90)}",
    ],
)
def test_csv_detects_box_columns(tmp_path, text):
    dataset = read_dataset(write_dataset(tmp_path, {"boxes.csv": text}))
    assert (dataset.label, list(dataset.notes)) == ("plate", [])
    assert_boxes_close(dataset.photos[0].objects_xyxy, PLATES[0])


def test_csv_rejects_xywh_rows_without_header(tmp_path):
    write_dataset(tmp_path, {"boxes.csv": "a.png,10,20,30,10,plate\na.png,50,0,20,40,plate"})
    with pytest.raises(ValueError, match="has no header, and 2 rows do not fit"):
        read_dataset(tmp_path)


def test_opencv_list_accepts_tabs(tmp_path):
    write_dataset(
        tmp_path, {"info.dat": "a.png\t1\t10\t20\t30\t10\n2 b.png 0"}, ["a.png", "2 b.png"]
    )
    dataset = read_dataset(tmp_path / "info.dat")
    assert (dataset.label, get_image_stems(dataset)) == ("object", ["a", "2 b"])
    assert_boxes_close(dataset.photos[0].objects_xyxy, PLATES[0])


def test_fddb_converts_rotated_ellipse_to_bounding_box(tmp_path):
    write_dataset(tmp_path, {"fold.txt": f"images/a\n1\n14 2 {math.pi / 4} 50 25 1"})
    assert_boxes_close(read_dataset(tmp_path).photos[0].objects_xyxy, [40, 15, 60, 35])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("obj.names", "car\nplate"),
        ("labels/classes.txt", "car\nplate"),
        ("data.yaml", "nc: 2\nnames: ['car', \"pl\\x61te\"]  # two\nroboflow:\n  names: x"),
        ("data.yaml", "names: [car,\n  plate]"),
        ("data.yaml", "names:\n- car\n- plate\nnc: 2"),
        ("plates.yml", "# Classes\nnames:\n  1: plate # it's this\n  0: car\n"),
        ("data.yaml", "names: {0: car, 1: plate}"),
    ],
)
def test_yolo_reads_class_names(tmp_path, name, text):
    write_dataset(
        tmp_path, {"labels/a.txt": YOLO.replace(".", ","), "labels/b.txt": "", name: text}
    )
    assert_reads_expected_dataset(tmp_path, "yolo")


@pytest.mark.parametrize("row", ["0 .25 .5 .3 .2 0.9", "0 0.1 0.4 0.4 0.5 0.2 0.6"])
def test_yolo_reads_box_from_scored_row_or_polygon(tmp_path, row):
    dataset = read_dataset(write_dataset(tmp_path, {"labels/a.txt": row}), "plate")
    assert dataset.label == "plate"
    assert_boxes_close(dataset.photos[0].objects_xyxy, PLATES[0])


def test_yolo_reads_image_without_label_file_as_background(tmp_path):
    dataset = read_dataset(write_dataset(tmp_path, {"labels/a.txt": "0 .25 .5 .3 .2"}))
    assert get_image_stems(dataset) == ["a", "b"]
    assert "no label file for b.png" in dataset.notes[0].text


def test_yolo_rejects_unknown_class_index_as_label(tmp_path):
    write_dataset(tmp_path, {"labels/a.txt": "0 .25 .5 .3 .2"})
    with pytest.raises(ValueError, match="no boxes of the class '1'"):
        read_dataset(tmp_path, "1")


def test_yolo_scales_boxes_by_upright_image_size(tmp_path):
    write_dataset(tmp_path, FILES_BY_FORMAT["yolo"])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (50, 100)).save(tmp_path / "images/a.png", exif=exif)
    assert_reads_expected_dataset(tmp_path, "yolo")


@pytest.mark.parametrize(
    ("positive", "negative"),
    [("pos", "neg"), ("Positives", "Negatives"), ("positive_images", "bg"), ("cars", "non-cars")],
)
def test_crops_reads_positive_and_negative_directories(tmp_path, positive, negative):
    texts = {f"{positive}/broken.png": "?", "bg.txt": "neg/b.png", "plate.json": "{}"}
    write_dataset(tmp_path, texts, [f"{positive}/day/a.JPG", f"{negative}/b.png"])
    dataset = read_dataset(tmp_path, "plate")
    boxes = {photo.image.stem: photo.objects_xyxy.tolist() for photo in dataset.photos}
    assert (dataset.cropped, dataset.label, boxes) == (
        True,
        "plate",
        {"a": [[0, 0, 100, 50]], "b": []},
    )
    assert [note.file for note in dataset.notes] == [str(tmp_path / positive / "broken.png")]


def test_crops_is_not_detected_when_label_file_is_unreadable(tmp_path):
    with pytest.raises(ValueError, match=r"a\.txt is empty or in another format"):
        read_dataset(
            write_dataset(tmp_path, {"pos/a.txt": "plate at 3, 4"}, ["pos/a.png", "neg/b.png"])
        )


@pytest.mark.parametrize("name", ["PLATE", "plate.", "ｐｌａｔｅ", ""])
def test_read_dataset_warns_about_similar_class_name(tmp_path, name):
    dataset = read_dataset(
        write_dataset(tmp_path, {"boxes.csv": CSV.replace("car", name)}), "plate"
    )
    (note,) = dataset.notes
    assert dataset.object_count == 2
    assert note.text == f"{name or 'object'!r} is read as another class than 'plate'"


@pytest.mark.parametrize(
    ("text", "message"),
    [(CSV.partition("\n")[0], "lists no images"), ("a.png,n/a,2,3,4,x,", "line 1: 'n/a' is not")],
)
def test_csv_rejects_file_without_valid_rows(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_dataset(write_dataset(tmp_path, {"boxes.csv": text}))


def test_read_dataset_finds_image_directory_with_any_name(tmp_path):
    images = ["shots/a.png", "shots/b.png"]
    assert_reads_expected_dataset(
        write_dataset(tmp_path / "coco", FILES_BY_FORMAT["coco"], images), "coco"
    )
    texts = {
        name: text.replace("<filename>", "<folder>shots</folder><filename>")
        for name, text in FILES_BY_FORMAT["voc"].items()
    }
    assert_reads_expected_dataset(write_dataset(tmp_path / "voc", texts, images), "voc")
