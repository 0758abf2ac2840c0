"""Training by traincascade's rules: a stage grows until it meets its hit rate and its FPR."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cascado._types import Pixels
from cascado.datasets import Photo
from cascado.families import LBP, Effort
from cascado.learners import AsymBoost, Ensemble, Learner, LogitBoost, WindowSource
from cascado.model import Exit, Model, View
from cascado.opencv.target import TARGET
from cascado.training.config import Window
from cascado.training.encoding import QuantizedStage, compute_quantization_scale, encode_view
from cascado.training.image_cache import ImageCache
from cascado.training.proposers.stages import classify_windows, iter_running_sums
from cascado.training.sampling.negatives import MIN_NEGATIVE_FRACTION, MiningResult, NegativeMiner
from cascado.training.sampling.positives import WindowSampler
from cascado.training.steps import build_bootstrap_steps

# One round of mining scans this many backgrounds, or one per negative if that is fewer, and keeps
# spares for later stages.
_MIN_IMAGE_COUNT = 64
_SPARE_FACTOR, _MAX_SPARE_COUNT = 3, 20_000
_MINING_SCALES_PER_OCTAVE = 2
_BOOSTING_VARIANTS: dict[str, Any] = {"DAB": "discrete", "RAB": "real", "GAB": "gentle"}


class StageHyperparams(NamedTuple):
    """Chosen on validation samples, to beat traincascade's rates with as few weak learners."""

    asymmetry: float
    """The weight of the positives relative to the negatives, which may have far more errors."""
    copy_count: int
    """The number of copies of each positive that are shifted by a fraction of a pixel."""
    slack: float
    """The fraction of a stage's unused false positives that is spent on a lower threshold."""
    effort: Effort


_HAAR_HYPERPARAMS = StageHyperparams(5, copy_count=3, slack=0.7, effort=Effort(8192, 4096))
_LBP_HYPERPARAMS = StageHyperparams(2, copy_count=0, slack=0, effort=Effort(512, 4096, 100))


@dataclass(frozen=True)
class TraincascadeParams:
    """The values of traincascade's flags."""

    output_directory: Path
    vec_path: Path
    bg_path: Path
    width: int
    height: int
    feature_type: str
    mode: str
    positive_count: int
    negative_count: int
    stage_count: int
    min_hit_rate: float
    max_false_alarm_rate: float
    boost_type: str
    max_depth: int
    max_tree_count: int
    min_pass_rate: float
    """Training ends once at most this fraction of the background windows passes."""
    is_old_layout: bool
    threads: int
    seed: int

    def __post_init__(self) -> None:
        if self.feature_type == "HOG":
            raise ValueError("-featureType HOG: OpenCV dropped it in 3.0; use HAAR or LBP")
        if self.is_old_layout and self.feature_type == "LBP":
            raise ValueError("-baseFormatSave: the old layout has no LBP features")


@dataclass(frozen=True)
class _State:
    """The stages so far, and the windows that pass them."""

    positives: Pixels
    negatives: Pixels
    stages: tuple[QuantizedStage, ...] = ()
    pass_rate: float = 1.0
    """Relative to `initial_pass_rate`."""
    initial_pass_rate: float = 0.0
    """The fraction of the background windows that have enough contrast for OpenCV."""
    stop_reason: str | None = None


class TraincascadeTrainer:
    """Trains the stages of an OpenCV cascade on (n, height, width) `samples`."""

    def __init__(
        self,
        samples: Pixels,
        backgrounds: Sequence[Photo],
        params: TraincascadeParams,
        log: Callable[[str], None],
    ) -> None:
        haar_name = "tilted-haar" if params.mode == "ALL" else "haar"
        family = TARGET.families["lbp" if params.feature_type == "LBP" else haar_name]
        self._window = Window(params.width, params.height, 0, family)
        self._samples = samples[:, np.newaxis]
        self._params, self._log, self._rng = params, log, np.random.default_rng(abs(params.seed))
        self._hyperparams = _LBP_HYPERPARAMS if family.key == LBP.key else _HAAR_HYPERPARAMS
        self.stages: Sequence[QuantizedStage] = ()
        cache = ImageCache(color=False, threads=params.threads if params.threads > 0 else None)
        self._sampler = WindowSampler(cache, self._rng)
        self._miner = NegativeMiner(
            [backgrounds[int(index)] for index in self._rng.permutation(len(backgrounds))],
            cache,
            self._window,
            _MINING_SCALES_PER_OCTAVE,
            family.budget.mining_pixels,
            self._rng,
            min_image_count=min(_MIN_IMAGE_COUNT, params.negative_count),
            is_shuffled=False,
        )

    def train_stages(self) -> None:
        """Train all stages. After an exception, `stages` holds the finished ones."""
        positives = TARGET.filter_positives(self._window.family, self._samples)
        if skipped_count := len(self._samples) - len(positives):
            self._log(f"{skipped_count} samples are skipped: OpenCV rejects so little contrast.")
        if len(positives) < self._params.positive_count:
            self._log(f"There are {len(positives)} samples, fewer than -numPos; all are used.")
        state = _State(positives, positives[:0])
        for index in range(self._params.stage_count):
            for step in build_bootstrap_steps("cascade", self, index):
                state = step.run(state)
            if state.stop_reason:
                self._log(f"Stopped after {index} stages: {state.stop_reason}.")
                return
            self.stages = state.stages

    def encode_xml(self) -> bytes:
        """Return `stages` as a cascade file, in the layout that the parameters select."""
        views = (self._encode_view(self.stages),)
        model = Model(scales_per_octave=self._window.family.scales_per_octave, views=views)
        return model.to_detector()._model.to_xml(self._params.is_old_layout).encode()

    def mine_negatives(self, state: _State) -> _State:
        """Return `state` with enough negatives for a stage, or with the reason to stop."""
        params = self._params
        # The spare negatives have been learned from, so only new ones may end training.
        if len(state.negatives) >= params.negative_count and state.pass_rate > params.min_pass_rate:
            return state
        spare_count = min(_SPARE_FACTOR * params.negative_count, _MAX_SPARE_COUNT)
        view = self._encode_view(state.stages)
        mined = self._miner.mine_windows(view, params.negative_count, spare_count)
        if not len(mined.windows) and not state.stages:
            raise ValueError("no background holds a window with any contrast; add other images")
        initial_pass_rate = state.initial_pass_rate or mined.pass_rate
        pass_rate = mined.pass_rate / (initial_pass_rate or 1)
        stop_reason = self._get_stop_reason(mined, pass_rate) if state.stages else None
        if mined.pass_count > 1 and not stop_reason:
            self._log(
                f"The backgrounds are too few: they were reused {mined.pass_count} times, at other "
                f"scales and mirrored, for {len(mined.windows)} negatives. Add more for fewer "
                "false positives."
            )
        return _State(
            state.positives, mined.windows, state.stages, pass_rate, initial_pass_rate, stop_reason
        )

    def fit_node(self, state: _State) -> _State:
        """Return `state` with one more stage, and with only the windows that pass it."""
        positive_count, negative_count = self._params.positive_count, self._params.negative_count
        stage = self._fit_stage(state.positives[:positive_count], state.negatives[:negative_count])
        is_true_positive, is_false_positive = (
            classify_windows([stage], self._create_source(windows))
            for windows in (state.positives, state.negatives)
        )
        self._log(
            f"Stage {len(state.stages)}: {len(stage.ensemble)} weak learners, hit rate "
            f"{is_true_positive[:positive_count].mean():.4f}, false-alarm rate "
            f"{is_false_positive[:negative_count].mean():.3f}, on the {state.pass_rate:.2g} of the "
            "background that reaches it."
        )
        # The negatives that this stage was fitted to go last.
        shift = -is_false_positive[:negative_count].sum()
        return replace(
            state,
            positives=state.positives[is_true_positive],
            negatives=np.roll(state.negatives[is_false_positive], shift, axis=0),
            stages=(*state.stages, stage),
            pass_rate=state.pass_rate * is_false_positive.mean(),
        )

    def _get_stop_reason(self, mined: MiningResult, pass_rate: float) -> str | None:
        """Return why no stage can be fitted to the `mined` negatives, or `None` if one can."""
        if (count := len(mined.windows)) < MIN_NEGATIVE_FRACTION * self._params.negative_count:
            return f"the backgrounds ran out, with only {count} windows that pass; add more"
        if pass_rate <= self._params.min_pass_rate:
            return f"only {pass_rate:.2g} passes, which meets -acceptanceRatioBreakValue"
        return None

    def _fit_stage(self, positives: Pixels, negatives: Pixels) -> QuantizedStage:
        """Return the shortest stage that meets both rates, or one of `max_tree_count` trees."""
        params, hyperparams, learner = self._params, self._hyperparams, self._create_learner()
        copies = [_shift_randomly(positives, self._rng) for _ in range(hyperparams.copy_count)]
        source = self._create_source(np.concatenate([positives, *copies]), negatives)
        miss_count = min(int((1 - params.min_hit_rate) * len(positives) + 1e-9), len(positives) - 1)
        max_passed_count, ensemble = params.max_false_alarm_rate * len(negatives), Ensemble()
        while True:
            previous_size, ensemble = len(ensemble), learner.extend(source, 1, ensemble)
            if not len(ensemble):
                raise ValueError("no feature separates the samples from the backgrounds")
            scale = compute_quantization_scale(ensemble, self._window.family)
            (sums,) = iter_running_sums(ensemble, scale, source, [len(ensemble)])
            min_sum = int(np.partition(sums[: len(positives)], miss_count)[miss_count])
            negative_sums = np.sort(sums[-len(negatives) :])
            passed_count = np.count_nonzero(negative_sums >= min_sum)
            is_complete = len(ensemble) in (previous_size, params.max_tree_count)
            if passed_count <= max_passed_count or is_complete:
                break
        # The slack is limited by `passed_count`, so a stage that is far below its goal stays so.
        unused_count = min(max_passed_count - passed_count, passed_count)
        target_count = int(passed_count + hyperparams.slack * unused_count)
        if passed_count < target_count < len(negative_sums):
            min_sum = min(min_sum, int(negative_sums[-1 - target_count]) + 1)
        return QuantizedStage(ensemble, scale, (Exit(len(ensemble), min_sum),))

    def _create_learner(self) -> Learner:
        """Return the learner that `boost_type` selects."""
        boost_type, depth = self._params.boost_type, self._params.max_depth
        if boost_type not in _BOOSTING_VARIANTS:
            return LogitBoost(depth)
        asymmetry = self._hyperparams.asymmetry
        return AsymBoost(_BOOSTING_VARIANTS[boost_type], max_depth=depth, asymmetry=asymmetry)

    def _create_source(self, positives: Pixels, negatives: Pixels | None = None) -> WindowSource:
        """Return a source of stumps that holds `positives` and then `negatives`."""
        family, effort = self._window.family, self._hyperparams.effort
        return self._sampler.create_source(family, positives, negatives, effort)

    def _encode_view(self, stages: Sequence[QuantizedStage]) -> View:
        return TARGET.adapt_view(encode_view(self._window, stages))


def _shift_randomly(windows: Pixels, rng: np.random.Generator) -> Pixels:
    """Return `windows`, each shifted by up to half a pixel in x and y."""
    shifted = windows.astype(np.float32)
    for axis in (2, 3):
        shifts = rng.uniform(-0.5, 0.5, (len(windows), 1, 1, 1)).astype(np.float32)
        indices = np.arange(windows.shape[axis])
        previous, following = (shifted.take(indices + step, axis, mode="clip") for step in (-1, 1))
        shifted += np.abs(shifts) * (np.where(shifts < 0, previous, following) - shifted)
    return (shifted + 0.5).astype(np.uint8)
