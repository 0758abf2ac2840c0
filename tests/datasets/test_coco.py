"""The COCO reader."""

import json

import numpy as np
import pytest
from PIL import Image

import cascado


@pytest.fixture
def document(tmp_path):
    """A COCO document whose two images exist in `tmp_path`."""
    (tmp_path / "images").mkdir()
    for name in ("a é.png", "b.png"):
        Image.new("L", (60, 40)).save(tmp_path / "images" / name)
    return {
        "images": [
            {"id": 0, "file_name": "a é.png", "width": 60, "height": 40},
            {"id": 7, "file_name": "b.png", "width": 60, "height": 40},
        ],
        "categories": [{"id": 0, "name": "parent"}, {"id": 1, "name": "plate"}],
        "annotations": [
            {"image_id": 0, "category_id": 1, "bbox": [1, 2, 10, 20], "iscrowd": None},
            {"image_id": 0, "category_id": 1, "bbox": [30, 0, 5, 5], "iscrowd": 1},
            {
                "image_id": 0,
                "category_id": 1,
                "bbox": [40, 0, 5, 5],
                "iscrowd": 0.0,
                "ignore": True,
            },
        ],
    }


def write_and_read(directory, document, encoding="utf-8", **options):
    """Write `document` to labels.json in `directory`, and return its dataset set."""
    (directory / "labels.json").write_text(
        json.dumps(document, ensure_ascii=False), encoding=encoding
    )
    return cascado.read_dataset(directory, **options)


def assert_matches_document(dataset):
    """Assert that `dataset` has the images and boxes of the unmodified `document` fixture."""
    first, second = dataset.photos
    assert dataset.label == "plate"
    assert first.image.name == "a é.png"
    assert first.objects_xyxy.tolist() == [[1, 2, 11, 22]]
    assert first.ignored_xyxy.tolist() == [[30, 0, 35, 5], [40, 0, 45, 5]]
    assert second.objects_xyxy.shape == (0, 4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_decodes_unicode_encodings(tmp_path, document, encoding):
    assert_matches_document(write_and_read(tmp_path, document, encoding))


@pytest.mark.parametrize(
    "name", [r"images\a é.png", r"C:\Users\me\a é.png", "/home/me/images/a é.png"]
)
def test_coco_resolves_paths_from_other_machines(tmp_path, document, name):
    document["images"][0]["file_name"] = name
    assert_matches_document(write_and_read(tmp_path, document))


def test_coco_matches_ids_of_different_types(tmp_path, document):
    document["annotations"][0] |= {"image_id": "0", "category_id": 1.0}
    assert_matches_document(write_and_read(tmp_path, document))


def test_coco_skips_unrelated_json_file(tmp_path, document):
    (tmp_path / "settings.json").write_text("{}")
    assert_matches_document(write_and_read(tmp_path, document))


PARENT_ANNOTATION = {"image_id": 7, "category_id": 0, "bbox": [0, 0, 9, 9]}


def test_read_dataset_rejects_unknown_label(tmp_path, document):
    document["annotations"].append(PARENT_ANNOTATION)
    with pytest.raises(ValueError, match=r"no boxes of the class 'car'.*'parent', 'plate'"):
        write_and_read(tmp_path, document, label="car")


def test_read_dataset_matches_label_in_any_case(tmp_path, document):
    document["annotations"].append(PARENT_ANNOTATION)
    assert_matches_document(write_and_read(tmp_path, document, label="Plate"))


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("annotations", {"image_id": 9}, "annotation 0: there is no image with the id 9"),
        ("annotations", {"category_id": 9}, "no category with the id 9"),
        ("annotations", {"bbox": [1, 2, 3]}, "annotation 0: bbox is"),
        ("annotations", {"visible": 80}, "visible is 80; expected a fraction"),
        ("images", {"file_name": "other camera/b.png"}, "both .* resolve to"),
        ("categories", {"id": 1}, "the id 1 is used twice"),
        ("categories", {"name": None}, "its name is None"),
        ("images", {"id": 7}, "the id 7 is used twice"),
    ],
)
def test_coco_error_names_invalid_record(tmp_path, document, section, change, message):
    document[section][0] |= change
    with pytest.raises(ValueError, match=rf"labels\.json: .*{message}"):
        write_and_read(tmp_path, document)


@pytest.mark.parametrize(
    ("extra_fields", "expected_object", "expected_crowd"),
    [
        ({}, np.inf, np.nan),
        ({"visible": 0.5}, 0.5, np.nan),
        ({"visible": "0.5", "label": "Plate"}, 0.5, 0.5),
        ({"visible": 1.0, "label": "plate"}, np.inf, np.inf),
        ({"visible": 0.5, "label": "plate?"}, 0.5, np.nan),
        ({"visible": [1, 0], "label": "plate"}, np.inf, np.nan),
    ],
)
def test_coco_reads_visibility(tmp_path, document, extra_fields, expected_object, expected_crowd):
    for annotation in document["annotations"]:
        annotation |= extra_fields
    dataset = write_and_read(tmp_path, document)
    assert_matches_document(dataset)
    assert dataset.photos[0].object_visibility.tolist() == [expected_object]
    np.testing.assert_equal(dataset.photos[0].ignored_visibility, [expected_crowd, np.nan])


def test_read_dataset_requires_split_when_several_coco_files_exist(tmp_path, document):
    (tmp_path / "test.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="several label files"):
        write_and_read(tmp_path, document)


def test_photo_pixels_rejects_image_when_labelled_size_differs(tmp_path, document):
    document["images"][0] |= {"width": 40, "height": 60}
    with pytest.raises(ValueError, match="resized or rotated"):
        write_and_read(tmp_path, document).photos[0].pixels()
