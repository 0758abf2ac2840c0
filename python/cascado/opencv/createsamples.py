"""Creates samples as `opencv_createsamples` does: by distorting an image, or by cropping boxes."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from cascado._types import Floats, Pixels
from cascado.datasets.text import add_line_context
from cascado.images import as_gray
from cascado.opencv.distortion import Distorter, DistortionParams
from cascado.opencv.lists import InfoEntry, read_image_list, read_info
from cascado.opencv.vec import VEC_OUTPUT, read_vec, serialize_vec
from cascado.outputs import DRAWING_OUTPUT, OutputManager, OutputType

_MAX_PIXEL_COUNT = 10**9

# A box with less of its area inside the image has wrong coordinates, such as two corners.
_MIN_VISIBLE_FRACTION = 2 / 3


def _is_test_image_list(path: Path) -> bool:
    """Test whether every line at `path` is one that `_write_test_images` writes."""
    with path.open("rb") as file:
        return all(re.fullmatch(rb"\d+(_\d+){4}\.jpg 1( \d+){4}", line.strip()) for line in file)


_TEST_IMAGE_LIST_OUTPUT = OutputType("a list of generated test images", _is_test_image_list)
# The file name, which encodes the box, distinguishes a test image from other JPEG files.
_TEST_IMAGE_OUTPUT = OutputType.from_header("a JPEG image", rb"\xff\xd8\xff")


@dataclass(frozen=True)
class CreatesamplesParams(DistortionParams):
    """The values of all flags. The paths that are set select the mode."""

    info_path: Path | None
    image_path: Path | None
    vec_path: Path | None
    bg_path: Path | None
    max_count: int
    width: int
    height: int
    max_scale: float
    zoom: float | None

    def has_valid_mode(self) -> bool:
        """Test whether the paths that are set select one of the four modes."""
        if self.vec_path is None:
            return all([self.image_path, self.bg_path, self.info_path])
        return any([self.image_path, self.info_path, not self.bg_path])


def run_createsamples(params: CreatesamplesParams, log: Callable[[str], None]) -> None:
    """Write the files of the mode that `params` selects, which must be valid."""
    info_path, image_path, vec_path = params.info_path, params.image_path, params.vec_path
    bg_path, count, size = params.bg_path, params.max_count, (params.width, params.height)
    backgrounds = (
        read_image_list(bg_path, [bg_path.parent, Path()]) if bg_path and image_path else []
    )
    if vec_path is None:
        _write_test_images(params, backgrounds, log)
        return

    is_viewer = not (image_path or info_path)
    entries = read_info(info_path) if info_path and not image_path else []
    input_paths = [vec_path] if is_viewer else filter(None, [info_path, image_path, bg_path])
    outputs = OutputManager([*input_paths, *backgrounds, *(it.image_path for it in entries)])
    vec_file = None if is_viewer else outputs.reserve_output(vec_path, VEC_OUTPUT)
    has_sheet = params.zoom or is_viewer
    sheet_file = outputs.reserve_output(f"{vec_path}.png", DRAWING_OUTPUT) if has_sheet else None
    if image_path:
        if count * params.width * params.height > _MAX_PIXEL_COUNT:
            raise ValueError(
                f"-num {count} samples of this size exceed {_MAX_PIXEL_COUNT:.0e} pixels"
            )
        samples = Distorter(image_path, params).create_samples(count, size, backgrounds)
    elif info_path:
        if sum(len(entry.boxes_xywh) for entry in entries) > count:
            log(f"{info_path} lists more boxes than -num {count}; the rest are skipped.")
        samples = np.array(list(islice(crop_boxes(info_path, entries, size, log), count)))
    else:
        samples = read_vec(vec_path, *size)
        log(f"{vec_path} holds {len(samples)} samples.")
    if vec_file:
        vec_file.write_bytes(serialize_vec(samples))
        log(f"Wrote {len(samples)} samples to {vec_path}")
    if sheet_file:
        sheet_file.write_image(_draw_contact_sheet(samples[:400], params.zoom or 4.0))
        log(f"Wrote {sheet_file.path}")


def _write_test_images(
    params: CreatesamplesParams, background_paths: list[str], log: Callable[[str], None]
) -> None:
    """Paste the object on each background, and list the resulting images in `params.info_path`."""
    assert params.image_path is not None
    assert params.info_path is not None
    distorter, size = Distorter(params.image_path, params), (params.width, params.height)
    outputs = OutputManager(filter(None, [params.image_path, params.bg_path, *background_paths]))
    list_file, lines = outputs.reserve_output(params.info_path, _TEST_IMAGE_LIST_OUTPUT), []
    for number, path in enumerate(background_paths[: params.max_count], 1):
        if (result := distorter.create_test_image(path, size, params.max_scale)) is None:
            log(f"{path} is skipped: it is too small for the object.")
            continue
        image, xywh = result
        name = "_".join(f"{value:04}" for value in (number, *xywh)) + ".jpg"
        image_file = outputs.reserve_output(params.info_path.parent / name, _TEST_IMAGE_OUTPUT)
        image_file.write_image(image, quality=95)
        lines.append(f"{name} 1 {' '.join(map(str, xywh))}\n")
    if not lines:
        raise ValueError("the object fits in no background; lower -w and -h, or raise -maxscale")
    list_file.write_bytes("".join(lines).encode())
    log(f"Wrote {len(lines)} test images, one per background, and listed them in {list_file.path}")


def _draw_contact_sheet(samples: Pixels, zoom: float) -> Image.Image:
    """Return the (n, height, width) `samples` in rows of 20, scaled by `zoom`."""
    cells = np.pad(samples, ((0, -len(samples) % 20), (1, 1), (1, 1)), constant_values=255)
    sheet = Image.fromarray(np.block([list(row) for row in np.split(cells, len(cells) // 20)]))
    size = max(round(zoom * sheet.width), 1), max(round(zoom * sheet.height), 1)
    return sheet.resize(size, Image.Resampling.NEAREST)


def crop_boxes(
    info_path: Path, entries: Sequence[InfoEntry], size: tuple[int, int], log: Callable[[str], None]
) -> Iterator[Pixels]:
    """Yield each box of `entries`, clipped to its image and resized to `size` (width, height)."""
    for path, boxes_xywh, line_number in entries:
        with add_line_context(info_path, line_number):
            image = as_gray(path)
            for x, y, width, height in boxes_xywh:
                (left, right), (top, bottom) = np.maximum([[x, x + width], [y, y + height]], 0)
                crop, box = image[top:bottom, left:right], f"the box {x} {y} {width} {height}"
                if not crop.size or crop.size < _MIN_VISIBLE_FRACTION * width * height:
                    raise ValueError(
                        f"{box} is empty or not inside {path}, "
                        f"which is {image.shape[1]}x{image.shape[0]}"
                    )
                if crop.size < width * height:
                    log(f"{info_path}: line {line_number}: {box} is clipped to the image.")
                yield _resize_crop(crop, *size)


def _resize_crop(crop: Pixels, width: int, height: int) -> Pixels:
    """Resize `crop` with OpenCV's area filter, or with its linear one if either side grows."""
    is_area_filter = crop.shape[0] >= height and crop.shape[1] >= width
    row_weights = _compute_resize_weights(crop.shape[0], height, is_area_filter)
    column_weights = _compute_resize_weights(crop.shape[1], width, is_area_filter)
    resized = row_weights @ crop @ column_weights.T
    return np.asarray(np.rint(resized), np.uint8)


def _compute_resize_weights(old_size: int, new_size: int, is_area_filter: bool) -> Floats:
    """Return the (`new_size`, `old_size`) matrix that resizes one axis. Each row sums to 1."""
    step, sources, targets = old_size / new_size, np.arange(old_size), np.arange(new_size)[:, None]
    if is_area_filter:
        starts, ends = targets * step, (targets + 1) * step
        overlaps = np.minimum(sources + 1, ends) - np.maximum(sources, starts)
    else:
        centers = ((targets + 0.5) * step - 0.5).clip(0, old_size - 1)
        overlaps = 1 - np.abs(sources - centers)
    weights: Floats = overlaps.clip(min=0)
    return weights / weights.sum(axis=1, keepdims=True)
