"""Draws a sample of each class's boxes on one image, so that wrong labels stand out."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cascado import boxes
from cascado.data_inspection.survey import Survey
from cascado.data_inspection.tables import list_boxes
from cascado.datasets.writer import UniqueStems
from cascado.drawing import choose_font
from cascado.images import to_pil_image
from cascado.outputs import DRAWING_OUTPUT, OutputManager
from cascado.report.thumbnails import THUMBNAIL_SIZE, Example, draw_thumbnail
from cascado.threads import map_on_threads

_COLUMN_COUNT, _MAX_ROW_COUNT = 8, 6
_CAPTION_HEIGHT, _FONT_SIZE, _MAX_CAPTION_LENGTH = 16, 11, 22


def write_contact_sheets(survey: Survey, directory: Path, threads: int | None) -> Iterator[Path]:
    """Write `CLASS.jpg` into `directory` for each class with a box, and yield each path."""
    images = [photo.name for data in survey.splits.values() for photo in data.photos]
    outputs, stems = OutputManager(images), UniqueStems()
    samples = {}
    for label, objects in list_boxes(survey).items():
        if objects:
            path = directory / f"{stems.create_stem(label)}.jpg"
            examples = [Example(photo, xyxy) for _, photo, xyxy in objects]
            samples[outputs.reserve_output(path, DRAWING_OUTPUT)] = _sample_examples(examples)
    for output_file, examples in samples.items():
        output_file.write_image(_draw_sheet(examples, threads))
        yield output_file.path


def _sample_examples(examples: list[Example]) -> list[Example]:
    """Return a sheet's worth of `examples`, evenly spaced from the smallest to the largest box."""
    order = np.argsort(boxes.compute_mean_sizes(np.array([each.xyxy for each in examples])))
    count = min(len(examples), _COLUMN_COUNT * _MAX_ROW_COUNT)
    return [examples[order[round(rank)]] for rank in np.linspace(0, len(order) - 1, count)]


def _draw_sheet(examples: list[Example], threads: int | None) -> Image.Image:
    """Return a grid of the thumbnails of `examples`, each above the name of its file."""
    indices_by_photo = defaultdict(list)
    for index, example in enumerate(examples):
        indices_by_photo[example.photo].append(index)
    cell_height, row_count = THUMBNAIL_SIZE + _CAPTION_HEIGHT, -(-len(examples) // _COLUMN_COUNT)
    size = THUMBNAIL_SIZE * min(len(examples), _COLUMN_COUNT), cell_height * row_count
    canvas = ImageDraw.Draw(sheet := Image.new("RGB", size))
    images = map_on_threads(lambda it, _: to_pil_image(it.pixels()), indices_by_photo, threads)
    for (photo, indices), image in zip(indices_by_photo.items(), images, strict=True):
        name, half = Path(photo.name).stem, _MAX_CAPTION_LENGTH // 2
        name = name if len(name) <= _MAX_CAPTION_LENGTH else f"{name[:half]}..{name[2 - half :]}"
        caption, font = choose_font(name, _FONT_SIZE)
        for index in indices:
            row, column = divmod(index, _COLUMN_COUNT)
            left, top = column * THUMBNAIL_SIZE, row * cell_height
            # The other boxes of the image may be of other classes, so they are not drawn.
            sheet.paste(
                draw_thumbnail(examples[index], image, examples[index].xyxy[None]), (left, top)
            )
            canvas.text((left + 2, top + THUMBNAIL_SIZE + 1), caption, "white", font)
    return sheet
