"""The formats with one text file per image: INRIA / PASCAL and Caltech bbGt."""

import json

import numpy as np
import pytest
from PIL import Image

import cascado

PASCAL = """\
# PASCAL Annotation Version 1.00

Image filename : "Test/pos/a.png"
Image size (X x Y x C) : 60 x 40 x 3
Database : "Rhône"
Objects with ground truth : 2 { "PASperson" "PASperson" }

# Top left pixel co-ordinates : (0, 0)
Original label for object 1 "PASperson" : "UprightPerson"
Center point on object 1 "PASperson" (X, Y) : (5, 4)
Bounding box for object 1 "PASperson" (Xmin, Ymin) - (Xmax, Ymax) : (0, 2) - (9, 21)
Bounding box for object 2 "PASperson" (Xmin, Ymin) - (Xmax, Ymax) : (30, 0) - (39, 39)
"""
BBGT = """\
% bbGt version=3
person 1 3 10 20 0 0 0 0 0 0 0
people 20 1 5 5 0 0 0 0 0 0 0
person 31 1 10 40 1 31 1 10 10 0 0
person? 41 1 5 5 0 0 0 0 0 0 0
ignore 46 1 5 5 0 0 0 0 0 0 0
person 51 1 5 5 0 0 0 0 0 1 0
person-fa 56 1 5 5 0 0 0 0 0 0 0
"""
PEOPLE = [[0, 2, 10, 22], [30, 0, 40, 40]]
both_formats = pytest.mark.parametrize("text", [PASCAL, BBGT], ids=["pascal", "bbgt"])


def write_labelled_image(
    root, text, labels="Test/annotations/a.txt", image="Test/pos/a.png", encoding="utf-8"
):
    """Write `text` to `root / labels` and a 60x40 image to `root / image`; return the former."""
    for name in (labels, image):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / labels).write_bytes(text.encode(encoding))
    Image.new("L", (60, 40)).save(root / image)
    return root / labels


def assert_has_expected_people(dataset):
    """Assert that `dataset` is one 60x40 image with the boxes `PEOPLE`."""
    (photo,) = dataset.photos
    assert (dataset.label, photo.objects_xyxy.tolist()) == ("person", PEOPLE)
    assert photo.pixels().shape[:2] == (40, 60)


@both_formats
@pytest.mark.parametrize("subpath", ["", "Test", "Test/annotations", "Test/annotations/a.txt"])
def test_read_dataset_detects_text_format_from_any_level(tmp_path, monkeypatch, text, subpath):
    write_labelled_image(tmp_path, text)
    for other in ("README.txt", "Test/annotations/notes.txt", "Test/settings.json"):
        (tmp_path / other).write_text("{}")
    assert_has_expected_people(cascado.read_dataset(tmp_path / subpath))
    monkeypatch.chdir(tmp_path / "Test/annotations")
    assert_has_expected_people(cascado.read_dataset("a.txt", label="Person"))


@both_formats
@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", " \n\n  "),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.rstrip(),
        lambda text: text + "\x1a",
        lambda text: text.partition("\n")[2],
        str.upper,
        str.lower,
    ],
)
def test_text_formats_accept_whitespace_and_case_variants(tmp_path, text, transform):
    write_labelled_image(tmp_path, transform(text))
    assert_has_expected_people(cascado.read_dataset(tmp_path))


@both_formats
@pytest.mark.parametrize(
    ("labels", "image"),
    [
        ("a.txt", "a.png"),
        ("A.TXT", "a.JPG"),
        ("a.png.txt", "a.png"),
        ("Annotations/a.txt", "Images/a.jpg"),
        ("annotations/test/a.txt", "images/test/a.jpg"),
        ("posGt/a.txt", "pos/a.png"),
        ("labels/é 1.5.txt", "é 1.5.png"),
    ],
)
def test_text_formats_pair_label_file_with_image(tmp_path, text, labels, image):
    write_labelled_image(tmp_path, text, labels, image)
    dataset = cascado.read_dataset(tmp_path)
    assert_has_expected_people(dataset)
    assert dataset.photos[0].image == tmp_path / image


@both_formats
def test_read_dataset_requires_split_when_labels_are_in_two_directories(tmp_path, text):
    write_labelled_image(tmp_path, text)
    write_labelled_image(tmp_path, text, "Train/annotations/a.txt", "Train/pos/a.png")
    with pytest.raises(ValueError, match=r"several label directories \(Test.annotations, Train"):
        cascado.read_dataset(tmp_path)


@both_formats
def test_read_dataset_error_lists_images_when_match_is_ambiguous(tmp_path, text):
    labels = write_labelled_image(tmp_path, text, image="Test/pos/a.jpg")
    (tmp_path / "Test/pos/a.bmp").touch()
    with pytest.raises(ValueError, match=r"a\.txt: matches several images: .*a\.bmp.*a\.jpg"):
        cascado.read_dataset(labels)


@both_formats
def test_read_dataset_error_names_label_file_when_image_is_missing(tmp_path, text):
    labels = write_labelled_image(tmp_path, text, image="Test/other/a.jpg")
    with pytest.raises(ValueError, match=r"a\.txt: cannot find"):
        cascado.read_dataset(labels)


@both_formats
def test_read_dataset_rejects_utf16_without_bom(tmp_path, text):
    labels = write_labelled_image(
        tmp_path, text, "Test/annotations/b.txt", "Test/pos/b.png", "utf-16-le"
    )
    for path in (labels, tmp_path):
        with pytest.raises(ValueError, match=r"b\.txt: .*save .*UTF-8"):
            cascado.read_dataset(path)
    write_labelled_image(tmp_path, text)
    with pytest.raises(ValueError, match=r"b\.txt: .*save .*UTF-8"):
        cascado.read_dataset(tmp_path)


@both_formats
def test_read_dataset_rejects_invalid_file_named_as_image(tmp_path, text):
    write_labelled_image(tmp_path, text)
    write_labelled_image(tmp_path, "something else", "Test/annotations/b.txt", "Test/pos/b.png")
    with pytest.raises(ValueError, match=r"b\.txt: (not PASCAL|line 1: expected a label)"):
        cascado.read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (PASCAL, "(9, 21)", "(9, 21", "line 11: cannot read .* expected a line like"),
        (PASCAL, "(9, 21)", "(9, nan)", "line 11: 'nan' is not a number"),
        (PASCAL, "truth : 2", "truth : 3", "declares 3 objects, but has 2 boxes"),
        (PASCAL, "Database", "Image filename", "line 5: names a second image"),
        (BBGT, "version=3", "version=4", "line 1: the bbGt version is '4'"),
        (BBGT, "1 3 10 20 0", "1 3 10 20", "line 2: expected a label and 11 numbers"),
        (BBGT, "1 3 10 20", "1 3 10 2O", "line 2: '2O' is not a number"),
        (BBGT, "31 1 10 10", "31 1 -10 10", "line 4: the visible part"),
    ],
)
def test_text_formats_error_names_invalid_line(tmp_path, text, old, new, message):
    write_labelled_image(tmp_path, text.replace(old, new))
    with pytest.raises(ValueError, match=rf"a\.txt: {message}"):
        cascado.read_dataset(tmp_path)


def test_read_dataset_rejects_text_in_unknown_format(tmp_path):
    labels = write_labelled_image(tmp_path, "a sunny day, 2 people\n")
    with pytest.raises(ValueError, match=r"a\.txt: not a label file in a known format"):
        cascado.read_dataset(labels)
    with pytest.raises(ValueError, match=r"found no label files .* a\.txt is empty or in another"):
        cascado.read_dataset(tmp_path)


def test_read_dataset_rejects_empty_label_file_as_path(tmp_path):
    labels = write_labelled_image(tmp_path, "\n")
    with pytest.raises(ValueError, match=r"a\.txt: is empty"):
        cascado.read_dataset(labels)


def test_read_dataset_rejects_mixed_text_formats(tmp_path):
    write_labelled_image(tmp_path, PASCAL)
    write_labelled_image(tmp_path, BBGT, "Test/annotations/b.txt", "Test/pos/b.png")
    with pytest.raises(ValueError, match=r"a\.txt is PASCAL text, b\.txt is bbGt text"):
        cascado.read_dataset(tmp_path)


def test_read_dataset_prefers_coco_to_mixed_text_formats(tmp_path):
    write_labelled_image(tmp_path, PASCAL)
    write_labelled_image(tmp_path, BBGT, "Test/annotations/b.txt", "Test/pos/b.png")
    document = {"images": [{"id": 1, "file_name": "Test/pos/b.png"}]}
    (tmp_path / "labels.json").write_text(json.dumps(document))
    assert [photo.image.name for photo in cascado.read_dataset(tmp_path).photos] == ["b.png"]


@pytest.mark.parametrize(
    "image_path", [r"Test\pos\a.png", r"C:\Users\me\INRIA\Test\pos\a.png", "/home/me/a.png"]
)
def test_pascal_reads_latin1_file_with_path_from_other_machine(tmp_path, image_path):
    text = PASCAL.replace("Test/pos/a.png", image_path)
    write_labelled_image(tmp_path, text, "Test/annotations/renamed.txt", encoding="latin-1")
    assert_has_expected_people(cascado.read_dataset(tmp_path))


def test_pascal_removes_class_name_prefix(tmp_path):
    write_labelled_image(tmp_path, PASCAL.replace('2 "PASperson" (', '2 "PAScar" ('))
    assert cascado.read_dataset(tmp_path).labels == ("car", "person")
    (photo,) = cascado.read_dataset(tmp_path, label="PASperson").photos
    assert photo.objects_xyxy.tolist() == PEOPLE[:1]


def test_pascal_subtracts_declared_origin(tmp_path):
    write_labelled_image(tmp_path, PASCAL.replace("(0, 0)", "(1, 1)"))
    (photo,) = cascado.read_dataset(tmp_path).photos
    assert photo.objects_xyxy.tolist() == [[-1, 1, 9, 21], [29, -1, 39, 39]]


def test_pascal_records_image_size(tmp_path):
    write_labelled_image(tmp_path, PASCAL.replace("60 x 40", "40 x 60"))
    (photo,) = cascado.read_dataset(tmp_path).photos
    with pytest.raises(ValueError, match="resized or rotated"):
        photo.pixels()


def test_read_dataset_rejects_two_label_files_for_one_image(tmp_path):
    write_labelled_image(tmp_path, PASCAL)
    write_labelled_image(tmp_path, PASCAL, "Test/annotations/copy.txt")
    with pytest.raises(ValueError, match=r"copy\.txt: labels .*a\.png, as .*a\.txt does"):
        cascado.read_dataset(tmp_path)


def test_bbgt_reads_visibility(tmp_path):
    (photo,) = cascado.read_dataset(write_labelled_image(tmp_path, BBGT)).photos
    assert photo.object_visibility.tolist() == [np.inf, 0.25]


def test_bbgt_reads_ignore_regions(tmp_path):
    (photo,) = cascado.read_dataset(write_labelled_image(tmp_path, BBGT)).photos
    assert photo.ignored_xyxy[:, 0].tolist() == [19, 40, 45, 50]
    assert np.isnan(photo.ignored_visibility).all()


@pytest.mark.parametrize(
    ("header", "extra"), [("", ""), ("% bbGt version=1\n", ""), ("% bbGt version=2\n", " 0")]
)
def test_bbgt_reads_older_versions(tmp_path, header, extra):
    write_labelled_image(
        tmp_path,
        f"{header}person 1 3 10 20 0 0 0 0 0{extra}\nperson 31 1 10 40 0 0 0 0 0{extra}",
    )
    assert_has_expected_people(cascado.read_dataset(tmp_path))


def test_bbgt_selects_among_non_caltech_classes(tmp_path):
    write_labelled_image(tmp_path, BBGT + "Car 1 1 9 9 0 0 0 0 0 0 0\n")
    assert {"car", "person"} <= set(cascado.read_dataset(tmp_path).labels)
    assert_has_expected_people(cascado.read_dataset(tmp_path, label="person"))
    (photo,) = cascado.read_dataset(tmp_path, label="Car").photos
    assert photo.objects_xyxy.tolist() == [[0, 0, 9, 9]]
    assert photo.ignored_xyxy.tolist() == [[45, 0, 50, 5]]


def test_bbgt_reads_all_frames_of_all_videos_as_one_set(tmp_path):
    frames = {
        "set06/V000/I00029": BBGT,
        "set06/V001/I00029": "% bbGt version=3\n",
        "set07/V000/I0": "",
    }
    for name, text in frames.items():
        write_labelled_image(tmp_path, text, f"annotations/{name}.txt", f"images/{name}.jpg")
    photos = cascado.read_dataset(tmp_path).photos
    assert [photo.image for photo in photos] == [tmp_path / f"images/{name}.jpg" for name in frames]
    assert [len(photo.objects_xyxy) for photo in photos] == [2, 0, 0]
