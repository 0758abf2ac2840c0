"""Splits a batch's inputs into tasks, and runs one task on a thread or a cluster worker."""

import os
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cascado._checks import INPUT_ERRORS
from cascado._types import Pixels
from cascado.batch.result import BatchResult
from cascado.batch.sources import list_sources
from cascado.detector import Detections, Detector, may_reduce_jpegs, merge_labels
from cascado.images import ImageLike, as_pixels, has_multiple_pages, read_pages, to_pil_image
from cascado.images.reduction import LargeJpeg, open_large_jpeg
from cascado.regions import Region, stretch_region
from cascado.video.decoder import WHOLE_VIDEO, Clip, read_frames, split_into_clips
from cascado.video.sources import is_video


class DetectionConfig(NamedTuple):
    """The settings that all tasks of a batch share."""

    detectors: tuple[Detector, ...]
    options: dict[str, Any]
    """Keyword arguments for `Detector.detect`."""
    keep_pixels: bool
    region: Region | None = None

    def run_detectors(self, image: Pixels | LargeJpeg, threads: int | None) -> Detections:
        """Return the detections of all `detectors` in `image`, by descending score."""
        parts = [
            it._to_detections(
                it._scan_image(image, region=self.region, threads=threads, **self.options)
            )
            for it in self.detectors
        ]
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.xyxy, part.scores, part.labels) for part in parts), strict=True)
        xyxy, scores, labels = map(np.concatenate, columns)
        ids_by_label = {label: index for index, label in enumerate(merge_labels(self.detectors))}
        class_ids = np.array([ids_by_label[label] for label in labels.tolist()], np.int32)
        merged = Detections(xyxy, scores, labels, class_ids)
        return merged[np.argsort(-merged.scores, kind="stable")]


class DecodeTask(NamedTuple):
    """An image file, or a `clip` of a video, that the thread or worker decodes itself."""

    source: Path
    """The path to report in the results."""
    path: Path
    """The path to open, which is absolute on a cluster."""
    clip: Clip | None = None

    def decode_images(self) -> Iterator[BatchResult]:
        """Yield a result with `pixels` for each page or frame, and then one for any error."""
        try:
            images = read_frames(self.path, self.clip) if self.clip else read_pages(self.path)
            yield from (BatchResult(self.source, **image._asdict()) for image in images)
        except INPUT_ERRORS as error:
            yield BatchResult(self.source, error=error)


class JpegTask(NamedTuple):
    """The bytes of a large JPEG, which the thread or worker may decode at a reduced size."""

    source: int
    jpeg: LargeJpeg


type Task = tuple[int, DecodeTask | JpegTask | BatchResult]
"""The index of a source, and a part of it to decode or a result with `pixels` or an `error`."""


def create_tasks(
    inputs: Iterable[ImageLike], is_remote: bool, keep_pixels: bool
) -> Generator[Task]:
    """Yield the tasks for `inputs` in order. `is_remote` means that a cluster runs them.

    With `keep_pixels`, each task has one frame, which bounds the size of its result.
    """
    sources = (source for pair in enumerate(inputs) for source in _expand_input(*pair))
    for index, source in enumerate(sources):
        parts = (
            _split_source(source, is_remote, keep_pixels) if isinstance(source, Path) else [source]
        )
        yield from ((index, part) for part in parts)


def run_task(task: Task, config: DetectionConfig, threads: int) -> tuple[int, list[BatchResult]]:
    """Return the source index of `task`, and a result with detections for each of its images."""
    source_index, part = task
    if isinstance(part, JpegTask):
        return source_index, [_detect_in_jpeg(part.source, part.jpeg, config, threads)]
    if (
        isinstance(part, DecodeTask)
        and part.clip is None
        and may_reduce_jpegs(config.detectors, config.options["min_size"])
        and (jpeg := open_large_jpeg(part.path))
    ):
        return source_index, [_detect_in_jpeg(part.source, jpeg, config, threads)]
    images = part.decode_images() if isinstance(part, DecodeTask) else [part]
    return source_index, [_add_detections(image, config, threads) for image in images]


def has_small_result(task: Task, config: DetectionConfig) -> bool:
    """Test whether the result of `task` has neither pixels nor the frames of a clip."""
    _, part = task
    return not (config.keep_pixels or (isinstance(part, DecodeTask) and part.clip))


def _expand_input(index: int, item: ImageLike) -> Iterable[Path | JpegTask | BatchResult]:
    """Return the files that the input `item` names, or else its JPEG, pixels or error."""
    source = Path(item) if isinstance(item, str | os.PathLike) else index
    try:
        if isinstance(source, Path):
            return list_sources(source)
        # The caller may overwrite its buffer with the next image before this one is scanned.
        if isinstance(item, bytes | bytearray | memoryview) and (
            jpeg := open_large_jpeg(bytes(item))
        ):
            return [JpegTask(source, jpeg)]
        return [BatchResult(source, pixels=as_pixels(item).copy())]
    except (*INPUT_ERRORS, TypeError) as error:
        return [BatchResult(source, error=error)]


def _split_source(
    source: Path, is_remote: bool, keep_pixels: bool
) -> Iterable[DecodeTask | BatchResult]:
    """Return the parts of `source` that workers can decode, or else its lazily decoded frames."""
    # Cluster workers have their own working directories.
    path = source.absolute() if is_remote else source
    if is_video(source):
        if is_remote and not keep_pixels and (clips := split_into_clips(source)):
            return [DecodeTask(source, path, clip) for clip in clips]
        return DecodeTask(source, source, WHOLE_VIDEO).decode_images()
    if keep_pixels and source.is_file() and has_multiple_pages(source):
        return DecodeTask(source, source).decode_images()
    return [DecodeTask(source, path)]


def _detect_in_jpeg(
    source: Path | int, jpeg: LargeJpeg, config: DetectionConfig, threads: int
) -> BatchResult:
    """Return the result of `source`. Its detections do not depend on `config.keep_pixels`."""
    try:
        detections = config.run_detectors(jpeg, threads)
        pixels = jpeg.decode_image(1).pixels if config.keep_pixels else None
    except INPUT_ERRORS as error:
        return BatchResult(source, error=error)
    return BatchResult(source, size=jpeg.header.size, detections=detections, pixels=pixels)


def _add_detections(image: BatchResult, config: DetectionConfig, threads: int) -> BatchResult:
    """Return `image` with its `size` and `detections`, or a result with the detector's error.

    Non-square pixels are resampled for the scan, and the boxes are mapped back to stored pixels.
    """
    if (pixels := image.pixels) is None:
        return image
    height, width = pixels.shape[:2]
    try:
        if image.pixel_aspect_ratio == 1:
            detections = config.run_detectors(pixels, threads)
        else:
            display_width = max(1, round(width * image.pixel_aspect_ratio))
            resized = to_pil_image(pixels).resize((display_width, height))
            if config.region is not None:
                config = config._replace(region=stretch_region(config.region, width, display_width))
            detections = config.run_detectors(as_pixels(resized), threads)
            detections.xyxy[:, ::2] *= np.float32(width / display_width)
    except INPUT_ERRORS as error:
        return BatchResult(image.source, error=error)
    kept_pixels = pixels if config.keep_pixels else None
    return replace(image, size=(width, height), detections=detections, pixels=kept_pixels)
