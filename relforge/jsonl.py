"""Append-only logs of one JSON record a line, which survive a writer that was killed mid-line."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

Record = TypeVar("Record", bound=BaseModel)


def append(path: Path, records: Iterable[BaseModel]) -> None:
    """The records are on disk when this returns. Writers of one file must hold a lock between them."""
    lines = "".join(json.dumps(record.model_dump(), default=str) + "\n" for record in records)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as log:
        log.seek(max(log.tell() - 1, 0))
        torn = log.read(1) not in (b"", b"\n")
        log.write(b"\n" * torn + lines.encode())
        log.flush()
        os.fsync(log.fileno())


def read(path: Path, kind: type[Record]) -> list[Record]:
    """Every line that holds a whole record of this kind; none if there is no file."""
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            records.append(kind.model_validate(json.loads(line)))
    return records
