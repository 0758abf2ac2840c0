"""Encodes images as a video with the timestamps, aspect ratio and color tags of a source video."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from cascado._checks import INPUT_ERRORS
from cascado.outputs import WATERMARK, OutputFile
from cascado.video.containers import open_video

VIDEO_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm", ".avi": "avi"}
"""FFmpeg's container format for each suffix that can be written."""

# Encoders in order of preference. Their default options are far slower than detection.
# With B-frames, MP4 would get a wrong duration at a variable frame rate.
_CODECS = {"libx264": {"preset": "veryfast", "crf": "20", "bf": "0"}, "mpeg4": {"qmax": "4"}}
_CODECS_BY_FORMAT = {
    "webm": {"libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0"}},
    "avi": {"mpeg4": _CODECS["mpeg4"]},
}
# Divides the frame interval at the usual frame rates, and is within MPEG-4's limit.
_TIME_BASE = Fraction(1, 60000)
_MIN_AVI_TICK_SECONDS = 0.001
# Limited-range BT.601, which decoders also assume where the container cannot store these tags.
_YUV_TAGS = {"colorspace": 6, "color_range": 1}

type FrameWriter = Callable[[Image.Image, float, float], None]


@contextmanager
def write_video(
    output_file: OutputFile,
    source: Path,
    size: tuple[int, int],
    frame_rate: Fraction,
    pixel_aspect_ratio: Fraction,
) -> Iterator[FrameWriter]:
    """Yield `write_frame(image, time, duration)`, which takes an RGB image and seconds.

    `size` (width, height), `frame_rate` and `pixel_aspect_ratio` describe the upright frames of
    the video or camera `source`. If the block raises, `output_file` is left unchanged.
    """
    import av
    from av.video.reformatter import VideoReformatter

    path = output_file.path
    format_name = VIDEO_FORMATS[path.suffix.lower()]
    codecs = _CODECS_BY_FORMAT.get(format_name, _CODECS)
    if not (codec := next((name for name in codecs if name in av.codecs_available), None)):
        raise ValueError(f"{path}: this build of PyAV has no encoder for {format_name}")
    rate = frame_rate.limit_denominator(1001)
    time_base = _choose_avi_time_base(source, rate) if format_name == "avi" else _TIME_BASE
    color_tags = _YUV_TAGS | _read_color_tags(source)
    # Chroma subsampling needs an even width and height.
    width, height = (length + length % 2 for length in size)
    reformatter, last_pts = VideoReformatter(), -1
    durations_by_pts: dict[int | None, int] = {}

    def encode_frame(frame: av.VideoFrame | None) -> None:
        """Mux the packets that `frame` completes. `None` flushes the encoder."""
        for packet in stream.encode(frame):
            packet.duration = durations_by_pts.pop(packet.pts, 1)
            container.mux(packet)

    def write_frame(image: Image.Image, time: float, duration: float) -> None:
        """Append `image`, to be displayed from `time` for `duration` seconds."""
        nonlocal last_pts
        samples = np.asarray(image)
        if image.width % 2 or image.height % 2:
            samples = np.pad(samples, [(0, image.height % 2), (0, image.width % 2), (0, 0)], "edge")
        rgb_frame = av.VideoFrame.from_ndarray(samples, "rgb24")
        frame = reformatter.reformat(
            rgb_frame, width, height, "yuv420p", dst_colorspace="ITU601", dst_color_range="MPEG"
        )
        for name, value in color_tags.items():
            setattr(frame, name, value)
        frame.pts = last_pts = max(round(time / time_base), last_pts + 1)
        frame.time_base = time_base
        durations_by_pts[last_pts] = max(1, round(duration / time_base))
        encode_frame(frame)

    try:
        with output_file.open_atomic() as file, av.open(file, "w", format_name) as container:
            container.metadata["comment"] = WATERMARK
            stream = cast("av.VideoStream", container.add_stream(codec, rate, dict(codecs[codec])))
            context = stream.codec_context
            context.width, context.height, context.pix_fmt = width, height, "yuv420p"
            context.sample_aspect_ratio = pixel_aspect_ratio
            for name, value in color_tags.items():
                setattr(context, name, value)
            stream.time_base = context.time_base = time_base
            yield write_frame
            encode_frame(None)
    except av.FFmpegError as error:
        raise ValueError(f"{path}: cannot write the video: {error.strerror}") from None


def _read_color_tags(source: Path) -> dict[str, int]:
    """Return the transfer function and primaries of `source`, which decoding leaves unchanged."""
    if source.is_file():
        with suppress(*INPUT_ERRORS), open_video(source) as (_, stream):
            context = stream.codec_context
            return {"color_trc": context.color_trc, "color_primaries": context.color_primaries}
    return {}


def _choose_avi_time_base(source: Path, frame_rate: Fraction) -> Fraction:
    """Return the longest tick that separates the frames of `source`; AVI stores every tick."""
    min_interval = math.inf
    if source.is_file():
        with suppress(*INPUT_ERRORS), open_video(source) as (container, stream):
            ticks = {packet.pts for packet in container.demux(stream) if packet.pts is not None}
            intervals = (end - start for start, end in pairwise(sorted(ticks)))
            min_interval = min(intervals, default=math.inf) * float(stream.time_base)
    # The tolerance absorbs timestamps that were rounded to milliseconds.
    ticks_per_frame = math.ceil(1 / (frame_rate * max(min_interval, _MIN_AVI_TICK_SECONDS)) - 0.1)
    tick_rate = math.ceil(frame_rate * ticks_per_frame) if ticks_per_frame > 1 else frame_rate
    return Fraction(1, tick_rate)
