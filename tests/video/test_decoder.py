import socket
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import cascado
import videos
from cascado.images import as_gray
from cascado.video import containers, decoder


def test_detect_batch_yields_index_time_and_detections_per_frame(detector, tmp_path):
    images = videos.make_frames(5)
    path = videos.write_video(tmp_path / "a.mkv", images, "ffv1", ticks=[20, 21, 22, 25, 30])
    results = list(cascado.detect_batch(detector, [path, path]))
    expected = [(0, 0), (1, 0.1), (2, 0.2), (3, 0.5), (4, 1)]
    assert [(result.frame, result.time) for result in results] == 2 * expected
    for result, image in zip(results, 2 * images, strict=True):
        assert (result.size, len(result.detections)) == ((160, 120), 1)
        assert np.array_equal(result.detections.xyxy, detector.detect(image).xyxy)


@pytest.mark.parametrize("turn_count", [1, 2, 3])
def test_detect_batch_applies_display_rotation(detector, turn_count, tmp_path):
    (image,) = videos.make_frames(1)
    path = videos.write_video(
        tmp_path / "a.mp4", [np.rot90(image, -turn_count)], rotation=90 * turn_count
    )
    (result,) = cascado.detect_batch(detector, path)
    assert result.size == (160, 120)
    assert result.detections.xyxy == pytest.approx(detector.detect(image).xyxy, abs=4)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.AVI", "mpeg4"),
        ("a.flv", "libx264"),
        ("a.h264", "libx264"),
        ("b.avi", "libx264"),
        ("a.mjpeg", "mjpeg"),
        ("a.mpg", "mpeg2video"),
        ("a.ts", "libx264"),
        ("a.webm", "libvpx"),
        ("a.wmv", "wmv2"),
    ],
)
def test_detect_batch_reads_every_frame_of_container(detector, name, codec, tmp_path):
    path = videos.write_video(tmp_path / name, videos.make_frames(6), codec)
    results = list(cascado.detect_batch(detector, path))
    assert [result.frame for result in results] == list(range(6))
    assert np.all(np.diff([result.time for result in results]) > 0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mkv", {}),
        ("a.mp4", {"x264-params": "open-gop=1:bframes=3:b-adapt=0"}),
        ("a.mkv", {"x264-params": "open-gop=1:bframes=3:b-adapt=0"}),
        ("a.mp4", {"x264-params": "intra-refresh=1"}),
        ("a.mkv", {"x264-params": "intra-refresh=1"}),
        ("a.mp4", {"ticks": range(-5, 75)}),
    ],
)
def test_split_into_clips_covers_whole_video(name, options, tmp_path):
    path = videos.write_video(tmp_path / name, videos.make_frames(80), **options)
    clips = decoder.split_into_clips(path)
    assert len(clips) >= 3
    actual = [frame for clip in clips for frame in decoder.read_frames(path, clip)]
    expected = list(decoder.read_frames(path))
    assert [frame.time for frame in actual] == [frame.time for frame in expected]
    assert np.array_equal([frame.pixels for frame in actual], [frame.pixels for frame in expected])


def test_detect_batch_yields_other_frames_before_error_when_packet_is_corrupt(detector, tmp_path):
    path = videos.write_video(tmp_path / "a.mp4", videos.make_frames(30))
    with av.open(path) as container:
        offset = [packet.pos for packet in container.demux(video=0)][15]
    data = bytearray(path.read_bytes())
    data[offset : offset + 8] = b"\xff" * 8
    path.write_bytes(data)
    *frames, last_result = cascado.detect_batch(detector, path)
    assert [result.frame for result in frames] == list(range(29))
    assert frames[-1].time == 2.9
    assert "a.mp4: the video is damaged" in str(last_result.error)


@pytest.mark.parametrize("length", [0, 3, 40, 900])
def test_detect_batch_returns_error_when_video_is_truncated(detector, length, tmp_path, capfd):
    path = videos.write_video(tmp_path / "a.mp4", videos.make_frames(10))
    path.write_bytes(path.read_bytes()[:length])
    (result,) = cascado.detect_batch(detector, path)
    assert str(path) in str(result.error)
    assert capfd.readouterr().err == ""


def test_detect_batch_rejects_urls_and_playlists(detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    videos.write_video(tmp_path / "real.ts", videos.make_frames(2))
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        Path("hls.mp4").write_text(
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        )
        Path("list.mp4").write_text("ffconcat version 1.0\nfile real.ts\n")
        results = list(cascado.detect_batch(detector, [url, "hls.mp4", "list.mp4", "file:real.ts"]))
        assert [result.error is not None for result in results] == 4 * [True]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_detect_batch_reads_file_whose_name_has_protocol_prefix(detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    videos.write_video(Path("concat:real.ts"), videos.make_frames(2))
    assert [result.frame for result in cascado.detect_batch(detector, "concat:real.ts")] == [0, 1]


def test_detect_batch_reads_camera_lazily(detector, monkeypatch):
    test_pattern = ("testsrc=size=64x48:rate=5", "lavfi", {})
    monkeypatch.setattr(containers, "_resolve_camera", lambda path: test_pattern)
    results = cascado.detect_batch(detector, "camera:0")
    first_results = [next(results) for _ in range(3)]
    results.close()
    actual = [(result.time, result.size) for result in first_results]
    assert actual == [(time, (64, 48)) for time in (0, 0.2, 0.4)]


def test_detect_batch_names_video_extra_when_pyav_is_missing(detector, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    (result,) = cascado.detect_batch(detector, "a.mp4")
    assert "pip install 'cascado[video]'" in str(result.error)


def test_detect_batch_applies_display_flip(detector, tmp_path):
    (image,) = videos.make_frames(1)
    path = videos.write_video(tmp_path / "a.mp4", [image[:, ::-1]], hflip=True)
    (result,) = cascado.detect_batch(detector, path)
    assert result.detections.xyxy == pytest.approx(detector.detect(image).xyxy, abs=4)


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "ffv1"), ("a.webm", "libvpx")])
def test_detect_batch_ends_with_error_when_matroska_is_truncated(detector, name, codec, tmp_path):
    path = videos.write_video(tmp_path / name, videos.make_frames(60), codec)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    *frames, last_result = cascado.detect_batch(detector, path)
    assert 10 <= len(frames) < 50
    assert "damaged" in str(last_result.error)


def test_detect_batch_continues_time_across_concatenated_recordings(detector, tmp_path):
    path = videos.write_video(tmp_path / "a.ts", videos.make_frames(5))
    path.write_bytes(path.read_bytes() * 2)
    times = [result.time for result in cascado.detect_batch(detector, path) if not result.error]
    assert times == pytest.approx(np.arange(10) / 10)


@pytest.mark.parametrize(
    ("name", "codec", "muxer_options"),
    [
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.avi", "mpeg4", {}),
        ("a.mkv", "libx264", {}),
        ("a.webm", "libvpx", {"live": "1"}),
        ("a.flv", "libx264", {}),
        ("a.wmv", "wmv2", {}),
        ("a.mxf", "mpeg2video", {}),
        ("a.ogv", "libvpx", {}),
        ("a.ts", "libx264", {}),
        ("a.m2ts", "libx264", {}),
        ("a.vob", "mpeg2video", {}),
        ("a.y4m", "wrapped_avframe", {}),
        ("a.ivf", "libvpx", {}),
        ("a.mjpeg", "mjpeg", {}),
        ("a.h264", "libx264", {}),
    ],
)
def test_read_frames_raises_only_when_video_is_truncated(name, codec, muxer_options, tmp_path):
    images = list(np.random.default_rng(0).integers(256, size=(15, 48, 64), dtype=np.uint8))
    path = videos.write_video(tmp_path / name, images, codec, rate=25, muxer_options=muxer_options)
    times = np.array([frame.time for frame in decoder.read_frames(path)])
    assert times - times[0] == pytest.approx(np.arange(15) / 25)
    data = path.read_bytes()
    with av.open(path) as container:
        offset = [packet.pos for packet in container.demux() if packet.size][13]
    lengths = [len(data) * percent // 100 for percent in (31, 57, 83)]
    # Only these containers declare their length, which reveals a cut between two frames.
    if path.suffix in (".mp4", ".avi", ".mkv", ".flv", ".wmv", ".mxf", ".ogv"):
        lengths.append(offset)
    for length in lengths:
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=name):
            list(decoder.read_frames(path))


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mp4"])
def test_read_frames_raises_when_region_is_zeroed(name, tmp_path):
    path = videos.write_video(tmp_path / name, videos.make_frames(30), "mjpeg")
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux() if packet.size]
    data = bytearray(path.read_bytes())
    data[offsets[10] - 8 : offsets[13] - 8] = bytes(offsets[13] - offsets[10])
    path.write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        list(decoder.read_frames(path))


@pytest.mark.parametrize(
    ("codec", "options"), [("mjpeg", {}), ("mpeg4", {}), ("mpeg4", {"bf": "2"}), ("libx264", {})]
)
def test_detect_batch_counts_dropped_avi_frames_in_time(detector, codec, options, tmp_path):
    ticks = [0, 1, 5, 6, 7, 30, 31, 32]
    path = videos.write_video(
        tmp_path / "a.avi", videos.make_frames(8), codec, ticks=ticks, **options
    )
    actual = [result.time for result in cascado.detect_batch(detector, path)]
    assert actual == pytest.approx(np.divide(ticks, 10))


@pytest.mark.parametrize("turn_count", [0, 1])
def test_detect_batch_corrects_non_square_pixels(detector, turn_count, tmp_path):
    (image,) = videos.make_frames(1)
    stored = np.rot90(Image.fromarray(image).resize((80, 120)), -turn_count)
    ratio = Fraction(1, 2) if turn_count else Fraction(2)
    path = tmp_path / "a.mp4"
    videos.write_video(path, [stored], rotation=90 * turn_count, pixel_aspect_ratio=ratio)
    (result,) = cascado.detect_batch(detector, path)
    assert (result.size, result.pixel_aspect_ratio) == ((80, 120), 2)
    actual = result.detections.xyxy * [2, 1, 2, 1]
    assert actual == pytest.approx(detector.detect(image).xyxy, abs=4)


def write_frame(path, samples, pixel_format, **tags):
    """Encode one frame losslessly, with `tags` as its color metadata."""
    frame = av.VideoFrame.from_ndarray(samples, pixel_format)
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 10)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = frame.width, frame.height, pixel_format
        for name, value in tags.items():
            setattr(context, name, value)
            setattr(frame, name, value)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize("bit_depth", [8, 16])
@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize(("colorspace", "kr", "kb"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)])
def test_read_frames_applies_color_tags(bit_depth, is_full_range, colorspace, kr, kb, tmp_path):
    red, _, blue = expected = np.array([200, 60, 90])
    luma = expected @ [kr, 1 - kr - kb, kb]
    yuv = np.array([luma, (blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)])
    yuv = (
        np.add(yuv, (0, 128, 128))
        if is_full_range
        else yuv * (219, 224, 224) / 255 + (16, 128, 128)
    )
    samples = np.tile(np.rint(yuv * 2 ** (bit_depth - 8)), (16, 16, 1)).astype(f"u{bit_depth // 8}")
    pixel_format = "yuv444p" if bit_depth == 8 else "yuv444p16le"
    samples = np.moveaxis(samples, 2, 0) if bit_depth == 8 else samples
    tags = {"colorspace": colorspace, "color_range": 1 + is_full_range}
    (frame,) = decoder.read_frames(write_frame(tmp_path / "a.mkv", samples, pixel_format, **tags))
    assert frame.pixels[8, 8] == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("bit_count", [10, 12, 14, 16])
def test_read_frames_scales_narrow_gray_range_like_array(tmp_path, bit_count):
    samples = (1 << bit_count - 1) + videos.make_frames(1)[0].astype(np.uint16) // 4
    (frame,) = decoder.read_frames(write_frame(tmp_path / "a.mkv", samples, f"gray{bit_count}le"))
    assert np.array_equal(as_gray(frame.pixels), as_gray(samples))


def test_detect_batch_reports_second_video_stream(detector, tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        streams = [container.add_stream("mpeg4", 10) for _ in range(2)]
        for index, image in enumerate(videos.make_frames(5)):
            frame = av.VideoFrame.from_ndarray(image, "gray")
            frame.pts = index
            container.mux([packet for stream in streams for packet in stream.encode(frame)])
    *frames, last_result = cascado.detect_batch(detector, tmp_path / "a.mkv")
    assert len(frames) == 5
    assert "has 2 video streams" in str(last_result.error)
