"""Time a whole command, as a user would."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any

import psutil

SAMPLE_SECONDS = 0.05


def command_line(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "relforge", *map(str, arguments)]


def timed(command: list[str], timeout: float) -> dict[str, Any]:
    """Seconds, and the peak memory of the process with its children, which for a local master include Spark."""
    began, peak, failure = time.perf_counter(), 0, ""
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                if time.perf_counter() - began > timeout:
                    failure = "timed out"
                    for member in family:
                        member.kill()
            time.sleep(SAMPLE_SECONDS)
        seconds = time.perf_counter() - began
        log.seek(0)
        if process.returncode and not failure:
            failure = f"exit {process.returncode}: {''.join(log.read().strip().splitlines()[-1:])[:120]}"
    return {"seconds": seconds, "peak_gb": peak / 2**30, "failure": failure}
