"""The restrictions of `target="opencv"`: what OpenCV's XML can express, and how OpenCV scans."""

from collections.abc import Sequence
from copy import replace
from logging import Logger
from typing import Any

import numpy as np

from cascado._types import Pixels
from cascado.datasets import Photo
from cascado.families import LBP, TILTED_HAAR, FeatureFamily
from cascado.model import Model, View
from cascado.training.config import Schedule, Target
from cascado.training.image_cache import ImageCache

# With Haar features, OpenCV rejects every window with at most this standard deviation.
_MAX_REJECTED_DEVIATION = 10

# Each stage repeats all earlier trees, so the nodes double in size, and have higher miss rates
# since they are few.
_DEFAULTS: dict[str, Any] = {
    "context": 0,
    "scales_per_octave": float(1 / np.log2(1.1)),
    "depths": (1,),
    "miss_rates": (*[0.01] * 6, 0.006),
}
_TILTED_HAAR = replace(
    TILTED_HAAR, **_DEFAULTS, node_sizes=(3, 4, 8, 16, 32, 64, 128, 256, 512, 512, 1024)
)
_FAMILIES = {
    "haar": replace(_TILTED_HAAR, name="opencv-haar", has_tilted_rects=False),
    "tilted-haar": _TILTED_HAAR,
    "lbp": replace(LBP, **_DEFAULTS, node_sizes=(2, 2, 4, 8, 16, 32, 64, 128, 256, 256)),
}


class OpenCvTarget(Target):
    """OpenCV's `CascadeClassifier`."""

    name = "opencv"
    families = _FAMILIES
    has_running_sums = False
    has_refiners = False
    overhang = None

    def check_settings(self, schedule: Schedule, color: bool | None) -> None:
        if color:
            raise ValueError("OpenCV's cascades are gray; leave color off")
        for is_set, cause in [
            (schedule.reviews, "it has no refiners; leave reviews empty"),
            (len(schedule.all_rolls()) > 1, "it has one view; leave rolls at 0"),
            (schedule.context, "its box is its whole window; leave context unset"),
            (schedule.early_exits, "each of its exits ends a sum; leave early_exits unset"),
        ]:
            if is_set:
                raise ValueError(f"a cascade for OpenCV cannot follow this schedule: {cause}")

    def filter_positives(self, family: FeatureFamily, windows: Pixels) -> Pixels:
        if family.key == LBP.key:
            return windows
        interiors = windows[..., 1:-1, 1:-1].reshape(len(windows), -1)
        kept: Pixels = windows[interiors.std(axis=1, dtype=np.float32) > _MAX_REJECTED_DEVIATION]
        if len(kept) < len(windows) / 2:
            raise ValueError(
                "most objects have so little contrast that OpenCV would reject them with any Haar "
                f"cascade (a standard deviation up to {_MAX_REJECTED_DEVIATION}); use LBP features"
            )
        return kept

    def adapt_view(self, view: View) -> View:
        return replace(view, opencv=True)

    def adapt_model(
        self, model: Model, photos: Sequence[Photo], cache: ImageCache, max_fppi: float
    ) -> Model:
        # `cascado traincascade` needs neither this module nor the metrics that it imports.
        from cascado.opencv.calibration import calibrate_for_opencv

        return calibrate_for_opencv(model, photos, cache, max_fppi)

    def log_summary(self, model: Model, logger: Logger) -> None:
        from cascado.summary import MIN_USEFUL_RECALL

        if figures := model.training.get("opencv"):
            logger.info(
                "In OpenCV, at minNeighbors=3: %.1f%% found, with %.2f false positives per image.",
                100 * figures["recall"],
                figures["fppi"],
            )
            if figures["recall"] < MIN_USEFUL_RECALL:
                logger.warning("the cascade is weak in OpenCV; add images, or raise max_fppi")


TARGET = OpenCvTarget()
