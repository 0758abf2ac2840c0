"""Opens local video files and cameras with PyAV. It follows no URL or playlist."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cascado.video.sources import CAMERA_PREFIX, is_camera

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video import VideoStream

# FFmpeg detects the format by content, and would follow a playlist to other files and to the
# network. So only self-contained formats are allowed, and no protocol.
_FILE_OPTIONS = {
    "format_whitelist": "asf,av1,avi,dhav,dv,flv,h263,h264,hevc,ivf,jpeg_pipe,m4v,matroska,mjpeg,"
    "mov,mpeg,mpegts,mpegvideo,mpjpeg,mxf,nut,obu,ogg,rm,wtv,yuv4mpegpipe",
    "protocol_whitelist": "none",
}


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Yield the container of the file or camera `path`, and its first video stream.

    FFmpeg's errors, also those inside the block, become a ValueError that names `path`.
    """
    try:
        import av
    except ImportError:
        raise ValueError(f"{path}: video needs PyAV: pip install 'cascado[video]'") from None

    source_type = "camera" if is_camera(path) else "video"
    try:
        with ExitStack() as stack:
            if source_type == "camera":
                device, driver, options = _resolve_camera(path)
                container = av.open(device, "r", driver, container_options=options)
            else:
                # FFmpeg would parse a name such as `tcp:clip.mp4` as a URL.
                file = stack.enter_context(path.open("rb"))
                if not file.peek(1):
                    raise ValueError(f"{path}: the file is empty")
                container = av.open(file, "r", container_options=dict(_FILE_OPTIONS))
            stack.enter_context(container)
            streams = list_video_streams(container)
            if not streams or streams[0].codec_context is None:
                raise ValueError(f"{path}: contains no video in a known format")
            yield container, streams[0]
    except av.FFmpegError as error:
        raise ValueError(f"{path}: cannot read the {source_type}: {error.strerror}") from None


def list_video_streams(container: InputContainer) -> list[VideoStream]:
    """Return the video streams of `container`, without cover art, previews and extra layers."""
    from av.stream import Disposition

    auxiliary = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.dependent
    return [stream for stream in container.streams.video if not stream.disposition & auxiliary]


def _resolve_camera(path: Path) -> tuple[str, str, dict[str, str]]:
    """Return FFmpeg's device name, input format and options for the camera `path`."""
    name = str(path).removeprefix(CAMERA_PREFIX)
    if name == str(path):
        return str(path.resolve()), "v4l2", {}
    if sys.platform == "win32":
        return f"video={name}", "dshow", {}
    if sys.platform == "darwin":
        # Most cameras reject the driver's default of 29.97 frames per second.
        return f"{name}:none", "avfoundation", {"framerate": "30"}
    if not name.isdecimal():
        raise ValueError(f"{path}: expected a camera index, as in {CAMERA_PREFIX}0")
    return f"/dev/video{name}", "v4l2", {}
