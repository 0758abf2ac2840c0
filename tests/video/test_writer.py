from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import videos
from cascado.batch import detect_batch
from cascado.outputs import DRAWING_OUTPUT, OutputManager
from cascado.video.writer import VIDEO_FORMATS, write_video

COLOR = (200, 60, 90)


def write_copy(source, path):
    """Write a frame of `COLOR` for each frame of `source`, and return the results of both."""
    results = list(detect_batch("face", source))
    output_file = OutputManager().reserve_output(path, DRAWING_OUTPUT)
    properties = results[0].size, results[0].frame_rate, results[0].pixel_aspect_ratio
    with write_video(output_file, source, *properties) as write_frame:
        for result in results:
            write_frame(Image.new("RGB", result.size, COLOR), result.time, result.duration)
    return results, list(detect_batch("face", path, keep_pixels=True))


@pytest.mark.parametrize("suffix", VIDEO_FORMATS)
@pytest.mark.parametrize(
    "ticks",
    [range(0, 40, 4), [0, 4, 8, 12, 100, 200, 300], [*range(0, 200, 20), *range(200, 230)]],
    ids=["constant", "decreasing", "increasing"],
)
def test_write_video_keeps_timestamps(suffix, ticks, tmp_path):
    source = videos.write_video(
        tmp_path / "a.mkv", videos.make_frames(len(ticks)), ticks=ticks, rate=100
    )
    expected, actual = write_copy(source, tmp_path / f"copy{suffix}")
    expected_times = [result.time for result in expected]
    assert [result.time for result in actual] == pytest.approx(expected_times, abs=0.011)
    with av.open(source) as original, av.open(tmp_path / f"copy{suffix}") as copy:
        assert copy.duration == pytest.approx(original.duration, abs=50_000)


@pytest.mark.parametrize("suffix", VIDEO_FORMATS)
def test_write_video_keeps_aspect_ratio(suffix, tmp_path):
    source = videos.write_video(
        tmp_path / "a.mp4", videos.make_frames(2), pixel_aspect_ratio=Fraction(64, 45)
    )
    _, (actual, _) = write_copy(source, tmp_path / f"copy{suffix}")
    assert float(actual.pixel_aspect_ratio) == pytest.approx(64 / 45, rel=0.01)


@pytest.mark.parametrize("suffix", VIDEO_FORMATS)
def test_write_video_keeps_color_when_size_is_odd(suffix, tmp_path):
    source = videos.write_video(tmp_path / "a.mkv", [np.zeros((31, 45), np.uint8)], "ffv1")
    _, (actual,) = write_copy(source, tmp_path / f"copy{suffix}")
    np.testing.assert_allclose(actual.pixels, np.full((32, 46, 3), COLOR), atol=5)


def test_write_video_keeps_hdr_transfer_function(tmp_path):
    tags = {"color_trc": "arib-std-b67", "color_primaries": "bt2020"}
    write_copy(
        videos.write_video(tmp_path / "a.mp4", videos.make_frames(2), **tags), tmp_path / "copy.mp4"
    )
    with av.open(tmp_path / "copy.mp4") as container:
        frame = next(container.decode())
    assert (frame.color_trc, frame.color_primaries) == (18, 9)
