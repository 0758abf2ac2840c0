"""`screen_photo` repairs the boxes of an image, or skips it."""

import numpy as np
import pytest
from PIL import Image

from cascado.datasets import Photo, screen_photo

BOX = [10, 4, 30, 12]


@pytest.fixture
def pixels():
    """A dark 60x40 gray image that is white inside `BOX`."""
    pixels = np.random.default_rng(0).integers(100, size=(40, 60), dtype=np.uint8)
    pixels[4:12, 10:30] = 255
    return pixels


def write_image(path, pixels, orientation):
    """Write `pixels` to `path` with the EXIF `orientation`, and return `path`."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(path, exif=exif)
    return path


@pytest.mark.parametrize("color", [False, True])
def test_screen_photo_returns_valid_photo_unchanged(pixels, color):
    photo = Photo(np.dstack([pixels] * 3), [BOX, [-10, -10, 10, 10]], labelled_size=(60, 40))
    screened = screen_photo(photo, color)
    assert (screened.photo, screened.notes) == (photo, [])
    assert np.array_equal(screened.pixels, photo.pixels(color))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_screen_photo_rotates_boxes_by_exif_orientation(tmp_path, pixels, orientation, suffix):
    file = write_image(tmp_path / f"a.{suffix}", pixels, orientation)
    stored = Photo(file, BOX, BOX, labelled_size=(60, 40), others_xyxy=BOX)
    photo, upright, (note,) = screen_photo(stored, color=False)
    rows, columns, _ = np.nonzero(upright == 255)
    expected = [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
    for xyxy in (photo.objects_xyxy, photo.ignored_xyxy, photo.others_xyxy):
        assert xyxy.tolist() == expected
    assert np.array_equal(photo.pixels(False), upright)
    assert "EXIF" in note.text


def test_screen_photo_keeps_boxes_that_fit_only_upright_image(tmp_path, pixels):
    stored = Photo(
        write_image(tmp_path / "a.png", pixels, 6), [5, 30, 20, 55], labelled_size=(60, 40)
    )
    photo = screen_photo(stored, color=False).photo
    assert (photo.objects_xyxy.tolist(), photo.labelled_size) == ([[5, 30, 20, 55]], (40, 60))


def test_screen_photo_scales_boxes_when_image_was_resized(pixels):
    photo, _, (note,) = screen_photo(Photo(pixels, [20, 8, 60, 24], labelled_size=(120, 80)), False)
    assert (photo.objects_xyxy.tolist(), photo.labelled_size) == ([BOX], (60, 40))
    assert "scaled" in note.text


def test_screen_photo_drops_boxes_outside_image(pixels):
    boxes = [[70, 0, 80, 10], BOX, [59, 0, 79, 10]]
    photo, _, notes = screen_photo(Photo(pixels, boxes, object_visibility=[1, 0.5, 1]), False)
    assert (photo.objects_xyxy.tolist(), photo.object_visibility.tolist()) == ([BOX], [0.5])
    assert len(notes) == 2


@pytest.mark.parametrize(
    ("box", "size", "cause"),
    [
        (BOX, (40, 60), "cropped, stretched or rotated"),
        (BOX, (60, 60), "cropped, stretched or rotated"),
        ([35, 25, 50, 35], (30, 20), "its labels are for 30x20"),
        ([70, 0, 80, 10], None, "none lies inside"),
    ],
)
def test_screen_photo_skips_image_when_labels_cannot_be_repaired(pixels, box, size, cause):
    photo, decoded, (note,) = screen_photo(Photo(pixels, box, labelled_size=size), True)
    assert (photo, decoded) == (None, None)
    assert cause in note.text


def test_screen_photo_accepts_blank_image_only_as_background():
    blue = np.full((40, 60, 3), (0, 0, 255), dtype=np.uint8)
    assert "blank" in screen_photo(Photo(blue, BOX), True).notes[0].text
    assert screen_photo(Photo(blue), True).notes == []


@pytest.mark.parametrize("length", [None, 0, 20, 500])
def test_screen_photo_warns_when_file_is_missing_or_truncated(tmp_path, pixels, length):
    file = tmp_path / "a.png"
    if length is not None:
        file.write_bytes(write_image(file, pixels, 1).read_bytes()[:length])
    photo, _, (note,) = screen_photo(Photo(file, BOX), True)
    assert (photo, note.file) == (None, str(file))
    assert "a.png" not in note.text
