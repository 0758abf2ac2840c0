"""`train`: validates the request, reads the data, runs the steps and writes the outputs."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from cascado._checks import check_threads, check_type
from cascado._types import StrPath
from cascado.cluster import connect_cluster
from cascado.datasets import Dataset, Photo, read_backgrounds
from cascado.datasets.loader import Backgrounds
from cascado.detector import Detector, reserve_model_output, write_model
from cascado.outputs import OutputFile, OutputManager
from cascado.report import REPORT_OUTPUT, render_report
from cascado.summary import format_summary, summarize_training
from cascado.training.checkpoint import (
    CHECKPOINT_OUTPUT,
    has_adaptive_defaults,
    has_paper_trees,
    has_short_searches,
)
from cascado.training.config import Schedule
from cascado.training.context import TrainingContext
from cascado.training.data import read_training_data
from cascado.training.defaults import LearnerLike, resolve_defaults, resolve_request
from cascado.training.defaults.request import select_paper_trees
from cascado.training.image_cache import ImageCache
from cascado.training.progress import ProgressCallback, ProgressTracker
from cascado.training.results import TrainingResult, finish_model
from cascado.training.runner import run_training_steps
from cascado.training.sampling.negatives import create_cluster_mapper

_summary_logger = logging.getLogger("cascado.summary")

_TIMED_IMAGE_COUNT = 5


def train(
    data: Dataset,
    backgrounds: Backgrounds | None = None,
    *,
    prefer: str = "balanced",
    validation: Dataset | None = None,
    backbone: StrPath | None = None,
    features: str = "auto",
    learner: LearnerLike = "auto",
    target: str | None = None,
    effort: str | None = None,
    color: bool | None = None,
    window: tuple[int, int] | None = None,
    schedule: Schedule | None = None,
    max_fppi: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
    output: StrPath | None = None,
    checkpoint: StrPath | None = None,
    report: StrPath | None = None,
    scheduler: str | None = None,
) -> Detector:
    """Train a detector for all classes of `data`. Its `training` record describes the run.

    Every image is validated first. Each repair and each skipped image is logged as a warning.

    Parameters
    ----------
    data
        Labelled images from `read_dataset`, or crops from `Dataset.from_patches`. Without
        `validation`, a tenth to a fifth of them set the thresholds and calibrate the scores.
        Unless `max_fppi` is given, a network then learns from those too.
    backgrounds
        Images without the object: a directory, or a list of directories, files or arrays. Crops
        need them; whole images also give negatives themselves.
    prefer
        `"balanced"` takes a cascade unless a network on a pretrained backbone is clearly more
        accurate on the validation images. `"speed"` takes a cascade, and needs no backbone.
        `"accuracy"` gives the network more pixels, samples and heads. Crops, and any
        `features`, `learner`, `target`, `window`, `schedule` or `color=False`, give a cascade.
    validation
        The validation images. The default is `data.validation`, or else a part of `data`.
    backbone
        The backbone's `model.safetensors`. By default it is downloaded from Hugging Face when it is
        needed; if that fails, the result is a cascade.
    features
        `"channels"`, which `"auto"` selects, `"haar"`, `"tilted-haar"`, `"lbp"`, `"hog"` or
        `"hog-cov"`.
    learner
        A name such as `"auto"`, `"pauc"` or `"safs"`, a configured classifier such as
        `PAUCEnsClassifier(nu=1)`, or one of `cascado.learners`.
    target
        `"opencv"` restricts the model to what OpenCV's XML can express, for `save("x.xml")`. The
        features are then `"haar"`, which `"auto"` selects, `"tilted-haar"` or `"lbp"`.
    effort
        `"quick"`, `"normal"` or `"thorough"`: the number of samples and trees. `None` is normal,
        or for crops thorough.
    color
        Whether channel features read color. A model that depends on it rejects gray images.
        `None` is true for whole images that are in color.
    window
        The width and height at which objects are learned. The default is their median aspect ratio
        with the area of 24x24, or of 40x96 for HOG and covariance. Without `features`, `target` or
        `schedule`, whole images whose boxes vary in shape get up to three windows.
    schedule
        The cascade's structure, node sizes and FPR ranges, and the sampling.
    max_fppi
        Sets the detector's threshold for this many false positives per image. The default allows
        0.1 per image or per object, whichever is more, and requires a score of 0.5.
    seed
        The same data, settings and seed give the same model, on any number of threads.
    threads
        The maximum number of threads. The default is one per core.
    progress
        Called often with a `Progress`, on the calling thread. An exception from it ends training.
    output
        A `.json` or `.xml` file for the model, which is written before the checkpoint is removed.
        Only a model is replaced.
    checkpoint
        A file that holds the finished steps until training ends. If it exists, training resumes
        from it and gives the same model. A checkpoint of other data or settings is an error.
    report
        An HTML file to write: curves, stages, speed, and thumbnails of the errors.
    scheduler
        The address of a Dask scheduler, whose workers then mine a cascade's negatives. They must
        be able to read the images at the same paths. The model is the same.
    """
    check_threads(threads)
    request = resolve_request(
        data,
        features=features,
        learner=learner,
        target=target,
        effort=effort,
        color=color,
        window=window,
        schedule=schedule,
        max_fppi=max_fppi,
        seed=seed,
        prefer=prefer,
        backbone=backbone,
    )
    check_type("validation", validation, Dataset, optional=True)
    if validation is not None:
        data = replace(data, validation=validation.select_classes(data.labels))
    if output is not None and Path(output).suffix.lower() == ".xml" and target is None:
        raise ValueError(f"{output}: an XML cascade needs target='opencv'")
    extra_backgrounds = [] if backgrounds is None else read_backgrounds(backgrounds)
    model_file, checkpoint_file, report_file = _reserve_outputs(
        data, extra_backgrounds, output, checkpoint, report
    )

    # A run of an earlier release continues with the defaults of that release.
    if checkpoint_file and checkpoint_file.path.is_file():
        if request.is_adaptive:
            request = replace(request, is_adaptive=has_adaptive_defaults(checkpoint_file.path))
        if not has_short_searches(checkpoint_file.path):
            request = replace(request, may_shorten_searches=False)
        if has_paper_trees(checkpoint_file.path):
            request = select_paper_trees(request)

    cache = ImageCache(request.color is None or request.color, threads, ProgressTracker(progress))
    rng = np.random.default_rng(seed)
    training_data = read_training_data(data, extra_backgrounds, cache, rng)
    config = resolve_defaults(request, training_data, cache)
    context = TrainingContext.from_data(config, training_data, cache, rng)
    with ExitStack() as stack:
        if scheduler is not None:
            cluster = stack.enter_context(connect_cluster(scheduler))
            mapper = create_cluster_mapper(cluster, cache.color)
            context = replace(context, map_batches=mapper)
        state = run_training_steps(context, training_data, checkpoint_file)

    result = finish_model(context, state, training_data.dataset)
    detector = result.model.to_detector()
    if model_file is not None:
        write_model(detector, model_file)
    _report_result(result, context, training_data.dataset, report_file)
    if checkpoint_file is not None:
        checkpoint_file.remove()
    return detector


def _report_result(
    result: TrainingResult, context: TrainingContext, data: Dataset, report_file: OutputFile | None
) -> None:
    """Log the summary of `result`, and write its report to `report_file`."""
    model, results, missing_labels = result
    images = context.cache.iter_images(context.validation_photos[:_TIMED_IMAGE_COUNT])
    summary = summarize_training(model, (image for _, image in images), context.config.max_fppi)
    for line in format_summary(model, summary):
        _summary_logger.info("%s", line)
    for warning in summary.warnings:
        _summary_logger.warning("%s", warning)
    context.config.target.log_summary(model, _summary_logger)
    if report_file is not None:
        iter_images = partial(context.cache.iter_images, phase="reading")
        page = render_report(model, results, missing_labels, data.notes, summary, iter_images)
        report_file.write_bytes(page)


def _reserve_outputs(
    data: Dataset,
    backgrounds: Sequence[Photo],
    model: StrPath | None,
    checkpoint: StrPath | None,
    report: StrPath | None,
) -> list[OutputFile | None]:
    """Check that the three paths may be written, and return a writer for each that is given."""
    if report is not None and Path(report).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"{report}: a report's file name must end in .html")
    photos = [*data.photos, *backgrounds, *(data.validation.photos if data.validation else ())]
    paths = [it.image for it in photos if isinstance(it.image, str | PathLike)]
    manager = OutputManager([*paths, *data.label_paths])
    return [
        None if model is None else reserve_model_output(manager, model),
        None if checkpoint is None else manager.reserve_output(checkpoint, CHECKPOINT_OUTPUT),
        None if report is None else manager.reserve_output(report, REPORT_OUTPUT),
    ]
