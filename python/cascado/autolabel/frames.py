"""Selects the frames of a video that are worth labelling."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from cascado._types import Floats, Pixels
from cascado.images import to_pil_image
from cascado.video.decoder import Frame

# Frames are compared by the means of square cells, in which noise and compression average out.
_CELL_SIZE, _MAX_CELL_DIFFERENCE = 8, 16
# Allows for a clock in the corner of the frame.
_MAX_CHANGED_FRACTION = 0.002
# A fixed camera returns to its empty scene between objects.
_HISTORY_LENGTH = 16


def sample_frames(frames: Iterable[Frame], interval: float) -> Iterator[tuple[int, Frame]]:
    """Yield the index and the first of `frames` of every `interval` seconds; for 0, of all."""
    start_time = last_period = None
    for index, frame in enumerate(frames):
        start_time = frame.time if start_time is None else start_time
        # Timestamps are rounded, and those of concatenated recordings restart.
        period = (frame.time - start_time + frame.duration / 4) // interval if interval else index
        if period != last_period:
            yield index, frame
        last_period = period


class DuplicateFilter:
    """Recognizes frames that add nothing to the last ones that were kept.

    The thumbnails of `training.data.duplicates` do not suit: they match all frames of a fixed
    camera, wherever the objects are.
    """

    def __init__(self) -> None:
        self._history = deque[tuple[NDArray[np.int16], NDArray[np.bool]]](maxlen=_HISTORY_LENGTH)

    def add_frame(self, pixels: Pixels, objects_xyxy: Floats) -> bool:
        """Keep the frame `pixels` and return True, unless it is a near-duplicate.

        That is a frame in which almost nothing has changed, and nothing at a detected object.
        """
        cells = np.atleast_3d(np.asarray(to_pil_image(pixels).reduce(_CELL_SIZE), np.int16))
        has_object = np.zeros(cells.shape[:2], bool)
        for left, top, right, bottom in (objects_xyxy // _CELL_SIZE).astype(int):
            has_object[top : bottom + 1, left : right + 1] = True
        for index, (earlier_cells, had_object) in enumerate(self._history):
            if earlier_cells.shape != cells.shape:
                continue
            is_changed = (np.abs(cells - earlier_cells) > _MAX_CELL_DIFFERENCE).any(axis=2)
            is_still = is_changed.mean() <= _MAX_CHANGED_FRACTION
            if is_still and not is_changed[has_object | had_object].any():
                # A frame that recurs stays in the history.
                del self._history[index]
                self._history.appendleft((earlier_cells, had_object))
                return False
        self._history.appendleft((cells, has_object))
        return True
