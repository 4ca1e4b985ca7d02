"""What the planted databases share: entities with a cutoff each, events around it, and noisy labels."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase, digits
from typing import Any

import numpy as np
import pandas as pd

from relforge.database.schema import Schema
from relforge.evals.synthetic import child_of, moments, write

ROWS, HISTORY, FUTURE, HORIZON = 6000, 88, 12, 30
SPLITS = np.repeat(["train", "val", "test"], [7, 2, 3])
BASE_LOGIT, SIGNAL_WEIGHT, SIDE_WEIGHT = -1.1, 1.7, 0.3
TRUTH = "truth.parquet"
HOUR = 1 / 24


class World:
    """A database in the making. An event has an owner (an entity's key) and a day, counted from its owner's cutoff."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.everyone = np.arange(ROWS)
        self.turn = self.random.integers(len(SPLITS), size=ROWS)
        self.cutoff = 200.0 + self.turn * (HORIZON + 1)
        self.tables: dict[str, pd.DataFrame] = {}
        self.schema = Schema()
        self.entity = self.key = ""

    def choice(self, size: int, *values: Any) -> np.ndarray:
        return self.random.choice(np.array(values), size)

    def codes(self, size: int, length: int, alphabet: str = ascii_uppercase + digits) -> list[str]:
        return ["".join(code) for code in self.random.choice(list(alphabet), (size, length))]

    def table(self, name: str, key: str, time: str | None = None, /, **columns: Any) -> None:
        """Add a table whose key numbers its rows. A column named as an earlier table's key refers to that table."""
        frame = pd.DataFrame(columns)
        if time and name != self.entity:  # so that neither keys nor row order tell how an event was made
            frame = frame.sort_values([time, self.key], ignore_index=True)
        frame.insert(0, key, np.arange(len(frame)))
        keys = {table.primary_key[0]: parent for parent, table in self.schema.tables.items()}
        self.tables[name] = frame
        self.schema.tables[name] = child_of({column: keys[column] for column in columns if column in keys}, key, time)

    def entities(self, name: str, key: str, time: str, /, **columns: Any) -> None:
        self.entity, self.key = name, key
        began = self.cutoff - HISTORY - self.random.uniform(1, 60, ROWS)
        self.table(name, key, time, **{time: moments(began)}, **columns)

    def events(self, name: str, key: str, time: str, owner: np.ndarray, day: np.ndarray, /, **columns: Any) -> None:
        self.table(name, key, time, **{self.key: owner, time: moments(self.cutoff[owner] + day)}, **columns)

    def scattered(self, mean: float, first: float = -HISTORY, last: float = FUTURE) -> tuple[np.ndarray, np.ndarray]:
        """Owners and days of about `mean` events for each entity, at random moments."""
        owner = np.repeat(self.everyone, self.random.poisson(mean, ROWS))
        return owner, self.random.uniform(first, last, len(owner))

    def regular(self, fewest: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Owners and days of roughly evenly spaced events."""
        counts = self.random.integers(fewest, most + 1, ROWS)
        owner = np.repeat(self.everyone, counts)
        place = np.arange(len(owner)) - (counts.cumsum() - counts)[owner] + self.random.uniform(size=len(owner))
        return owner, place / counts[owner] * (HISTORY + FUTURE) - HISTORY

    def total(self, owner: np.ndarray, day: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """Each entity's sum up to its cutoff."""
        return np.bincount(owner, amounts * (day <= 0), ROWS)

    def spread(self, owner: np.ndarray, day: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Uneven amounts that have these sums up to the cutoff."""
        shares = self.random.gamma(6, size=len(owner))
        return shares * (totals / self.total(owner, day, shares))[owner]


@dataclass(frozen=True)
class Planted:
    """`build` fills a world, and returns each entity's signal (higher is riskier) and a weak, plainly visible cause."""

    build: Callable[[World], tuple[np.ndarray, np.ndarray]]
    description: str
    sql: str
    """The signal as a feature query."""

    @property
    def name(self) -> str:
        return self.build.__name__

    def write(self, folder: Path) -> Path:
        """Write the database, the task and, beside them, the true probabilities. Return the task file."""
        world = World(zlib.crc32(self.name.encode()))
        signal, side = self.build(world)
        logit = BASE_LOGIT + SIGNAL_WEIGHT * _standard(signal) + SIDE_WEIGHT * _standard(side)
        probability = 1 / (1 + np.exp(-logit))
        labels = pd.DataFrame(
            {
                world.key: world.everyone,
                "cutoff": moments(world.cutoff),
                "label": world.random.binomial(1, probability),
                "split": SPLITS[world.turn],
            }
        )
        task = {"entity": world.entity, "horizon": f"{HORIZON} days", "description": self.description}
        path = write(folder, world.tables, world.schema, labels, **task)
        labels.assign(signal=signal.astype(float), probability=probability).to_parquet(folder / TRUTH, index=False)
        return path


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()
