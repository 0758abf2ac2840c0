"""Decodes a video, either whole or in clips that together yield the same frames."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cascado._checks import INPUT_ERRORS
from cascado._types import Pixels
from cascado.images.bit_depth import to_uint8
from cascado.video.containers import list_video_streams, open_video
from cascado.video.integrity import is_container_intact
from cascado.video.sources import is_camera

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.packet import Packet
    from av.video import VideoFrame, VideoStream
    from av.video.reformatter import VideoReformatter

_DEFAULT_FRAME_RATE = 25
# These have an index and a timestamp on every frame, so seeking in them is exact.
_SEEKABLE_FORMATS = {"mov", "matroska"}
# Amortizes the cost of opening the file.
_MIN_FRAMES_PER_CLIP = 24
# A ratio beyond this, or its inverse, is corrupt metadata.
_MAX_PIXEL_ASPECT_RATIO = 8


class Frame(NamedTuple):
    """An upright RGB frame. `time`, on the stream's own clock, and `duration` are in seconds."""

    pixels: Pixels
    time: float
    duration: float
    frame_rate: Fraction
    pixel_aspect_ratio: Fraction


class Clip(NamedTuple):
    """The frames from the key frame at `start_pts` up to, but excluding, that at `end_pts`."""

    start_pts: float = -math.inf
    end_pts: float = math.inf


WHOLE_VIDEO = Clip()


def read_frames(path: Path, clip: Clip = WHOLE_VIDEO) -> Iterator[Frame]:
    """Yield the frames of `clip`. A damaged video raises `ValueError` after its readable ones."""
    with open_video(path) as (container, stream):
        decoder = _Decoder(container, stream)
        av_frames = decoder.decode_frames()
        if clip.start_pts > -math.inf:
            container.seek(int(clip.start_pts), stream=stream)
            first = next(av_frames, None)
            if first and first.key_frame and first.pts is not None and first.pts <= clip.start_pts:
                av_frames = chain([first], av_frames)
            else:
                # Some streams mark frames as key frames that cannot be decoded alone.
                container.seek(stream.start_time or 0, stream=stream)
                decoder = _Decoder(container, stream)
                av_frames = decoder.decode_frames()
        frame = None
        for frame in _convert_frames(av_frames, clip, stream):
            yield frame
        format_name, stream_count = container.format.name, len(list_video_streams(container))
    is_last_clip = clip.end_pts == math.inf
    if decoder.has_errors or (is_last_clip and not is_container_intact(path, format_name)):
        raise ValueError(f"{path}: the video is damaged or truncated; frames may be missing")
    if decoder.skipped_packet_count > stream_count:
        raise ValueError(f"{path}: has {stream_count} video streams; only the first was processed")
    if frame is None and clip == WHOLE_VIDEO:
        raise ValueError(f"{path}: the video has no frames")


def split_into_clips(path: Path) -> list[Clip]:
    """Return clips that cover the video, without decoding it, or none if seeking is inexact.

    A damaged file also has none, since `read_frames` then yields what precedes the damage.
    """
    if is_camera(path):
        return []
    with suppress(*INPUT_ERRORS), open_video(path) as (container, stream):
        if _SEEKABLE_FORMATS.isdisjoint(container.format.name.split(",")):
            return []
        boundaries, frame_count, max_pts = [-math.inf], 0, -math.inf
        for packet in (packet for packet in container.demux(stream) if packet.size):
            # Decreasing timestamps would assign frames to the wrong clip.
            if packet.pts is None or (packet.is_keyframe and packet.pts <= max_pts):
                return []
            if packet.is_keyframe and frame_count >= _MIN_FRAMES_PER_CLIP:
                boundaries.append(packet.pts)
                frame_count = 0
            frame_count += not packet.is_discard
            max_pts = max(max_pts, packet.pts)
        return [Clip(*pair) for pair in pairwise([*boundaries, math.inf])]
    return []


def estimate_frame_count(path: Path) -> int:
    """Return the number of frames according to the header of `path`, or 0 if it is unknown."""
    if not path.is_file():
        return 0
    with open_video(path) as (container, stream):
        return stream.frames or round((container.duration or 0) / 1e6 * _get_frame_rate(stream))


class _Decoder:
    """Decodes `stream`. Like a player it continues after errors, and it sets `has_errors`."""

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self._container = container
        self._stream = stream
        self._is_avi = container.format.name == "avi"
        self.has_errors = False
        self.skipped_packet_count = 0
        """The number of packets that belong to the file's other video streams."""
        # FFmpeg's threads would conceal errors differently from run to run.
        if not stream.codec_context.is_open:
            stream.codec_context.thread_count = 1

    def decode_frames(self) -> Iterator[VideoFrame]:
        """Yield the frames from the container's current position to its end, in display order."""
        import av

        packet_count = end_offset = 0
        try:
            for packet in self._container.demux(tuple(list_video_streams(self._container))):
                if not packet.size:
                    continue
                if packet.stream_index != self._stream.index:
                    self.skipped_packet_count += 1
                    continue
                packet_count, end_offset = packet_count + 1, (packet.pos or 0) + packet.size
                self.has_errors |= packet.is_corrupt
                yield from self._decode_packet(packet)
        except av.FFmpegError:
            yield from self._decode_packet(None)
            raise
        yield from self._decode_packet(None)
        # These demuxers skip an unreadable frame without an error.
        if self._is_avi:
            indexed_count = sum(entry.size > 0 for entry in self._stream.index_entries)
            self.has_errors |= packet_count < indexed_count
        elif self._container.format.name == "yuv4mpegpipe":
            self.has_errors |= end_offset < (self._container.size or 0)

    def _decode_packet(self, packet: Packet[VideoStream] | None) -> list[VideoFrame]:
        """Return the frames that `packet` completes. `None` flushes the decoder."""
        import av

        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError:
            self.has_errors = True
            return []
        self.has_errors |= any(frame.is_corrupt for frame in frames)
        # AVI stores no presentation times: a frame is shown when the decoder outputs it.
        if self._is_avi:
            for frame in frames:
                frame.pts = frame.dts
        return frames


def _convert_frames(
    av_frames: Iterator[VideoFrame], clip: Clip, stream: VideoStream
) -> Iterator[Frame]:
    """Yield a `Frame` for each of `av_frames` that lies in `clip`."""
    from av.video.reformatter import VideoReformatter

    # All frames share it, since its setup costs as much as a conversion.
    reformatter = VideoReformatter()
    frame_rate, time_base = _get_frame_rate(stream), float(stream.time_base)
    aspect_ratio = _get_pixel_aspect_ratio(stream)
    next_time, matrix = 0.0, None
    for frame in av_frames:
        if frame.pts is not None and frame.pts >= clip.end_pts:
            return
        if frame.pts is not None and frame.pts < clip.start_pts:
            continue
        time = next_time if frame.pts is None else frame.pts * time_base
        duration = frame.duration * time_base if frame.duration > 0 else 1 / float(frame_rate)
        next_time = time + duration
        matrix = matrix or _get_display_matrix(frame)
        pixels = _apply_display_matrix(_to_rgb(frame, reformatter), *matrix)
        upright_ratio = 1 / aspect_ratio if abs(matrix[1]) > abs(matrix[0]) else aspect_ratio
        yield Frame(pixels, time, duration, frame_rate, upright_ratio)


def _to_rgb(frame: VideoFrame, reformatter: VideoReformatter) -> Pixels:
    """Convert `frame` to (height, width, 3) uint8."""
    # Thermal and industrial cameras use only a part of their range.
    if frame.format.name.startswith(("gray10", "gray12", "gray14", "gray16")):
        return to_uint8(frame.to_ndarray()).repeat(3, axis=2)
    return np.asarray(reformatter.reformat(frame, format="rgb24").to_ndarray(), np.uint8)


def _get_display_matrix(frame: VideoFrame) -> list[int]:
    """Return the linear part [a, b, c, d] of the display matrix of `frame`, or the identity."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return [1, 0, 0, 1]
    return list(np.frombuffer(side_data, np.int32)[[0, 1, 3, 4]].tolist())


def _apply_display_matrix(pixels: Pixels, a: int, b: int, c: int, d: int) -> Pixels:
    """Return a view of `pixels`, rotated and flipped by the map (x, y) -> (ax + cy, bx + dy)."""
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _get_pixel_aspect_ratio(stream: VideoStream) -> Fraction:
    """Return a stored pixel's width over its height, or 1 if it is unknown or implausible."""
    ratio = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1
    is_valid = 1 / _MAX_PIXEL_ASPECT_RATIO <= ratio <= _MAX_PIXEL_ASPECT_RATIO
    return Fraction(1) * (ratio if is_valid else 1)


def _get_frame_rate(stream: VideoStream) -> Fraction:
    """Return the nominal frames per second of `stream`."""
    return Fraction(1) * (stream.guessed_rate or stream.average_rate or _DEFAULT_FRAME_RATE)
