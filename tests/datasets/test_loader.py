"""`image_files`, `read_backgrounds`, and the format-independent parts of `read_dataset`."""

import numpy as np
import pytest
from PIL import Image

from cascado.datasets import image_files, read_backgrounds, read_dataset


def test_image_files_lists_non_hidden_images_through_links(tmp_path):
    for name in (
        "top/a.JPG",
        "top/._a.jpg",
        "top/Thumbs.db",
        "top/.cache/b.png",
        "elsewhere/c.png",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "top/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "top/loop").symlink_to(tmp_path / "top")
    assert [file.name for file in image_files(tmp_path / "top")] == ["a.JPG", "c.png"]


@pytest.mark.parametrize(
    ("shape", "expected_count"),
    [((50, 60), 1), ((50, 60, 3), 1), ((5, 50, 60), 5), ((5, 50, 60, 3), 5)],
)
def test_read_backgrounds_distinguishes_image_from_stack(shape, expected_count):
    actual = [photo.pixels().shape[:2] for photo in read_backgrounds(np.zeros(shape))]
    assert actual == [(50, 60)] * expected_count


@pytest.mark.parametrize("tag", ["path", "filename"])
def test_voc_resolves_absolute_image_path(tmp_path, tag):
    (labels := tmp_path / "a/b/c/d/e").mkdir(parents=True)
    Image.new("L", (40, 40)).save(image := tmp_path / "photo.png")
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>20</xmax><ymax>20</ymax></bndbox>"
    text = f"<annotation><{tag}>{image}</{tag}><object><name>a</name>{box}</object></annotation>"
    (labels / "photo.xml").write_text(text)
    assert [photo.image for photo in read_dataset(labels).photos] == [image]


@pytest.mark.parametrize("label", [None, "cafe\u0301"])
def test_read_dataset_normalizes_unicode_class_names(tmp_path, label):
    Image.new("L", (40, 40)).save(tmp_path / "a.png")
    rows = "image,xmin,ymin,xmax,ymax,class\na.png,1,1,9,9,caf\xe9\na.png,11,11,29,29,cafe\u0301\n"
    (tmp_path / "labels.csv").write_text(rows, encoding="utf-8")
    dataset = read_dataset(tmp_path, label)
    assert (dataset.label, dataset.object_count) == ("caf\xe9", 2)
