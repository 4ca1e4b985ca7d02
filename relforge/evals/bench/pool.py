"""Run jobs side by side, each in a process that is killed when it passes a limit."""

import os
import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

from relforge.evals.bench import launcher
from relforge.evals.bench.job import Job
from relforge.evals.bench.outcomes import EXIT_STATUS, LOG, Outcome, read_outcome

POLL_SECONDS = 0.1
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Limits:
    """How many jobs run at once, and what each may take. By default they share the cores evenly."""

    jobs: int = 1
    threads: int | None = None
    seconds: float | None = None
    gigabytes: float | None = None


def run_jobs(jobs: Sequence[Job], limits: Limits) -> Iterator[Outcome]:
    """Yield each job's outcome as it ends."""
    waiting, slots = deque(jobs), [_Slot(limits, _cores(place, limits)) for place in range(limits.jobs)]
    try:
        while waiting or any(slot.job for slot in slots):
            for slot in slots:
                if waiting and not slot.job:
                    slot.start(waiting.popleft())
            time.sleep(POLL_SECONDS)
            yield from filter(None, (slot.poll() for slot in slots))
    finally:
        for slot in slots:
            slot.close()


def _cores(place: int, limits: Limits) -> list[int]:
    usable = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))
    count = min(len(usable), limits.threads or max(1, len(usable) // limits.jobs))
    return [usable[(place * count + i) % len(usable)] for i in range(count)]


class _Slot:
    """Runs one job at a time on its cores. It keeps a launcher for each list of imports that its jobs have had."""

    def __init__(self, limits: Limits, cores: list[int]) -> None:
        self.limits, self.cores = limits, cores
        self.job: Job | None = None
        self._launchers: dict[tuple[str, ...], psutil.Popen] = {}

    def start(self, job: Job) -> None:
        shutil.rmtree(job.folder, ignore_errors=True)
        job.folder.mkdir(parents=True)
        if job.imports not in self._launchers or self._launchers[job.imports].poll() is not None:
            self._launchers[job.imports] = self._launch(job.imports)
        self.job, self._began = job, time.monotonic()
        with suppress(BrokenPipeError):
            self._launchers[job.imports].stdin.write(job.model_dump_json().encode() + b"\n")
            self._launchers[job.imports].stdin.flush()

    def poll(self) -> Outcome | None:
        if not (job := self.job):
            return None
        process, seconds, gigabytes = self._launchers[job.imports], self.limits.seconds, self.limits.gigabytes
        if not (job.folder / LOG).exists():
            self._began = time.monotonic()  # the launcher is still importing
        has_ended = (job.folder / EXIT_STATUS).exists()
        if (code := (job.folder / EXIT_STATUS).read_text() if has_ended else process.poll()) is not None:
            status, error = "failed", f"Its process ended with status {code}. See {LOG} in its folder."
        elif seconds and time.monotonic() - self._began > seconds:
            status, error = "out of time", f"Stopped after {seconds:g} s. Raise --time-limit."
        elif gigabytes and _bytes(process) > gigabytes * 2**30:
            status, error = "out of memory", f"Stopped at {gigabytes:g} GB. Raise --memory-limit."
        else:
            return None
        if not has_ended:
            _stop(self._launchers.pop(job.imports))
        self.job = None
        if not read_outcome(job.folder):
            job.record(status=status, error=error)
        return read_outcome(job.folder)

    def close(self) -> None:
        for process in self._launchers.values():
            _stop(process)

    def _launch(self, imports: tuple[str, ...]) -> psutil.Popen:
        process = psutil.Popen(
            [sys.executable, "-P", "-u", "-W", "ignore::DeprecationWarning", "-m", launcher.__name__, *imports],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | dict.fromkeys(THREAD_VARIABLES, str(len(self.cores))),
            start_new_session=True,  # Ctrl-C is for the batch: a job that got it would be recorded as failed
        )
        if sys.platform == "linux":
            process.cpu_affinity(self.cores)
        return process


def _family(process: psutil.Popen) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _bytes(process: psutil.Popen) -> int:
    """Of the job and what it started. A copy's figure already includes what it shares with its launcher."""
    try:
        return sum(member.memory_info().rss for member in _family(process)[launcher.FORKS :])
    except psutil.Error:
        return 0


def _stop(process: psutil.Popen) -> None:
    for member in _family(process):
        with suppress(psutil.Error):
            member.kill()
    with suppress(OSError):
        process.communicate()
