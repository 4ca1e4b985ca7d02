"""The long table of a results folder, and the comparisons that are drawn from it."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from relforge.evals.bench.method import as_predictions
from relforge.evals.bench.methods import METHODS
from relforge.evals.bench.outcomes import CHARACTERISTICS, PREDICTIONS, Outcome, read_outcomes
from relforge.ml import metrics

NORMAL_95 = 1.96


@dataclass
class Results:
    """Methods are only ever compared on the splits and seeds that all of those compared have finished."""

    folder: Path

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return read_outcomes(self.folder)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each of `outcomes`, in their order."""
        nested = {"fingerprints", "caveats", "relbench", "round_scores", "llm"}
        rows = (
            outcome.model_dump(exclude=nested)
            | {"settings": outcome.settings}
            | outcome.llm.model_dump()
            | {f"relbench_{name}": value for name, value in outcome.relbench.items()}
            for outcome in self.outcomes
        )
        return pd.DataFrame(rows).astype({"test": float, "val": float, "test_rows": "Int64", "instances": "Int64"})

    @cached_property
    def scored(self) -> pd.DataFrame:
        """The rows with a test score. `merit` is that score, negated where lower is better."""
        rows = self.table[self.table["test"].notna()].fillna({"split": ""})
        return rows.assign(merit=rows["test"].mask(rows["metric"].isin(metrics.ERRORS), -rows["test"]))

    @cached_property
    def methods(self) -> list[str]:
        """Those with a score, in the order of the listing. The first is the one that the others are compared with."""
        place = {name: i for i, name in enumerate(METHODS)}
        return sorted(set(self.scored["method"]), key=lambda spec: (place.get(spec.split("@")[0], len(place)), spec))

    def shared(self, methods: list[str]) -> pd.DataFrame:
        """For each task, split and seed that all of `methods` finished, the position in `table` of each one's row."""
        cells = self.scored.reset_index().pivot(index=["task", "split", "seed"], columns="method", values="index")
        return cells[methods].dropna().astype(int)

    def means(self, methods: list[str], column: str = "merit") -> pd.DataFrame:
        """Tasks by methods, over what they share."""
        return self.shared(methods).map(self.scored[column].get).groupby("task").mean()

    def ranks(self) -> pd.DataFrame:
        """Tasks by methods. Ties share the mean of their places."""
        return self.means(self.methods).round(9).rank(axis=1, ascending=False)

    def gains(self, method: str, other: str) -> pd.DataFrame:
        """By task: the `gain` of `method` over `other`, its 95% `margin`, and the gain as a share of the larger score.

        Splits and seeds reuse the same rows, so averaging them is not taken to narrow the bootstrap's margin.
        """
        pairs = self.shared([method, other])
        each = [self._paired(*pair) for pair in pairs.itertuples(index=False)]
        cells = pd.DataFrame(each, pairs.index, ["gain", "error"], float).groupby("task")
        between = cells["gain"].sem().fillna(0)
        gains = pd.DataFrame(
            {"gain": cells["gain"].mean(), "margin": NORMAL_95 * np.hypot(cells["error"].mean(), between)}
        )
        return gains.assign(share=(gains["gain"] / self.means([method, other], "test").max(axis=1)).fillna(0))

    def winners(self) -> pd.DataFrame:
        """The characteristics of each task, once for each `family` that has its best score."""
        rows = []
        for task, runs in self.scored.groupby("task"):
            path = self.outcomes[runs.index[0]].folder(self.folder).parents[1] / CHARACTERISTICS
            families = runs.groupby("method")["family"].first()
            means = self.means(list(families.index))
            if families.nunique() > 1 and task in means.index and path.exists():
                merits, facts = means.loc[task].round(9), json.loads(path.read_bytes())
                rows += [{"family": family} | facts for family in sorted(set(families[merits == merits.max()]))]
        return pd.DataFrame(rows)

    def _paired(self, new: int, old: int) -> tuple[float, float]:
        pair = [self.outcomes[new], self.outcomes[old]]
        first, second = (pd.read_parquet(outcome.folder(self.folder) / PREDICTIONS) for outcome in pair)
        labels, predictions = first["label"].to_numpy(), [frame["prediction"].to_numpy() for frame in (first, second)]
        if predictions[0].dtype.kind == "i":
            predictions = [as_predictions(classes, classes.max() + 1) for classes in predictions]
        assert pair[0].metric
        return metrics.paired_gain(pair[0].metric, labels, *predictions)


def mean_margin(values: pd.Series) -> float:
    """Half the width of the 95% t interval of the mean. NaN for a single value."""
    return float(stdtrit(len(values) - 1, 0.975) * values.sem())
