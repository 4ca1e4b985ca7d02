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

from relforge.evals.bench import job as program
from relforge.evals.bench.job import Job
from relforge.evals.bench.outcomes import LOG, Outcome, read_outcome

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
    waiting, running = deque(jobs), dict[int, _Running]()
    try:
        while waiting or running:
            for slot in range(limits.jobs):
                if slot not in running and waiting:
                    running[slot] = _Running(waiting.popleft(), limits, _cores(slot, limits))
            time.sleep(POLL_SECONDS)
            for slot, process in list(running.items()):
                if outcome := process.poll():
                    del running[slot]
                    yield outcome
    finally:
        for process in running.values():
            process.stop()


def _cores(slot: int, limits: Limits) -> list[int]:
    usable = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))
    count = min(len(usable), limits.threads or max(1, len(usable) // limits.jobs))
    return [usable[(slot * count + i) % len(usable)] for i in range(count)]


class _Running:
    def __init__(self, job: Job, limits: Limits, cores: list[int]) -> None:
        self.job, self.limits, self.began = job, limits, time.monotonic()
        shutil.rmtree(job.folder, ignore_errors=True)
        job.folder.mkdir(parents=True)
        with (job.folder / LOG).open("wb") as log:
            self.process = psutil.Popen(
                [sys.executable, "-P", "-m", program.__name__],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | dict.fromkeys(THREAD_VARIABLES, str(len(cores))),
                start_new_session=True,  # Ctrl-C is for the batch: a job that got it would be recorded as failed
            )
        if sys.platform == "linux":
            self.process.cpu_affinity(cores)
        with suppress(BrokenPipeError):
            self.process.stdin.write(job.model_dump_json().encode() + b"\n")
            self.process.stdin.flush()

    def poll(self) -> Outcome | None:
        seconds, gigabytes = self.limits.seconds, self.limits.gigabytes
        if (code := self.process.poll()) is not None:
            status, error = "failed", f"Its process ended with status {code}. See {LOG} in its folder."
        elif seconds and time.monotonic() - self.began > seconds:
            status, error = "out of time", f"Stopped after {seconds:g} s. Raise --time-limit, or set --time-budget."
        elif gigabytes and self._bytes() > gigabytes * 2**30:
            status, error = "out of memory", f"Stopped at {gigabytes:g} GB. Raise --memory-limit."
        else:
            return None
        self.stop()
        if not read_outcome(self.job.folder):
            self.job.record(status=status, error=error)
        return read_outcome(self.job.folder)

    def stop(self) -> None:
        for member in self._family():
            with suppress(psutil.Error):
                member.kill()
        with suppress(OSError):
            self.process.communicate()

    def _family(self) -> list[psutil.Process]:
        try:
            return [self.process, *self.process.children(recursive=True)]
        except psutil.Error:
            return []

    def _bytes(self) -> int:
        try:
            return sum(member.memory_info().rss for member in self._family())
        except psutil.Error:
            return 0
