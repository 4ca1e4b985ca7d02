"""What can be named in a batch."""

import pandas as pd

from relforge.evals.bench import relbench_tasks
from relforge.evals.bench.cases import ctu_tasks
from relforge.evals.bench.methods import METHODS
from relforge.evals.bench.tables import Section


def listing(topic: str) -> Section:
    """`topic` is methods, ctu or relbench."""
    if topic == "methods":
        methods = pd.DataFrame([(name, said) for name, (_, said) in METHODS.items()], columns=["method", "what it is"])
        return Section("Methods", "Add options as in paper@instances=5, or name your own as FILE.py:CLASS.", methods)
    if topic == "relbench":
        tasks = pd.DataFrame({"task": [f"relbench:{name}" for name in relbench_tasks.leaderboard()]})
        return Section("RelBench", "The leaderboard's entity tasks. relbench:DATASET runs all of a dataset's.", tasks)
    from relforge.database.repositories import ctu

    rows = [
        (f"ctu:{name}", ", ".join(ctu_tasks(name)), "yes" * bool(entry.caveats))
        for name, entry in {entry.name: entry for entry in ctu.catalogue()}.items()
    ]
    databases = pd.DataFrame(rows, columns=["database", "tasks", "patched by ReDeLEx, not here"])
    return Section("CTU repository", "Name ctu:DATABASE, ctu:DATABASE/TASK, ctu:all or ctu:all/TASK.", databases)
