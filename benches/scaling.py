"""Measures how detection, batches and training scale with threads, and what Dask costs.

python -m benches.scaling --data DIR --dataset DIR --model FILE [detection batch training dask]

The ceiling is the throughput of as many independent one-thread processes as there are threads.
"Serial" is the calling thread's CPU time outside the core's parallel sections, over the CPU time on
one thread; it needs Linux's `perf`. "Idle" is the serial fraction that would explain the cores'
idle time, so it also counts unequal work and waiting for the GIL. Only "serial" is meaningful on a
busy machine.
"""

import subprocess
import time
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager, nullcontext
from copy import replace
from functools import cache, partial
from multiprocessing import Manager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Barrier, get_native_id
from typing import NamedTuple

import numpy as np
from distributed import LocalCluster
from PIL import Image

import cascado
from benches.common.arguments import add_selection, create_parser
from benches.common.reporting import print_header, print_row
from benches.common.timing import time_call, time_cpu
from benches.datasets.frames import load_speed_frames
from benches.detection.face_baseline import ALT2_PATH
from cascado import _core, opencv
from cascado.cluster import Cluster, connect_cluster
from cascado.datasets.loader import image_files, read_backgrounds
from cascado.families import CHANNELS
from cascado.model import Model
from cascado.training.config import Window
from cascado.training.image_cache import ImageCache
from cascado.training.sampling.negatives import NegativeMiner, create_cluster_mapper

_FRAME_SIZE, _FRAME_COUNT = (1920, 1080), 3
_MIN_SECONDS = 2.0
_NEGATIVE_COUNT = 1000
_PARALLEL_SECTION = "run_parallel_section"
# The refiners' stack frames need the largest copy of the stack that `perf` allows.
_PERF_OPTIONS = "--quiet", "--no-inherit", "--no-buildid", "--call-graph=dwarf,65528", "-m16M"

type Workload = Callable[[int], object]
"""Does one unit of work on the given number of threads."""


class Case(NamedTuple):
    name: str
    create_workload: Callable[[Namespace], Workload]
    is_repeated: bool = True
    """If false, each measurement is one call, and that on two threads is also the profile."""


class Measurement(NamedTuple):
    """The mean seconds of one call."""

    wall: float
    cpu: float
    serial: float


def create_detection(name: str, options: Namespace) -> Workload:
    frames = load_speed_frames(options.data, *_FRAME_SIZE)[:_FRAME_COUNT]
    if name == "alt2":
        classifier = opencv.CascadeClassifier(ALT2_PATH)

        def detect_faces(threads: int) -> object:
            opencv.setNumThreads(threads)
            return list(map(classifier.detectMultiScale, frames))

        return detect_faces
    if name == "network":
        paths = image_files(options.dataset / "test")[:_FRAME_COUNT]
        frames = [np.asarray(Image.open(it).convert("RGB").resize(_FRAME_SIZE)) for it in paths]
    detector = cascado.load(options.model if name == "network" else name)
    return lambda threads: [detector.detect(frame, threads=threads) for frame in frames]


def list_batch_files(options: Namespace, count: int) -> list[Path]:
    paths = image_files(options.data / "inria-person/test/images")
    return [paths[index % len(paths)] for index in range(count)]


def create_batch(name: str, count: int, options: Namespace) -> Workload:
    paths = list_batch_files(options, count * _core.get_cpu_count())
    detector = cascado.load(name)
    return lambda threads: deque(cascado.detect_batch(detector, paths, threads=threads), 0)


def create_training(prefer: str, options: Namespace) -> Workload:
    path = options.data / "uiuc-cars/test_single_scale" if prefer == "speed" else options.dataset
    dataset = cascado.read_dataset(path, default_split="train")
    train = partial(cascado.train, dataset, prefer=prefer, effort=options.effort)
    return lambda threads: train(threads=threads)


CASES = {
    "detection": [
        Case(f"{name}, 1920x1080", partial(create_detection, name))
        for name in ("face", "person", "alt2", "network")
    ],
    "batch": [
        Case("face, files", partial(create_batch, "face", 48)),
        Case("person, files", partial(create_batch, "person", 12)),
    ],
    "training": [
        Case("cascade", partial(create_training, "speed"), is_repeated=False),
        Case("network", partial(create_training, "balanced"), is_repeated=False),
    ],
}


@contextmanager
def record_stacks(path: Path, frequency: int) -> Iterator[None]:
    """Sample the calling thread's stack `frequency` times per CPU second, into the file `path`."""
    command = ["perf", "record", *_PERF_OPTIONS, f"--freq={frequency}", f"--output={path}"]
    command += [f"--tid={get_native_id()}", "--delay=-1", "--control=fd:0,1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin
        assert process.stdout
        process.stdin.write(b"enable\n")
        process.stdin.flush()
        process.stdout.readline()
        try:
            yield
        finally:
            process.terminate()
            process.wait()


def compute_serial_fraction(path: Path) -> float:
    """Return the fraction of the stacks in the file `path` that are in no parallel section."""
    command = ["perf", "script", f"--input={path}", "--fields=ip,sym", "--no-inline"]
    stacks = subprocess.check_output(command, text=True).strip().split("\n\n")
    return float(np.mean([_PARALLEL_SECTION not in stack for stack in stacks]))


def run_case(
    case: Case, options: Namespace, threads: int, is_profiled: bool, barrier: Barrier
) -> Measurement:
    """Measure `case` in this process, starting when all processes have reached `barrier`."""
    workload, clocks = (
        case.create_workload(options),
        (time.perf_counter, time.process_time, time.thread_time),
    )
    if case.is_repeated:
        workload(threads)
    barrier.wait()
    with TemporaryDirectory() as directory:
        path, call_count = Path(directory, "perf.data"), 0
        with record_stacks(path, 999 if case.is_repeated else 49) if is_profiled else nullcontext():
            starts = np.array([clock() for clock in clocks])
            while not call_count or (case.is_repeated and clocks[0]() - starts[0] < _MIN_SECONDS):
                workload(threads)
                call_count += 1
            wall, cpu, caller = ([clock() for clock in clocks] - starts) / call_count
        return Measurement(
            wall, cpu, caller * compute_serial_fraction(path) if is_profiled else np.nan
        )


def measure_case(
    case: Case, options: Namespace, threads: int, process_count: int = 1, is_profiled: bool = False
) -> Measurement:
    """Return the mean measurement of `process_count` new processes that run `case` together."""
    with Manager() as manager, ProcessPoolExecutor(process_count) as pool:
        arguments = case, options, threads, is_profiled, manager.Barrier(process_count)
        futures = [pool.submit(run_case, *arguments) for _ in range(process_count)]
        for future in as_completed(futures):
            if future.exception():
                arguments[-1].abort()
                future.result()
        return Measurement(*np.mean([future.result() for future in futures], axis=0))


def print_scaling(group: str, options: Namespace) -> None:
    print(f"\n{group.capitalize()}, {cascado.simd_level()}\n")
    columns = "One thread", "Serial", "Threads", "Speedup", "Ceiling", "Of the ceiling", "Idle"
    print_header("", *columns)
    for case in CASES[group]:
        if case.name.partition(",")[0] not in options.cases:
            continue
        single, profile = (
            measure_case(case, options, 1),
            measure_case(case, options, 2, is_profiled=True),
        )
        cells = case.name, f"{single.wall:.3g} s", f"{profile.serial / single.cpu:.1%}"
        for threads in options.threads:
            is_measured = threads == 2 and not case.is_repeated
            wall, cpu, _ = profile if is_measured else measure_case(case, options, threads)
            speedup = single.wall / wall
            ceiling = threads * single.wall / measure_case(case, options, 1, threads).wall
            idle = (threads * wall / cpu - 1) / (threads - 1)
            ratios = f"{speedup:.2f}x", f"{ceiling:.2f}x", f"{speedup / ceiling:.0%}", f"{idle:.1%}"
            print_row(*cells, str(threads), *ratios)


def detect_files(
    options: Namespace, name: str, count: int, threads: int, address: str | None
) -> None:
    paths = list_batch_files(options, count)
    deque(cascado.detect_batch(load_detector(name), paths, threads=threads, scheduler=address), 0)


@cache
def load_detector(name: str) -> cascado.Detector:
    return cascado.load(name)


def create_mining(options: Namespace, cluster: Cluster) -> Callable[[int, int, str | None], object]:
    """Return a function that mines a number of images with `person`, on threads or `cluster`."""
    model, rng = Model.from_detector(load_detector("person")), np.random.default_rng
    view = model.views[0]
    photos = read_backgrounds(options.data / "inria-person/train_neg/images")
    window = Window(view.window.width, view.window.height, 0, CHANNELS, view.color)

    def mine_images(count: int, threads: int, address: str | None) -> object:
        # With spare windows, mining goes on to `min_image_count` images.
        arguments = ImageCache(view.color, threads), window, model.scales_per_octave, 10**12, rng(0)
        miner = NegativeMiner(photos, *arguments, min_image_count=count)
        if address is not None:
            miner = replace(miner, map_batches=create_cluster_mapper(cluster, view.color))
        return miner.mine_windows(view, _NEGATIVE_COUNT, spare_count=1)

    return mine_images


def print_dask(options: Namespace) -> None:
    """Compare two Dask workers of one thread each, on this machine, with one and two threads."""
    print("\nTwo Dask workers; seconds, with the CPU seconds of the client and the scheduler\n")
    print_header("", "One thread", "Two threads", "Dask", "Dask's speedup", "Client CPU")
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as local,
        connect_cluster(address := local.scheduler_address) as cluster,
    ):
        mine_images = create_mining(options, cluster)
        jobs = {
            f"{name}, {count} files": partial(detect_files, options, name, count)
            for name, counts in {"face": (16, 64, 256), "person": (2, 8, 32)}.items()
            for count in counts
        } | {f"mining, {count} images": partial(mine_images, count) for count in (32, 128)}
        # The workers import their modules once.
        detect_files(options, "face", 8, 1, address)
        mine_images(32, 1, address)
        for name, run_job in jobs.items():
            # Cancelled tasks run to their end, and these wait for them.
            deque(cluster.map(abs, range(8)), 0)
            one, two = (time_call(run_job, threads, None)[1] for threads in (1, 2))
            client_cpu, dask = time_call(time_cpu, run_job, 1, address)
            cells = (f"{seconds:.2f}" for seconds in (one, two, dask))
            print_row(name, *cells, f"{one / dask:.2f}x", f"{client_cpu:.2f}")
        deque(cluster.map(abs, range(8)), 0)


def main() -> None:
    parser = create_parser(__doc__)
    add_selection(parser, "groups", [*CASES, "dask"])
    add_selection(parser, "--cases", ["face", "person", "alt2", "cascade", "network"])
    parser.add_argument(
        "--dataset", type=Path, metavar="DIR", help="a YOLO data set that suits a network"
    )
    parser.add_argument("--model", type=Path, metavar="FILE", help="a network trained on --dataset")
    parser.add_argument("--effort", default="quick", help="the effort of training; default: quick")
    counts = [count for count in (2, 4, 8, 16) if count <= _core.get_cpu_count()]
    parser.add_argument("--threads", type=int, nargs="+", default=counts, help=f"default: {counts}")
    options = parser.parse_args()
    if not (options.dataset and options.model) and "network" in options.cases:
        print("The network cases are skipped, since they need --dataset and --model.")
        options.cases.remove("network")
    for group in options.groups:
        if group == "dask":
            print_dask(options)
        else:
            print_scaling(group, options)


if __name__ == "__main__":
    main()
