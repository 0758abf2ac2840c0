"""Turns termination signals into `KeyboardInterrupt`, so that outputs are cleaned up."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def handle_interrupts() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Raise `KeyboardInterrupt` on SIGINT, SIGTERM and SIGHUP.

    Yields `defer_interrupt()`, a block whose first signal is raised at its end. A second signal is
    raised immediately.
    """
    is_deferring = is_pending = False

    def handle_signal(*_: object) -> None:
        nonlocal is_pending
        if is_pending or not is_deferring:
            raise KeyboardInterrupt
        is_pending = True

    @contextmanager
    def defer_interrupt() -> Iterator[None]:
        nonlocal is_deferring
        is_deferring = True
        try:
            yield
        finally:
            is_deferring = False
        if is_pending:
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield defer_interrupt
