"""The detection cache of the pedestrian benchmark, and the INRIA loader's geometry."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cascado


@pytest.fixture
def import_bench(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    return lambda name: import_module(f"benches.{name}")


class CountingDetector:
    """Returns one box whose score is the number of scans so far."""

    def __init__(self, model_text):
        self.model_text, self.scan_count = model_text, 0

    def to_json(self):
        return self.model_text

    def detect(self, pixels, **options):
        self.scan_count += 1
        xyxy, scores = np.array([[0, 0, 4, 8]]), np.array([self.scan_count])
        return cascado.Detections(xyxy, scores, np.array(["person"]))


def test_detect_cached_scans_each_model_size_and_image_once(import_bench, tmp_path):
    detect_cached = import_bench("papers.pedestrians").detect_cached
    photos = [cascado.Photo(tmp_path / f"{index}.png") for index in range(3)]
    for photo in photos:
        Image.new("L", (8, 8)).save(photo.image)

    def get_scores(detector, photos, min_size):
        results = detect_cached(detector, photos, min_size, tmp_path / "cache/detections")
        return [int(scores[0]) for _, _, scores in results]

    detector = CountingDetector("first")
    assert get_scores(detector, photos[::2], 48) == [1, 2]
    assert get_scores(detector, photos, 48) == [1, 3, 2]
    assert get_scores(detector, photos, 80) == [4, 5, 6]
    assert get_scores(CountingDetector("second"), photos, 48) == [1, 2, 3]


def test_reduce_resolution_keeps_box_on_object(import_bench):
    pixels = np.zeros((200, 300), np.uint8)
    pixels[40:160, 100:150] = 255
    photo = cascado.Photo(pixels, [100, 40, 150, 160])
    actual = import_bench("datasets.inria_full").reduce_resolution(photo, 0.3)
    expected = Image.fromarray(actual.pixels(color=False)[..., 0] > 127).getbbox()
    np.testing.assert_allclose(actual.objects_xyxy[0], expected, atol=1)
