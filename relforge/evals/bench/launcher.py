"""A process that imports the modules in its arguments, then runs each job on its standard input in a copy of itself.

Importing PyTorch or LightGBM takes longer than a small job does. The launcher only ever imports: a copy made after
OpenMP had run would hang. Where a process cannot safely be copied, it runs one job itself and ends.
"""

import atexit
import gc
import os
import sys
import threading
import traceback
from importlib import import_module
from typing import NoReturn

from relforge.evals.bench.job import Job, perform
from relforge.evals.bench.outcomes import EXIT_STATUS, LOG
from relforge.runs.records import write_text

FORKS = sys.platform == "linux"


def serve(modules: list[str]) -> None:
    for module in modules:
        import_module(module)
    gc.freeze()  # or each copy's first collection would duplicate every page
    for line in sys.stdin.buffer:
        job = Job.model_validate_json(line)
        if not FORKS or not (copy := os.fork()):
            _run(job)
        write_text(job.folder / EXIT_STATUS, str(os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1])))


def _run(job: Job) -> NoReturn:
    status = 1
    try:
        with (job.folder / LOG).open("wb") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        threading.Thread(target=_end_with_batch, daemon=True).start()
        perform(job)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        # An ordinary exit would wait for the launcher's threads, which a copy lacks.
        atexit._run_exitfuncs()
        os._exit(status)


def _end_with_batch() -> None:
    """The batch holds the other end of standard input, which closes however the batch dies."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    serve(sys.argv[1:])
