"""An export as dbt models, their sources, and a seed of the training labels."""

import json
import re

import pandas as pd
import yaml

from relforge.features.export.script import Script
from relforge.features.export.statement import Statements
from relforge.features.library.drafting import slug


def dbt_files(script: Script, name: str, rows: str, namespace: str | None = None) -> dict[str, str]:
    """By path in a dbt project. `name` starts the models' names, and `rows` is a model or seed of task rows."""
    calls: list[str] = []
    sources: dict[str, str] = {}

    def call(function: str, *arguments: str) -> str:
        """A mark that no name or text can hold, which becomes Jinja once the rest has been escaped."""
        calls.append(f"{{{{ {function}({', '.join(map(json.dumps, arguments))}) }}}}")
        return f"\0{len(calls) - 1}\0"

    def source(table: str) -> str:
        short = slug(table) if slug(table) not in sources.values() else f"{slug(table)}_{len(sources)}"
        return call("source", name, sources.setdefault(table, short))

    labels, files = script.labels_name, {}
    statements = Statements(script.compiler, call("ref", rows), call("ref", labels), source)
    for file, (said, select) in script.queries(statements, rows).items():
        model = re.sub("\0([0-9]+)\0", lambda mark: calls[int(mark[1])], _inert(said + select))
        files[f"models/{name}/{name}_{file}"] = f"{{{{ config(materialized='table') }}}}\n{model}\n"
    tables = [{"name": short, "identifier": _inert(table)} for table, short in sources.items()]
    schema = _inert(namespace) if namespace else "{{ target.schema }}"
    declared = {"name": name, "schema": schema, "quoting": {"identifier": True}, "tables": tables}
    files[f"models/{name}/{name}_sources.yml"] = _yaml(sources=[declared])
    if script.reads_labels:
        types = {column: script.dialect.stored_type(kind) for column, kind in script.compiler.label_types.items()}
        files[f"seeds/{labels}.csv"] = pd.DataFrame(script.compiler.label_rows(), columns=list(types)).to_csv(
            index=False
        )
        config = {"quote_columns": True, "column_types": types}
        files[f"seeds/{labels}.yml"] = _yaml(seeds=[{"name": labels, "config": config}])
    return files


def _inert(text: str) -> str:
    """Text that Jinja gives back as it is."""
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)


def _yaml(**content: object) -> str:
    return yaml.safe_dump({"version": 2, **content}, sort_keys=False, allow_unicode=True)
