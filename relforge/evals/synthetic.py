"""Generate a shop's database of any size, with a task: will a customer order nothing in the next 30 days?

python -m relforge.evals.synthetic FOLDER --events 2000000 --rows 100000 [--per-row]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from relforge.database.schema import ForeignKey, Schema, Table
from relforge.database.schema_file import write_schema

START, DAYS, HORIZON = np.datetime64("2022-01-01", "us"), 730, 30
CUTOFF_DAYS = np.arange(5) * 60 + 440
PRODUCTS = 500
TICKET_SHARE = 0.1


def moments(days: np.ndarray) -> np.ndarray:
    """Days since the start, as times."""
    return START + (days * 86_400).astype("m8[s]")


def write(folder: Path, tables: dict[str, pd.DataFrame], schema: Schema, labels: pd.DataFrame, **task: str) -> Path:
    """Write `db/` and `tasks/task.yaml` with its labels, and return the task file."""
    for part in ("db", "tasks"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_parquet(folder / "db" / f"{name}.parquet", index=False)
    write_schema(schema, folder / "db" / "schema.yaml")
    labels.to_parquet(folder / "tasks" / "labels.parquet", index=False)
    (path := folder / "tasks" / "task.yaml").write_text(yaml.safe_dump(task | {"labels": "labels.parquet"}))
    return path


def child_of(parents: dict[str, str], key: str, time: str | None = None) -> Table:
    """A table's schema, from its references: {column: parent table}."""
    links = [ForeignKey(columns=[column], references=table) for column, table in parents.items()]
    return Table(primary_key=[key], time=time, foreign_keys=links)


def shop(folder: Path, events: int, rows: int, per_row: bool = False, seed: int = 0) -> Path:
    """About `events` orders and tickets, and `rows` labels at five cutoffs, or at one of its own for each row."""
    random, count = np.random.default_rng(seed), max(1, rows // len(CUTOFF_DAYS))
    joined = random.uniform(0, CUTOFF_DAYS[0], count)
    left = np.minimum(joined + random.exponential(900, count), DAYS)
    appetite = random.gamma(2, size=count) * (left - joined)

    def visits(size: int) -> tuple[np.ndarray, np.ndarray]:
        customer = np.repeat(np.arange(count), random.multinomial(size, appetite / appetite.sum()))
        day = random.uniform(joined[customer], left[customer])
        order = np.argsort(day)
        return customer[order], day[order]

    def choice(size: int, *values: str) -> pd.Categorical:
        return pd.Categorical.from_codes(random.integers(len(values), size=size), pd.Index(values))

    (buyer, bought), (caller, called) = visits(int(events * (1 - TICKET_SHARE))), visits(int(events * TICKET_SHARE))
    tables = {
        "customers": {
            "customer_id": np.arange(count),
            "joined_at": moments(joined),
            "age": random.integers(18, 80, count),
            "region": choice(count, "north", "south", "east", "west"),
        },
        "products": {
            "product_id": np.arange(PRODUCTS),
            "price": random.lognormal(3, 1, PRODUCTS).round(2),
            "category": choice(PRODUCTS, "food", "toys", "books", "tools", "clothes"),
        },
        "orders": {
            "order_id": np.arange(len(buyer)),
            "customer_id": buyer,
            "product_id": random.integers(PRODUCTS, size=len(buyer)),
            "ordered_at": moments(bought),
            "quantity": random.geometric(0.4, len(buyer)),
            "channel": choice(len(buyer), "web", "app", "store"),
        },
        "tickets": {
            "ticket_id": np.arange(len(caller)),
            "customer_id": caller,
            "opened_at": moments(called),
            # Customers who are about to leave rate the help lower.
            "rating": np.clip(random.normal(4 - 1.5 * (left[caller] - called < 90), 1).round(), 1, 5),
        },
    }
    schema = Schema(
        tables={
            "customers": child_of({}, "customer_id", "joined_at"),
            "products": child_of({}, "product_id"),
            "orders": child_of({"customer_id": "customers", "product_id": "products"}, "order_id", "ordered_at"),
            "tickets": child_of({"customer_id": "customers"}, "ticket_id", "opened_at"),
        }
    )
    customer, turn = np.divmod(np.arange(count * len(CUTOFF_DAYS)), len(CUTOFF_DAYS))
    cutoff = CUTOFF_DAYS[turn] + per_row * random.uniform(0, 15, len(turn))
    timeline = np.sort(buyer * DAYS + bought)
    before, after = (np.searchsorted(timeline, customer * DAYS + cutoff + days, "right") for days in (0, HORIZON))
    labels = {
        "customer_id": customer,
        "cutoff": moments(cutoff),
        "label": (before == after).astype(int),
        "split": np.array(["train", "train", "train", "val", "test"])[turn],
    }
    frames = {name: pd.DataFrame(columns) for name, columns in tables.items()}
    question = f"Will the customer order nothing in the next {HORIZON} days?"
    return write(
        folder,
        frames,
        schema,
        pd.DataFrame(labels),
        entity="customers",
        horizon=f"{HORIZON} days",
        description=question,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--per-row", action="store_true", help="give each labelled row a cutoff of its own")
    parser.add_argument("--seed", type=int, default=0)
    shop(**vars(parser.parse_args()))
