"""Ctrl-C that always ends as KeyboardInterrupt."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def on_ctrl_c(action: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Call `action` at Ctrl-C, before anything unwinds. DuckDB would turn the interrupt into a RuntimeError."""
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

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    except Exception:
        if interrupted:
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, previous)
