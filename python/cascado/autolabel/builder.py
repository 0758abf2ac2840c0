"""Collects the scanned images into the new data set, and lists what differs from the original."""

import csv
import io
from collections import Counter, defaultdict
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cascado._types import Floats
from cascado.autolabel.candidates import Candidates, choose_min_objectness, find_parts
from cascado.autolabel.frames import DuplicateFilter
from cascado.autolabel.inputs import Inputs, Source
from cascado.autolabel.scanner import ScannedImage, Scanner
from cascado.batch.formats import escape_csv_formula
from cascado.datasets import Note
from cascado.datasets.annotations import Annotation, ImageAnnotations
from cascado.datasets.formats import yolo
from cascado.datasets.formats.base import AnnotationFormat, get_image_directory
from cascado.datasets.writer import DatasetWriter
from cascado.paths import is_image
from cascado.video.sources import is_video

CHANGES_FILE = Path("changes.csv")
# The column `score` tells `read_dataset` that this is no label file.
_CHANGES_HEADER = "image", "class", "score", "xmin", "ymin", "xmax", "ymax", "change"


class _Entry(NamedTuple):
    """An image that has been written, and what is needed to write its labels."""

    source: Source
    name: str
    labels: ImageAnnotations
    candidates: Candidates
    matched_objectness: Floats


class DatasetBuilder:
    """Writes each image when it is added, and the labels at the end, once all scores are known."""

    def __init__(
        self,
        inputs: Inputs,
        scanner: Scanner,
        writer: DatasetWriter,
        label_format: AnnotationFormat,
    ) -> None:
        self._inputs, self._scanner = inputs, scanner
        self._writer, self._label_format = writer, label_format
        self._entries: list[_Entry] = []
        self._duplicate_filter = DuplicateFilter()
        self.duplicate_count = 0
        self.notes = list(inputs.notes)
        self.errors: list[Note] = []
        """The unreadable sources, which the caller adds for the list of changes."""

    @property
    def image_count(self) -> int:
        """The number of images that have been written."""
        return len(self._entries)

    def add_image(self, image: ScannedImage) -> None:
        """Write `image`, which has no error, unless it is a near-duplicate frame."""
        source, pixels, candidates = image.source, image.pixels, image.candidates
        assert pixels is not None
        objects_xyxy = self._scanner.select_candidates(candidates).xyxy
        if image.frame is None and is_image(source.path):
            name = self._writer.copy_image(source.split, source.path)
        elif image.frame is None or self._duplicate_filter.add_frame(pixels, objects_xyxy):
            stem = source.path.stem + ("" if image.frame is None else f"-{image.frame:06}")
            suffix = ".jpg" if is_video(source.path) else ".png"
            name = self._writer.encode_image(source.split, stem, suffix, pixels)
        else:
            self.duplicate_count += 1
            return
        labels = ImageAnnotations(image.annotations, (pixels.shape[1], pixels.shape[0]))
        self._entries.append(_Entry(source, name, labels, candidates, image.matched_objectness))
        self.notes += image.notes
        ignored_count = sum(annotation.is_ignored for annotation in image.annotations)
        if ignored_count and self._label_format is yolo.FORMAT:
            text = f"YOLO cannot hold its {ignored_count} ignore regions; dropped"
            self.notes.append(Note(str(source.path), text))

    def write_labels(self) -> Counter[tuple[str, str]]:
        """Write the labels and the changes, and return the added boxes per split and class."""
        # An image without any box may never have been labelled, which would distort the rate.
        labelled = [entry for entry in self._entries if entry.labels.annotations]
        min_objectness = choose_min_objectness(
            np.concatenate([[], *(entry.matched_objectness for entry in labelled)]),
            np.concatenate([[], *(entry.candidates.objectness for entry in labelled)]),
        )
        splits = defaultdict[str, dict[str, ImageAnnotations]](dict)
        counts, changes = Counter[tuple[str, str]](), list[list[object]]()
        select, names = self._scanner.select_candidates, self._scanner.class_names
        selected = [select(entry.candidates, min_objectness) for entry in self._entries]
        existing = [entry.labels.annotations for entry in self._entries]
        part_masks = find_parts(selected, existing, names.tolist())
        for entry, candidates, is_part in zip(self._entries, selected, part_masks, strict=True):
            source, name, (annotations, size), *_ = entry
            xyxy, scores, class_ids, _ = candidates
            found = list(map(Annotation, names[class_ids], xyxy.tolist(), strict=True))
            added = compress(found, ~is_part)
            splits[source.split][name] = ImageAnnotations([*annotations, *added], size)
            path = (get_image_directory(source.split) / name).as_posix()
            if source.labels is not None and name != source.path.name:
                changes.append([path, *[""] * 6, f"renamed from {source.path}"])
            for (class_name, box, *_), score, is_dropped in zip(
                found, scores, is_part, strict=True
            ):
                if not is_dropped:
                    counts[source.split, class_name] += 1
                change = "not added: part of another box" if is_dropped else "added"
                changes.append([path, class_name, round(score, 4), *np.round(box, 1), change])
        self._writer.write_labels(self._label_format, splits, self._inputs.class_names)
        if self._inputs.has_labels:
            changes += [[note.file, *[""] * 6, note.text] for note in self.notes + self.errors]
            self._writer.add_text_file(CHANGES_FILE, _format_changes(changes))
        return counts


def _format_changes(rows: list[list[object]]) -> str:
    """Return `rows` as CSV, with a header."""
    csv.writer(text := io.StringIO()).writerows(
        [escape_csv_formula(cell) if isinstance(cell, str) else cell for cell in row]
        for row in [_CHANGES_HEADER, *rows]
    )
    return text.getvalue()
