"""Give every table an account of when its rows came to exist. One that fits none is `unknown`, and stays out."""

from collections.abc import Mapping
from functools import cache, partial

from relforge.database.children import DAY, Children, children
from relforge.database.infer import names
from relforge.database.infer.sample import Sample
from relforge.database.infer.times import is_bulk_load
from relforge.database.schema import Relationship, TableKind
from relforge.database.visibility import Timeline

MOST, NEARLY_ALL = 0.8, 0.9
SOME_EARLY = 0.01
AUDIENCE = 10
"""With this many rows before each parent, the parent's date is a scheduled one, like a concert's to its tickets."""


class Kinds:
    """Writes into the timeline's schema, and keeps the reasons in `evidence`."""

    def __init__(self, timeline: Timeline, samples: Mapping[str, Sample]) -> None:
        """`samples` has the tables whose time is inferred. That of the others is the user's, and stays."""
        self.tables, self.samples = timeline.schema.tables, samples
        self.links = [link for link in timeline.schema.relationships if link.child != link.parent]
        self.children = cache(partial(children, timeline))
        self.evidence: list[str] = []

    def settle_dated(self, name: str) -> None:
        """For a table whose inferred time may not be when its rows were written."""
        table = self.tables[name]
        for link in self._dated_parents(name):
            found = self.children(link)
            if not self._could_be_items(link) or table.kind or table.recorded:
                continue
            if _share_the_moment(found):
                self._make_items(link, f"its rows have the very time of their row of {link.parent}")
            elif _is_deadline(found, str(table.time)):
                self._make_items(link, f"{table.time} is a deadline that came with their row of {link.parent}")
                table.time = None

    def add_waits(self, name: str) -> None:
        """For a table whose rows are dated before the rows that they refer to."""
        table, sample = self.tables[name], self.samples[name]
        for link in self._dated_parents(name):
            found = self.children(link)
            if found.early < SOME_EARLY or set(link.columns) & {*table.known_at, *table.ignore}:
                continue
            if found.early > 0.5 and sample.data[link.columns[0]].null_count:
                table.ignore += link.columns
                self.evidence.append(f"{name}.{link.columns[0]} is left out: it is filled in when {link.parent} is")
            elif found.early <= 0.5 or found.filled["rows"].mean() < AUDIENCE:
                self._wait(link)
                self.evidence.append(f"{link}: {found.early:.0%} are dated before their parent, so rows wait for it")

    def settle_undated(self, names: list[str]) -> None:
        """Items can belong to items, so they are looked for until no more turn up."""
        waiting = list(names)
        while owners := [link for name in waiting if (link := self._owner(name))]:
            for link in owners:
                self._make_items(link, f"it has no time, and nearly every row of {link.parent} has some of its rows")
                waiting.remove(link.child)
        for name in waiting:
            table = self.tables[name]
            table.kind, reason = self._without_owner(name)
            if table.kind == "attributes":
                self.evidence.append(f"{name} holds attributes: {reason}")
            elif late_date := self._fullest_late_date(name):
                table.kind, table.time = "events", late_date
                self.evidence.append(f"{name}.{late_date} is the row's time: by then at the latest, the row existed")
            else:
                self.evidence.append(f"{name}: {reason}")

    def _dated_parents(self, name: str) -> list[Relationship]:
        if not self.tables[name].time:
            return []
        return [link for link in self.links if link.child == name and self.tables[link.parent].time]

    def _owner(self, name: str) -> Relationship | None:
        links = [link for link in self.links if link.child == name and self._could_be_items(link)]
        return min(links, key=lambda link: self.children(link).parents["rows"].mean(), default=None)

    def _could_be_items(self, link: Relationship) -> bool:
        if not self._is_event(link.parent):
            return False
        found = self.children(link)
        # A single row for most events is more often their outcome than their content.
        return found.coverage >= (MOST if found.are_many else NEARLY_ALL) and not found.pile_up

    def _is_event(self, name: str) -> bool:
        """Whether its rows happen once, unlike those of a subject, to which dated rows keep coming."""
        table = self.tables[name]
        if not table.time:
            return table.kind == "items"
        dated = [link for link in self.links if link.parent == name and self.tables[link.child].time]
        return not any(self.children(link).keep_coming for link in dated)

    def _without_owner(self, name: str) -> tuple[TableKind, str]:
        parents = [link for link in self.links if link.child == name]
        single = [link for link in parents if not self.children(link).are_many]
        is_referred_to = any(link.parent == name for link in self.links)
        for link in single:
            refers_on = any(other.child == link.parent for other in self.links)
            if refers_on and self._is_event(link.parent) and not is_referred_to:
                return "unknown", f"only some rows of {link.parent} have one of its rows, which may have come later"
            if stamp := self._stamps(name) - self._stamps(link.parent):
                return "unknown", f"all of its rows were written on {min(stamp)}"
        if single:
            return "attributes", f"it has at most one row for each row of {single[0].parent}"
        if is_referred_to:
            return "attributes", "it has no time, and other tables refer to it"
        if len(self.tables) == 1:
            return "attributes", "it is the only table, and has no time"
        return "unknown", "it has no time, and nothing shows when its rows were written"

    def _fullest_late_date(self, name: str) -> str | None:
        if name not in self.samples:
            return None
        dates = self.samples[name].dates
        late = [column for column in dates if self.tables[name].known_at.get(column) == column]
        return max(late, key=lambda column: dates[column].count(), default=None)

    def _stamps(self, name: str) -> set[str]:
        """The days on which the whole table was written at once."""
        dates = self.samples[name].dates.items() if name in self.samples else ()
        return {f"{column.mode()[0]:%Y-%m-%d}" for _, column in dates if is_bulk_load(column)}

    def _make_items(self, link: Relationship, reason: str) -> None:
        self.tables[link.child].kind = "items"
        self._wait(link)
        self.evidence.append(f"{link.child} holds items: {reason}")

    def _wait(self, link: Relationship) -> None:
        for key in self.tables[link.child].foreign_keys:
            key.waits |= (tuple(key.columns), key.references) == (link.columns, link.parent)


def _share_the_moment(found: Children) -> bool:
    """A shared day is not enough: what follows an event often comes on its day."""
    filled = found.filled
    same = (filled["first"] == filled["born"]) & (filled["last"] == filled["born"])
    return bool(same.mean() >= 0.95 and (filled["born"] % DAY > 0).mean() > 0.5)


def _is_deadline(found: Children, column: str) -> bool:
    """Whether even the newest parents have the date, days ahead of them, and all rows of one parent have the same."""
    filled = found.filled
    ahead = filled["first"] - filled["born"]
    if names.is_past(column) or ahead.median() < DAY or found.come_later:
        return False
    several = filled[filled["rows"] > 1]
    agree = len(several) >= 10 and (several["first"] == several["last"]).mean() >= NEARLY_ALL
    return bool(agree or names.mentions(column, names.PLANNED))
