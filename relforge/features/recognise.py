"""Find the Shape of a query. Anything in doubt is left to the general plan, which is always right."""

from sqlglot import exp

from relforge.database.sql import quote
from relforge.database.visibility import TIME, VISIBLE, Timeline
from relforge.features.feature import ENTITY
from relforge.features.rewrite import AS_OF, CONTEXT, CUTOFF, FOLD, render, verbatim
from relforge.features.scope import Scope, Unrecognised, conjuncts, flatten_latest, only_clauses
from relforge.features.shape import CAPPED, Aggregate, Bound, Shape, Source, name_of
from relforge.features.spans import Series

EVENT, TASK_ROW = 1, 2
COMPARISONS: dict[type, str] = {exp.GT: ">", exp.GTE: ">=", exp.LT: "<", exp.LTE: "<=", exp.EQ: "=", exp.NEQ: "<>"}
MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "=": "=", "<>": "<>"}
CALLS = {"distinct": "count(DISTINCT {})", "stddevpop": f"stddev_pop({CAPPED})"}
# These ignore NULL inputs and give NULL over no rows (count gives 0), which the plans rely on.
AGGREGATES = (
    *(exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Median, exp.LogicalAnd, exp.LogicalOr),
    *(exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop, exp.RegrSlope, exp.Corr),
    *(exp.ArgMax, exp.ArgMin, exp.PercentileCont, exp.PercentileDisc),
)


def recognise(query: exp.Query, timeline: Timeline) -> Shape | None:
    """Consumes `query`."""
    try:
        return _Recogniser(query, timeline).shape
    except Unrecognised:
        return None


class _Recogniser:
    def __init__(self, query: exp.Query, timeline: Timeline) -> None:
        self.timeline, self.shape = timeline, Shape()
        if not isinstance(query, exp.Select):
            raise Unrecognised
        select = only_clauses(query, "expressions", "from_", "joins", "where", "group", "order", "limit", "with_")
        outputs = {output.output_name: output.unalias() for output in select.expressions}
        if "" in outputs or any(output.is_star for output in select.expressions):
            raise Unrecognised
        grouped = select.args.get("group")
        select, outputs = flatten_latest(select, outputs, timeline)
        self.scope = Scope(select, timeline)
        terms = [term for clause in self.scope.predicates for term in conjuncts(clause)]
        order = select.args["order"].expressions if select.args.get("limit") and select.args.get("order") else []
        groups = only_clauses(grouped, "expressions").expressions if grouped else []
        loose = {name.lower() for name, output in outputs.items() if output.name.lower() != name.lower()}
        if any(
            not c.table and c.name.lower() in loose for node in [*order, *groups] for c in node.find_all(exp.Column)
        ):
            raise Unrecognised  # the name could be an output's alias
        roots = exp.Tuple(expressions=[*terms, *order, *groups, *outputs.values()])
        self._lift_subqueries(roots, has_ctes=bool(select.args.get("with_")))
        self.scope.resolve(roots)
        terms, order, groups, values = _split(roots.expressions, len(terms), len(order), len(groups))
        if self.scope.tables_sql:
            self._place(terms)
        elif terms or order or groups:
            raise Unrecognised
        self._pick(select, order)
        self._read(dict(zip(outputs, values, strict=True)), groups)
        if self.shape.limit and select is query and (self.shape.aggregates or groups):
            raise Unrecognised  # that limit applies after aggregating

    def _lift_subqueries(self, roots: exp.Expr, has_ctes: bool) -> None:
        ambiguous = self.scope.column_names & {
            c.lower() for c in self.timeline.columns(self.timeline.visibility.entity)
        }
        for node in list(roots.walk(prune=lambda n: isinstance(n, exp.Query))):
            if isinstance(node, exp.Window | exp.Lambda | exp.Explode | exp.Unnest | exp.Columns):
                raise Unrecognised
            if not isinstance(node, exp.Query):
                continue
            scalar = isinstance(node, exp.Subquery) and not isinstance(node.parent, exp.In | exp.Any | exp.All)
            if has_ctes or not scalar or not self.scope.is_independent(node, ambiguous):
                raise Unrecognised
            name = name_of(render(node.this.copy()))
            self.shape.subqueries[name] = node.this.copy()
            node.replace(exp.column(name, ENTITY))

    def _place(self, terms: list[exp.Expr]) -> None:
        """Sort the conditions into filters, keys, bounds and the rest."""
        scope, shape = self.scope, self.shape
        clocks = [clock for term in terms for clock in scope.require_known(_null_rejected(term))]
        filters, keys = [f"{clock} IS NOT NULL" for clock in clocks], []
        for alias, table in scope.timed.items():
            earlier = [term for term in terms if self._says_earlier(term, alias, table)]
            terms = [term for term in terms if not any(term is other for other in earlier)]
            if earlier or not self.timeline.has_own_rows(table):
                clocks.append(f"{alias}.{VISIBLE}")
            else:
                clocks.append(f"{alias}.{TIME}")
                terms.append(scope.row_test(alias))
        for term in terms:
            if not self._side(term) & TASK_ROW:
                filters.append(f"({render(term)})")
            elif (found := self._comparison(term)) and found[1] == "=":
                keys.append(render(found[0]))
                shape.anchors.append(self._pair_sql(found[2]))
            elif found and found[1] != "<>" and clocks and scope.is_time(found[0]) and _is_moment(found[2]):
                shape.bounds.append(Bound(self._store(found[0]), found[1], self._pair_sql(found[2])))
            else:
                shape.conditions.append(f"({self._pair_sql(term)})")
        for alias in scope.labels:
            shape.conditions.append(f"_rf_v.{self._store(verbatim(f'{alias}._rf_fold'))} <> {FOLD}")
            shape.row_columns.add("_rf_fold")
        if scope.per_moment:
            keys += ["_rf_cutoff", "_rf_as_of"]
            shape.anchors += [CUTOFF, AS_OF]
        if clocks or scope.per_moment:
            shape.row_columns |= {"_rf_cutoff", "_rf_as_of"}
        visible_at = f"greatest({', '.join(sorted(set(clocks)))})" if clocks else None
        shape.source = Source(scope.tables_sql, tuple(sorted(set(filters))), tuple(keys), visible_at, scope.per_moment)

    def _says_earlier(self, term: exp.Expr, alias: str, table: str) -> bool:
        """Whether `term` is exactly the ordinary visibility test of an own-time task, which excludes own rows."""
        timeline, spec = self.timeline, self.timeline.schema.tables[table]
        # Any other table without a time of its own may have rows with none, which are visible but not earlier.
        clock = timeline.clock(table) if spec.kind == "items" else spec.time
        if not (clock and timeline.visibility.own_time and type(term) in COMPARISONS):
            return False
        moments = ["$as_of"] if timeline.visibility.freeze else ["$as_of", "$cutoff"]
        return render(term.copy()) in [timeline.earlier(table, f"{alias}.{quote(clock)}", at) for at in moments]

    def _comparison(self, term: exp.Expr) -> tuple[exp.Expr, str, exp.Expr] | None:
        """(event side, operator, task row side), if `term` compares the two."""
        if operator := COMPARISONS.get(type(term)):
            sides = (self._side(term.this), self._side(term.expression))
            if sides == (EVENT, TASK_ROW):
                return term.this, operator, term.expression
            if sides == (TASK_ROW, EVENT):
                return term.expression, MIRRORED[operator], term.this
        return None

    def _pick(self, select: exp.Select, order: list[exp.Expr]) -> None:
        if not (limit := select.args.get("limit")):
            return
        count = only_clauses(limit, "expression").expression
        if not (order and count.is_int and int(count.name) > 0) or any(self._side(key) != EVENT for key in order):
            raise Unrecognised
        self.shape.limit = int(count.name)
        for key in order:
            direction = (
                f"{'DESC' if key.args.get('desc') else 'ASC'} NULLS {'FIRST' if key.args['nulls_first'] else 'LAST'}"
            )
            self.shape.order.append((self._store(key.this), direction))
        # Any choice among ties is a right answer, but it should be the same one every time.
        keys = [self._store(verbatim(column)) for column in self.scope.primary_keys]
        self.shape.order += [(key, "DESC NULLS LAST") for key in keys if key not in dict(self.shape.order)]

    def _read(self, outputs: dict[str, exp.Expr], groups: list[exp.Expr]) -> None:
        if any(self._side(group) != EVENT for group in groups):
            raise Unrecognised
        grouping = [group.copy() for group in groups]
        self.shape.groups = {name: f"_rf_v.{name}" for name in map(self._store, groups)}
        aggregated = bool(groups) or any(output.find(exp.AggFunc) for output in outputs.values())

        def lower(node: exp.Expr) -> exp.Expr:
            if grouping and node in grouping:
                return verbatim(f"_rf_a.{name_of(render(node))}")
            if isinstance(node, exp.AggFunc | exp.Filter | exp.WithinGroup | exp.IgnoreNulls):
                return verbatim(self._aggregate(node))
            if isinstance(node, exp.Column | exp.Placeholder) and self._side(node) != TASK_ROW:
                raise Unrecognised
            return _task_row_reference(node)

        for name, output in outputs.items():
            if not aggregated:
                self.shape.outputs[name] = self._pair_sql(output, shared=False)
            elif not self.shape.source:
                raise Unrecognised
            else:
                self.shape.outputs[name] = render(output.transform(lower, copy=False))

    def _aggregate(self, node: exp.Expr) -> str:
        call, condition = (node.this, node.expression.this) if isinstance(node, exp.Filter) else (node, None)
        if not isinstance(call, AGGREGATES) or isinstance(call.this, exp.Order):
            raise Unrecognised
        distinct = isinstance(call.this, exp.Distinct)
        if distinct and len(call.this.expressions) > 1:
            raise Unrecognised
        argument = call.this.expressions[0] if distinct else call.this
        if argument is not None and not argument.is_star and self._side(argument) == TASK_ROW:
            raise Unrecognised  # SQL gives such an aggregate to the outer query
        if condition is not None:
            # CASE is several times faster than FILTER when a query has many aggregates.
            value = exp.true() if argument is None or argument.is_star else argument
            argument = exp.Case(ifs=[exp.If(this=condition, true=value)])
            call.set("this", exp.Distinct(expressions=[argument]) if distinct else argument)
        function = ("distinct" if isinstance(call, exp.Count) else "") if distinct else call.key
        plain = function in Series.FUNCTIONS and not call.args.get("expressions")
        if plain and (argument is None or argument.is_star):
            found = Aggregate("count(*)", "count", "*")
        elif plain and self._side(argument) == EVENT:
            column = self._store(argument)
            found = Aggregate(CALLS.get(function, f"{function}({{}})").format(f"_rf_v.{column}"), function, column)
        else:
            found = Aggregate(self._pair_sql(call), call.key)
        name = name_of(found.sql)
        self.shape.aggregates[name] = found
        return f"coalesce(_rf_a.{name}, 0)" if isinstance(call, exp.Count) else f"_rf_a.{name}"

    def _side(self, node: exp.Expr) -> int:
        """Whether an expression depends on the event, the task row, both or neither."""
        side = 0
        for leaf in node.find_all(exp.Column, exp.Placeholder):
            if not isinstance(leaf, exp.Column) or leaf.table == ENTITY:
                side |= TASK_ROW
            else:
                side |= EVENT | (TASK_ROW if self.scope.known_from(leaf) else 0)
        return side

    def _store(self, node: exp.Expr) -> str:
        sql = render(node)
        self.shape.event_columns[name := name_of(sql)] = sql
        return name

    def _pair_sql(self, root: exp.Expr, shared: bool = True) -> str:
        """SQL over an event and a task row, with whatever depends on the event alone computed once an event."""

        def lower(node: exp.Expr) -> exp.Expr:
            is_value = isinstance(node, exp.Condition) and not isinstance(node, exp.AggFunc)
            is_branch = isinstance(node, exp.If) and isinstance(node.parent, exp.Case)
            if is_value and not is_branch and self._side(node) == EVENT:
                return verbatim(f"_rf_v.{self._store(node)}")
            if isinstance(node, exp.Column) and (clock := self.scope.known_from(node)):
                self.shape.row_columns.add("_rf_as_of")
                known = f"_rf_v.{self._store(verbatim(clock))} <= {AS_OF}"
                return verbatim(f"CASE WHEN {known} THEN _rf_v.{self._store(node)} END")
            if shared and isinstance(node, exp.Column | exp.Placeholder):
                self.shape.row_columns.add(node.name if isinstance(node, exp.Column) else f"_rf_{node.name.lower()}")
            return _task_row_reference(node)

        return render(root.transform(lower, copy=False))


def _task_row_reference(node: exp.Expr) -> exp.Expr:
    if isinstance(node, exp.Placeholder):
        return verbatim(f"{CONTEXT}._rf_{node.name.lower()}")
    if isinstance(node, exp.Column):
        return verbatim(f"{CONTEXT}.{quote(node.name)}")
    return node


def _null_rejected(term: exp.Expr) -> list[exp.Column]:
    """The columns that cannot be NULL where `term` holds."""
    if type(term) in COMPARISONS:
        operands = [term.this, term.expression]
    elif isinstance(term, exp.Not) and isinstance(term.this, exp.Is) and isinstance(term.this.expression, exp.Null):
        operands = [term.this.this]
    elif isinstance(term, exp.Is) and term.args.get("negate") and isinstance(term.expression, exp.Null):
        operands = [term.this]
    else:
        operands = []
    return [operand for operand in operands if isinstance(operand, exp.Column)]


def _is_moment(node: exp.Expr) -> bool:
    while isinstance(node, exp.Sub | exp.Add) and isinstance(node.expression, exp.Interval):
        if not isinstance(node.expression.this, exp.Literal):
            return False
        node = node.this
    return isinstance(node, exp.Placeholder)


def _split(nodes: list[exp.Expr], *sizes: int) -> list[list[exp.Expr]]:
    parts = []
    for size in sizes:
        parts.append(nodes[:size])
        nodes = nodes[size:]
    return [*parts, nodes]
