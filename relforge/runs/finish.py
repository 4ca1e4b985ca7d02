"""End a search: fit the final model, score the test rows once, and write the run's folder."""

import numpy as np
import pandas as pd

from relforge.features.edit import pretty
from relforge.features.feature import Feature
from relforge.features.rows import SNAPSHOT
from relforge.graph.state import Event, kept_steps
from relforge.ml import metrics, training
from relforge.ml.checks import Scored
from relforge.ml.rdl.mixing import mix
from relforge.runs import records
from relforge.runs.alarms import find_alarms
from relforge.runs.checks.usual import write_usual
from relforge.runs.checksums import write_checksums
from relforge.runs.final import Final, fit_design, fit_final
from relforge.runs.folder import describe
from relforge.runs.graph_blend import GraphBlend, blend_graph
from relforge.runs.records import KeptFeatures, Result, Rule, RuleVerdict, Seconds, Usage
from relforge.runs.report import write_report
from relforge.runs.run import Run
from relforge.runs.scorer import prediction_column
from relforge.runs.search import Search
from relforge.runs.simple_rule import Candidate, best_rule, rule_wins
from relforge.runs.steering import dropped_values
from relforge.runs.summary import SUMMARY, write_summary
from relforge.tools.workbench import TOO_LATE

SQL_HEADER = """\
-- Each query gives the values for one row to predict, and reads as if the database stood at that row's cutoff.
-- `entity` is the row and $cutoff its cutoff; $as_of is the same moment, or the freeze if that is earlier.
-- Relforge hides later rows and values from every table. `relforge export` writes SQL that does so by itself.
"""


def finish(search: Search, settled: bool = False, rule: Rule | None = None) -> Run:
    """With `settled`, the model reads exactly the features after the first step, which is only the baseline.

    With `rule` too, those features are that simple rule's, and the model is the rule.
    """
    bench, examples, state, folder = search.bench, search.examples, search.state, search.folder
    steps, is_test = kept_steps(state), examples.split == "test"
    test_rows = examples.rows[is_test].reset_index(drop=True)
    search.report(Event(0, "final", f"{state['stopped'] or 'stopped early'}; pruning and fitting the final model"))
    if skipped := sum(trial["error"] == TOO_LATE for trial in state["trials"] if trial["round"] == 1):
        search.notices.append(f"The time budget left {skipped} of the first round's queries untried. Allow more time.")
        search.report(Event(0, "notice", search.notices[-1]))
    is_rule = rule is not None
    baseline = fit_final(bench, steps[:1], test_rows, bench.recipe)
    rule, simple = _fit_rule(search, test_rows, rule, steps[-1])
    searched = simple if is_rule else fit_final(bench, steps[settled:], test_rows, prune=not settled)
    final = searched
    if not settled and search.settings.preset != "paper" and rule_wins(simple.design, searched.design):
        final = simple
    graph = _graph(search, final, test_rows)

    (folder / records.RESULT).unlink(missing_ok=True)
    describe(folder, search.manifest)
    final.model.save(folder / records.MODEL)
    records.write(folder / records.FEATURES, final.features)
    records.write_text(folder / "features.sql", readable_sql(final.features))
    if final.training_labels is not None:
        final.training_labels.to_parquet(folder / records.LABELS, index=False)
    labels, target, blend = examples.labels[is_test], final.model.card.target, final.model.card.blend
    predictions, val = final.model.predict(final.test_matrix), final.val_predictions
    weights = blend.weights
    if graph and graph.model:
        graph.model.save(folder / records.MODEL)
        graph.verdict.features_test = metrics.score(examples.metric, labels, blend.decisions(predictions))
        weight = graph.verdict.weight
        predictions, val = mix(target, predictions, graph.test, weight), graph.val
        weights = {name: (1 - weight) * part for name, part in weights.items()} | {graph.verdict.model: weight}
    column = prediction_column(final.model.card, predictions, examples.classes)
    test_rows.assign(prediction=column).to_parquet(folder / "predictions.parquet", index=False)
    _validation_rows(search, final, val).to_parquet(folder / "validation.parquet", index=False)
    plain = baseline.model.card.blend.decisions(baseline.model.predict(baseline.test_matrix))
    write_summary(search, final, predictions, plain)
    write_usual(search, final, graph.model if graph else None)

    constant = target.constant(examples.labels[examples.split == "train"])
    on_val = Scored.of(final.design, bench.study.labels[bench.study.validation.holdout], val, constant)
    on_test = Scored.of(final.design, labels, predictions, constant)
    by_rule = Scored.of(simple.design, labels, simple.model.predict(simple.test_matrix), constant)
    gain, gain_error = metrics.gain_with_error(examples.metric, labels, on_test.decisions, by_rule.decisions)
    ledger, fold_scores = search.ledger, final.design.fold_scores
    result = Result(
        alarms=find_alarms(search, final, on_val, on_test, by_rule if rule.kind in ("past", "average") else None),
        type=examples.type,
        metric=examples.metric,
        val=on_val.score,
        test=on_test.score,
        test_interval=metrics.interval(examples.metric, labels, on_test.decisions),
        simple_val=simple.design.fold_scores[-1],
        simple_test=by_rule.score,
        simple_rule=RuleVerdict(
            kind=rule.kind,
            description=rule.description,
            recipe=rule.recipe,
            used=final is simple,
            searched_val=None if is_rule else searched.design.fold_scores[-1],
            gain=gain,
            gain_error=gain_error,
        ),
        fold_scores=list(fold_scores),
        baseline_val=baseline.design.fold_scores[-1],
        baseline_test=metrics.score(examples.metric, labels, plain),
        round_scores=state["scores"],
        stopped=state["stopped"] or "stopped early",
        blend=weights,
        graph=graph.verdict if graph else None,
        rows={part: int((examples.split == part).sum()) for part in ("train", "val", "test")},
        features=len(final.features.columns),
        feature_values=bench.feature_values,
        seconds=Seconds(total=search.budget.elapsed, features=bench.feature_seconds),
        llm=Usage(
            model=search.settings.llm,
            calls=ledger.calls,
            input_tokens=ledger.input_tokens,
            output_tokens=ledger.output_tokens,
            replies=ledger.source,
        ),
        notices=search.notices,
        left_out=examples.left_out,
    )
    run = Run(folder, search.manifest, Result.model_validate_json(result.model_dump_json()), final.features)
    write_report(run)
    write_checksums(folder, [f"{records.MODEL}/*", "*.parquet", records.FEATURES, "features.sql", SUMMARY, "*.html"])
    records.write(folder / records.RESULT, run.result)
    return run


def readable_sql(features: KeptFeatures) -> str:
    meanings = {column.name: column for column in features.columns}
    parts = [SQL_HEADER]
    for feature in features.queries:
        notes = [f"{feature.name} ({feature.origin}): {feature.reason}"]
        notes += [
            f"  {name}: {meanings[name].meaning} ({meanings[name].importance:.1%})"
            for name in feature.meanings
            if name in meanings
        ]
        # One line each, whatever the text holds, so that none of it can leave its comment.
        parts.append("".join(f"-- {' '.join(note.splitlines())}\n" for note in notes) + f"{pretty(feature.sql)};\n")
    return "\n".join(parts)


def _fit_rule(search: Search, test_rows: pd.DataFrame, rule: Rule | None, kept: list[Feature]) -> tuple[Rule, Final]:
    """The best simple rule, or else the given one on the `kept` features."""
    bench = search.bench
    chosen = Candidate(rule, kept, bench.columns(kept)) if rule else best_rule(bench, dropped_values(search))
    plan = training.small(bench.validator, bench.study.final_folds, chosen.names, chosen.rule.recipe)
    return chosen.rule, fit_design(bench, [chosen.features], plan, test_rows, all_rows=False)


def _graph(search: Search, final: Final, test_rows: pd.DataFrame) -> GraphBlend | None:
    if not (name := search.settings.rdl):
        return None

    def say(text: str) -> None:
        search.report(Event(0, "graph", text))

    graph = blend_graph(search.bench, final.design, name, test_rows, search.budget, say)
    outcome = f"makes up {graph.verdict.weight:.0%} of the blend" if graph.model else "is not used"
    say(f"{name} {outcome}: {graph.verdict.reason}")
    return graph


def _validation_rows(search: Search, final: Final, predictions: np.ndarray) -> pd.DataFrame:
    """The validation rows with their labels, and predictions from before the model was refitted on them."""
    study, classes = search.bench.study, search.examples.classes
    rows = study.validation.holdout
    labels = np.asarray(classes)[study.labels[rows]] if study.target.type == "multiclass" else study.labels[rows]
    frame = study.rows.iloc[rows].drop(columns=SNAPSHOT, errors="ignore")
    return frame.assign(label=labels, prediction=prediction_column(final.model.card, predictions, classes))
