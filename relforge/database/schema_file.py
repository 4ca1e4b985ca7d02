"""Read, check and write schema.yaml."""

from pathlib import Path

import yaml

from relforge.database.schema import Schema


def write_schema(schema: Schema, path: str | Path) -> None:
    content = schema.model_dump(exclude_defaults=True)
    text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    Path(path).write_text(text, encoding="utf-8")
