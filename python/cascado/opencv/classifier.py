"""`cv2.CascadeClassifier`, with cv2's names, arguments and results."""

import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cascado import _core
from cascado._types import Floats, Pixels, StrPath
from cascado.images import as_pixels

type Ints = NDArray[np.int32]
type Size = Sequence[int] | None

# Values for `flags`, which has no effect here or in OpenCV.
CASCADE_DO_CANNY_PRUNING = 1
CASCADE_SCALE_IMAGE = 2
CASCADE_FIND_BIGGEST_OBJECT = 4
CASCADE_DO_ROUGH_SEARCH = 8

# One byte over the size limit of a model file, which the core then reports.
_MAX_DECOMPRESSED_SIZE = (64 << 20) + 1

_max_threads: int | None = None


def setNumThreads(nthreads: int) -> None:
    """Limit the threads of every `CascadeClassifier`. 0 means one, and below 0 one per core."""
    global _max_threads
    count = operator.index(nthreads)
    _max_threads = None if count < 0 else max(count, 1)


def getNumThreads() -> int:
    """Return the maximum number of threads that a `CascadeClassifier` uses."""
    return _max_threads or _core.get_cpu_count()


def groupRectangles(
    rectList: ArrayLike, groupThreshold: int, eps: float = 0.2
) -> tuple[Ints, Ints]:
    """Return the mean xywh box and the count of each cluster of over `groupThreshold` boxes."""
    rects = np.asarray(rectList)
    if rects.size and (rects.shape[1:] != (4,) or rects.dtype.kind not in "iu"):
        raise ValueError(
            f"rectList is {rects.dtype} of shape {rects.shape}; expected rows of four integers"
        )
    xywh = rects.reshape(-1, 4).astype(np.int32, casting="same_value")
    return _core.group_rectangles(xywh, groupThreshold, eps)[:2]


class CascadeClassifier:
    """Runs a cascade XML, and gives the boxes, counts and scores that OpenCV gives on one thread.

    Threads may share one, and it can be pickled. As in OpenCV, a file that cannot be opened leaves
    it `empty`. A damaged file raises `cascado.ModelError`.
    """

    def __init__(self, filename: StrPath | None = None) -> None:
        self._cascade: _core.Classifier | None = None
        self._empty_reason = "no cascade was loaded"
        if filename is not None:
            self.load(filename)

    def load(self, filename: StrPath) -> bool:
        """Read the cascade `filename`, which may end in `.gz`. Return whether it was opened."""
        self._cascade, self._empty_reason = None, f"{filename} did not load"
        try:
            self._cascade = _load_cascade(filename)
        except OSError as error:
            self._empty_reason = f"{filename}: {error.strerror}"
        return not self.empty()

    def read(self, node: Any) -> bool:
        """Read a cascade from the `cv2.FileNode` `node`. Return whether it holds one."""
        from cascado.opencv.file_node import serialize_node

        self._cascade, self._empty_reason = None, "the node holds no cascade"
        if node.isMap() and not node.getNode("stages").empty():
            xml = f"<opencv_storage>{serialize_node('cascade', node)}</opencv_storage>"
            self._cascade = _core.Classifier.from_xml(xml.encode())
        return not self.empty()

    @staticmethod
    def convert(oldcascade: StrPath, newcascade: StrPath) -> bool:
        """Write `oldcascade` to `newcascade` in the new layout. Return whether it was opened."""
        from cascado.detector import MODEL_OUTPUT
        from cascado.outputs import OutputManager

        if (cascade := CascadeClassifier(oldcascade)._cascade) is None:
            return False
        output_file = OutputManager([oldcascade]).reserve_output(newcascade, MODEL_OUTPUT)
        output_file.write_bytes(_core.Detector(cascade.to_json()).to_xml(False).encode())
        return True

    def empty(self) -> bool:
        """Return whether no cascade is loaded."""
        return self._cascade is None

    def getOriginalWindowSize(self) -> tuple[int, int]:
        """Return the width and height of the smallest object that the cascade detects."""
        return self._get_cascade().window_size

    def getFeatureType(self) -> int:
        """Return 0 for Haar features and 1 for LBP."""
        return int(self._get_cascade().is_lbp)

    def isOldFormatCascade(self) -> bool:
        """Return `False`: as in OpenCV, the old layout is converted on loading."""
        self._get_cascade()
        return False

    def detectMultiScale(
        self,
        image: Pixels,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: Size = None,
        maxSize: Size = None,
    ) -> Ints:
        """Return the (n, 4) x, y, width and height of the objects in a gray, BGR or BGRA image."""
        return self._run_cascade(image, scaleFactor, minNeighbors, flags, minSize, maxSize)[0]

    def detectMultiScale2(
        self,
        image: Pixels,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: Size = None,
        maxSize: Size = None,
    ) -> tuple[Ints, Ints]:
        """Return the boxes, and the number of windows that were grouped into each."""
        return self._run_cascade(image, scaleFactor, minNeighbors, flags, minSize, maxSize)[:2]

    def detectMultiScale3(
        self,
        image: Pixels,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: Size = None,
        maxSize: Size = None,
        outputRejectLevels: bool = False,
    ) -> tuple[Ints, Ints, Floats]:
        """Return the boxes and, with `outputRejectLevels`, each one's stage count and best sum."""
        boxes, _, sums = self._run_cascade(
            image, scaleFactor, minNeighbors, flags, minSize, maxSize
        )
        sums = sums if outputRejectLevels else sums[:0]
        return boxes, np.full(len(sums), self._get_cascade().stage_count, dtype=np.int32), sums

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cascade": self._cascade and self._cascade.to_json()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        model_json = state["_cascade"]
        vars(self).update(state, _cascade=model_json and _core.Classifier(model_json))

    def _run_cascade(
        self, image: Any, factor: float, neighbors: int, flags: int, *sizes: Size
    ) -> tuple[Ints, Ints, Floats]:
        """Validate cv2's arguments, and return the boxes, window counts and best sums."""
        cascade = self._get_cascade()
        if type(image).__name__ == "UMat":
            image = image.get()
        if not isinstance(image, np.ndarray) or image.dtype != np.uint8:
            type_name = getattr(image, "dtype", "None" if image is None else type(image).__name__)
            raise TypeError(f"the image is {type_name}; expected a numpy array of uint8")
        if flags is not None and not hasattr(flags, "__index__"):
            raise TypeError(f"flags is {flags!r}; expected an integer. minSize comes after it")
        min_size, max_size = map(_parse_size, ("minSize", "maxSize"), sizes, strict=True)
        # cv2 takes None for a default.
        factor, neighbors = 1.1 if factor is None else factor, 3 if neighbors is None else neighbors
        return cascade.detect(as_pixels(image), factor, neighbors, min_size, max_size, _max_threads)

    def _get_cascade(self) -> _core.Classifier:
        """Return the loaded cascade, or raise `ValueError` with the reason that there is none."""
        if self._cascade is None:
            raise ValueError(f"the classifier is empty: {self._empty_reason}")
        return self._cascade


CascadeClassifier_convert = CascadeClassifier.convert


def _load_cascade(path: StrPath) -> _core.Classifier:
    """Read the cascade at `path`, and decompress it if its name ends in `.gz`."""
    if Path(path).suffix.lower() != ".gz":
        return _core.Classifier.load(path)
    import gzip
    import zlib

    try:
        with gzip.open(path) as file:
            return _core.Classifier.from_xml(file.read(_MAX_DECOMPRESSED_SIZE))
    except (_core.ModelError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise _core.ModelError(f"{path}: {error}") from None


def _parse_size(name: str, size: Size) -> tuple[int, int]:
    """Return the argument `name` as (width, height). `None` and `()` give (0, 0), for no limit."""
    try:
        width, height = (0, 0) if size is None or not len(size) else map(operator.index, size)
    except TypeError, ValueError:
        raise TypeError(f"{name} is {size!r}; expected (width, height) as integers") from None
    return width, height
