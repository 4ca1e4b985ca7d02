"""The tools with which a generator tries features of its own."""

from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from relforge.errors import QueryError
from relforge.features.feature import Feature
from relforge.features.library.drafting import slug
from relforge.features.values import Bag, Column, varies
from relforge.ml.validation import Effect, compare
from relforge.tools.desk import Desk, tool
from relforge.tools.sharing import Sharing, show

FEATURES_A_CALL, COLUMNS_SHOWN = 6, 8
NOISE = 1.5
"""In standard errors."""


class Proposal(BaseModel):
    name: str
    reason: str = Field("", description="One sentence: what it measures and why that should matter.")
    sql: str
    kind: Literal["values", "bag"] = "values"

    def feature(self) -> Feature:
        sql, reason = self.sql.strip().rstrip("; \n"), " ".join(self.reason.split())[:300]
        return Feature(name=slug(self.name), sql=sql, reason=reason, kind=self.kind, origin="model")


class Proposals(BaseModel):
    features: list[Proposal] = Field(description=f"At most {FEATURES_A_CALL}.")


@tool("try_features")
def try_features(desk: Desk, args: Proposals) -> str:
    """Compute features, and get each one's error or statistics."""
    return _report(desk, args, validate=False)


@tool("validate_features")
def validate_features(desk: Desk, args: Proposals) -> str:
    """As try_features, and also measure what each adds to the current LightGBM model on held-out rows."""
    return _report(desk, args, validate=True)


def effect_in_words(effect: Effect, sharing: Sharing) -> str:
    verdict = "helps" if effect.evidence > NOISE else "harms" if effect.evidence < -NOISE else "no clear effect"
    scores = f"score {effect.before:.4f} to {effect.after:.4f}; evidence {effect.evidence:+.1f} standard errors"
    return verdict + sharing.figure(f" ({scores})")


def _report(desk: Desk, args: Proposals, validate: bool) -> str:
    bench, lines = desk.bench, []
    for feature in (proposal.feature() for proposal in args.features[:FEATURES_A_CALL]):
        desk.tried[feature.name] = feature
        if isinstance(outcome := desk.compute(feature), QueryError):
            lines.append(f"{feature.name} failed: {desk.sharing.failure(outcome)}")
            continue
        if not bench.new_columns(desk.steps, [feature]):
            verdict = "adds nothing: its columns are constant, or equal to ones that the model has"
        elif validate:
            effect = compare(bench.evaluate([*desk.steps, [feature]]), bench.evaluate([*desk.steps, []]))
            verdict = desk.verdicts[feature.name] = effect_in_words(effect, desk.sharing)
        else:
            verdict = "runs"
        lines.append(f"{feature.name}: {verdict}")
        facts = {name: _statistics(desk, values) for name, values in list(outcome.items())[:COLUMNS_SHOWN]}
        lines += [f"  {name}: {text}" for name, text in facts.items() if text]
    ignored = len(args.features) > FEATURES_A_CALL
    return "\n".join(lines + [f"Only the first {FEATURES_A_CALL} were tried."] * ignored)


def _statistics(desk: Desk, column: Column) -> str:
    """A query can copy one cell to every row, so even a mean of its values counts as a cell."""
    study, sharing = desk.bench.study, desk.sharing
    rows = study.validation.train
    if isinstance(column, Bag):
        return sharing.figure(f"{len(column.items):,} items")
    values = pd.Series(column[rows])
    facts = f"{values.isna().mean():.0%} NULL, {values.nunique():,} values"
    if isinstance(column, np.ndarray) and values.nunique() > 1:
        labels = pd.Series(study.labels[rows])[values.notna()]
        if study.target.type != "multiclass" and sharing.allows(len(labels)) and varies(labels.to_numpy(np.float32)):
            facts += f", rank correlation with the label {values.corr(labels, method='spearman'):+.2f}"
        facts += sharing.cells(f", quartiles {', '.join(map(show, values.quantile([0.25, 0.5, 0.75]).tolist()))}")
    return sharing.figure(facts, len(rows))
