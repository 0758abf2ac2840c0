"""One detector is shared among threads and processes."""

import ctypes
import multiprocessing
import platform
import zlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from skimage.data import astronaut

import cascado
from subprocess_runner import run_in_subprocess


def make_mixed_size_frames(count):
    """Return `count` mostly small frames. Some contain a face; some are below the window size."""
    rng, image = np.random.default_rng(0), astronaut()[:256, 100:356]
    frames = []
    for index in range(count):
        height, width = rng.integers(1, 257 if index % 50 == 0 else 50, 2)
        step = 1 if index % 50 == 0 else 4
        frame = image[48 * (step > 1) :: step, 48 * (step > 1) :: step][:height, :width]
        frames.append(frame.copy() if index % 3 else frame[:, :, 1])
    return frames


def compute_digest(detections):
    """Return the number of `detections`, and a checksum of their boxes and scores."""
    return len(detections), zlib.crc32(detections.xyxy.tobytes() + detections.scores.tobytes())


class MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (("counters", ctypes.c_size_t * 10),)


def read_allocated_bytes():
    """Return the bytes that malloc has in use. Unlike the resident set, they have little noise."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo
    counters = mallinfo2().counters
    mapped_bytes, heap_bytes = counters[4], counters[7]
    return mapped_bytes + heap_bytes


def run_stress_test(threads):
    """Detect in 8 rounds of 1,280 frames on `threads` threads that share a detector.

    Return the face count of a serial pass, and each round's mismatch count and allocated bytes.
    """
    detector, frames = cascado.load("face"), make_mixed_size_frames(1280)
    expected = [compute_digest(detector.detect(frame, threads=1)) for frame in frames]

    def count_mismatches(indices):
        # A second thread's buffers would come and go, which hides a small leak.
        detect = partial(detector.detect, threads=1 if threads == 1 else None)
        return sum(compute_digest(detect(frames[index])) != expected[index] for index in indices)

    rng, rounds = np.random.default_rng(0), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(8):
            parts = np.split(rng.permutation(len(frames)), 8)
            rounds.append((sum(pool.map(count_mismatches, parts)), read_allocated_bytes()))
    return sum(count for count, _ in expected), *zip(*rounds, strict=True)


# With eight threads, the buffers of each grow until it has seen the largest frame.
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's mallinfo2")
@pytest.mark.parametrize(("threads", "max_bytes_per_frame"), [(1, 20), (8, 350)])
def test_detect_is_deterministic_in_constant_memory(threads, max_bytes_per_frame, monkeypatch):
    # Otherwise Python's small objects bypass malloc.
    monkeypatch.setenv("PYTHONMALLOC", "malloc")
    # malloc counts the freed chunks in a thread's cache as in use.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
    face_count, mismatch_counts, byte_counts = run_in_subprocess(run_stress_test, threads)
    assert face_count > 100
    assert sum(mismatch_counts) == 0
    assert byte_counts[-1] - byte_counts[2] < 5 * 1280 * max_bytes_per_frame


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_detect_returns_same_result_in_worker_processes(detector, labelled_image, method):
    images = [np.tile(np.roll(labelled_image[0], shift), (3, 3)) for shift in range(4)]
    # The parent's thread pool exists from here on.
    expected = [compute_digest(detector.detect(image)) for image in images]
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        assert list(map(compute_digest, pool.map(detector.detect, images, timeout=120))) == expected


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_detect_works_in_child_forked_during_scans(detector, labelled_image):
    image = np.tile(labelled_image[0], (3, 3))
    expected = compute_digest(detector.detect(image))

    def exit_with_comparison():
        raise SystemExit(compute_digest(detector.detect(image)) != expected)

    with ThreadPoolExecutor(2) as pool:
        scans = pool.map(detector.detect, [image] * 100)
        children = [
            multiprocessing.get_context("fork").Process(target=exit_with_comparison)
            for _ in range(10)
        ]
        for child in children:
            child.daemon = True
            child.start()
        assert set(map(compute_digest, scans)) == {expected}
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * 10
