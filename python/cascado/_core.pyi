from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, final, type_check_only

import numpy as np
from numpy.typing import NDArray

from cascado._types import Bools, Floats, Pixels, StrPath, Table

type _Haar = tuple[str, int, int, int, int]
type _Cells = tuple[int, int, int, int, int]
type _Rect = tuple[int, int, int, int]
type _Rects = tuple[tuple[_Rect, float], tuple[_Rect, float], bool]
type _Projection = tuple[_Rect, bytes]
type _Rule = float | tuple[int, ...]
type _Detections = tuple[NDArray[np.int32], NDArray[np.int32], Floats]
type _SearchBudget = tuple[int, int, int]
type _Pool[Feature] = tuple[list[tuple[Feature, _Rule]], list[bool], VoteMatrix]
type _ColumnStump = tuple[int, float, bool]
type _Boxes = Sequence[Sequence[float]]
type _MiningImage = tuple[Pixels, _Boxes, _Boxes, float, int]

__all__ = [
    "ACTIVATION_ONE",
    "BLOCK_BORDER",
    "CHANNEL_BORDER",
    "FORMAT_VERSION",
    "MAX_CATEGORY_COUNT",
    "MAX_LEAF_COUNT",
    "MAX_TREE_DEPTH",
    "BinnedTable",
    "CancellationFlag",
    "ChannelWindows",
    "Classifier",
    "DenseProposer",
    "Detector",
    "FeatureExtractor",
    "FeatureMaps",
    "FoldEnsemble",
    "Forest",
    "HaarWindows",
    "HogCovWindows",
    "HogWindows",
    "LbpWindows",
    "ModelError",
    "RectWindows",
    "RegionPooler",
    "Safs",
    "VoteMatrix",
    "__version__",
    "apply_adam_step",
    "calibrate_scores",
    "find_most_violated_plane",
    "get_cpu_count",
    "group_rectangles",
    "grow_complete_tree",
    "list_simd_levels",
    "mine_proposals",
    "mine_windows",
    "simd_level",
    "to_gray",
    "warp_windows",
]

__version__: str
BLOCK_BORDER: int
CHANNEL_BORDER: int
FORMAT_VERSION: int
MAX_CATEGORY_COUNT: int
MAX_LEAF_COUNT: int
MAX_TREE_DEPTH: int

class ModelError(ValueError): ...

def get_cpu_count() -> int: ...
def simd_level() -> str: ...
def list_simd_levels() -> list[str]: ...
def calibrate_scores(
    raw_scores: Sequence[float], slope: float, intercept: float
) -> list[float]: ...
def to_gray(pixels: Pixels) -> Pixels: ...
def warp_windows(
    pixels: Pixels, maps: Sequence[_Boxes], width: int, height: int, color: bool
) -> Pixels: ...
def mine_windows(
    view_json: str,
    scales_per_octave: float,
    images: Sequence[_MiningImage],
    max_count_per_image: int,
    threads: int | None,
) -> tuple[Pixels, int, int]: ...
def mine_proposals(
    detector: Detector,
    min_logit: float,
    images: Sequence[_MiningImage],
    max_count_per_image: int,
    threads: int | None,
) -> tuple[Pixels, int, int]: ...
def grow_complete_tree[Stump](
    weights: Floats,
    depth: int,
    find_stump: Callable[[Floats, int], Stump | None],
    compute_branches: Callable[[Stump], Bools],
) -> tuple[list[Stump], NDArray[np.uint8]]: ...
def find_most_violated_plane(
    scores: Floats,
    positive: Bools,
    weights: Floats | None,
    min_fpr: float,
    max_fpr: float,
    is_tight: bool,
) -> tuple[Floats, float]: ...

@final
class CancellationFlag:
    def __new__(cls) -> Self: ...
    def register_thread(self) -> None: ...
    def cancel(self) -> None: ...

@final
class Detector:
    def __new__(cls, json: str) -> Self: ...
    @staticmethod
    def load(path: StrPath) -> Detector: ...
    def serialize_training_record(self) -> str: ...
    def to_json(self) -> str: ...
    def to_xml(self, old_layout: bool) -> str: ...
    @property
    def label(self) -> str: ...
    @property
    def threshold(self) -> float: ...
    @property
    def min_size(self) -> float | None: ...
    @property
    def classes(self) -> list[tuple[str, float]]: ...
    @property
    def object_size(self) -> tuple[float, float] | None: ...
    def detect(
        self,
        pixels: Pixels,
        color_order: str,
        min_size: float | None,
        max_size: float | None,
        threshold: float | None,
        threads: int | None,
        region: Pixels | _Boxes | None = None,
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], Floats, NDArray[np.int32]]: ...

@final
class VoteMatrix:
    def __new__(cls, sample_count: int) -> Self: ...
    def push_row(self, votes: Bools) -> None: ...
    def compute_scores(self, weights: Floats, threads: int | None) -> Floats: ...
    def compute_edges(self, weights: Floats, first_index: int, threads: int | None) -> Floats: ...

@final
class Safs:
    def __new__(
        cls,
        votes: VoteMatrix,
        positive: Bools,
        weights: Floats | None,
        counts: NDArray[np.int32],
        miss_rate: float,
    ) -> Self: ...
    def select_next_learner(
        self, smoothing: tuple[float, float] | None, threads: int | None
    ) -> int | None: ...

@final
class BinnedTable:
    def __new__(
        cls, values: Table, rows: NDArray[np.uintp], sample: NDArray[np.uintp], threads: int | None
    ) -> Self: ...
    def select_samples(self, samples: NDArray[np.uintp]) -> BinnedTable: ...
    def find_best_stump(
        self, weights: Floats, criterion: str, excluded: Sequence[_ColumnStump]
    ) -> _ColumnStump | None: ...
    def compute_branches(self, split: _ColumnStump) -> Bools: ...
    def build_pool(self, weights: Floats) -> tuple[list[_ColumnStump], list[bool], VoteMatrix]: ...

@final
class FoldEnsemble:
    def __new__(
        cls,
        table: BinnedTable,
        is_categorical: Sequence[bool],
        weights: NDArray[np.float32],
        fold_indices: NDArray[np.uint8],
        fold_count: int,
        max_fpr: float,
        seed: int,
    ) -> Self: ...
    def add_boosted_trees(
        self, round_count: int, learning_rate: float, max_leaf_count: int
    ) -> NDArray[np.float32]: ...
    def add_random_trees(self, tree_count: int) -> NDArray[np.float32]: ...
    def to_trees(self, coefficients: Sequence[float]) -> tuple[list[NDArray[Any]], Floats]: ...

@final
class Forest:
    def __new__(cls, arrays: tuple[NDArray[Any], ...]) -> Self: ...
    def compute_scores(self, values: Table, offset: float, threads: int | None) -> Floats: ...

@type_check_only
class _Windows[Feature]:
    WINDOW_SIZE_LIMITS: ClassVar[tuple[int, int, int]]
    def compute_values(self, features: Sequence[Feature]) -> NDArray[np.int16]: ...
    def compute_branches(self, stumps: Sequence[tuple[Feature, _Rule]]) -> Bools: ...
    def find_best_stump(
        self,
        weights: Floats,
        criterion: str,
        excluded: Sequence[Feature],
        search_budget: _SearchBudget,
        seed: int,
    ) -> tuple[Feature, _Rule] | None: ...
    def build_pool(self, weights: Floats, feature_count: int, seed: int) -> _Pool[Feature]: ...

@final
class HaarWindows(_Windows[_Haar]):
    def __new__(cls, windows: Pixels, tilted: bool, threads: int | None) -> Self: ...

@final
class ChannelWindows(_Windows[_Cells]):
    def __new__(cls, windows: Pixels, tilted: bool, threads: int | None) -> Self: ...

@final
class LbpWindows(_Windows[_Rect]):
    def __new__(cls, windows: Pixels, tilted: bool, threads: int | None) -> Self: ...

@final
class RectWindows(_Windows[_Rects]):
    def __new__(cls, windows: Pixels, tilted: bool, threads: int | None) -> Self: ...

@final
class HogWindows(_Windows[_Projection]):
    def __new__(cls, windows: Pixels, tilted: bool, threads: int | None) -> Self: ...

@final
class HogCovWindows(_Windows[_Projection]):
    def __new__(cls, windows: Pixels, tilted: bool, threads: int | None) -> Self: ...

@final
class Classifier:
    def __new__(cls, json: str) -> Self: ...
    @staticmethod
    def from_xml(xml: bytes) -> Classifier: ...
    @staticmethod
    def load(path: StrPath) -> Classifier: ...
    def to_json(self) -> str: ...
    @property
    def is_lbp(self) -> bool: ...
    @property
    def window_size(self) -> tuple[int, int]: ...
    @property
    def stage_count(self) -> int: ...
    def detect(
        self,
        pixels: Pixels,
        scale_factor: float,
        min_neighbors: int,
        min_size: Sequence[int],
        max_size: Sequence[int],
        threads: int | None,
    ) -> _Detections: ...

def group_rectangles(boxes: NDArray[np.int32], min_neighbors: int, eps: float) -> _Detections: ...

ACTIVATION_ONE: float

@final
class FeatureMaps:
    def to_arrays(self) -> list[NDArray[np.int16]]: ...

@final
class FeatureExtractor:
    def __new__(cls, backbone_json: str) -> Self: ...
    def compute_maps(self, planes: Pixels) -> FeatureMaps: ...

@final
class DenseProposer:
    def __new__(cls, extractor: FeatureExtractor, proposer_json: str) -> Self: ...
    def predict(self, maps: FeatureMaps) -> tuple[NDArray[np.float32], NDArray[np.float32]]: ...

@final
class RegionPooler:
    def __new__(cls, extractor: FeatureExtractor, head_json: str) -> Self: ...
    def pool_maps(self, maps: FeatureMaps, xyxy: NDArray[np.float32]) -> NDArray[np.int16]: ...

def apply_adam_step(
    values: NDArray[np.float32],
    moments: NDArray[np.float32],
    gradient: NDArray[np.float32],
    betas: tuple[float, float],
    step_size: float,
    decay: float,
) -> None: ...
