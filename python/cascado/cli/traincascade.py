"""`cascado traincascade`."""

from typing import Any

import click

from cascado import _core
from cascado.cli.console import print_lines
from cascado.cli.opencv_flags import IGNORED, SIDE, Count, FiniteFloat, OneDashCommand, flag
from cascado.cli.options import PATH

_COUNT, _STAGE_COUNT, _TREE_COUNT = (
    Count(1, 10**7),
    click.IntRange(1, 1000),
    click.IntRange(1, 10**4),
)
_DEPTH = click.IntRange(1, _core.MAX_TREE_DEPTH)
_RATE = FiniteFloat(0, 1, min_open=True)
# Tutorials mix in the flags of opencv_haartraining, the predecessor.
_HAARTRAINING_ALIASES = {"npos": "-numPos", "nneg": "-numNeg", "nstages": "-numStages"}


def _define_choice(*names: str) -> dict[str, Any]:
    """Return the settings of an option that takes one of `names`, by default the first."""
    choice = click.Choice(names, case_sensitive=False)
    return {"type": choice, "default": names[0], "show_default": True, "metavar": "|".join(names)}


@click.command(cls=OneDashCommand, aliases=_HAARTRAINING_ALIASES)
@click.option("-data", "output_directory", type=PATH, required=True, help="The output directory.")
@click.option("-vec", "vec_path", type=PATH, required=True, help="The samples of the object.")
@click.option("-bg", "bg_path", type=PATH, required=True, help="A list of background images.")
@flag("-numPos", "positive_count", _COUNT, 2000, "The maximum number of positives per stage.")
@flag("-numNeg", "negative_count", _COUNT, 1000, "The number of negatives per stage.")
@flag("-numStages", "stage_count", _STAGE_COUNT, 20, "The maximum number of stages.")
@flag("-w", "width", SIDE, 24, "The sample width in pixels.")
@flag("-h", "height", SIDE, 24, "The sample height in pixels.")
@click.option(
    "-featureType",
    "feature_type",
    **_define_choice("HAAR", "LBP", "HOG"),
    help="HOG is rejected, since OpenCV cannot run it.",
)
@click.option("-mode", **_define_choice("BASIC", "CORE", "ALL"), help="ALL adds tilted features.")
@click.option(
    "-bt",
    "boost_type",
    **_define_choice("GAB", "DAB", "RAB", "LB"),
    help="Gentle, discrete or real AdaBoost, or LogitBoost.",
)
@flag("-minHitRate", "min_hit_rate", _RATE, 0.995, "The minimum true positive rate of a stage.")
@flag("-maxFalseAlarmRate", "max_false_alarm_rate", _RATE, 0.5, "A stage's maximum FPR.")
@flag("-maxDepth", "max_depth", _DEPTH, 1, "The maximum depth of a tree.")
@flag("-maxWeakCount", "max_tree_count", _TREE_COUNT, 100, "The maximum number of trees per stage.")
@flag(
    "-acceptanceRatioBreakValue",
    "min_pass_rate",
    FiniteFloat(max=1),
    -1,
    "Stop once only this fraction of the background windows passes. Below 0, never.",
)
@click.option("-baseFormatSave", "is_old_layout", is_flag=True, help="Write OpenCV 1's layout.")
@flag("-numThreads", "threads", click.INT, 0, "The maximum number of threads; 0 is one per core.")
@flag("-rngseed", "seed", click.INT, 0, "The same seed gives the same cascade.")
@click.option("-stageType", **_define_choice("BOOST"), **IGNORED)
@click.option("-weightTrimRate", type=float, **IGNORED)
@click.option("-precalcValBufSize", type=int, **IGNORED)
@click.option("-precalcIdxBufSize", type=int, **IGNORED)
@click.option("-mem", type=int, **IGNORED)
@click.option("-sym", is_flag=True, **IGNORED)
@click.option("-nonsym", is_flag=True, **IGNORED)
def traincascade(**flags: Any) -> None:
    """Replace opencv_traincascade, with its flags and its files. Writes cascade.xml in -data."""
    from cascado.opencv.traincascade import TraincascadeParams
    from cascado.opencv.traincascade_files import run_traincascade

    run_traincascade(TraincascadeParams(**flags), print_lines)
