"""Validates an image's labels against its pixels, and repairs the boxes or skips the image."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from typing import NamedTuple

import numpy as np

from cascado import boxes
from cascado._types import Floats, Pixels
from cascado.datasets.dataset import Note, Photo, decode_image, describe_read_error
from cascado.images import read_image_header

type _Size = tuple[int, int]

# With less of its box inside the image, an object can be neither learned nor detected.
_MIN_FRACTION_INSIDE = 0.1
# Compression noise on an image of one color spans up to this many gray levels.
_MAX_BLANK_RANGE = 2
# For each transposing EXIF orientation: whether the stored x and y axes are reversed.
_REVERSED_AXES = {5: (False, False), 6: (False, True), 7: (True, True), 8: (True, False)}


class Screened(NamedTuple):
    """The result of `screen_photo`."""

    photo: Photo | None
    """None if the image is skipped, and the original object if nothing was repaired."""
    pixels: Pixels | None
    notes: list[Note]


def screen_photo(photo: Photo, color: bool) -> Screened:
    """Decode an image once, as `Photo.pixels` does, and validate its labels against the pixels.

    An invalid file gives a warning in `notes` instead of an error. This function is thread-safe.
    """
    return validate_photo(photo, lambda: decode_image(photo.image, color))


def validate_photo(
    photo: Photo, decode: Callable[[], Pixels], size: _Size | None = None
) -> Screened:
    """Implement `screen_photo`. `decode` may reduce the image if `size` is its full one."""
    repairs: list[str] = []
    try:
        pixels = decode()
        size = size or (pixels.shape[1], pixels.shape[0])
        if len(photo.objects_xyxy) and _is_blank(pixels):
            raise ValueError("the image is blank, but has boxes")
        repaired = _drop_outside_boxes(_map_boxes_to_image(photo, size, repairs), size, repairs)
    except (OSError, ValueError) as error:
        cause = describe_read_error(photo.name, error)
        return Screened(None, None, [Note(photo.name, f"{cause}; skipped")])
    return Screened(repaired, pixels, [Note(photo.name, text) for text in repairs])


def _is_blank(pixels: Pixels) -> bool:
    """Return whether `pixels`, (height, width, channels), have one color up to noise."""
    # A sparse sample is enough to reject nearly every image.
    if np.ptp(pixels[:, :, 0].diagonal()) > _MAX_BLANK_RANGE:
        return False
    samples = (pixels[::16, ::16], pixels)
    return all(np.ptp(sample, axis=(0, 1)).max() <= _MAX_BLANK_RANGE for sample in samples)


def _map_boxes_to_image(photo: Photo, size: _Size, repairs: list[str]) -> Photo:
    """Return `photo` with its boxes rotated or scaled to the decoded (width, height) `size`.

    Append a message to `repairs` for a change. Raise `ValueError` if the mapping is unknown.
    """
    labelled = photo.labelled_size
    if labelled is None or labelled == size:
        return photo
    mismatch = "the image is {}x{}, but its labels are for {}x{}".format(*size, *labelled)
    image = photo.image
    orientation = read_image_header(image).orientation if isinstance(image, str | PathLike) else 1
    if orientation in _REVERSED_AXES and labelled == size[::-1]:
        # Some tools display the upright image, but record the size of the stored one.
        if _compute_overflow(photo, size) <= 1 < _compute_overflow(photo, labelled):
            repairs.append(f"{mismatch}; the boxes fit only the upright image, and were kept")
            return replace(photo, labelled_size=size)
        repairs.append(f"{mismatch}; the boxes were rotated by its EXIF orientation")
        return _transform_boxes(
            photo, size, lambda xyxy: _orient_boxes(xyxy, labelled, orientation)
        )
    # Boxes outside the recorded size were not drawn on an image of that size.
    is_inside = _compute_fractions_inside(photo.objects_xyxy, labelled) >= 0.5
    if boxes.is_rescaled(size, labelled) and is_inside.all():
        repairs.append(f"{mismatch}; the boxes were scaled to it")
        return _transform_boxes(photo, size, lambda xyxy: xyxy * (size * 2) / (labelled * 2))
    raise ValueError(f"{mismatch}, and it may have been cropped, stretched or rotated")


def _compute_overflow(photo: Photo, size: _Size) -> float:
    """Return by how many pixels the boxes of `photo` exceed the (width, height) `size`."""
    xyxy = np.vstack([photo.objects_xyxy, photo.ignored_xyxy, photo.others_xyxy])
    return float((xyxy[:, 2:] - size).max(initial=0))


def _orient_boxes(xyxy: Floats, stored_size: _Size, orientation: int) -> Floats:
    """Return the (n, 4) boxes `xyxy` of a stored image after the EXIF `orientation`, 5 to 8."""
    corners = xyxy.reshape(-1, 2, 2)
    mirrored = np.subtract(stored_size, corners)
    corners = np.where(_REVERSED_AXES[orientation], mirrored, corners)
    transposed = corners[..., ::-1]
    return np.sort(transposed, axis=1).reshape(-1, 4)


def _transform_boxes(photo: Photo, size: _Size, transform: Callable[[Floats], Floats]) -> Photo:
    """Return `photo` with `transform` applied to all its boxes, and `labelled_size` = `size`."""
    return replace(
        photo,
        objects_xyxy=transform(photo.objects_xyxy),
        ignored_xyxy=transform(photo.ignored_xyxy),
        others_xyxy=transform(photo.others_xyxy),
        labelled_size=size,
    )


def _drop_outside_boxes(photo: Photo, size: _Size, repairs: list[str]) -> Photo:
    """Return `photo` without the objects outside an image of `size`; list them in `repairs`."""
    is_inside = _compute_fractions_inside(photo.objects_xyxy, size) >= _MIN_FRACTION_INSIDE
    if is_inside.all():
        return photo
    messages = [
        "the box {} lies outside the {}x{} image".format(box.round(2).tolist(), *size)
        for box in photo.objects_xyxy[~is_inside]
    ]
    # The objects are probably elsewhere in the image, so it is not a valid background.
    if not is_inside.any():
        raise ValueError(f"{messages[0]}, and none lies inside")
    repairs += [f"{message}; dropped" for message in messages]
    return replace(
        photo,
        objects_xyxy=photo.objects_xyxy[is_inside],
        object_visibility=photo.object_visibility[is_inside],
        class_ids=photo.class_ids[is_inside],
    )


def _compute_fractions_inside(xyxy: Floats, size: _Size) -> Floats:
    """Return the fraction of the area of each of `xyxy` that is inside an image of `size`."""
    nonnegative = np.maximum(xyxy, 0)
    clipped = np.minimum(nonnegative, size * 2)
    inside_sizes = boxes.compute_box_sizes(clipped)
    return np.asarray((inside_sizes / boxes.compute_box_sizes(xyxy)).prod(axis=1))
