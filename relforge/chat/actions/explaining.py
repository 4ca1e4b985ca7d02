"""Actions that explain the model."""

import csv

import numpy as np
import pandas as pd
from pydantic import Field

from relforge.chat.actions.action import Action
from relforge.chat.answer import Answer, Grid, Line, cell
from relforge.chat.faults import Mistake, Question, about_the_request
from relforge.chat.kept import meaning
from relforge.chat.moments import AT, moment, timeline_of
from relforge.chat.session import Session
from relforge.graph.state import Event
from relforge.ml.rdl import require_extra
from relforge.runs.explain import strongest
from relforge.runs.steering import current_steps
from relforge.tasks.rows import eligible_rows
from relforge.tools.aggregates import MIN_ROWS
from relforge.tools.exploration import find_weak_spots, spots_in_words
from relforge.tools.sharing import CELL_CHARACTERS

REASONS, BANDS, WORST_ROWS = 6, 5, 5


class Why(Action):
    """Give one row's prediction and the reasons for it."""

    tool, command, typed, changes = "explain_prediction", "why", ("key", "at"), False
    key: str = Field(min_length=1, description="The row's primary key. Join the parts of a composite one with commas.")
    at: str = Field("", description=AT)

    def run(self, session: Session) -> Answer:
        run = session.finished()
        task = run.manifest.task
        with timeline_of(run, session.database) as timeline:
            at, answer = moment(timeline, task, self.at)
            key = timeline.entity_key
            row = self._among(eligible_rows(timeline, task.model_copy(update={"where": None}), at), key)
            if row.empty:
                raise Mistake(f"{task.entity} has no row with {', '.join(key)} = {self.key} at that time.")
            is_foreign = task.where and self._among(eligible_rows(timeline, task, at), key).empty
        batch = next(run.batches(session.database, row))
        prediction, kind = batch.predictions()["prediction"].iloc[0], run.result.type
        said = f"a {prediction:.0%} chance" if kind == "binary" else cell(prediction)[:CELL_CHARACTERS]
        if kind == "binary" and run.manifest.classes != [0, 1]:
            said += f" of {cell(run.manifest.classes[1])[:CELL_CHARACTERS]}"
        answer.append(Line(f"{task.sentence}\nFor {self.key}: {said}.", "title", needs="rows"))
        if is_foreign:
            warning = f"This row does not meet {task.where}. The model learnt from no such row, so take care."
            answer.append(Line(warning, "notice", needs="rows"))
        meanings, reasons = {column.name: column.meaning for column in run.kept.columns}, strongest(batch, 0, REASONS)
        rows = [
            (meanings[name], value[:CELL_CHARACTERS], "raises it" if push > 0 else "lowers it")
            for name, value, push in reasons
        ]
        return [*answer, Grid(("because of", "value", "effect"), rows, [push for *_, push in reasons], needs="rows")]

    def _among(self, rows: pd.DataFrame, key: list[str]) -> pd.DataFrame:
        parts = [self.key] if len(key) == 1 else next(csv.reader([self.key], skipinitialspace=True))
        if len(parts) != len(key):
            raise Mistake(f"The key has {len(key)} parts. Write {','.join(key)}.")
        for column, part in zip(key, parts, strict=True):
            rows = rows[
                rows[column].astype(str).isin([part, f"{part}.0"] if rows[column].dtype.kind == "f" else [part])
            ]
        return rows


class Errors(Action):
    """Show where the model is wrong on validation rows."""

    tool, command, changes = "show_errors", "errors", False

    def run(self, session: Session) -> Answer:
        bench, steps = session.search.bench, current_steps(session.search)
        evaluation, target = bench.evaluate(steps), bench.study.target
        labels, predictions = np.concatenate(evaluation.labels), target.predictions(np.concatenate(evaluation.raw))
        rows = bench.study.rows.iloc[np.concatenate([fold.holdout for fold in bench.folds])]
        rows = rows[[column for column in session.search.examples.rows if column in rows]]
        heads = ("predictions", "predicted", "happened")
        if target.type == "multiclass":
            classes, chosen = np.asarray(bench.classes), predictions.argmax(axis=1)
            rows = rows.assign(predicted=classes[chosen], happened=classes[labels])
            heads, labels, predictions = ("confidence", "expected right", "right"), chosen == labels, predictions.max(1)
        else:
            rows = rows.assign(predicted=predictions, happened=labels)
        bands = np.array_split(np.argsort(predictions, kind="stable"), min(BANDS, len(labels)))
        names = ("lowest fifth", "second", "middle", "fourth", "highest fifth")
        means = [(float(predictions[band].mean()), float(labels[band].mean())) for band in bands]
        form = "{:,.4g}" if target.type == "regression" else "{:.0%}"
        calibration = [(name, *map(form.format, pair)) for name, pair in zip(names, means, strict=False)]
        worst = rows.iloc[np.argsort(-evaluation.losses, kind="stable")[:WORST_ROWS]]
        spots = find_weak_spots(bench, steps)
        places = [
            (f"{meaning(s.payoff.feature, s.payoff.column)} is {s.part}", f"{s.share:.0%}", f"{s.loss:.2f}")
            for s in spots
        ]
        shareable = session.sharing().figure(spots_in_words(spots, session.sharing())) or None
        place_heads = ("it errs most where", "rows", "times the usual error")
        return [
            Grid(heads, calibration, [m[1] for m in means], needs="stats" if len(bands[-1]) >= MIN_ROWS else "rows"),
            *[Grid(place_heads, places, needs="user", instead=shareable)] * bool(spots),
            Line("Its worst misses:", needs="user", instead=""),
            Grid(list(worst.columns), list(worst.itertuples(index=False)), needs="user"),
        ]


class Graph(Action):
    """Train a graph neural network and compare it with the features on validation rows."""

    tool, command, typed, changes, long = "compare_graph_model", "graph", ("seconds",), False, True
    seconds: float = Field(60, gt=0, le=86_400, description="How long it may train.")

    def run(self, session: Session) -> Answer:
        from relforge.tools.graph_model import compare_graph_model

        with about_the_request():
            require_extra()
        search = session.search
        if not self._by_user:
            session.ask(Question(f"Train a graph neural network for up to {self.seconds:g} s?"))
        session.report(Event(0, "graph model", "preparing"))
        found = compare_graph_model(
            search.bench,
            current_steps(search),
            seconds=self.seconds,
            progress=lambda text: session.report(Event(0, "graph model", text)),
        )
        rows = [("the features", found.features_score), (f"graph network ({found.model})", found.score)]
        rows += [(f"a blend with {found.weight:.0%} of it", found.blend_score)] * bool(found.weight)
        heads = ("on one validation fold", search.examples.metric)
        return [
            Grid(heads, [(name, f"{score:.4f}") for name, score in rows], needs="user", instead=""),
            Line(found.shared(session.sharing("rows")), needs="user", instead=found.shared(session.sharing())),
            Line(f"It had up to {self.seconds:g} s to train. The model in use is unchanged.", "hint"),
        ]
