"""Implements `detect_batch`: dispatches the tasks, and merges their results in order."""

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import numpy as np

from cascado._checks import check_threads
from cascado._types import StrPath
from cascado.batch.result import BatchResult
from cascado.batch.tasks import (
    DecodeTask,
    DetectionConfig,
    create_tasks,
    has_small_result,
    run_task,
)
from cascado.cluster import connect_cluster
from cascado.detector import Detector, load
from cascado.images import ImageLike
from cascado.regions import RegionLike, as_region
from cascado.threads import map_on_threads


def detect_batch(
    models: Detector | StrPath | Iterable[Detector | StrPath],
    inputs: ImageLike | Iterable[ImageLike],
    *,
    region: RegionLike | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    threshold: float | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    keep_pixels: bool = False,
) -> Generator[BatchResult]:
    """Detect objects in many images or frames, and yield a result for each, lazily and in order.

    An unreadable input yields a result with an `error`, and the batch continues.
    Closing the iterator cancels the remaining work.

    Parameters
    ----------
    models
        One or several detectors, or arguments for `load`.
    inputs
        One or an iterable of: image files, videos, directories of both, cameras such as
        `"camera:0"`, the bytes of image files, PIL images and arrays.
    region, min_size, max_size, threshold
        As in `Detector.detect`, for every model and every input.
    threads
        The maximum number of threads that scan. The default is one per core.
        On a cluster it is the number per task, and the default is 1.
    scheduler
        The address of a Dask scheduler. Its workers must see the files under the same paths.
    keep_pixels
        Whether each result holds its image in `pixels`, for drawing or cropping.
    """
    check_threads(threads)
    models = [models] if isinstance(models, Detector | str | os.PathLike) else models
    detectors = tuple(model if isinstance(model, Detector) else load(model) for model in models)
    if not detectors:
        raise ValueError("models is empty; expected at least one")
    options = {"min_size": min_size, "max_size": max_size, "threshold": threshold}
    # The results are lazy, and the caller may change its mask in the meantime.
    region = None if region is None else as_region(region).copy()
    config = DetectionConfig(detectors, options, keep_pixels, region)
    # Scanning an empty image validates the options now, instead of once per input.
    config.run_detectors(np.empty((0, 0, 1), dtype=np.uint8), threads)
    return _generate_results(config, _as_iterable(inputs), threads, scheduler)


def _as_iterable(inputs: ImageLike | Iterable[ImageLike]) -> Iterable[ImageLike]:
    """Return `inputs`, wrapped in a list if it is a single path or image."""
    if isinstance(inputs, np.ndarray) and inputs.ndim < 4 and inputs.dtype.kind in "buif":
        return [inputs]
    if isinstance(inputs, str | bytes | bytearray | memoryview) or not isinstance(inputs, Iterable):
        return [inputs]
    return inputs


def _generate_results(
    config: DetectionConfig, inputs: Iterable[ImageLike], threads: int | None, scheduler: str | None
) -> Generator[BatchResult]:
    """Yield the results for `inputs`, computed on `scheduler`'s cluster or else on threads."""
    with ExitStack() as stack:
        tasks = create_tasks(inputs, scheduler is not None, config.keep_pixels)
        stack.enter_context(closing(tasks))
        if scheduler is None:
            task_results = map_on_threads(
                lambda task, task_threads: run_task(task, config, task_threads),
                tasks,
                threads,
                is_small=lambda task: isinstance(task[1], DecodeTask) and not config.keep_pixels,
            )
        else:
            cluster = stack.enter_context(connect_cluster(scheduler))
            task_results = cluster.map(
                run_task,
                tasks,
                config,
                threads or 1,
                has_small_result=lambda task: has_small_result(task, config),
            )
        stack.enter_context(closing(task_results))
        for _, group in groupby(task_results, key=itemgetter(0)):
            yield from _number_frames(result for _, results in group for result in results)


def _number_frames(results: Iterator[BatchResult]) -> Iterator[BatchResult]:
    """Yield the `results` of one source, with a video's `frame` and `time` counted from 0.

    Only the first error is kept, and it comes last, so the division into clips has no effect.
    """
    frame_count, time_offset, last_time, first_failure = 0, 0.0, 0.0, None
    for result in results:
        if result.error is not None:
            first_failure = first_failure or result
        elif result.time is None or result.frame_rate is None:
            yield result
        else:
            # The timestamps of concatenated recordings restart.
            if not frame_count or result.time - time_offset < last_time:
                next_time = last_time + 1 / result.frame_rate if frame_count else 0
                time_offset = result.time - next_time
            last_time = result.time - time_offset
            yield replace(result, frame=frame_count, time=round(last_time, 6))
            frame_count += 1
    if first_failure is not None:
        yield first_failure
