"""Label a forecast, at each row's own time, at the user's cutoffs or at cutoffs chosen from the data."""

from datetime import datetime, timedelta
from itertools import pairwise, takewhile

import pandas as pd

from relforge.database.sql import literal, quote
from relforge.database.visibility import time_sources
from relforge.errors import InputError
from relforge.tasks.evaluate import VALUE, entities, entities_at, fetch, in_periods, outcomes, passing, timed_route
from relforge.tasks.examples import CUTOFF
from relforge.tasks.expressions import aggregates, is_condition
from relforge.tasks.labelled import LABEL, Labelled
from relforge.tasks.query import parse
from relforge.tasks.record import Period, Record
from relforge.tasks.splits import choose_dates
from relforge.tasks.task import SplitDates, Task, TaskType
from relforge.tasks.times import parse_span, show

MAX_ROWS = 300_000
ENOUGH_ROWS = 20_000
FEW_ROWS = 5_000
USUAL_CUTOFFS = (6, 16)
MAX_CUTOFFS = 1_000
MAX_PAIRS = 200_000_000
"""Bounds cutoffs times rows read, which is what labelling costs."""


def forecast_labels(record: Record, task: Task, hidden: set[tuple[str, str]], seed: int) -> Labelled:
    forecast = _Forecast(record, task, hidden, seed)
    if record.visibility.own_time:
        labelled = forecast.at_own_times()
    elif task.cutoffs and isinstance(task.cutoffs, list):
        labelled = forecast.at_given_cutoffs(task.cutoffs)
    else:
        labelled = forecast.at_chosen_cutoffs()
    if signs := record.visibility.signs:
        tables = " or ".join(dict.fromkeys(chain[-1].child for chain in signs))
        labelled.notices.append(
            f"{task.entity} has no time of its own, so each gets a row only once a row of {tables} has referred to it."
        )
    if (empty := labelled.frame[LABEL].isna()).any():
        labelled.frame = labelled.frame[~empty]
        labelled.notices.append("Rows whose window gives no value have no label. To keep them, use COALESCE(..., 0).")
    for table in forecast.tables:
        if parents := sorted({link.parent for link in time_sources(record.schema, table)}):
            if parents == [task.entity] or (record.visibility.own_time and task.entity in parents):
                raise InputError(f"{table} has no time but that of {task.entity}. Set its `time` in schema.yaml.")
            labelled.notices.append(f"{table} has no time of its own, so windows date it by {' and '.join(parents)}.")
    period = forecast.period
    if period.strays:
        labelled.notices.append(
            f"{period.table} is taken to end on {show(period.end)}: later rows ({period.strays:,} in all) are too "
            "sparse to fill a window."
        )
    return labelled


class _Forecast:
    def __init__(self, record: Record, task: Task, hidden: set[tuple[str, str]], seed: int) -> None:
        self.record, self.task, self.hidden, self.seed = record, task, hidden, seed
        self.target = parse(str(task.predict))
        ahead = [in_periods(record, aggregate) for aggregate in aggregates(self.target) if aggregate.end.amount > 0]
        spans = [aggregate.end for aggregate in ahead] + ([parse_span(task.horizon)] if task.horizon else [])
        self.horizon = max(spans, key=lambda span: span.longest)
        if self.horizon.longest < timedelta(seconds=1):
            raise InputError(f"The window of {self.horizon} is under a second. Check its unit.")
        routes = [timed_route(record, aggregate) for aggregate in ahead]
        self.tables = sorted({route.tables[route.events] for route in routes})
        periods = [record.period(table) for table in self.tables]
        first_to_end = min(periods, key=lambda period: period.end)
        start = max(period.start for period in periods)
        self.period = Period(first_to_end.table, start, first_to_end.end, first_to_end.strays)

    def at_own_times(self) -> Labelled:
        """Each row whose whole window lies within the period that the aggregated tables cover."""
        period, entity = self.period, self.task.entity
        first = f"date_trunc('day', {literal(period.start)})"
        covered = f"{CUTOFF} >= {first} AND {self.horizon.after(CUTOFF)} <= {literal(period.end)}"
        labelled = self._labelled(self._outcomes(f"FROM ({entities(self.record)}) WHERE {covered}", sample=True))
        labelled.notices.append(
            f"Each row of {entity} is predicted at its own time, if that is from {show(period.start)} to "
            f"{show(self._moved(period.end, -1))}, so that {period.table} covers its {self.horizon}. "
            "To ask about all rows at regular dates, set `cutoffs: regular`."
        )
        if labelled.frame[LABEL].count() == MAX_ROWS:
            labelled.notices.append(f"Took a random {MAX_ROWS:,} of the eligible rows.")
        return labelled

    def at_given_cutoffs(self, cutoffs: list[datetime]) -> Labelled:
        given = sorted(set(cutoffs))
        if len(given) > MAX_CUTOFFS:
            raise InputError(f"`cutoffs` lists {len(given):,} times, and the limit is {MAX_CUTOFFS:,}. List fewer.")
        end, table = self.period.end, self.period.table
        whole = [cutoff for cutoff in given if cutoff <= end and self._moved(cutoff, 1) <= end]
        if not whole:
            raise InputError(
                f"{table} ends on {show(end)}, so no cutoff has a full {self.horizon} after it. "
                f"Use cutoffs up to {show(self._moved(end, -1))}, or remove `cutoffs` to have them chosen."
            )
        labelled = self._labelled(self._label(whole, sample=False))
        if partial := given[len(whole) :]:
            labelled.notices.append(
                f"Left out {len(partial)} of the cutoffs, from {show(partial[0])} on: {table} ends on {show(end)}, "
                f"before their {self.horizon} are over."
            )
        return labelled

    def at_chosen_cutoffs(self) -> Labelled:
        """Recent cutoffs one horizon apart, reaching further back until there are enough rows to learn from."""
        subjects, *sizes = (self._size(table) for table in (self.record.visibility.entity, *self.tables))
        wanted = min(max(MAX_ROWS // max(subjects, 1), USUAL_CUTOFFS[0]), USUAL_CUTOFFS[1])
        most = min(MAX_PAIRS // max(20 * subjects, *sizes, 1), MAX_CUTOFFS)
        while True:
            cutoffs = self._cutoffs(wanted)
            frame = self._label(cutoffs, sample=True)
            usable = frame[frame[LABEL].notna()]
            if len(usable) >= ENOUGH_ROWS or wanted >= most or len(cutoffs) < wanted:
                break
            wanted = min(4 * wanted, most)
        labelled = self._labelled(frame)
        if len(usable) == MAX_ROWS:
            labelled.notices.append(f"Took a random {MAX_ROWS:,} of the eligible rows. Give `cutoffs` to use them all.")
        if 0 < len(usable) < FEW_ROWS and len(cutoffs) < USUAL_CUTOFFS[1]:
            self._add_training_cutoffs(labelled, cutoffs, usable[CUTOFF])
        return labelled

    def _add_training_cutoffs(self, labelled: Labelled, cutoffs: list[datetime], used: pd.Series) -> None:
        """A short history goes further if training windows may overlap one another."""
        given = self.task.split
        dates = given if isinstance(given, SplitDates) else choose_dates(used, used + self.horizon.offset)
        if dates is None:
            return
        between = {self._rounded(a + (b - a) * third / 3) for a, b in pairwise(cutoffs) for third in (1, 2)}
        if extra := sorted(cutoff for cutoff in between - {*cutoffs} if self._moved(cutoff, 1) <= dates.val):
            labelled.frame = pd.concat([labelled.frame, self._label(extra, sample=True)], ignore_index=True)
            labelled.dates = dates

    def _cutoffs(self, wanted: int) -> list[datetime]:
        period, given = self.period, self.task.split
        end = self._last_boundary()
        later = []
        if isinstance(given, SplitDates):
            if given.test > end or self._moved(given.test, 1) > period.end:
                raise InputError(
                    f"{period.table} ends on {show(period.end)}, less than {self.horizon} after the split's test date. "
                    f"Use {show(self._moved(end, -1))} or earlier."
                )
            for first, limit in ((given.val, given.test), (given.test, period.end)):
                later += [self._moved(first, n) for n in range(wanted // 3) if self._moved(first, n + 1) <= limit]
            end = given.val
        backwards = (self._moved(end, -n) for n in range(1, wanted + 1))
        earlier = list(takewhile(lambda cutoff: cutoff > period.start, backwards))
        # Rows with less than one horizon of history look unlike all later ones, so they are a last resort.
        if len(earlier + later) > 3 and earlier[1:] and self._moved(earlier[-1], -1) < period.start:
            earlier.pop()
        if not earlier or (not later and len(earlier) < 3):
            raise InputError(
                f"There is not enough history: {period.table} runs from {show(period.start)} to {show(period.end)}, "
                f"and training, validation and test each need their own {self.horizon}. "
                + ("Move the split's dates later." if given else "Forecast over a shorter window.")
            )
        return sorted(earlier + later)

    def _last_boundary(self) -> datetime:
        """The moment from which cutoffs are laid backwards."""
        end, grain = self.period.end, self.record.schema.tables[self.period.table].period
        if not grain:  # Events at the very end may still be missing.
            end = self._rounded(end - timedelta(microseconds=1))
            return end.replace(day=1) if self.horizon.months else end
        if grain != "hour" and end.time() != datetime.min.time():
            end += timedelta(hours=1)  # Summer time moves the ends of a zone's periods.
        if not self.horizon.months:
            return end
        first = self._rounded(end + timedelta(days=1)).replace(day=1)
        return end if timedelta(0) < end - first < timedelta(days=1) else first

    def _label(self, cutoffs: list[datetime], sample: bool) -> pd.DataFrame:
        return self._outcomes(entities_at(self.record, cutoffs), sample)

    def _outcomes(self, candidates: str, sample: bool) -> pd.DataFrame:
        rows = passing(self.record, candidates, self.task.where, self.hidden)
        sql = outcomes(self.record, rows, self.target)
        if sample:
            key = ", ".join(map(quote, [*self.record.entity_key, CUTOFF]))
            shuffled = f"hash(hash({key}) // 2 + {self.seed % 2**32})"
            sql = f"FROM ({sql}) ORDER BY {VALUE} IS NULL, {shuffled}, {key} LIMIT {MAX_ROWS}"
        frame = fetch(self.record.engine, sql, self.task).rename(columns={VALUE: LABEL})
        return frame.astype({LABEL: "Int64"}) if is_condition(self.target) else frame

    def _labelled(self, frame: pd.DataFrame) -> Labelled:
        kind: TaskType = "binary" if is_condition(self.target) else "regression"
        return Labelled(frame, self.record.visibility, f"`{self.task.predict}`", self.horizon, kind)

    def _moved(self, moment: datetime, horizons: int) -> datetime:
        step = self.horizon
        shift = pd.DateOffset(months=step.months * horizons) if step.months else step.longest * horizons
        try:
            return (pd.Timestamp(moment) + shift).to_pydatetime()
        except (OverflowError, ValueError):
            return datetime.max if horizons > 0 else datetime.min

    def _rounded(self, moment: datetime) -> datetime:
        length = self.horizon.longest
        unit = "D" if length >= timedelta(days=1) else "h" if length >= timedelta(hours=1) else "s"
        return pd.Timestamp(moment).floor(unit).to_pydatetime()

    def _size(self, table: str) -> int:
        return self.record.engine.value(f"SELECT count(*) FROM raw.{quote(table)}")
