"""Draws a batch's results into image and video files."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from cascado.batch.result import BatchResult
from cascado.batch.result_writer import needs_partial_name
from cascado.outputs import DRAWING_OUTPUT, IMAGE_FORMATS, OutputFile, OutputManager
from cascado.paths import is_image
from cascado.video.sources import has_video_suffix, is_camera, is_video
from cascado.video.writer import VIDEO_FORMATS, FrameWriter, write_video


def _choose_output_paths(sources: Sequence[Path], target: Path) -> dict[Path, Path]:
    """Map each of `sources` to the file `target`, or to a unique name in that directory."""
    if (is_image(target) or has_video_suffix(target)) and not target.is_dir():
        if len(sources) > 1:
            raise ValueError(f"{target} names one file, but there are {len(sources)} inputs")
        for source in sources:
            if target.suffix.lower() not in (suffixes := _get_output_suffixes(source)):
                raise ValueError(f"{target}: {source} can only be drawn as {', '.join(suffixes)}")
        return dict.fromkeys(sources, target)

    paths: dict[Path, Path] = {}
    used_names: set[str] = set()
    name_counts: dict[str, int] = {}
    for source in dict.fromkeys(sources):
        suffixes = _get_output_suffixes(source)
        suffix = source.suffix if source.suffix.lower() in suffixes else suffixes[0]
        stem = re.sub(r"\W", "-", source.name) if is_camera(source) else source.stem
        name = base_name = stem + suffix
        while name.casefold() in used_names:
            name_counts[base_name] = name_counts.get(base_name, 1) + 1
            name = f"{stem}-{name_counts[base_name]}{suffix}"
        used_names.add(name.casefold())
        paths[source] = target / name
    return paths


def _get_output_suffixes(source: Path) -> list[str]:
    """Return the suffixes that a drawing of `source` may have, the default first."""
    return list(VIDEO_FORMATS if is_video(source) else IMAGE_FORMATS)


class VisualizationWriter:
    """Reserves a drawing for each of `sources`, and draws their results, given in order.

    `target` is a directory, or a file for a single source. Exiting the block finalizes the open
    video. If it is incomplete and gets a partial name, `on_partial` is called with its path.
    """

    def __init__(
        self,
        outputs: OutputManager,
        sources: Sequence[Path],
        target: Path,
        labels: Sequence[str],
        on_partial: Callable[[Path], None],
    ) -> None:
        self._outputs = outputs
        self._output_files = {
            source: outputs.reserve_output(path, DRAWING_OUTPUT)
            for source, path in _choose_output_paths(sources, target).items()
        }
        self._page_files: dict[Path, OutputFile] = {}
        self._labels = labels
        self._on_partial = on_partial
        self._source = Path()
        self._video_stack = ExitStack()
        self._write_frame: FrameWriter | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        """Finalize the open video, under a partial name if `error` requires one."""
        if self._write_frame is None:
            return
        output_file = self._output_files[self._source]
        if was_redirected := needs_partial_name(error, output_file, self._source):
            output_file.redirect_to_partial()
        self._video_stack.close()
        if was_redirected:
            self._on_partial(output_file.path)

    def write_result(self, result: BatchResult) -> None:
        """Draw `result`. After an error, the remaining frames of its video are skipped."""
        try:
            if not result.frame:
                self._source, self._write_frame = Path(str(result.source)), None
                self._video_stack.close()
        finally:
            # An error in finalizing the previous video does not concern this result.
            if not result.frame or result.frame_rate is None or self._write_frame is not None:
                try:
                    self._draw_result(result)
                except BaseException:
                    self._write_frame = None
                    # The exception makes the video writer discard its temporary file.
                    with self._video_stack:
                        raise

    def _draw_result(self, result: BatchResult) -> None:
        """Draw the detections of `result`, and write an image file or append a video frame."""
        # Fonts are slow to import, and most runs draw nothing.
        from cascado.drawing import draw

        assert result.pixels is not None
        assert result.detections is not None
        output_file = self._output_files[self._source]
        image = draw(result.pixels, result.detections, self._labels)
        if result.time is None or result.duration is None or result.frame_rate is None:
            self._reserve_page_file(output_file, result.frame).write_image(image)
            return
        if self._write_frame is None:
            frame_properties = image.size, result.frame_rate, result.pixel_aspect_ratio
            writer = write_video(output_file, self._source, *frame_properties)
            self._write_frame = self._video_stack.enter_context(writer)
        self._write_frame(image, result.time, result.duration)

    def _reserve_page_file(self, first_page_file: OutputFile, frame: int | None) -> OutputFile:
        """Return the output for page `frame`. Later pages are reserved only when they occur."""
        if not frame:
            return first_page_file
        path = first_page_file.path.with_stem(f"{first_page_file.path.stem}.{frame}")
        if path not in self._page_files:
            self._page_files[path] = self._outputs.reserve_output(path, DRAWING_OUTPUT)
        return self._page_files[path]
