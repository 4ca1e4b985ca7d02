"""A club whose history is known, and the many ways in which its database might have been written.

Members who will renew were more active before the cutoff, and only they are active after it. A run that sees the
future therefore scores nearly 1, one that loses the past scores 0.5, and an honest one scores `honest`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

CUTOFF = pd.Timestamp("2022-09-14")
END = CUTOFF + pd.Timedelta(days=90)
MEMBERS = 1200
EPOCH = pd.Timestamp(0)
ZONES = ["UTC", "Europe/Berlin", "America/Chicago", "Asia/Kolkata", "Asia/Tokyo"]
NEVER = [None, "9999-12-31", "1900-01-01", "1970-01-01", "2099-01-01"]
UNKNOWN = [None, "1900-01-01", "1970-01-01", "2000-01-01"]


def days(numbers):
    return pd.to_timedelta(np.round(np.asarray(numbers) * 86400), unit="s")


def counted(unit, origin=EPOCH):
    return lambda times: ((times - origin.as_unit("s")) // pd.Timedelta(unit).as_unit("s")).astype("Int64")


def written(pattern):
    return lambda times: times.dt.strftime(pattern)


def digits(pattern):
    return lambda times: pd.to_numeric(times.dt.strftime(pattern)).astype("Int64")


EXACT = {
    "timestamp": lambda times: times,
    "unix seconds": counted("1s"),
    "unix milliseconds": lambda times: counted("1s")(times) * 1000,
    "unix microseconds": lambda times: counted("1s")(times) * 10**6,
    "iso": written("%Y-%m-%dT%H:%M:%SZ"),
    "offset": lambda times: (times + pd.Timedelta(hours=-3)).dt.strftime("%Y-%m-%d %H:%M:%S-03:00"),
    "american": written("%b %d, %Y, %I:%M:%S %p"),
    "mail": written("%a, %d %b %Y %H:%M:%S +0000"),
    "digits": digits("%Y%m%d%H%M%S"),
}
BY_DAY = {
    "day digits": digits("%Y%m%d"),
    "german": written("%d.%m.%Y"),
    "spreadsheet": counted("1D", pd.Timestamp("1899-12-30")),
}


@dataclass
class Club:
    """`tables(moment)` is the database as an export at that moment would have held it."""

    seed: int

    def __post_init__(self):
        rng = self.rng = np.random.default_rng(self.seed)
        self.renews = rng.random(MEMBERS) < 0.5
        self.joined = CUTOFF - days(rng.uniform(500, 1100, MEMBERS))
        before = np.repeat(np.arange(MEMBERS), rng.poisson(np.where(self.renews, 4.0, 1.8)))
        after = np.repeat(np.flatnonzero(self.renews), 5)
        offsets = np.r_[rng.uniform(-330, -20, len(before)), rng.uniform(0.01, 1, len(after)) ** 3 * 80 + 0.01]
        events = pd.DataFrame({"member": np.r_[before, after], "time": CUTOFF + days(offsets)})
        self.events = events.sort_values("time", ignore_index=True)
        self.events["noise"] = rng.random(len(events))
        self.shape = SHAPES[self.seed % len(SHAPES)]
        spellings = EXACT if self.shape in (Club.arrivals, Club.totals) else EXACT | BY_DAY
        self.spelling = str(rng.choice(list(spellings)))
        self.spell = lambda times: spellings[self.spelling](times.astype("datetime64[s]"))
        self.zone, self.grain = str(rng.choice(ZONES)), str(rng.choice(["D", "W", "M"]))
        self.never, self.unknown = rng.choice(NEVER), rng.choice(UNKNOWN)
        self.split_dates = rng.random() < 0.4

    def __str__(self):
        choices = (self.spelling, self.zone, self.grain, self.never, self.unknown, self.split_dates)
        return f"{self.shape.__name__}: {choices}"

    @property
    def labels(self):
        split = np.resize(["train"] * 4 + ["val"] + ["test"] * 5, MEMBERS)
        return pd.DataFrame({"k_id": np.arange(MEMBERS) + 1, "cutoff": CUTOFF, "label": self.renews, "split": split})

    @property
    def honest(self):
        """What the truth says of each member at the cutoff."""
        return np.bincount(self.past(CUTOFF).member, minlength=MEMBERS)

    def past(self, moment):
        return self.events[self.events.time <= moment]

    def tables(self, moment=END):
        members = {"k_id": np.arange(MEMBERS) + 1, "joined": self.joined, "branch": np.resize(list("abc"), MEMBERS)}
        tables = {"t0": pd.DataFrame(members), **self.shape(self, self.past(moment), moment)}
        return {name: opaque(frame) for name, frame in tables.items()}

    def keyed(self, events, **columns):
        return pd.DataFrame({"id": events.index + 1, "k_id": events.member + 1, **columns})

    def filled(self, times, placeholder):
        times = times.astype("datetime64[s]")
        return self.spell(times.fillna(pd.Timestamp(placeholder).as_unit("s")) if placeholder else times)

    def visits(self, events, moment):
        """One visit in eight has lost its time."""
        time = events.time.where(events.noise > 0.125)
        if self.split_dates:
            return {"t1": self.keyed(events, day=time.dt.normalize(), clock=time.dt.strftime("%I:%M %p"))}
        return {"t1": self.keyed(events, time=self.filled(time, self.unknown))}

    def totals(self, events, moment):
        """A period's total holds whatever has happened in it so far."""
        local = events.time.dt.tz_localize("UTC").dt.tz_convert(self.zone).dt.tz_localize(None)
        starts = local.dt.to_period(self.grain).dt.start_time
        totals = events.assign(start=starts).groupby(["member", "start"]).size().reset_index(name="n")
        if self.grain == "M" and self.split_dates and self.zone == "UTC":
            period = {"year": totals.start.dt.year, "month": totals.start.dt.month}
        else:
            period = {"start": self.spell(totals.start.dt.tz_localize(self.zone).dt.tz_convert(None))}
        return {"t1": pd.DataFrame({"k_id": totals.member + 1, **period, "n": totals.n})}

    def arrivals(self, events, moment):
        """Rows reach the database months after what they tell of."""
        happened = events.time - days(85 + 30 * events.noise**2)
        return {"t1": self.keyed(events, happened=self.spell(happened), arrived=self.spell(events.time))}

    def versions(self, events, moment):
        first = pd.DataFrame({"member": np.arange(MEMBERS), "time": self.joined, "noise": 0.5})
        rows = pd.concat([first, events], ignore_index=True)
        until = rows.groupby("member").time.shift(-1)
        columns = {
            "joined": self.spell(pd.Series(self.joined[rows.member])),
            "since": self.spell(rows.time),
            "until": self.filled(until, self.never),
            "current": np.where(until.isna(), "J", "N"),
            "lasted": (until - rows.time).dt.days.fillna(-1),
        }
        return {"t1": self.keyed(rows, **columns)}

    def cases(self, events, moment):
        """Everyone opened twelve long ago. Each event closes one, and fills in what follows from that."""
        rng = np.random.default_rng([self.seed, 1])
        rows = pd.DataFrame({"member": np.tile(np.arange(MEMBERS), 12), "place": np.repeat(np.arange(12), MEMBERS)})
        opened = pd.Series(CUTOFF - days(rng.uniform(340, 480, len(rows))))
        closings = events.assign(place=events.groupby("member").cumcount())
        closed = rows.merge(closings, how="left").time
        hours = (closed - opened).dt.total_seconds() / 3600
        columns = {
            "opened": self.spell(opened),
            "closed": self.filled(closed, self.never),
            "hours": hours.round().fillna(0),
            "slow": hours > 400 * 24,
            "reason": np.where(closed.isna(), "none", np.resize(["paid", "moved", "lost"], len(rows))),
        }
        return {"t1": self.keyed(rows, **columns)}

    def items(self, events, moment):
        """Everyone has bookings, and the undated lines of those tell how active they were."""
        members = np.arange(MEMBERS)
        own = pd.DataFrame({"member": members, "time": CUTOFF - days(20 + 280 * (members * 0.618 % 1))})
        earlier = own.assign(time=own.time - days(np.full(MEMBERS, 40)))
        bookings = pd.concat([own, earlier, events[events.time > CUTOFF]], ignore_index=True)
        lines = pd.DataFrame({"t1_id": bookings.index + 1, "size": self.honest[bookings.member] + 0.5})
        return {
            "t1": self.keyed(bookings, time=self.spell(bookings.time)),
            "t2": pd.concat([lines, lines[::3].assign(size=0.25)]),
        }


SHAPES = [Club.visits, Club.totals, Club.arrivals, Club.versions, Club.cases, Club.items]


def opaque(frame):
    """Only the keys keep a name."""
    return frame.rename(columns={name: f"c{i}" for i, name in enumerate(frame) if not name.endswith("id")})
