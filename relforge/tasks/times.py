"""Moments and lengths of time, as people write them in tasks."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

import pandas as pd
from dateutil import parser

from relforge.database.sql import literal
from relforge.errors import InputError

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
MONTHS = {"month": 1, "quarter": 3, "year": 12}
SHORT_UNITS = {"s": "second", "min": "minute", "h": "hour", "hr": "hour", "d": "day", "w": "week", "y": "year"}
MAX_YEARS = 200


@dataclass(frozen=True)
class Span:
    """A signed length of time. Months, quarters and years follow the calendar."""

    amount: float
    unit: str

    def __post_init__(self) -> None:
        if self.unit in MONTHS and self.amount % 1:
            raise InputError(f"{self} is not a whole number of {self.unit}s. Give it in days.")
        year = 12 / MONTHS[self.unit] if self.unit in MONTHS else 366 * 86400 / SECONDS[self.unit]
        if abs(self.amount) > MAX_YEARS * year:
            raise InputError(f"{self} is more than the limit of {MAX_YEARS} years. Check the number and its unit.")

    def __str__(self) -> str:
        return f"{abs(self.amount):g} {self.unit}{'s' * (abs(self.amount) != 1)}"

    def __mul__(self, times: float) -> "Span":
        return Span(self.amount * times, self.unit)

    @property
    def months(self) -> int:
        return int(self.amount) * MONTHS.get(self.unit, 0)

    @property
    def longest(self) -> timedelta:
        """The length, or for calendar units a bound on it."""
        if self.months:
            return timedelta(days=min(31 * self.months, math.ceil(30.4375 * self.months) + 1))
        return timedelta(seconds=round(self.amount * SECONDS.get(self.unit, 0)))

    @property
    def offset(self) -> pd.DateOffset | timedelta:
        return pd.DateOffset(months=self.months) if self.months else self.longest

    def in_months(self) -> "Span":
        """The nearest whole number of months."""
        return Span(round(self.longest / timedelta(days=30.4375)), "month")

    def after(self, moment: str) -> str:
        """SQL for the SQL expression `moment`, moved by this span."""
        if not self.amount:
            return moment
        interval = f"INTERVAL '{abs(self.months)}' MONTH" if self.months else literal(abs(self.longest))
        return f"{moment} {'+' if self.amount > 0 else '-'} {interval}"


def parse_unit(word: str) -> str:
    lower = word.lower()
    for form in (lower, lower.removesuffix("s")):
        if (unit := SHORT_UNITS.get(form, form)) in SECONDS | MONTHS:
            return unit
    raise InputError(f"{word!r} is not a unit of time. Use minutes, hours, days, weeks, months or years.")


def parse_span(text: str) -> Span:
    if not (found := re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([A-Za-z]+)\s*", text)):
        raise InputError(f"{text!r} is not a length of time. Write a number and a unit, such as `30 days`.")
    return Span(float(found[1]), parse_unit(found[2]))


def parse_moment(value: object) -> datetime:
    """A date or time as naive UTC. Text that could mean two days, or names no day, is refused."""
    if isinstance(value, datetime):
        value = value.to_pydatetime(warn=False) if isinstance(value, pd.Timestamp) else value
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day)
    text = str(value).strip()
    with suppress(ValueError, OverflowError):
        return parse_moment(datetime.fromisoformat(text))
    year_first = bool(re.match(r"\d{4}", text))
    # Two readings that differ in the order of day and month, and in whatever the text leaves unsaid.
    readings = [(False, datetime(2000, 1, 1)), (not year_first, datetime(2004, 3, 3))]
    try:
        first, second = (
            parse_moment(parser.parse(text, default=default, dayfirst=day_first, tzinfos=_known_offset))
            for day_first, default in readings
        )
    except (ValueError, ArithmeticError):
        raise InputError(f"{text[:60]!r} is not a date. Write it as 2024-03-31 or 2024-03-31T14:00+02:00.") from None
    if first != second:
        raise InputError(f"{text!r} could mean more than one day. Write it as year-month-day, such as 2024-03-31.")
    return first


def show(moment: datetime) -> str:
    return moment.isoformat(sep=" ", timespec="seconds").removesuffix(" 00:00:00")


def _known_offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} stands for several zones")
    return offset
