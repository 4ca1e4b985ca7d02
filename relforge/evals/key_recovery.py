"""How many declared foreign keys inference finds: `python -m relforge.evals.key_recovery FOLDER`."""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from relforge.database.connect import connect
from relforge.database.infer import infer_schema
from relforge.database.schema import Schema, Table


def key_recovery(folder: Path) -> pd.DataFrame:
    """Precision and recall for each database under `folder` that has a schema.yaml, when that file is withheld."""
    scores = {}
    for path in sorted(folder.rglob("schema.yaml")):
        database = connect(path.parent)
        bare = replace(database, schema=Schema(tables={name: Table() for name in database.schema.tables}))
        declared, found = _links(database.schema), _links(infer_schema(bare).schema)
        right = len(declared & found)
        scores[str(path.parent.relative_to(folder))] = {
            "declared": len(declared),
            "found": len(found),
            "precision": right / len(found) if found else float(not declared),
            "recall": right / len(declared) if declared else 1.0,
        }
    return pd.DataFrame.from_dict(scores, orient="index", dtype=float)


def _links(schema: Schema) -> set[tuple[str, frozenset[str], str]]:
    return {(link.child, frozenset(link.columns), link.parent) for link in schema.relationships}


if __name__ == "__main__":
    table = key_recovery(Path(sys.argv[1]))
    table.loc["mean"] = table.mean()
    sys.stdout.write(table.round(3).to_string() + "\n")
