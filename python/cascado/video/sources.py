"""Recognizes video files and cameras by their paths."""

import os
import re
from pathlib import Path

from cascado.paths import is_image

_VIDEO_SUFFIX = re.compile(
    r"\.(26[45]|3g[2p]|asf|av1|avc|avi|dav|divx|dv|f4v|flv|h26[345]|hevc|ivf|m[124]v|m2t|m2?ts"
    r"|mjpe?g|mkv|mod|mov|mp4|mpe|mpe?g|mpv|mxf|nut|obu|og[mv]|qt|rm|rmvb|tod|ts|vob|vro|webm|wmv"
    r"|wtv|y4m)",
    re.IGNORECASE,
)
CAMERA_PREFIX = "camera:"


def has_video_suffix(path: Path) -> bool:
    """Test whether the suffix of `path` is that of a video format, ignoring case."""
    return _VIDEO_SUFFIX.fullmatch(path.suffix) is not None


def is_camera(path: Path) -> bool:
    """Test whether `path` is a video device, or `camera:NAME` and not an existing file."""
    if str(path).startswith(CAMERA_PREFIX):
        return not os.path.lexists(path)
    return not is_image(path) and path.is_char_device() and path.resolve().name.startswith("video")


def is_video(path: Path) -> bool:
    """Test whether `path` is a video file or a camera."""
    return has_video_suffix(path) or is_camera(path)
