"""Ctrl-C that stops the queries on every thread, and always ends as KeyboardInterrupt.

Python runs a signal's handler only when the main thread comes back from native code, which a query may not do for
minutes. So a second thread is woken by the signal itself, and stops the queries from there.
"""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from types import FrameType

POLL_SECONDS = 0.05
PATIENCE_SECONDS = 2
scratch_folders: set[str] = set()
"""What to delete if the process has to leave without its exit handlers, which may wait for a query."""
_running: dict[object, Callable[[], None]] = {}
"""How to stop each query that is under way."""
_running_lock = threading.RLock()


@contextmanager
def stoppable(stop: Callable[[], None]) -> Iterator[None]:
    """Around a query that `stop` ends from another thread."""
    ticket = object()
    try:
        _running[ticket] = stop
        yield
    finally:
        with _running_lock:  # the caller may close the connection next, which must not happen during `stop`
            _running.pop(ticket, None)


def stop_queries_until(has_ended: Callable[[], bool]) -> None:
    """Again and again, since a thread that was between two queries starts the next one."""
    while not has_ended():
        with _running_lock:
            for stop in list(_running.values()):
                stop()
        time.sleep(POLL_SECONDS)


@contextmanager
def on_ctrl_c(
    action: Callable[[], None] = lambda: None, last_resort: Callable[[], None] | None = None
) -> Iterator[None]:
    """At Ctrl-C, stop all queries and call `action` before anything unwinds.

    The outermost block calls its `last_resort`, on another thread, if it has not ended PATIENCE_SECONDS later.
    """
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    interrupted = False

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        try:
            previous(number, frame)
        except KeyboardInterrupt:
            interrupted = True
            action()
            raise

    # Any other handler is an outer block's, which watches already, or that of a program which may not want to stop.
    needs_watch = previous is signal.default_int_handler
    signal.signal(signal.SIGINT, handle)
    try:
        with _watched(last_resort) if needs_watch else nullcontext():
            yield
    except Exception:
        if interrupted:  # libraries turn the interrupt into errors of their own
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def _watched(last_resort: Callable[[], None] | None) -> Iterator[None]:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    earlier = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    ended = threading.Event()

    def watch() -> None:
        with reader:
            if not _wait_for_ctrl_c(reader, earlier):
                return
            deadline = time.monotonic() + PATIENCE_SECONDS
            stop_queries_until(lambda: ended.is_set() or time.monotonic() > deadline)
            if last_resort and not ended.is_set():
                last_resort()
            stop_queries_until(ended.is_set)

    try:
        threading.Thread(target=watch, daemon=True).start()
        yield
    finally:
        ended.set()
        signal.set_wakeup_fd(earlier)
        writer.close()


def _wait_for_ctrl_c(reader: socket.socket, earlier: int) -> bool:
    """False if the writer closes first. Signals are passed on to whoever listened `earlier`, as an event loop does."""
    while signals := reader.recv(64):
        if earlier >= 0:
            with suppress(OSError):
                os.write(earlier, signals)
        if signal.SIGINT in signals:
            return True
    return False
