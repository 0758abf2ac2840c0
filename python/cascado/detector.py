"""Loads, runs and saves a trained model."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import numpy as np
from numpy.typing import NDArray

from cascado import _core
from cascado._checks import check_threads
from cascado._types import Floats, Pixels, StrPath
from cascado.images import ImageLike, as_pixels
from cascado.images.reduction import REDUCTION_FACTORS, LargeJpeg, open_large_jpeg
from cascado.outputs import OutputFile, OutputManager, OutputType
from cascado.regions import Region, RegionLike, as_region

if TYPE_CHECKING:
    import supervision

__all__ = ["Detections", "Detector", "load"]

BUNDLED_MODELS = ("face", "person", "person-hog-cov")

# A reduced JPEG keeps at least this height of the smallest object. So the default `min_size` of the
# bundled `face` and `person` does not cause their models to be inspected.
_MIN_REDUCED_HEIGHT = 32

type RawDetections = tuple[NDArray[np.float32], NDArray[np.float32], Floats, NDArray[np.int32]]
"""The boxes, scores, raw scores and class ids that the core returns."""


@dataclass(frozen=True, eq=False)
class Detections:
    """The detections in one image, by descending score. Index it like an array for a subset."""

    xyxy: NDArray[np.float32]
    """Left, top, right and bottom of each box in pixels, (n, 4). It may extend past the image."""
    scores: NDArray[np.float32]
    """The calibrated score of each box, between 0 and 1, (n,)."""
    labels: NDArray[np.str_]
    """The class name of each box, (n,)."""
    class_ids: NDArray[np.integer] = field(default_factory=lambda: np.empty(0, np.intp))
    """The index in `Detector.labels` of each box's class, (n,). If it is omitted, the distinct
    `labels` are numbered in sorted order."""

    def __post_init__(self) -> None:
        if len(self.labels) and not len(self.class_ids):
            object.__setattr__(self, "class_ids", np.unique_inverse(self.labels).inverse_indices)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | list[int] | NDArray[Any]) -> Detections:
        rows = np.atleast_1d(np.arange(len(self))[index])
        return Detections(
            self.xyxy[rows], self.scores[rows], self.labels[rows], self.class_ids[rows]
        )

    def to_supervision(self) -> supervision.Detections:
        """Return a copy as `supervision.Detections`, for tracking, counting and annotating.

        `scores` become `confidence`, `class_ids` become `class_id`, and `labels` become
        `data["class_name"]`.
        """
        try:
            import supervision
        except ImportError as error:
            raise ImportError("to_supervision needs: pip install supervision") from error
        return supervision.Detections(
            self.xyxy.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids.astype(int),
            data={"class_name": self.labels.copy()},
        )


@final
class Detector:
    """A trained model, from `load` or `train`.

    It is immutable, so threads may share it. It can be pickled, and it works after a fork.
    """

    __slots__ = ("_model", "_sampled_height")
    _model: _core.Detector
    _sampled_height: float | None

    def __init__(self, model: _core.Detector) -> None:
        object.__setattr__(self, "_model", model)
        object.__setattr__(self, "_sampled_height", None)

    @classmethod
    def from_json(cls, text: str) -> Detector:
        """Create a detector from `text`, the contents of a model file."""
        return cls(_core.Detector(text))

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the classes that the model detects, in the order of their ids."""
        return tuple(name for name, _ in self._model.classes)

    @property
    def label(self) -> str:
        """The name of the model's class. Several names are joined by commas."""
        return ", ".join(self.labels)

    @property
    def window(self) -> tuple[int, int] | None:
        """The width and height of the smallest object that is detected without upscaling.

        None for a model that scales each image to its network's input.
        """
        size = self._model.object_size
        return size and (round(size[0]), round(size[1]))

    @property
    def min_size(self) -> float | None:
        """The default minimum object height of `detect` in pixels, or None if it has no limit."""
        size = self._model.object_size
        return self._model.min_size or (size[1] if size else None)

    @property
    def thresholds(self) -> dict[str, float]:
        """The operating point of each class, by label: the default minimum score of `detect`."""
        return dict(self._model.classes)

    @property
    def threshold(self) -> float:
        """The model's operating point. With several classes, the lowest of `thresholds`."""
        return min(self.thresholds.values())

    @property
    def training(self) -> dict[str, Any]:
        """A copy of the training record: the `"choice"` of model, any nodes, the validation."""
        import json

        record: dict[str, Any] = json.loads(self._model.serialize_training_record())
        return record

    def detect(
        self,
        image: ImageLike,
        *,
        region: RegionLike | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        threshold: float | None = None,
        color_order: str = "rgb",
        threads: int | None = None,
    ) -> Detections:
        """Return the objects in `image`, by descending score.

        Parameters
        ----------
        image
            A path, the bytes of an image file, a PIL image, or a gray, RGB or RGBA array. Floats
            range from 0 to 1. All but an array are rotated upright by their EXIF orientation.
        region
            The part of the image to search: a box (left, top, right, bottom) in pixels, a list of
            boxes, or a mask of the image's size. That is a (height, width) array, nonzero inside,
            or an image, white inside. Only objects with their center in it are returned.
        min_size, max_size
            The range of object heights to scan, in pixels. The default starts at the detector's
            `min_size`. A `min_size` below the height of `window` upscales the image. With a
            large one and no `region`, a large JPEG is decoded at a reduced size, which changes the
            boxes slightly.
            For a model without a `window`, these only filter the proposals.
        threshold
            The minimum score of every class. `None` is each class's own, and `-inf` returns
            every detection that the model accepts.
        color_order
            `"bgr"` for an array from OpenCV. It is ignored for anything but an array.
        threads
            The maximum number of threads, by default one per core. It does not affect the result.
        """
        check_threads(threads)
        order = color_order if isinstance(image, np.ndarray) else "rgb"
        source = (may_reduce_jpegs([self], min_size) and open_large_jpeg(image)) or as_pixels(image)
        region = None if region is None else as_region(region)
        return self._to_detections(
            self._scan_image(source, min_size, max_size, threshold, threads, region, order)
        )

    def _to_detections(self, raw: RawDetections) -> Detections:
        xyxy, scores, _, class_ids = raw
        return Detections(xyxy, scores, np.array(self.labels)[class_ids], class_ids)

    def _scan_image(
        self,
        image: Pixels | LargeJpeg,
        min_size: float | None,
        max_size: float | None,
        threshold: float | None,
        threads: int | None,
        region: Region | None = None,
        order: str = "rgb",
    ) -> RawDetections:
        """Run the core on `image`, with the arguments of `detect` in the original's pixels."""
        if isinstance(image, LargeJpeg):
            # A region is exact to the pixel, and an error must name the caller's `max_size`.
            effective_min_size = self._resolve_min_size(min_size)
            is_reducible = region is None and (max_size is None or max_size >= effective_min_size)
            reduced = image.decode_image(self._choose_reduction(min_size) if is_reducible else 1)
            if (factor := reduced.factor) > 1:
                sizes = effective_min_size / factor, max_size and max_size / factor
                raw = self._model.detect(reduced.pixels, order, *sizes, threshold, threads)
                return reduced.to_original_boxes(raw[0]), *raw[1:]
            image = reduced.pixels
        return self._model.detect(image, order, min_size, max_size, threshold, threads, region)

    def _resolve_min_size(self, min_size: float | None) -> float:
        """Return `min_size`, or by default the model's, which is 0 if it has no limit."""
        return (self.min_size or 0) if min_size is None else min_size

    def _choose_reduction(self, min_size: float | None) -> int:
        """Return the largest factor that removes no pixels which a scan from `min_size` reads."""
        if not may_reduce_jpegs([self], min_size):
            return 1
        if (height := self._sampled_height) is None:
            height = max(_compute_sampled_height(self.to_json()), _MIN_REDUCED_HEIGHT)
            object.__setattr__(self, "_sampled_height", height)
        effective_min_size = self._resolve_min_size(min_size)
        return next((it for it in REDUCTION_FACTORS if it * height <= effective_min_size), 1)

    def save(self, path: StrPath) -> None:
        """Write the model to `path` as JSON, or as an OpenCV cascade if `path` ends in `.xml`.

        Only a model that was trained with `target="opencv"`, or read from XML, can be a cascade.
        An earlier model is replaced atomically. Any other existing file raises `ValueError`.
        """
        write_model(self, OutputManager().reserve_output(path, MODEL_OUTPUT))

    def to_json(self) -> str:
        """Return the contents of the model file."""
        return self._model.to_json()

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(f"cannot change {name!r}: a Detector is immutable")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return Detector.from_json, (self.to_json(),)

    def __repr__(self) -> str:
        window = ", window {}x{}".format(*self.window) if self.window else ""
        return f"<Detector {', '.join(map(repr, self.labels))}{window}>"


def load(model: StrPath) -> Detector:
    """Return the detector in `model`: a model file, an OpenCV cascade XML or a bundled name.

    The bundled models are `"face"`, `"person"` and `"person-hog-cov"`.
    An invalid file raises `ModelError`, which names the cause.
    """
    return Detector(_core.Detector.load(get_model_path(model)))


def may_reduce_jpegs(detectors: Iterable[Detector], min_size: float | None) -> bool:
    """Test quickly whether one of `detectors` may scan a reduced JPEG from `min_size`."""
    for detector in detectors:
        size, effective_min_size = detector.window, detector._resolve_min_size(min_size)
        if size and 2 * max(size[1], _MIN_REDUCED_HEIGHT) <= effective_min_size < np.inf:
            return True
    return False


def _compute_sampled_height(model_json: str) -> float:
    """Return the greatest height in pixels at which a part of the model samples an object."""
    import json

    model = json.loads(model_json)["model"]
    views, proposer = model.get("views", ()), model.get("dense_proposer")
    # OpenCV's boxes depend on the exact pixels.
    if any(view.get("opencv") for view in views):
        return np.inf
    sizes = [
        (right - left, bottom - top)
        for left, top, right, bottom in (view["object_xyxy"] for view in views)
    ]
    parts = [*model.get("reviews", ()), *([proposer["pyramid"]] if proposer else ())]
    sizes += [(part["object"]["width"], part["object"]["height"]) for part in parts]
    # A crop is square, so it has the most pixels across the shorter side of an object.
    elongation = max(1, *(height / width for width, height in sizes))
    crops = [(head.get("crop_size") or 0) / head["context"] for head in model.get("heads", ())]
    return float(max(*(height for _, height in sizes), *(elongation * size for size in crops), 0))


def merge_labels(detectors: Iterable[Detector]) -> list[str]:
    """Return the distinct labels of `detectors`, in order. A batch's class ids index them."""
    return list(dict.fromkeys(label for detector in detectors for label in detector.labels))


def get_model_path(model: StrPath) -> StrPath:
    """Return the file that `load(model)` reads."""
    return Path(__file__).parent / "models" / f"{model}.json" if model in BUNDLED_MODELS else model


def _is_model_file(path: Path) -> bool:
    """Test whether the file at `path` loads as a model or an OpenCV cascade."""
    try:
        _core.Detector.load(path)
    except _core.ModelError:
        return False
    return True


MODEL_OUTPUT = OutputType("a model", _is_model_file)
"""A model file or an OpenCV cascade."""


def reserve_model_output(outputs: OutputManager, path: StrPath) -> OutputFile:
    """Reserve `path` for `write_model`, and check that its suffix names a model format."""
    if Path(path).suffix.lower() not in (".json", ".xml"):
        raise ValueError(f"{path}: a model's file name must end in .json, or for OpenCV in .xml")
    return outputs.reserve_output(path, MODEL_OUTPUT)


def write_model(detector: Detector, output_file: OutputFile) -> None:
    """Write `detector` as an OpenCV cascade if `output_file` ends in `.xml`, and else as JSON."""
    is_xml = output_file.path.suffix.lower() == ".xml"
    try:
        text = detector._model.to_xml(False) if is_xml else detector.to_json()
    except _core.ModelError as error:
        raise _core.ModelError(f"{output_file.path}: {error}") from None
    output_file.write_bytes(text.encode())
