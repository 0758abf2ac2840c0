"""`region=` and `--region`, against the detections in the whole image."""

import io
import json
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image, ImageOps
from skimage.data import astronaut

import cascado
import videos
from cli_runner import run_cli
from network_models import make_network_model

FIXTURES = Path(__file__).with_name("fixtures")
MODEL_PATH = FIXTURES / "format-2-review.json"
# Each contains some of the six objects in `scene`.
BOXES = [[0, 0, 250, 200], [401, 163, 600, 300]]


@pytest.fixture(scope="module")
def scene():
    """Return a gray 600x300 image with one object in each of 3 x 2 cells."""
    return np.tile(Image.open(FIXTURES / "scene.png").convert("L").resize((200, 150)), (2, 3))


@pytest.fixture(scope="module")
def detector():
    return cascado.load(MODEL_PATH)


def make_mask(shape, boxes):
    mask = np.zeros(shape[:2], bool)
    for left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = True
    return mask


def select_centers(detections, mask):
    """Return the `detections` whose center, clipped to the image, is set in `mask`."""
    centers = (detections.xyxy[:, :2] + detections.xyxy[:, 2:]) / 2
    x, y = centers.clip(0, np.subtract(mask.shape[::-1], 1)).astype(int).T
    return detections[mask[y, x]]


def assert_equal_detections(actual, expected):
    assert len(actual) == len(expected) > 0
    assert actual.xyxy == pytest.approx(expected.xyxy, abs=1e-3)
    assert actual.scores == pytest.approx(expected.scores, abs=1e-5)
    assert actual.class_ids.tolist() == expected.class_ids.tolist()


def assert_region_selects_centers(detector, image, boxes):
    mask, unrestricted = make_mask(image.shape, boxes), detector.detect(image)
    expected = select_centers(unrestricted, mask)
    assert len(expected) < len(unrestricted)
    for region in (boxes, mask):
        assert_equal_detections(detector.detect(image, region=region), expected)


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(FIXTURES.glob("format-*.json")) if "requires" not in path.name],
    ids=lambda path: path.stem,
)
def test_region_selects_detections_of_stored_model(path, scene):
    assert_region_selects_centers(cascado.load(path), scene, BOXES)


@pytest.mark.parametrize(
    "model", ["face", Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")], ids=str
)
def test_region_selects_faces(model):
    image = np.tile(astronaut()[:240:2, 100:360:2], (2, 3, 1))
    assert_region_selects_centers(cascado.load(model), image, [[131, 0, 390, 119]])


def test_region_selects_detections_of_network():
    # The backbone's receptive field is smaller than the margin, and the input has fewer cells
    # than the limit on proposals, so the results are exact. Each box is smaller than its cell.
    model = make_network_model()
    layer = replace(
        model.dense_proposer.layers[0], scales=(0.004, 0, 0, 0, 0), biases=(0, -1, -1, -1, -1)
    )
    proposer = replace(model.dense_proposer, input_size=72, layers=(layer,))
    detector = replace(model, dense_proposer=proposer).to_detector()
    image = np.asarray(Image.fromarray(astronaut()).resize((1200, 200)))
    for boxes in ([[490, 0, 707, 200]], [[0, 0, 218, 200], [980, 0, 1200, 200]]):
        assert_region_selects_centers(detector, image, boxes)


@pytest.mark.parametrize("region", [(0, 0, 600, 300), [-9, -9, np.inf, 999], np.ones((300, 600))])
def test_region_changes_nothing_when_it_covers_image(region, detector, scene):
    for model in (detector, make_network_model().to_detector()):
        actual = model.detect(scene, region=region, threshold=0)
        assert_equal_detections(actual, model.detect(scene, threshold=0))


@pytest.mark.parametrize("region", [[], np.empty((0, 4)), np.zeros((300, 600), np.uint8)])
def test_region_gives_no_detections_when_empty(region, detector, scene):
    for model in (detector, make_network_model().to_detector()):
        assert len(model.detect(scene, region=region)) == 0


def test_region_excludes_object_when_mask_lacks_only_its_center(detector, scene):
    unrestricted, mask = detector.detect(scene), np.ones(scene.shape, bool)
    x, y = unrestricted.xyxy[0].reshape(2, 2).mean(axis=0).astype(int)
    mask[y, x] = False
    assert_equal_detections(detector.detect(scene, region=mask), unrestricted[1:])


def encode_image(image, format_name, **options):
    image.save(file := io.BytesIO(), format_name, **options)
    return file.getvalue()


def paint_on_transparency(image):
    """Return `image` as the alpha channel of a red layer, as a drawing program exports it."""
    layer = Image.new("RGBA", image.size, "red")
    layer.putalpha(image)
    return layer


@pytest.mark.parametrize(
    "convert_mask",
    [
        lambda image: np.asfortranarray(image),
        lambda image: np.asarray(image, int) * 256,
        lambda image: np.asarray(image.convert("RGB")),
        lambda image: image.convert("1"),
        lambda image: encode_image(image.point(lambda value: value // 255), "PNG"),
        lambda image: encode_image(image, "JPEG", quality=30),
        lambda image: encode_image(ImageOps.colorize(image, "black", "navy").quantize(), "GIF"),
        lambda image: encode_image(paint_on_transparency(image), "PNG"),
        lambda image: encode_image(paint_on_transparency(image).convert("LA"), "PNG"),
    ],
    ids=[
        "fortran",
        "int64",
        "rgb",
        "1-bit",
        "zero-one",
        "jpeg",
        "palette",
        "transparent",
        "gray-alpha",
    ],
)
def test_region_reads_mask_as_saved(convert_mask, detector, scene):
    region = convert_mask(Image.fromarray(make_mask(scene.shape, BOXES)).convert("L"))
    expected = detector.detect(scene, region=np.array(BOXES))
    assert_equal_detections(detector.detect(scene, region=region), expected)


@pytest.mark.parametrize(
    ("region", "error_type", "message"),
    [
        ((200, 100, 50, 50), ValueError, "expected left < right"),
        ((0, 0, np.nan, 50), ValueError, "expected left < right"),
        ((0, 0, 0.5, 1), ValueError, "not fractions"),
        ((600, 0, 700, 50), ValueError, "outside the 600x300 image"),
        ([(0, 0), (9, 0), (9, 9), (0, 9)], ValueError, r"shape \(4, 2\)"),
        (np.array([(0, 0), (9, 0), (9, 9)]), ValueError, r"shape \(3, 2\).* or a mask"),
        ([(0, 0, 9, 9), (1, 2)], ValueError, "not an array of numbers"),
        (np.ones((600, 300), bool), ValueError, "mask is 300x600, but the image is 600x300"),
        (np.full((300, 600), 0.3), ValueError, "booleans or integers"),
        (Image.new("L", (600, 300)), ValueError, "the mask is black"),
        (FIXTURES / "scene.png", ValueError, "scene.png: .* is gray"),
        ("absent.png", FileNotFoundError, "absent.png"),
        (5, TypeError, "region is a int"),
    ],
)
def test_region_raises_when_invalid(region, error_type, message, detector, scene):
    with pytest.raises(error_type, match=message):
        detector.detect(scene, region=region)


def test_detect_batch_reports_error_when_mask_fits_only_some_inputs(detector, scene):
    mask = make_mask(scene.shape, BOXES)
    results = cascado.detect_batch(detector, [scene[:99], scene], region=mask)
    mask[:] = False
    failure, result = results
    assert "mask is 600x300" in str(failure.error)
    assert_equal_detections(result.detections, detector.detect(scene, region=BOXES))


def test_detect_batch_raises_at_once_when_box_is_invalid(detector):
    with pytest.raises(ValueError, match="expected left < right"):
        cascado.detect_batch(detector, "absent.png", region=(9, 9, 0, 0))


def test_detect_batch_takes_region_in_stored_pixels_of_video(detector, scene, tmp_path):
    stored, box = np.asarray(Image.fromarray(scene).resize((300, 300))), [200, 150, 300, 300]
    path = videos.write_video(tmp_path / "a.mp4", [stored], pixel_aspect_ratio=Fraction(2))
    (unrestricted,), mask = cascado.detect_batch(detector, path), make_mask(stored.shape, [box])
    for region in (box, mask):
        (result,) = cascado.detect_batch(detector, path, region=region)
        assert_equal_detections(result.detections, select_centers(unrestricted.detections, mask))


@pytest.fixture
def input_directory(scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(scene).save("scene.png")
    Image.fromarray(make_mask(scene.shape, BOXES)).save("mask.png")


@pytest.mark.usefixtures("input_directory")
@pytest.mark.parametrize("values", [["0,0,250,200", "[401, 163, 600, 300]"], ["mask.png"]])
def test_detect_command_applies_region(values, detector, scene):
    result = run_cli("detect", MODEL_PATH, "scene.png", *(f"--region={text}" for text in values))
    actual = np.array([box["xyxy"] for box in json.loads(result.stdout)["detections"]])
    assert actual == pytest.approx(detector.detect(scene, region=BOXES).xyxy, abs=0.006)


@pytest.mark.usefixtures("input_directory")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--region 1,2,3", "expected boxes as LEFT,TOP,RIGHT,BOTTOM"),
        ("--region absent.png", "existing mask image"),
        ("--region mask.png --region 1,2,3,4", "or else one"),
        ("--region mask.png --draw mask.png", "input"),
    ],
)
def test_detect_command_rejects_invalid_region(options, message):
    result = run_cli("detect", MODEL_PATH, "scene.png", *options.split())
    assert result.exit_code
    assert message in result.stderr
