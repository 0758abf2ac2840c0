"""Runs a function over many items on a thread pool, lazily and in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import islice

from cascado import _core

# Keeps the threads busy while an earlier item is slow, and bounds the frames in memory.
_ITEMS_PER_THREAD = 3
# Waking the caller preempts a worker, so it waits for this many small items at a time.
_SMALL_ITEM_BATCH_SIZE = 12
_BATCH_TIMEOUT_SECONDS = 0.05


def map_on_threads[Item, Result](
    function: Callable[[Item, int], Result],
    items: Iterable[Item],
    threads: int | None,
    is_small: Callable[[Item], bool] = lambda _: False,
) -> Generator[Result]:
    """Yield `function(item, threads_per_item)` for each of `items`, using `threads` in total.

    `threads_per_item` is 1, which is most efficient, unless there are fewer items than threads.
    `is_small` tests that neither an item nor its result holds pixels, so that more may be queued.
    An exception from iterating over `items` is raised after the results of the earlier items.
    """
    errors: list[Exception] = []

    def iterate_until_error() -> Iterator[Item]:
        try:
            yield from items
        except Exception as error:
            errors.append(error)

    threads = threads or _core.get_cpu_count()
    yield from _map_on_pool(function, iterate_until_error(), threads, is_small)
    if errors:
        raise errors[0]


def _map_on_pool[Item, Result](
    function: Callable[[Item, int], Result],
    items: Iterator[Item],
    threads: int,
    is_small: Callable[[Item], bool],
) -> Iterator[Result]:
    """Yield the results of `map_on_threads`. Closing the generator cancels the running scans."""
    first_items = list(islice(items, max(threads, 2)))
    if len(first_items) < 2:
        yield from (function(item, threads) for item in first_items)
        return
    threads_per_item, cancellation = max(1, threads // len(first_items)), _core.CancellationFlag()
    pool = ThreadPoolExecutor(threads, "cascado-batch", initializer=cancellation.register_thread)
    try:
        pending = deque(pool.submit(function, item, threads_per_item) for item in first_items)
        # The items may hold pixels.
        first_items.clear()
        for item in items:
            pending.append(pool.submit(function, item, threads_per_item))
            extra_count = _SMALL_ITEM_BATCH_SIZE if is_small(item) else 0
            if len(pending) >= (max_pending := _ITEMS_PER_THREAD * threads + extra_count):
                wait([pending[extra_count]], _BATCH_TIMEOUT_SECONDS)
            # Finished results are yielded at once, which keeps a live camera's latency low.
            while pending and (pending[0].done() or len(pending) >= max_pending):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        cancellation.cancel()
        pool.shutdown(cancel_futures=True)
