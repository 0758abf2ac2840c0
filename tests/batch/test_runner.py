import errno
import itertools
import os
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cascado
import synthetic
import videos
from dask_cluster import cluster  # noqa: F401


def summarize_result(result):
    """Return the fields of the `BatchResult` as a tuple that supports `==`."""
    detections = result.detections
    boxes = detections and (
        detections.xyxy.tolist(),
        detections.scores.tolist(),
        detections.labels.tolist(),
    )
    return result.source, result.frame, result.time, result.size, boxes, type(result.error)


@pytest.mark.parametrize("threads", [1, 4])
def test_detect_batch_yields_results_and_errors_in_input_order(
    detector, labelled_image, threads, tmp_path
):
    pixels, _ = labelled_image
    Image.fromarray(pixels).save(tmp_path / "b.png")
    (tmp_path / "a.png").write_text("broken")
    (tmp_path / "empty").mkdir()
    inputs = [np.tile(pixels, (3, 3)), tmp_path, None, Image.fromarray(pixels), tmp_path / "empty"]
    results = list(cascado.detect_batch(detector, inputs, threads=threads))
    assert [(result.source, result.size, result.error is None) for result in results] == [
        (0, (960, 720), True),
        (tmp_path / "a.png", None, False),
        (tmp_path / "b.png", (320, 240), True),
        (2, None, False),
        (3, (320, 240), True),
        (tmp_path / "empty", None, False),
    ]
    assert np.array_equal(results[2].detections.xyxy, detector.detect(pixels).xyxy)
    assert results[2].pixels is None


def test_detect_batch_merges_models_by_descending_score(detector, labelled_image):
    from skimage.data import astronaut

    plates, _ = labelled_image
    pixels = np.hstack([plates, astronaut()[: len(plates), 130:330, 1]])
    options = {"threshold": -np.inf, "min_size": 24}
    (result,) = cascado.detect_batch(["face", detector], pixels, **options)
    detections = result.detections
    assert np.all(np.diff(detections.scores) <= 0)
    for model in (detector, cascado.load("face")):
        expected = model.detect(pixels, **options)
        assert len(expected)
        assert np.array_equal(detections[detections.labels == model.label].xyxy, expected.xyxy)


def test_detect_batch_copies_reused_input_buffer(detector):
    buffer = np.zeros((40, 40), dtype=np.uint8)

    def refill_buffer():
        for level in range(20):
            buffer[:] = level
            yield buffer

    results = cascado.detect_batch(detector, refill_buffer(), threads=2, keep_pixels=True)
    assert [result.pixels.max() for result in results] == list(range(20))


def test_detect_batch_consumes_inputs_lazily(detector):
    indices = itertools.count()
    results = cascado.detect_batch(detector, (np.zeros((40, 40)) for _ in indices), threads=2)
    with closing(results):
        assert [next(results).source for _ in range(20)] == list(range(20))
    assert next(indices) <= 27


def test_detect_batch_joins_threads_when_closed(detector):
    results = cascado.detect_batch(detector, itertools.repeat(np.zeros((40, 40))), threads=2)
    next(results)
    results.close()
    assert not [
        thread for thread in threading.enumerate() if thread.name.startswith("cascado-batch")
    ]


def test_detect_batch_rejects_invalid_option_before_iteration(detector):
    with pytest.raises(ValueError, match="min_size"):
        cascado.detect_batch(detector, [], min_size=-1)


def test_detect_batch_rejects_empty_models():
    with pytest.raises(ValueError, match="models is empty"):
        cascado.detect_batch([], [])


def test_detect_batch_matches_local_results_when_cluster_loses_worker(
    detector,
    labelled_image,
    cluster,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    monkeypatch.chdir(tmp_path)
    synthetic.write_coco(synthetic.make_dataset(seed=5, image_count=20), tmp_path)
    Path("images/007.png").write_text("broken")
    videos.write_video(Path("a.mp4"), videos.make_frames(70))
    videos.write_video(Path("a.ts"), videos.make_frames(4))
    inputs = ["images", "a.mp4", "absent.mp4", "a.ts", labelled_image[0]]
    expected = list(map(summarize_result, cascado.detect_batch(detector, inputs)))
    assert len(expected) == 96

    results = map(
        summarize_result, cascado.detect_batch(detector, inputs, scheduler=cluster.address)
    )
    first_results = list(itertools.islice(results, 10))
    cluster.kill_worker()
    assert [*first_results, *results] == expected

    frames = cascado.detect_batch(detector, "a.ts", scheduler=cluster.address, keep_pixels=True)
    assert [frame.pixels.shape for frame in frames] == 4 * [(120, 160, 3)]


def test_detect_batch_yields_earlier_results_when_input_iterator_raises(detector, labelled_image):
    def generate_frames():
        yield from [labelled_image[0]] * 3
        raise RuntimeError("camera disconnected")

    results = cascado.detect_batch(detector, generate_frames(), threads=4)
    assert [next(results).source for _ in range(3)] == [0, 1, 2]
    with pytest.raises(RuntimeError, match="camera disconnected"):
        next(results)


def test_detect_batch_cancels_running_scans_when_closed():
    """Scanning the second image would take minutes."""
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(side, side), dtype=np.uint8) for side in (60, 3000)]
    results = cascado.detect_batch("person-hog-cov", images, min_size=10, threads=2)
    next(results)
    start = time.monotonic()
    results.close()
    assert time.monotonic() - start < 10


def test_detect_batch_reports_unreadable_directory_entries(
    detector, labelled_image, tmp_path, monkeypatch
):
    Image.fromarray(labelled_image[0]).save(tmp_path / "a.png")
    (tmp_path / "b.heic").write_bytes(b"from a phone")
    (tmp_path / "c.jpg").symlink_to("nowhere")
    (tmp_path / "locked").mkdir()

    def scan_unless_locked(path, scandir=os.scandir):
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_locked)
    actual = [
        (result.source.name, bool(result.error))
        for result in cascado.detect_batch(detector, tmp_path)
    ]
    assert actual == [("a.png", False), ("b.heic", True), ("c.jpg", True), ("locked", True)]


@pytest.mark.parametrize("keep_pixels", [False, True])
def test_detect_batch_returns_result_per_page(detector, labelled_image, keep_pixels, tmp_path):
    image = Image.fromarray(labelled_image[0])
    blank = Image.new(image.mode, image.size)
    for name in ("a.png", "b.tif"):
        blank.save(tmp_path / name, save_all=True, append_images=[image], duration=500)
    results = cascado.detect_batch(detector, tmp_path, keep_pixels=keep_pixels)
    count = len(detector.detect(image))
    actual = [(result.frame, result.time, len(result.detections)) for result in results]
    assert actual == [(0, 0, 0), (1, 0.5, count), (0, None, 0), (1, None, count)]
