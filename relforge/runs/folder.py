"""Claim a folder for a new run, or check that it holds the run to resume."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import xxhash
import yaml
from filelock import FileLock, Timeout

from relforge.database.engine import Engine
from relforge.database.schema_file import write_schema
from relforge.database.sql import quote
from relforge.errors import InputError
from relforge.runs import records
from relforge.runs.records import MANIFEST, Manifest
from relforge.settings import Settings
from relforge.tasks.examples import Examples

# These bound a run's cost without changing what it asks, so a resumed run may have others.
ADJUSTABLE = {"time_budget", "token_budget", "llm_timeout", "memory_limit", "query_timeout"}
LOCK, CHECKPOINTS = ".lock", "checkpoints.sqlite"
_UNWRITABLE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")


def check_free(folder: Path, resume: bool) -> None:
    """Refuse a folder that holds anything, unless it is a run to resume."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out the name of a new folder.")
    is_run = (folder / MANIFEST).exists()
    if (
        folder.exists()
        and any(not path.name.startswith((f".{MANIFEST}", LOCK)) for path in folder.iterdir())
        and not (resume and is_run)
    ):
        remedy = "Add --resume to continue that run, or choose another --out." if is_run else "Choose another --out."
        raise InputError(f"{folder} is not empty, and Relforge does not overwrite it. {remedy}")


@contextmanager
def locked(folder: Path, resume: bool) -> Iterator[None]:
    """Have the folder to oneself. Another run may have taken it since it was first found free."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK, timeout=0, thread_local=False).acquire()
    except Timeout:
        raise InputError(f"Another process is running in {folder}. Wait for it, or stop it.") from None
    with held:
        check_free(folder, resume)
        yield


@contextmanager
def checkpoint_errors(folder: Path) -> Iterator[None]:
    """Tell a disk that takes no more from a damaged file: only the second is cured by deleting it."""
    path = folder / CHECKPOINTS
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith(_UNWRITABLE):
            raise OSError(None, f"{error}. The disk may be full or read-only", str(path)) from None
        raise InputError(
            f"{path} is damaged. Delete {CHECKPOINTS}* there and resume: recorded model replies are used again."
        ) from None


def claim(folder: Path, engine: Engine, examples: Examples, settings: Settings) -> Manifest:
    manifest = Manifest(
        id=uuid.uuid4().hex[:12],
        source=engine.database.name,
        engine=engine.database.engine,
        task=examples.task,
        database=engine.database.schema,
        types=engine.types,
        visibility=examples.visibility,
        classes=examples.classes,
        settings=settings,
        fingerprints=_fingerprints(engine, examples),
    )
    if stored := stored_manifest(folder):
        # A mistyped model can be corrected for as long as it has answered nothing.
        may_switch = stored.settings.llm and settings.llm and not (folder / records.EXCHANGES).exists()
        is_older = stored.format_version < manifest.format_version
        if is_older:  # It read the same data in another way, so only what was asked can be compared.
            asked = {name: getattr(stored, name) for name in ("id", "engine", "task", "settings")}
            stored = manifest.model_copy(update=asked)
        if change := _first_change(stored, manifest, ADJUSTABLE | ({"llm", "role_llms"} if may_switch else set())):
            raise InputError(
                f"Cannot resume {folder}: {change} changed since it began. Undo that, or choose another --out."
            )
        manifest = stored.model_copy(update={"settings": settings})
        if is_older and (folder / records.RESULT).exists():
            return manifest  # Its model needs the old manifest, until `finish` replaces both.
    describe(folder, manifest)
    return manifest


def stored_manifest(folder: Path) -> Manifest | None:
    return records.read(folder / MANIFEST, Manifest) if (folder / MANIFEST).exists() else None


def describe(folder: Path, manifest: Manifest) -> None:
    # The manifest goes first, as it makes the folder a run. A run that was killed just after it lacks the others.
    records.write(folder / MANIFEST, manifest)
    write_schema(manifest.database, folder / "schema.yaml")
    task = manifest.task.model_dump(mode="json", exclude_defaults=True)
    records.write_text(folder / "task.yaml", yaml.safe_dump(task, sort_keys=False, allow_unicode=True))


def _fingerprints(engine: Engine, examples: Examples) -> dict[str, str]:
    """None of them depends on the order of a table's rows, or on a test label."""
    prints = {
        f"the table {table}": str(
            engine.value(f"SELECT sum(hash({', '.join(map(quote, columns))})) FROM raw.{quote(table)}")
        )
        for table, columns in engine.types.items()
    }
    labelled = examples.rows.assign(_split=examples.split, _label=examples.labels * (examples.split != "test"))
    return prints | {
        "the labelled rows": xxhash.xxh3_64_hexdigest(pd.util.hash_pandas_object(labelled).to_numpy().tobytes())
    }


def _first_change(stored: Manifest, current: Manifest, adjustable: set[str]) -> str | None:
    def facts(manifest: Manifest) -> dict[str, object]:
        # Paths may differ after a move; the fingerprints cover what they point to.
        task = manifest.task.model_dump(exclude={"labels", "source"})
        settings = manifest.settings.model_dump(exclude=adjustable)
        return (
            {f"the task's `{name}`": value for name, value in task.items()}
            | {f"the setting `{name}`": value for name, value in settings.items()}
            | {"the engine": manifest.engine, "the schema": manifest.database.model_dump(exclude={"clean"})}
            | manifest.fingerprints
        )

    before, now = facts(stored), facts(current)
    return next((name for name in before | now if before.get(name) != now.get(name)), None)
