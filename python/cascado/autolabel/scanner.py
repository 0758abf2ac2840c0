"""Decodes the sources of `cascado label`, and finds the objects that they have no label for."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from cascado import boxes
from cascado._checks import INPUT_ERRORS
from cascado._types import Floats, Pixels
from cascado.autolabel.candidates import (
    NO_CANDIDATES,
    Candidates,
    match_annotations,
    merge_detections,
)
from cascado.autolabel.frames import sample_frames
from cascado.autolabel.inputs import Inputs, Source
from cascado.datasets import Note, Photo, screen_photo
from cascado.datasets.annotations import Annotation, ImageAnnotations
from cascado.datasets.builder import repair_boxes
from cascado.detector import Detector
from cascado.images import as_pixels, has_multiple_pages, read_pages, to_pil_image
from cascado.images.reduction import LargeJpeg, open_large_jpeg
from cascado.model import Model
from cascado.threads import map_on_threads
from cascado.video.decoder import read_frames
from cascado.video.sources import is_video


@dataclass(frozen=True)
class ScannedImage:
    """An image of `source`. It has either an `error`, or after the scan its `candidates`."""

    source: Source
    frame: int | None = None
    """The index in a video or in a file with several pages."""
    pixels: Pixels | None = None
    error: Exception | None = None
    annotations: list[Annotation] = field(default_factory=list)
    """The existing labels, repaired."""
    notes: list[Note] = field(default_factory=list)
    candidates: Candidates = NO_CANDIDATES
    """The objects that `annotations` lacks."""
    matched_objectness: Floats = field(default_factory=lambda: np.empty(0))
    """That of the objects that `annotations` has."""


class Scanner:
    """Runs `detector` with the options of `Detector.detect`.

    The candidates of a labelled data set, and of all inputs beside it, include those below the
    thresholds, since `select_candidates` may lower these.
    """

    def __init__(
        self,
        detector: Detector,
        inputs: Inputs,
        min_size: float | None,
        max_size: float | None,
        threshold: float | None,
    ) -> None:
        # Scanning an empty image validates the options now, instead of once per input.
        empty = np.empty((0, 0), np.uint8)
        detector.detect(empty, min_size=min_size, max_size=max_size, threshold=threshold)
        self._detector, self._sizes = detector, (min_size, max_size)
        self.class_names, self.threshold = np.array(inputs.names_by_class_id, object), threshold
        self._scan_threshold = -np.inf if inputs.has_labels else threshold
        self._thresholds = np.array(list(detector.thresholds.values()))
        self._margin_power = Model.from_detector(detector).grouping.margin_power

    def scan_sources(
        self, sources: Iterable[Source], interval: float, threads: int | None
    ) -> Generator[ScannedImage]:
        """Yield the images of `sources` in order; of a video, one every `interval` seconds."""
        images = (image for source in sources for image in _list_images(source, interval))
        return map_on_threads(self._scan_image, images, threads)

    def select_candidates(
        self, candidates: Candidates, min_objectness: float = np.inf
    ) -> Candidates:
        """Return those that reach `threshold`, or by default their class's or `min_objectness`."""
        if self.threshold is not None:
            return candidates.select_rows(candidates.scores >= self.threshold)
        is_accepted = candidates.scores >= self._thresholds[candidates.class_ids]
        return candidates.select_rows(is_accepted | (candidates.objectness >= min_objectness))

    def _scan_image(self, image: ScannedImage, threads: int) -> ScannedImage:
        """Return `image` with its pixels and candidates, or with an error."""
        jpeg = None
        if image.error is None and image.pixels is None:
            image = _decode_file(image.source)
            if self._detector._choose_reduction(self._sizes[0]) > 1:
                jpeg = open_large_jpeg(image.source.path)
        if image.pixels is None:
            return image
        try:
            candidates = self._detect_objects(image.pixels, jpeg, threads)
        except ValueError as error:
            if not image.annotations:
                return ScannedImage(image.source, error=error)
            # The model rejects the image, but its labels are valid.
            note = Note(str(image.source.path), f"{error}; copied without new boxes")
            return replace(image, notes=[*image.notes, note])
        names = self.class_names[candidates.class_ids]
        is_match, is_new = match_annotations(candidates.xyxy, names.tolist(), image.annotations)
        return replace(
            image,
            candidates=candidates.select_rows(
                is_new & np.array([it is not None for it in names], bool)
            ),
            matched_objectness=candidates.objectness[is_match],
        )

    def _detect_objects(self, pixels: Pixels, jpeg: LargeJpeg | None, threads: int) -> Candidates:
        """Return the objects in `pixels`, or in their file `jpeg`, clipped to the image."""
        xyxy, scores, raw_scores, class_ids = self._detector._scan_image(
            jpeg or pixels, *self._sizes, self._scan_threshold, threads
        )
        xyxy = xyxy.clip(0, pixels.shape[1::-1] * 2)
        # The raw score of a class is a power of its probability.
        objectness = raw_scores ** (1 / max(self._margin_power, 1))
        columns = xyxy.astype(float), scores.astype(float), class_ids.astype(np.intp), objectness
        is_visible = (boxes.compute_box_sizes(xyxy) >= 1).all(axis=1)
        return merge_detections(Candidates(*columns).select_rows(is_visible))


def _list_images(source: Source, interval: float) -> Iterator[ScannedImage]:
    """Yield the decoded frames or pages of `source` and then any error, or one undecoded image."""
    try:
        if source.labels is None and is_video(source.path):
            for index, frame in sample_frames(read_frames(source.path), interval):
                pixels, (height, width, _) = frame.pixels, frame.pixels.shape
                # An image file has square pixels.
                if frame.pixel_aspect_ratio != 1:
                    size = max(round(width * frame.pixel_aspect_ratio), 1), height
                    pixels = as_pixels(to_pil_image(pixels).resize(size))
                yield ScannedImage(source, index, pixels)
        elif source.labels is None and source.path.is_file() and has_multiple_pages(source.path):
            for page in read_pages(source.path):
                yield ScannedImage(source, page.frame, page.pixels)
        else:
            yield ScannedImage(source)
    except INPUT_ERRORS as error:
        yield ScannedImage(source, error=error)


def _decode_file(source: Source) -> ScannedImage:
    """Return the image of `source`, with its labels validated as for training."""
    annotations, size = source.labels or ImageAnnotations([], (0, 0))
    annotations, repairs = repair_boxes(annotations)
    # Each box has its index as the class id, which identifies those that remain.
    photo = Photo(
        source.path,
        np.array([each.xyxy for each in annotations]),
        labelled_size=size if min(size) > 0 and annotations else None,
        class_ids=np.arange(len(annotations)),
    )
    valid_photo, pixels, notes = screen_photo(photo, color=True)
    if valid_photo is None:
        return ScannedImage(source, error=ValueError(str(notes[0])))
    rows = zip(valid_photo.class_ids, valid_photo.objects_xyxy.tolist(), strict=True)
    return ScannedImage(
        source,
        pixels=pixels,
        annotations=[annotations[index]._replace(xyxy=xyxy) for index, xyxy in rows],
        notes=[*(Note(photo.name, text) for text in repairs), *notes],
    )
