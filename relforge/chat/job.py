"""Work on a thread of its own, so that the prompt or the server stays free and can stop it."""

import atexit
import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from relforge.interrupts import stop_queries_until

Result = TypeVar("Result")


class Job(Future[Result], Generic[Result]):
    """Starts at once. Its thread does not keep the process alive."""

    def __init__(self, work: Callable[[], Result]) -> None:
        super().__init__()
        self._stoppable, self._stopping = True, threading.Lock()
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def stop(self) -> bool:
        """Raise KeyboardInterrupt in the work, and stop its queries, as Ctrl-C would. Only the first call does."""
        with self._stopping:
            stoppable, self._stoppable = self._stoppable, False
            if stoppable:
                thread = ctypes.c_ulong(self._thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(KeyboardInterrupt))
                threading.Thread(target=stop_queries_until, args=(self.done,), daemon=True).start()
        return stoppable

    def _run(self, work: Callable[[], Result]) -> None:
        try:
            try:
                result = work()
            finally:
                with self._stopping:
                    self._stoppable = False
                # An ending thread frees its DuckDB cursors, which aborts the process if Python is shutting down.
                atexit.register(self._thread.join)
            self.set_result(result)
        except BaseException as error:
            self.set_exception(error)
