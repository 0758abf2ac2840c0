"""Huge images and extreme options need bounded memory, or are rejected quickly."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

import cascado
from cascado import boxes, opencv
from cascado.images import as_pixels
from subprocess_runner import linux_only, measure_peak_memory, run_in_subprocess

pytestmark = linux_only

CASCADE_PATH = Path(cv2.__file__).with_name("data") / "haarcascade_frontalface_alt2.xml"
FACE_OFFSET = 9000


def make_huge_image(mode):
    """Return a 100-megapixel PIL image of `mode`, with a portrait at `FACE_OFFSET` in x and y."""
    image = Image.new(mode, (10_000, 10_000), "gray")
    image.paste(Image.fromarray(astronaut()).convert(mode), (FACE_OFFSET, FACE_OFFSET))
    return image


def detect_in_huge_image(model, mode, path):
    """Return the boxes relative to the portrait, and the peak bytes including the image.

    The image is read from `path`, or is passed as an array if that is `None`.
    """
    detector, image = cascado.load(model), path or np.asarray(make_huge_image(mode))
    detections, peak_bytes = measure_peak_memory(lambda: detector.detect(image, min_size=60))
    return detections.xyxy - FACE_OFFSET, peak_bytes + (0 if path else image.nbytes)


@pytest.mark.parametrize(
    ("model", "mode", "name"),
    [("person", "RGB", None), ("person", "L", "a.png"), ("face", "RGB", "a.jpg")],
)
def test_detect_needs_under_three_times_image_size_at_100_megapixels(tmp_path, model, mode, name):
    if name:
        exif = Image.Exif()
        exif[0x0112] = 3
        make_huge_image(mode).rotate(180).save(tmp_path / name, exif=exif, compress_level=1)
    xyxy, peak_bytes = run_in_subprocess(
        detect_in_huge_image, model, mode, name and tmp_path / name
    )
    assert peak_bytes < 3 * 10**8 * len(mode)
    if model == "face":
        assert boxes.compute_iou(xyxy[:1], np.array([[178, 76, 270, 168]])) > 0.7


def scan_with_option(option, shape, value, row):
    """Scan `row`, tiled to `shape`, with `option=value`. Return the outcome and the peak bytes."""
    image = np.broadcast_to(np.resize(row, shape[1]), shape)
    face, classifier = cascado.load("face"), opencv.CascadeClassifier(CASCADE_PATH)

    def scan_image():
        try:
            if option == "min_size":
                face.detect(image, min_size=value)
            else:
                classifier.detectMultiScale(image, value)
        except ValueError as error:
            return str(error)
        return "done"

    return measure_peak_memory(scan_image)


@pytest.mark.parametrize(
    ("option", "shape", "value", "expected"),
    [
        ("min_size", (240, 320), 1, "done"),
        ("min_size", (2160, 3840), 1, "over the limit of 1000000000 pixels; raise min_size"),
        ("min_size", (10, 10), 1e-300, "raise min_size"),
        ("min_size", (100_000, 100_000), 5000, "100000x100000, over the limit"),
        ("scaleFactor", (40, 40), 1.0001, "done"),
        ("scaleFactor", (480, 640), 1.0001, "over 10000 scales"),
        ("scaleFactor", (480, 640), 1 + 1e-15, "over 10000 scales"),
        ("scaleFactor", (100_000, 100_000), 2, "100000x100000, over the limit"),
    ],
)
def test_scan_needs_little_memory_when_option_is_extreme(option, shape, value, expected):
    message, peak_bytes = run_in_subprocess(
        scan_with_option, option, shape, value, astronaut()[:2, :, 1], max_megabytes=1000
    )
    assert expected in message
    assert peak_bytes < 64 << 20


def test_as_pixels_rejects_file_when_header_exceeds_pixel_limit(tmp_path):
    Image.new("RGB", (1, 1)).save(path := tmp_path / "claims.png")
    png = bytearray(path.read_bytes())
    png[16:24] = struct.pack(">II", 30_000, 20_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    path.write_bytes(png)
    with pytest.raises(ValueError, match=r"claims\.png: .*30000x20000, over 500 megapixels"):
        as_pixels(path)


@pytest.mark.parametrize("mode", ["L", "RGB", "P", "I;16", "F"])
def test_as_pixels_returns_same_pixels_when_copying_in_strips(monkeypatch, mode):
    values = astronaut()[:101, :77]
    values_by_mode = {
        "I;16": values[..., 0].astype(np.uint16) * 9,
        "F": values[..., 0] / np.float32(255),
    }
    image = Image.fromarray(values_by_mode.get(mode, values)).convert(mode)
    expected = as_pixels(image)
    monkeypatch.setattr("cascado.images.pillow._PIXELS_PER_STRIP", 1000)
    assert np.array_equal(as_pixels(image), expected)
