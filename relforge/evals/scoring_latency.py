"""Time the scoring of one entity from a loaded run on an open database.

python -m relforge.evals.scoring_latency RUN SOURCE [CALLS]
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from relforge.database.connect import connect
from relforge.runs.run import load


def measure(folder: str | Path, source: str | Path, calls: int = 30) -> dict[str, float]:
    """Milliseconds. Each call scores another of the run's test rows, and must repeat the run's own prediction."""
    began = time.perf_counter()
    run = load(folder)
    database = connect(source, run.manifest.database)
    opening = time.perf_counter() - began
    tested = pd.read_parquet(run.folder / "predictions.parquet")
    chosen = tested.sample(calls + 1, replace=len(tested) <= calls, random_state=0)
    rows, seconds, scored = chosen.drop(columns="prediction"), [], []
    for position in range(len(rows)):
        began = time.perf_counter()
        scored.append(run.predict(database, rows.iloc[[position]]))
        seconds.append(time.perf_counter() - began)
    pd.testing.assert_series_equal(pd.concat(scored)["prediction"], chosen["prediction"], check_index=False, atol=1e-4)
    median, slow = np.percentile(seconds[1:], [50, 95])
    times = {"open_ms": opening, "first_call_ms": seconds[0], "median_ms": median, "p95_ms": slow}
    counts = {"queries": len(run.kept.queries), "features": len(run.kept.columns), "calls": calls}
    return counts | {name: round(1000 * float(value), 1) for name, value in times.items()}


if __name__ == "__main__":
    json.dump(measure(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])), sys.stdout, indent=2)
