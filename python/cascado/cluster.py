"""Runs a function over many items on the workers of a Dask cluster."""

import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from cascado._core import __version__

TIMEOUT_SECONDS = 10.0
"""How long to wait for the scheduler's response."""
WORKER_TIMEOUT_SECONDS = 30.0
"""How long tasks wait for a first worker, unless Dask's `no-workers-timeout` is configured."""

# Keeps a worker busy while a result is transferred, or while an earlier item is slow.
_TASKS_PER_THREAD = 3
_POLL_SECONDS = 1.0
# Dask spends as long on a task as the scan of an image takes, so a task gets several items, up to
# this duration, this size of its items or its results, and this count.
_MAX_TASK_SECONDS, _MAX_TASK_BYTES, _MAX_TASK_ITEMS = 0.25, 1 << 18, 16
# Items are grouped only as far as the pending ones stay within this fraction of the finished ones.
# So the workers share a short job evenly, and closing the iterator wastes little.
_MAX_PENDING_FRACTION = 1 / 3

# Every task is this expression, so that any worker, whenever it joins, compares versions before it
# unpickles anything. It is source text, since bytecode depends on the Python version. Its value is
# the pickled outcome, or else the worker's version (None without cascado).
_TASK_EXPRESSION = """(
    module.run_task(job, items)
    if (
        version := __import__("importlib.util").util.find_spec("cascado")
        and getattr(__import__("cascado"), "__version__", None)
    ) == expected
    and hasattr(module := __import__("cascado.cluster").cluster, "run_task")
    else version
)"""


class ClusterError(ConnectionError):
    """The cluster is unreachable, or cannot run the tasks."""


@contextmanager
def connect_cluster(address: str) -> Iterator[Cluster]:
    """Yield the `Cluster` of the Dask scheduler at `address`, such as `tcp://host:8786`."""
    try:
        import distributed
    except ImportError:
        raise ClusterError("a cluster needs Dask: pip install 'cascado[dask]'") from None
    # Without an address, Dask would take one from its configuration or start a cluster.
    if not (isinstance(address, str) and address.strip()):
        raise ValueError(f"scheduler is {address!r}; expected an address such as tcp://host:8786")
    try:
        client = distributed.Client(address, timeout=TIMEOUT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ClusterError(f"no Dask scheduler answers at {address}") from error
    except ValueError as error:
        raise ValueError(f"scheduler is {address!r}: {error}") from error
    with closing(client):
        yield Cluster(client, address)


class Cluster:
    """The workers of one scheduler, from `connect_cluster`. They need this version of cascado."""

    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address
        self._thread_count = 1
        self._next_poll_time = 0.0

    def map[Result](
        self,
        function: Callable[..., Result],
        items: Iterable[Any],
        *shared: Any,
        has_small_result: Callable[[Any], bool] = lambda _: True,
    ) -> Generator[Result]:
        """Yield `function(item, *shared)` for each of `items` in order, or raise its exception.

        `shared` is sent once. A few tasks per worker thread are submitted ahead of the results,
        and closing the iterator cancels them. The tasks of a lost worker are run again.
        Each call occupies one worker thread, so `function` should start no threads of its own.
        A task has at most one item for which `has_small_result` is false.
        """
        import cloudpickle

        # The scheduler can run a task again when its worker dies, but cannot restore scattered
        # data. So the shared arguments are a task too.
        job = self._submit_task(bytes, cloudpickle.dumps((function, shared)))
        pending: deque[Any] = deque()
        payloads = ((cloudpickle.dumps(item), has_small_result(item)) for item in items)
        group_size, finished_count = 1, 0
        try:
            while True:
                if group := _take_group(payloads, group_size):
                    scope = {"job": job, "items": group, "expected": __version__}
                    pending.append(self._submit_task(eval, _TASK_EXPRESSION, scope))
                elif not pending:
                    return
                max_pending = _TASKS_PER_THREAD * self._poll_thread_count() if group else 1
                while len(pending) >= max_pending:
                    response = self._pop_response(pending)
                    results, error, seconds = pickle.loads(response)
                    yield from results
                    if error is not None:
                        raise error
                    finished_count += len(results)
                    limit_fraction = max(
                        seconds / _MAX_TASK_SECONDS, len(response) / _MAX_TASK_BYTES
                    )
                    max_size = _MAX_PENDING_FRACTION * finished_count / max_pending
                    fitting_size = len(results) / limit_fraction
                    group_size = max(int(min(fitting_size, max_size, _MAX_TASK_ITEMS)), 1)
        finally:
            if self._client.status == "running":
                with suppress(OSError):
                    self._client.cancel([*pending, job])

    def _submit_task(self, *call: Any) -> Any:
        """Submit `call`, a builtin and its arguments, and return its future.

        The arguments hold only pickled bytes, so that the scheduler need not import cascado.
        """
        import dask

        self._check_scheduler()
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self._client.submit(*call, pure=False)

    def _pop_response(self, pending: deque[Any]) -> bytes:
        """Wait for the first future of `pending`, remove it, and return the value of `run_task`."""
        from distributed import KilledWorker

        future, timeout = pending[0], _POLL_SECONDS
        while True:
            try:
                response = future.result(timeout=timeout)
                break
            except TimeoutError:
                self._wait_for_worker()
                # The timeout also covers the result's transfer, so it grows until that completes.
                timeout *= 2
            except KilledWorker as error:
                raise self._make_error("loses every worker that runs a certain task") from error
            except ImportError as error:
                cause = f"has a worker that lacks a package ({error})"
                raise self._make_error(f"{cause}; expected cascado {__version__}") from error
            except (CancelledError, OSError) as error:
                self._check_scheduler()
                raise self._make_error(f"failed: {error}") from error
        pending.popleft()
        if not isinstance(response, bytes):
            actual = f"another version of cascado, {response}" if response else "no cascado"
            raise self._make_error(f"has a worker with {actual}; expected version {__version__}")
        return response

    def _poll_thread_count(self) -> int:
        """Return the total number of worker threads, refreshed every `_POLL_SECONDS`.

        It is at least 1, since an adaptive cluster starts workers only once it has tasks.
        """
        if time.monotonic() >= self._next_poll_time:
            with self._check_connection():
                self._thread_count = max(1, sum(self._client.nthreads().values()))
            self._next_poll_time = time.monotonic() + _POLL_SECONDS
        return self._thread_count

    def _wait_for_worker(self) -> None:
        """Wait until the cluster has a worker, or raise `ClusterError` after the timeout."""
        import dask

        configured = dask.config.get("distributed.scheduler.no-workers-timeout", None)
        timeout = dask.utils.parse_timedelta(configured or WORKER_TIMEOUT_SECONDS)
        with self._check_connection(), suppress(TimeoutError):
            self._client.wait_for_workers(1, timeout=timeout)
            return
        raise self._make_error(f"has no workers after {timeout:g} s")

    @contextmanager
    def _check_connection(self) -> Iterator[None]:
        """Raise `ClusterError` if the scheduler is lost before or inside the block."""
        self._check_scheduler()
        try:
            yield
        except OSError as error:
            raise self._make_error("has lost its scheduler") from error

    def _check_scheduler(self) -> None:
        """Raise `ClusterError` if the client is disconnected from the scheduler."""
        if self._client.status != "running":
            raise self._make_error("has lost its scheduler")

    def _make_error(self, cause: str) -> ClusterError:
        """Return an error whose message is "the Dask cluster at ADDRESS", followed by `cause`."""
        return ClusterError(f"the Dask cluster at {self._address} {cause}")


def _take_group(payloads: Iterator[tuple[bytes, bool]], max_count: int) -> list[bytes]:
    """Return the next `max_count` of `payloads`, up to a large result or `_MAX_TASK_BYTES`."""
    group = []
    for payload, has_small_result in islice(payloads, max_count):
        group.append(payload)
        if not has_small_result or sum(map(len, group)) >= _MAX_TASK_BYTES:
            break
    return group


def run_task(job: bytes, items: list[bytes]) -> bytes:
    """Run the pickled `job` on each of the pickled `items` in a worker, and pickle the outcome.

    The outcome is the results, the exception that ended them or `None`, and the seconds taken.
    That distinguishes an exception of the job from those of Dask.
    """
    import cloudpickle

    function, shared = _load_job(job)
    results, exception, start = [], None, time.perf_counter()
    try:
        for item in items:
            results.append(function(pickle.loads(item), *shared))
    except Exception as error:
        exception = error
    return bytes(cloudpickle.dumps((results, exception, time.perf_counter() - start)))


@lru_cache(maxsize=2)
def _load_job(job: bytes) -> Any:
    """Unpickle `job` into its function and shared arguments, once per worker process."""
    return pickle.loads(job)
