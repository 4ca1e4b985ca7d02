"""What to predict: the contents of task.yaml."""

import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from relforge.database.sources.formats import SUFFIXES
from relforge.database.yaml_model import explain, read_model, tidy
from relforge.errors import InputError
from relforge.tasks.expressions import aggregates, columns, describe, is_condition
from relforge.tasks.query import QUERY_GUIDE, parse, split_clauses
from relforge.tasks.times import parse_moment, parse_span

__all__ = ["METRICS", "QUERY_GUIDE", "Metric", "SplitDates", "Task", "TaskType"]

TaskType = Literal["binary", "multiclass", "regression"]
Metric = Literal["auroc", "average_precision", "accuracy", "macro_f1", "mae", "rmse"]
Moment = Annotated[datetime, BeforeValidator(parse_moment)]
METRICS: dict[TaskType, tuple[Metric, ...]] = {
    "binary": ("auroc", "average_precision", "accuracy", "macro_f1"),
    "multiclass": ("macro_f1", "accuracy"),
    "regression": ("mae", "rmse"),
}
"""The metrics that suit each type. The first is the default."""
IN_MEMORY = "(DataFrame)"
"""What a saved task shows in place of labels that were given as a DataFrame."""


class SplitDates(BaseModel):
    """The first cutoffs of validation and of test."""

    model_config = ConfigDict(extra="forbid")

    val: Moment
    test: Moment

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.val >= self.test:
            raise InputError("`val` must be earlier than `test`. Swap or change the dates.")
        return self


class Task(BaseModel):
    """One prediction problem. Its labels come from exactly one of `labels`, `predict` and `sql`."""

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    description: str = ""
    entity: str
    type: TaskType | None = None
    metric: Metric | None = None
    positive: str | None = None
    hide: list[str] = []
    allow: list[str] = []
    freeze: Moment | None = None
    labels: Path | pd.DataFrame | None = None
    predict: str | None = None
    sql: str | None = None
    static: bool = False
    where: str | None = None
    cutoffs: list[Moment] | Literal["own", "regular"] = []
    horizon: str | None = None
    split: str | SplitDates | None = None
    group: str | Literal[False] | None = None
    source: str | None = None

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**_unfold_query(tidy(fields, Task)))
        except ValidationError as error:
            raise InputError(explain(error)) from None

    @classmethod
    def load(cls, path: str | Path) -> "Task":
        """Read a task file. Its `labels` and `source` paths are relative to that file."""
        task, folder = read_model(path, cls), Path(path).absolute().parent
        if isinstance(task.labels, Path):
            task.labels = folder / task.labels.expanduser()
        if task.source and not re.match(r"[\w+]{2,}:", task.source):
            task.source = str(folder / Path(task.source).expanduser())
        return task

    @classmethod
    def parse(cls, query: str, on: object = None, **fields: Any) -> "Task":
        """A task from the one-line form that QUERY_GUIDE describes. `on` a table's own file, it needs no entity."""
        is_table = isinstance(on, str | Path) and Path(on).suffix.lower() in SUFFIXES and "://" not in str(on)
        if is_table and not _named_entity(query):
            fields = {"entity": Path(str(on)).stem} | fields
        return cls(predict=query, **fields)

    @property
    def is_forecast(self) -> bool:
        return bool(self.predict and aggregates(parse(self.predict)))

    @property
    def mentioned(self) -> list[str]:
        """Every name in the task that may be a table's."""
        text = " ".join(filter(None, (self.entity, self.predict, self.where, self.sql)))
        return [
            self.entity,
            self.entity.rpartition(".")[0],
            *re.findall(r"\w+", text),
            *re.findall(r'["`]([^"`]+)["`]', text),
        ]

    @property
    def sentence(self) -> str:
        """The description, or one made from the query."""
        if self.description.strip():
            return self.description.strip()
        if not self.predict:
            return f"Predict the given label of each row of {self.entity}."
        target = parse(self.predict)
        scope = f" where {describe(parse(self.where))}" if self.where else ""
        return f"For each row of {self.entity}{scope}, predict {'whether ' * is_condition(target)}{describe(target)}."

    @field_validator("positive", mode="before")
    @classmethod
    def _name_class(cls, value: object) -> object:
        return str(value) if isinstance(value, int | float) else value

    @field_validator("cutoffs", mode="before")
    @classmethod
    def _read_kind_of_cutoffs(cls, value: object) -> object:
        word = str(value[0]).strip().lower() if isinstance(value, list) and len(value) == 1 else None
        return word if word in ("own", "regular") else value

    @field_validator("horizon", mode="before")
    @classmethod
    def _check_horizon(cls, value: object) -> str | None:
        if isinstance(value, timedelta):
            value = f"{value.total_seconds():.0f} seconds" if value.seconds else f"{value.days} days"
        return None if value is None else str(parse_span(str(value)))

    @field_validator("labels", mode="plain")
    @classmethod
    def _check_labels(cls, value: object) -> Path | pd.DataFrame | None:
        if isinstance(value, str | Path):
            return Path(value)
        if value is None or isinstance(value, pd.DataFrame):
            return value
        raise InputError("Give the path of one file, or in Python a pandas DataFrame.")

    @field_validator("split", mode="before")
    @classmethod
    def _read_dates(cls, value: object) -> object:
        return SplitDates.model_validate(value) if isinstance(value, dict) else value

    @field_validator("where")
    @classmethod
    def _check_where(cls, text: str | None) -> str | None:
        if text and any(aggregate.end.amount > 0 for aggregate in aggregates(parse(text))):
            raise InputError("It looks past the cutoff. Who gets a row is judged from the past, as in -90, 0, days.")
        return text

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        given = [f"`{name}`" for name in ("labels", "predict", "sql") if getattr(self, name) is not None]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            raise InputError(f"A task needs exactly one of `labels`, `predict` and `sql`, and this one has {found}.")
        if self.type and self.metric and self.metric not in METRICS[self.type]:
            raise InputError(f"{self.metric} cannot score a {self.type} task. Use {' or '.join(METRICS[self.type])}.")
        if self.where and not self.predict:
            raise InputError(f"`where` goes with `predict`. Remove it, and leave those rows out of {given[0]}.")
        if self.cutoffs and not self.is_forecast:
            raise InputError("`cutoffs` goes with a forecast in `predict`. Remove it.")
        if self.predict and self.is_forecast:
            if all(aggregate.end.amount <= 0 for aggregate in aggregates(parse(self.predict))):
                raise InputError("The target looks only at the past. Give it a window ahead, such as 0, 30, days.")
            if self.static or isinstance(self.split, str):
                raise InputError("A forecast is split by time. Remove `static` and any `split` that names a column.")
        return self

    @field_serializer("labels")
    def _write_labels(self, labels: Path | pd.DataFrame | None) -> str | None:
        return IN_MEMORY if isinstance(labels, pd.DataFrame) else None if labels is None else str(labels)

    @field_serializer("source")
    def _write_source(self, source: str | None) -> str | None:
        """A URL may hold a password, so it is never written."""
        return None if source and "://" in source else source


def _unfold_query(fields: dict[str, Any]) -> dict[str, Any]:
    """Move the FOR EACH and WHERE clauses of `predict` to their own fields."""
    if not isinstance(query := fields.get("predict"), str):
        return fields
    clauses = split_clauses(query)
    target = parse(clauses.predict)
    if not (columns(target) or aggregates(target)):
        raise InputError(f"{clauses.predict} is a constant. Predict a table.column or an aggregate, without quotes.")
    given = fields.get("entity")
    if given and clauses.entity and str(given).casefold() not in _prefixes(clauses.entity.casefold()):
        raise InputError(f"`entity` is {given!r}, but the query says FOR EACH {clauses.entity}. Keep one of them.")
    if fields.get("where") and clauses.where:
        raise InputError("Both `where` and the query's WHERE are given. Keep one, and join the conditions with AND.")
    # `orders.customer_id` says more than `orders`.
    if given and clauses.entity and len(clauses.entity) > len(str(given)):
        given = clauses.entity
    if not (entity := given or _named_entity(query)):
        raise InputError("The query does not say what gets a prediction. End it with FOR EACH and a table's name.")
    if clauses.static:
        fields = fields | {"static": True}
    return fields | {"predict": clauses.predict, "entity": entity, "where": fields.get("where") or clauses.where}


def _named_entity(query: str) -> str | None:
    clauses = split_clauses(query)
    target = parse(clauses.predict)
    owners = [] if aggregates(target) else [column.table for column in columns(target) if column.table]
    return clauses.entity or next(iter(owners), None)


def _prefixes(name: str) -> tuple[str, str]:
    return name, name.rpartition(".")[0]
