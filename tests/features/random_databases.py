"""Small random databases, and the visibility rule applied to them in the plainest way, as a reference."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from relforge.database.database import Database
from relforge.database.schema import ForeignKey, Schema, Table

START = datetime(2024, 1, 1)
DAYS = 12
# Parents come first: size, primary key, foreign keys, and the chance of having a time column.
LAYOUT = {
    "regions": (3, ["id"], {}, 0),
    "products": (4, ["id"], {}, 0.3),
    "stores": (4, ["city", "code"], {("region_id",): "regions"}, 0.4),
    "customers": (6, ["id"], {("region_id",): "regions", ("boss_id",): "customers"}, 0.6),
    "orders": (45, ["id"], {("buyer_id",): "customers", ("payer_id",): "customers", ("city", "code"): "stores"}, 1),
    "lines": (50, ["id"], {("order_id",): "orders", ("product_id",): "products"}, 0.15),
}
TYPES = {"x": "DOUBLE", "y": "DOUBLE", "kind": "VARCHAR"}
TYPES |= dict.fromkeys(["made_at", "done_at", "inherited_time"], "TIMESTAMP")
ARROW = {"DOUBLE": pa.float64(), "VARCHAR": pa.string(), "TIMESTAMP": pa.timestamp("us"), "BIGINT": pa.int64()}


def sql_type(column):
    return TYPES.get(column, "BIGINT")


def to_arrow(records, columns):
    return pa.Table.from_pylist(records, pa.schema([(name, ARROW[sql_type(name)]) for name in columns]))


def moment(rng, bare=False):
    """Times lie on a coarse grid, so that they often tie with each other and with cutoffs."""
    return START + timedelta(days=rng.randrange(DAYS), hours=0 if bare else rng.choice([0, 12]))


@dataclass
class World:
    """A database and a task on it. Every table has the values `x`, `y`, `n` and `kind`."""

    schema: Schema
    records: dict[str, list[dict]]
    rule: dict
    """The fields of `Visibility` that the task chooses."""
    rows: pd.DataFrame

    def save(self, folder):
        files = {name: folder / f"{name}.parquet" for name in self.records}
        for name, records in self.records.items():
            pq.write_table(to_arrow(records, records[0]), files[name])
        return Database("random", self.schema, files)

    def is_timed(self, table):
        parents = {key.references for key in self.schema.tables[table].foreign_keys} - {table}
        return self.rule["timed"] and bool(self.schema.tables[table].time or any(map(self.is_timed, parents)))

    def columns(self, table):
        spec = self.schema.tables[table]
        absent = [*spec.ignore, *self.rule["hidden"].get(table, [])]
        inherited = ["inherited_time"] * (self.is_timed(table) and not spec.time)
        return [name for name in [*self.records[table][0], *inherited] if name not in absent]

    def as_of(self, cutoff):
        return min(cutoff, self.rule["freeze"] or cutoff)

    def truncated(self, key, cutoff):
        """Every table as the entity `key` may see it at `cutoff`, and its own row."""
        entity, as_of = self.rule["entity"], self.as_of(cutoff)
        itself = self._find(entity, key)
        own = [itself]
        for link in self.schema.tables[entity].foreign_keys:
            if set(link.columns) <= set(self.columns(entity)):
                own.append(self._find(link.references, [itself[name] for name in link.columns]))
        if entity == "orders" and self.schema.tables["lines"].kind == "items" and "order_id" in self.columns("lines"):
            own += [line for line in self.records["lines"] if line["order_id"] == itself["id"]]
        tables, seen = {}, dict(zip(self.schema.tables[entity].primary_key, key, strict=True))
        for table, records in self.records.items():
            tables[table], columns = [], self.columns(table)
            for record in records:
                stamps = self._stamps(table, record)
                visible = all(self._has_passed(*stamp, as_of) for stamp in stamps)
                if not visible and self.rule["own_time"] and any(record is other for other in own):
                    visible = all(time for time, _ in stamps) and self._is_due(table, record, as_of)
                if visible:
                    known = self._known(table, record, stamps, as_of)
                    tables[table].append({name: known[name] for name in columns})
                    seen = tables[table][-1] if record is itself else seen
        return tables, seen

    def _is_due(self, table, record, as_of):
        spec, time = self.schema.tables[table], self._time(table, record)
        is_delayed = spec.period or spec.recorded or spec.kind == "items" or any(k.waits for k in spec.foreign_keys)
        return time == as_of if is_delayed else time <= as_of

    def _time(self, table, record):
        if self.schema.tables[table].time:
            return record["made_at"]
        times = [self._time(link.references, parent) for link, parent in self._parents(table, record) if parent]
        return max(filter(None, times), default=None)

    def _parents(self, table, record):
        links = [link for link in self.schema.tables[table].foreign_keys if link.references != table]
        return [(link, self._find(link.references, [record[c] for c in link.columns])) for link in links]

    def _known(self, table, record, stamps, as_of):
        known = record | {"inherited_time": self._time(table, record)}
        late = self.rule["timed"] and self.schema.tables[table].known_at
        if late and not self._has_passed(*self._stamp(table, record, "done_at"), as_of):
            known |= {"y": None, "done_at": None}
        is_target = table == self.rule["entity"] and self.rule["target"]
        if is_target and not all(self._has_passed(*stamp, as_of - self.rule["horizon"]) for stamp in stamps):
            known[self.rule["target"]] = None
        return known

    def _has_passed(self, time, delay, as_of):
        if time is None:
            return False
        if delay:
            return time + delay <= as_of
        return time < as_of if self.rule["own_time"] else time <= as_of

    def _stamp(self, table, record, column):
        """A time, and how long after it the row or value is known."""
        if column == "made_at" and self.schema.tables[table].period:
            return record[column], timedelta(days=7)
        hours = [other[column].hour for other in self.records[table] if other[column]]
        return record[column], timedelta(days=int(hours.count(0) > 0.6 * len(hours)))

    def _stamps(self, table, record):
        """The times that must have passed for a row to exist. None never does."""
        spec = self.schema.tables[table]
        if not self.rule["timed"]:
            return []
        stamps = [self._stamp(table, record, column) for column in (spec.time, spec.recorded) if column]
        for link, parent in self._parents(table, record):
            if not self.is_timed(link.references) or (spec.time and not link.waits):
                continue
            if parent:
                stamps += self._stamps(link.references, parent)
            elif link.waits and (record[link.columns[0]] is not None or not spec.time):
                stamps.append((None, None))
        return stamps

    def _find(self, table, key):
        names = self.schema.tables[table].primary_key
        return next((record for record in self.records[table] if [record[name] for name in names] == list(key)), None)


def random_world(rng: random.Random, mode: str) -> World:
    """`mode` is few or many (cutoffs), own (each row's own time) or static."""
    schema, records = Schema(), {}
    for name in LAYOUT:
        schema.tables[name], records[name] = _random_table(rng, name)
    dated = [name for name, table in schema.tables.items() if table.time]
    entity = rng.choice(
        [*dated, "orders"] if mode == "own" else ["customers", "customers", "stores", "orders", "lines"]
    )
    predicts_own_column = mode == "own" and rng.random() < 0.5
    rule = {
        "entity": entity,
        "timed": mode != "static",
        "own_time": mode == "own",
        "freeze": START + timedelta(days=rng.randint(6, 9)) if mode != "static" and rng.random() < 0.3 else None,
        "hidden": rng.choice([{}, {"orders": ["payer_id"]}, {"lines": ["order_id"], "customers": ["secret"]}]),
        "target": rng.choice("ny") if predicts_own_column else None,
        "horizon": timedelta(days=2) if predicts_own_column else None,
    }
    frame, key = pd.DataFrame(records[entity]), schema.tables[entity].primary_key
    if mode == "own":
        rows = frame.dropna(subset="made_at").head(20).rename(columns={"made_at": "cutoff"})[[*key, "cutoff"]]
    elif mode == "static":
        rows = frame[key].head(8)
    else:
        grid = [START + timedelta(hours=12 * step) for step in range(4, 2 * DAYS + 2)]
        cutoffs = rng.sample(grid, 3) * 4 if mode == "few" else rng.sample(grid, 19)
        rows = frame[key].sample(len(cutoffs), replace=True, random_state=rng.randrange(1000)).assign(cutoff=cutoffs)
    _add_accounts(rng, schema)
    return World(schema, records, rule, rows.drop_duplicates().reset_index(drop=True))


def _add_accounts(rng, schema):
    orders, lines, stores = (schema.tables[name] for name in ("orders", "lines", "stores"))
    if rng.random() < 0.6:
        lines.kind, lines.foreign_keys[0].waits = "items", True
    orders.foreign_keys[0].waits = rng.random() < 0.3
    if orders.known_at and rng.random() < 0.3:
        orders.recorded = "done_at"
    if stores.time and rng.random() < 0.4:
        stores.period = "week"


def _random_table(rng, name):
    size, key, links, chance = LAYOUT[name]
    timed, late = rng.random() < chance, rng.random() < (0.7 if name == "orders" else 0.25)
    bare, bare_late, undated = rng.random() < 0.3, rng.random() < 0.3, rng.choice([0, 0.1])

    def sometimes(value, missing=0.15):
        return None if rng.random() < missing else value

    def key_values(columns, number):
        return dict(zip(columns, divmod(number, 2) if len(columns) == 2 else [number], strict=True))

    records = []
    for number in range(size):
        record = key_values(key, number)
        for columns, parent in links.items():  # one past the parent's size is an orphan
            values = key_values(columns, rng.randint(0, LAYOUT[parent][0]))
            record |= {column: sometimes(value, 0.05) for column, value in values.items()}
        record |= {column: sometimes(rng.randint(-40, 200) / 4) for column in "xy"}
        record |= {"n": sometimes(rng.randint(0, 4)), "kind": sometimes(rng.choice("abc")), "secret": number % 3}
        record |= {"made_at": sometimes(moment(rng, bare), undated * bool(number))} if timed else {}
        record |= {"done_at": sometimes(moment(rng, bare_late))} if late else {}
        records.append(record)
    table = Table(
        primary_key=key,
        time="made_at" if timed else None,
        foreign_keys=[ForeignKey(columns=list(columns), references=parent) for columns, parent in links.items()],
        known_at={"y": "done_at"} if late else {},
        ignore=["secret"] * (name != "customers"),
    )
    rng.shuffle(records)
    return table, records
