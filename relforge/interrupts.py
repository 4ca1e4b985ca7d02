"""Ctrl-C that stops the queries on every thread, and always ends as KeyboardInterrupt.

Python runs a signal's handler only when the main thread comes back from native code, which a query may not do for
minutes. So a second thread is woken by the signal itself, and stops the queries from there.
"""

import os
import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any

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
        _stop_queries()
        time.sleep(POLL_SECONDS)


def _stop_queries() -> None:
    with _running_lock:
        for stop in list(_running.values()):
            with suppress(Exception):  # such as a connection that has been closed
                stop()


@contextmanager
def on_ctrl_c(
    action: Callable[[], None] = lambda: None, last_resort: Callable[[], None] | None = None, one_query: bool = False
) -> Iterator[None]:
    """At Ctrl-C, stop all queries and call `action` before anything unwinds.

    The other arguments count in the outermost block. It calls `last_resort`, on another thread, if it has not ended
    PATIENCE_SECONDS later. With `one_query`, it has no work left to stop once the main thread has heard the signal.
    """
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    listener = _listener(os.getpid())
    outer = listener.watch
    watch = outer or _Watch(listener, last_resort, one_query)
    try:
        watch.actions.append(action)
        if not outer:
            watch.begin()
        yield
    except Exception:
        if watch.is_interrupted:  # libraries turn the interrupt into errors of their own
            raise KeyboardInterrupt from None
        raise
    finally:
        if not outer:
            watch.end()
        watch.actions.remove(action)


class _Watch:
    """The outermost `on_ctrl_c` block."""

    def __init__(self, listener: "_Listener", last_resort: Callable[[], None] | None, one_query: bool) -> None:
        self._listener, self._last_resort, self._one_query = listener, last_resort, one_query
        self._previous: Any = signal.getsignal(signal.SIGINT)
        self.actions: list[Callable[[], None]] = []
        self.is_interrupted = False
        self.has_ended = False

    def begin(self) -> None:
        self._listener.attach(self)
        signal.signal(signal.SIGINT, self._handle)

    def end(self) -> None:
        if not self.has_ended:
            self._listener.detach()
            signal.signal(signal.SIGINT, self._previous)
            self.has_ended = True

    def stop_queries(self) -> None:
        """On the listener's thread."""
        # A program with a handler of its own may not want to stop, so that handler has to say so first.
        if self._previous is not signal.default_int_handler:
            return
        deadline = time.monotonic() + PATIENCE_SECONDS
        stop_queries_until(lambda: self.has_ended or time.monotonic() > deadline)
        if self._last_resort and not self.has_ended:
            self._last_resort()
        stop_queries_until(lambda: self.has_ended)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        try:
            self._previous(number, frame)
        except KeyboardInterrupt:
            self.is_interrupted = True
            for action in reversed(self.actions):
                action()
            _stop_queries()
            # A signal that waited for a query is handled just as its `with` is left, and can cut that short.
            if self._one_query:
                self.end()
            raise


class _Listener:
    """The thread that a signal wakes. It is kept, because starting one costs several times a small query."""

    def __init__(self) -> None:
        self.watch: _Watch | None = None
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self._earlier = -1
        self._lock = threading.RLock()
        threading.Thread(target=self._listen, daemon=True).start()

    def attach(self, watch: _Watch) -> None:
        self._earlier = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        self.watch = watch

    def detach(self) -> None:
        with self._lock:
            signal.set_wakeup_fd(self._earlier)
            self._receive()  # or the next watch would take this one's signal for its own
            self.watch = None

    def _listen(self) -> None:
        selector = selectors.DefaultSelector()
        selector.register(self._reader, selectors.EVENT_READ)
        while True:
            selector.select()
            with self._lock:
                signals, watch = self._receive(), self.watch
            if watch and signal.SIGINT in signals:
                watch.stop_queries()

    def _receive(self) -> bytes:
        """The numbers of the signals that have come. They are passed on to an event loop that listened earlier."""
        signals = b""
        with suppress(OSError):
            signals = self._reader.recv(4096)
            if self._earlier >= 0:
                os.write(self._earlier, signals)
        return signals


@cache
def _listener(process: int) -> _Listener:
    """One for each process, since a fork has none of its parent's threads."""
    return _Listener()
