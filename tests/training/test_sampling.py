import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from cascado import Jitter, Photo
from cascado.families import FAMILIES
from cascado.training.config.window import Window
from cascado.training.image_cache import ImageCache
from cascado.training.sampling.negatives import NegativeMiner
from cascado.training.sampling.photometric import blur_chroma
from cascado.training.sampling.positives import CropPadder, sample_positives

HAAR = FAMILIES["haar"]
NO_JITTER = {"roll_degrees": 0, "scale": 0, "aspect": 0, "shift_px": 0, "lighting": 0}


@pytest.mark.parametrize("mirror", [False, True])
def test_sample_positives_returns_box_with_context_without_jitter(mirror):
    rng = np.random.default_rng(0)
    gray = rng.integers(256, size=(60, 80), dtype=np.uint8)
    photo = Photo(gray, np.array([[30, 10, 50, 22]]))
    windows = sample_positives(
        [(photo, gray[..., None])], Window(20, 12, 2, HAAR), 2, Jitter(mirror, **NO_JITTER), rng
    )
    windows = windows.windows[:, 0]
    assert np.array_equal(windows[0], gray[8:24, 28:52])
    assert np.array_equal(windows[1], windows[0][:, ::-1] if mirror else windows[0])


def test_sample_positives_rolls_clockwise():
    rng = np.random.default_rng(0)
    gray = rng.integers(256, size=(40, 40), dtype=np.uint8)
    photo = Photo(gray, np.array([[10, 10, 30, 30]]))
    (window,) = sample_positives(
        [(photo, gray[..., None])], Window(20, 20, 0, HAAR), 1, Jitter(False, **NO_JITTER), rng, 90
    ).windows
    assert np.array_equal(window[0], np.rot90(gray[10:30, 10:30], -1))


def test_pad_crop_adds_texture():
    rng = np.random.default_rng(0)
    backgrounds = [Photo(rng.integers(256, size=(99, 99), dtype=np.uint8))]
    padder = CropPadder(
        backgrounds,
        ImageCache(False, 1),
        Window(24, 24, 2, FAMILIES["channels"]),
        rng,
    )
    flat = np.full((30, 30, 1), 120, np.uint8)
    photo, gray = padder.pad_crop(Photo(flat, np.array([[3, 3, 27, 27]])), flat)
    left, top, right, bottom = photo.objects_xyxy[0].astype(int)
    assert np.array_equal(gray[top - 3 : bottom + 3, left - 3 : right + 3], flat)
    assert left + 12 > np.hypot(20, 20)
    assert gray[: top - 6].std() > 20
    assert gray.mean() == pytest.approx(120, abs=5)


def test_sample_positives_returns_offsets_of_object():
    gray = np.zeros((200, 200), np.uint8)
    gray[95:105, 70:130] = 255
    photo = Photo(gray, np.array([[70, 80, 130, 120]]))
    jitter = Jitter(roll_degrees=40, scale=0.2, aspect=0, shift_px=4, lighting=0)
    windows, offsets = sample_positives(
        [(photo, gray[..., None])], Window(60, 60, 30, HAAR), 20, jitter, np.random.default_rng(0)
    )
    for (window,), (right, down, growth, widening, roll) in zip(windows, offsets, strict=True):
        positions = np.indices(window.shape)[::-1].reshape(2, -1) + 0.5
        center = np.average(positions, axis=1, weights=window.ravel())
        (xx, xy), (_, yy) = np.cov(positions, aweights=window.ravel())
        assert center - np.divide(window.shape[::-1], 2) == pytest.approx([right, down], abs=0.1)
        assert np.log(window.sum() / gray.sum() / 1.5) / 2 == pytest.approx(growth, abs=0.01)
        assert np.arctan2(2 * xy, xx - yy) / 2 == pytest.approx(roll, abs=0.01)
        assert widening == pytest.approx(np.log(1.5))


def test_sample_positives_occludes_at_most_one_quarter():
    gray = np.zeros((60, 60), np.uint8)
    gray[20:40, 20:40] = 255
    pair = Photo(gray, np.array([[20, 20, 40, 40]])), gray[..., None]
    windows, _ = sample_positives(
        [pair],
        Window(20, 20, 10, HAAR),
        400,
        Jitter(cover=0.3, **NO_JITTER),
        np.random.default_rng(0),
    )
    occluded_fractions = 1 - windows.sum(axis=(1, 2, 3)) / gray.sum()
    assert occluded_fractions.max() <= 0.25
    assert (occluded_fractions > 0).mean() == pytest.approx(0.3, abs=0.08)


def test_blur_chroma_matches_gaussian_filter():
    windows = np.random.default_rng(0).integers(256, size=(3, 3, 30, 24), dtype=np.uint8)
    blurred = windows.copy()
    blur_chroma(blurred, 1.5)
    expected = gaussian_filter(windows[:, 1:].astype(float), (0, 0, 1.5, 1.5))
    assert np.array_equal(blurred[:, 0], windows[:, 0])
    assert np.abs(blurred[:, 1:] - expected)[..., 6:-6, 6:-6].max() < 2


def test_mining_task_transforms_boxes_with_image():
    gray = np.zeros((40, 70, 1), np.uint8)
    gray[5:15, 10:40] = 1
    photo = Photo(gray, np.array([[10, 5, 40, 15]]))
    miner = NegativeMiner([photo], None, Window(8, 8, 0, HAAR), 3, 1, np.random.default_rng(0))
    distinct_boxes = set()
    for _ in range(80):
        image, (box,), *_ = miner.create_task(photo, 0.5, miner.rng).to_core_input(gray)
        left, top, right, bottom = map(int, box)
        assert image[top:bottom, left:right].sum() == (right - left) * (bottom - top) == 300
        distinct_boxes.add(tuple(box))
    assert len(distinct_boxes) == 8
