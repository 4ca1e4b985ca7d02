"""From what the user lists (task files, suites, RelBench and CTU names) to the tasks of a batch."""

import glob
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from relforge.database.sources.formats import SUFFIXES
from relforge.database.sources.source import require
from relforge.database.sql import quote
from relforge.database.yaml_model import read_model
from relforge.errors import InputError
from relforge.evals.bench import relbench_tasks
from relforge.tasks.sheet import Sheet
from relforge.tasks.task import Task

Setting = Literal["frozen", "per-row"]


class Case(BaseModel):
    """A task and its database. `task` is a file's path, or a name within a CTU or RelBench database.

    `source` may hold a password, so a case is never written to disk.
    """

    name: str
    origin: Literal["file", "ctu", "relbench"]
    source: str
    task: str
    frozen: bool = False
    splits: list[str | None] = [None]
    caveats: list[str] = []

    def load(self) -> Task:
        if self.origin == "file":
            return Task.load(self.task)
        if self.origin == "ctu":
            return ctu_tasks(self.source.removeprefix("ctu:"))[self.task]
        return relbench_tasks.as_task(relbench_tasks.load(self.source, self.task), self.frozen)

    def fingerprint(self) -> str:
        """Of the task and the content of its local files, so that old results never pass for those of new data."""
        if self.origin != "file":
            return self.task
        task = self.load()
        labels = _digest(task.labels) if isinstance(task.labels, Path) else ""
        content = task.model_dump_json(exclude={"labels", "source"}) + labels + _digest(Path(self.source))
        return hashlib.sha256(content.encode()).hexdigest()


class Suite(BaseModel):
    tasks: list[str]


@dataclass(frozen=True)
class Finder:
    """`source` is for task files that name none, `settings` for RelBench, and `split` for numbered split columns."""

    source: str | None = None
    settings: Sequence[Setting] = ("frozen",)
    split: str | None = None

    def find(self, specs: Sequence[str]) -> list[Case]:
        cases: dict[str, Case] = {}
        for case in (case for spec in specs for case in self._expand(spec, Path(), ())):
            if cases.setdefault(case.name, case) != case:
                raise InputError(f"{cases[case.name].task} and {case.task} are both called {case.name}. Rename one.")
        if not cases:
            raise InputError(f"There is no task in {', '.join(specs)}. `relforge bench --list` shows named ones.")
        if self.split and all(case.splits == [None] for case in cases.values()):
            raise InputError(f"None of these tasks has numbered split columns such as {self.split}. Drop --split.")
        return list(cases.values())

    def _expand(self, spec: str, folder: Path, suites: tuple[Path, ...]) -> Iterator[Case]:
        prefix, _, name = spec.partition(":")
        if prefix == "ctu":
            yield from _ctu_cases(name)
        elif prefix == "relbench":
            yield from self._relbench_cases(*relbench_tasks.split_name(name))
        else:
            path = folder / Path(spec).expanduser()
            matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
            if not matches:
                raise InputError(f"There is no {path}. Name a task file, a suite, relbench:NAME or ctu:NAME.")
            for match in matches:
                yield from self._at(match, suites)

    def _at(self, path: Path, suites: tuple[Path, ...]) -> Iterator[Case]:
        if (path / "manifest.yaml").is_file():
            yield from self._relbench_cases(*relbench_tasks.split_name(str(path.resolve())))
        elif path.is_dir():
            raise InputError(f"{path} is a folder. Name its task files, as in {path / '*.yaml'}.")
        elif not re.search(rb"(?im)^(\xef\xbb\xbf)?\{?tasks\s*:", path.read_bytes()):
            yield self._file_case(Path(path.parent.resolve(), path.name))
        elif path.resolve() in suites:
            raise InputError(f"The suite {path} lists itself. Remove that entry, or narrow its pattern.")
        else:
            for spec in read_model(path, Suite).tasks:
                yield from self._expand(spec, path.parent, (*suites, path.resolve()))

    def _file_case(self, path: Path) -> Case:
        task, home = Task.load(path), path.parent.parent if path.parent.name == "tasks" else path.parent
        splits, beside = _splits(task), path.parent.parent / "db"
        if not (task.source or self.source or beside.exists()):
            raise InputError(f"{path} names no database, and there is no {beside}. Add `source`, or give --source.")
        if self.split and (numbered := list(filter(None, splits))):
            splits = [require(self.split, numbered, f"The labels of {path} have no split column")]
        return Case(
            name=f"{home.name}/{path.stem}",
            origin="file",
            source=task.source or self.source or str(beside),
            task=str(path),
            splits=splits,
        )

    def _relbench_cases(self, address: str, task: str | None) -> Iterator[Case]:
        dataset = relbench_tasks.load_dataset(address)
        for found in relbench_tasks.entity_tasks(dataset, task):
            for setting in self.settings if relbench_tasks.can_freeze(found) else ("per-row",):
                yield Case(
                    name=f"relbench:{dataset.manifest.name}/{found.name}-{setting}",
                    origin="relbench",
                    source=str(dataset.dataset_dir),
                    task=found.name,
                    frozen=setting == "frozen",
                )


def ctu_tasks(database: str) -> dict[str, Task]:
    from relforge.database.repositories import ctu

    tasks = {}
    for entry in (entry for entry in ctu.entries(database) if entry.target):
        fields = {"predict": ".".join(map(quote, entry.target.split("."))), "type": entry.type}
        tasks[entry.task] = Task(**fields, static=True)
        if entry.val:
            name = "temporal" if entry.task == "original" else f"{entry.task}-temporal"
            tasks[name] = Task(**fields, split={"val": entry.val, "test": entry.test})
    return tasks


def _ctu_cases(spec: str) -> Iterator[Case]:
    from relforge.database.repositories import ctu

    pattern, _, wanted = spec.partition("/")
    for entry in {e.name: e for e in (ctu.catalogue() if pattern == "all" else ctu.entries(pattern))}.values():
        source, names = f"ctu:{entry.name}", list(tasks := ctu_tasks(entry.name))
        if wanted and pattern == "all":
            names = [name for name in names if name == wanted]
        elif wanted and names:
            names = [require(wanted, names, f"{source} has no task")]
        for name in names:
            caveats, table = entry.caveats, tasks[name].entity
            if tasks[name].split and table not in {time.partition(".")[0] for time in entry.times.split()}:
                caveats.append(f"The catalogue gives {table} no time, so this task runs only if it inherits one.")
            yield Case(name=f"{source}/{name}", origin="ctu", source=source, task=name, caveats=caveats)


def _splits(task: Task) -> list[str | None]:
    """The labels' numbered split columns, unless the task asks for a split of another kind."""
    columns: list[str] = []
    if isinstance(task.labels, Path):
        with suppress(InputError):  # the job meets the same fault, and records it
            columns = Sheet(task.labels, "", {}).columns
    numbered = sorted((c for c in columns if re.fullmatch(r"(?i)split_\d+", c)), key=lambda column: int(column[6:]))
    folded = [column.lower() for column in columns]
    chosen = task.split or ("split" if "split" in folded else "split_0")
    return [*numbered] if str(chosen).lower() in map(str.lower, numbered) else [None]


def _digest(path: Path) -> str:
    """Of a file, or of a folder's tables and schema. Empty for anything else, such as a URL."""
    if path.is_dir():
        parts = (p for p in sorted(path.iterdir()) if p.suffix.lower() in SUFFIXES or p.stem in ("schema", "db"))
        return "".join(part.name + _digest(part) for part in parts)
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
