"""Reads the lists of OpenCV's trainer: `bg.txt` holds image paths, and `info.dat` also boxes."""

import os
from pathlib import Path
from typing import NamedTuple

from cascado.datasets.text import add_line_context, read_list_lines
from cascado.images.files import check_image_header


class InfoEntry(NamedTuple):
    """One image of an info file."""

    image_path: str
    boxes_xywh: list[list[int]]
    line_number: int


def read_image_list(path: Path, directories: list[Path]) -> list[str]:
    """Return the image on each line of `path`, from the first of `directories` that has it."""
    if path.is_dir():
        raise ValueError(f"{path}: is a directory; expected a text file with one image per line")
    image_paths = []
    for line_number, line in read_list_lines(path):
        with add_line_context(path, line_number):
            image_paths.append(_resolve_image(line, directories))
    if not image_paths:
        raise ValueError(f"{path}: lists no images")
    return image_paths


def read_info(path: Path) -> list[InfoEntry]:
    """Return the entries of the info file at `path`, which must hold at least one box."""
    from cascado.datasets.formats.opencv_lists import parse_info_file

    entries = []
    for name, boxes, line_number in parse_info_file(path):
        with add_line_context(path, line_number):
            entries.append(
                InfoEntry(_resolve_image(name, [path.parent, Path()]), boxes, line_number)
            )
    if not any(entry.boxes_xywh for entry in entries):
        raise ValueError(f"{path}: lists no boxes")
    return entries


def _resolve_image(name: str, directories: list[Path]) -> str:
    """Return the first file called `name` in `directories`, and check that it is an image."""
    name = name.strip().strip('"')
    # On a long list, creating `Path` objects would take longer than a short run.
    for spelling in (name, name.replace("\\", "/")):
        for directory in directories:
            path = os.path.join(directory, spelling) if directory.parts else spelling  # noqa: PTH118
            if os.path.isfile(path):  # noqa: PTH113
                check_image_header(path)
                return path
    raise ValueError(f"there is no file {name}, beside the list or in the working directory")
