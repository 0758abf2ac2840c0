"""Expands a directory into its images and videos."""

from pathlib import Path

from cascado.paths import is_image, list_files
from cascado.video.sources import has_video_suffix


def list_sources(path: Path) -> list[Path]:
    """Return the images and videos under the directory `path`, sorted, or else `[path]`."""
    if not path.is_dir():
        return [path]
    # A directory among `files` is unreadable. It is kept, so that reading it reports the error.
    files = list_files(path, include_unreadable=True)
    if sources := [
        file for file in files if is_image(file) or has_video_suffix(file) or file.is_dir()
    ]:
        return sources
    raise ValueError(f"{path}: contains no images or videos")
