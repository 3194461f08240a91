"""Read the rules that a user states, and refuse the rows that break them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gmcjax.arguments import suggest
from gmcjax.errors import SpecError, TableError
from gmcjax.rules.box import Mask
from gmcjax.rules.keeping import Rulebook, RuleSet
from gmcjax.rules.kinds import Cells, Relation
from gmcjax.rules.relations import equation, name, rounding, shown
from gmcjax.rules.variables import Variable
from gmcjax.spec.expressions import Node, names_in, parse_expression, show
from gmcjax.tables.codec.schema import Matrix, Schema

MOST_RULES = 200
STRICTLY = 1e-3  # Of the finest step: the margin by which one side exceeds the other.


def can_be_ruled(variable: Variable) -> bool:
    """A rule cannot hold of a cell that stays empty, or that is known only by a limit."""
    column = variable.column
    return column.fill and not (column.rules or column.censored or column.slack)


def stated_rules(
    texts: Sequence[str],
    derived: Mapping[str, str],
    schema: Schema,
    cells: Cells,
    variables: Mapping[str, Variable],
) -> list[Relation]:
    if len(texts) + len(derived) > MOST_RULES:
        raise SpecError(f"There are over {MOST_RULES} rules. Keep those that are not found.")
    found = []
    for label, text in derived.items():
        node = parse_expression(where := f"Column {label!r}: 'derived'", text)
        if label in names_in(node):
            raise SpecError(f"{where} uses the column itself. Write it from the others.")
        whole = Node("==", (Node("name", leaf=label), node))
        rule = _read(where, whole, schema, cells, variables)
        inputs = (other for other in rule.columns if other != label)
        solves = tuple(dict.fromkeys([*rule.solves, label]))
        found.append(replace(rule, columns=(*inputs, label), solves=solves, kind="derived"))
    for text in texts:
        node = parse_expression("rules", text)
        found.append(_read(f"The rule {text!r}", node, schema, cells, variables))
    return found


def _read(
    where: str, node: Node, schema: Schema, cells: Cells, variables: Mapping[str, Variable]
) -> Relation:
    labels = sorted(names_in(node))
    for label in labels:
        _check_column(where, label, schema, variables)
    if len({variables[label].zone for label in labels} - {None}) > 1:
        raise SpecError(f"{where} compares dates in different time zones. Convert them to one.")
    if not labels or not _compares(node):
        raise SpecError(f"{where} compares no columns. Write a condition, such as 'end >= start'.")
    rule = Relation(
        text=show(node),
        kind="condition",
        columns=tuple(labels),
        stated=True,
        expression=f"({show(node)}) != 0",
        low=1,
        high=1,
    )
    if node.kind == "==":
        rule = replace(rule, kind="identity", expression=show(Node("-", node.args)))
        rule = equation(rule, cells, variables)
        if rule.is_rounded or not rule.rows:  # Later rows may be rounded further.
            least = variables[node.args[0].leaf].step / 2 if node.args[0].kind == "name" else 0
            rule = replace(rule, low=min(rule.low, -least), high=max(rule.high, least))
    elif node.kind in ("<", "<=", ">", ">="):
        sides = node.args[::-1] if node.kind[0] == "<" else node.args
        steps = [variables[label].step for label in labels]
        low = (STRICTLY * min(steps) or 1e-9) if len(node.kind) == 1 else 0
        rule = replace(rule, kind="order", expression=show(Node("-", sides)), low=low, high=np.inf)
    return replace(rule, rows=len(shown(rule, cells)[labels[0]]))


def _compares(node: Node) -> bool:
    return node.kind in ("<", "<=", ">", ">=", "==", "!=") or any(map(_compares, node.args))


def _check_column(
    where: str, label: str, schema: Schema, variables: Mapping[str, Variable]
) -> None:
    columns = {column.label: column for column in schema.columns}
    if label not in columns:
        raise SpecError(
            f"{where} names {label!r}, which is no column. {suggest(label, columns)} "
            "Put a name with spaces or signs in `backticks`."
        )
    if label not in variables:
        raise SpecError(
            f"{where} names {label!r}, which is not modelled ({columns[label].reason}). "
            "Give it a kind, or write a constant as its number."
        )
    if not variables[label].is_numeric:
        raise SpecError(f"{where} names {label!r}, which holds no numbers. Code it as 0, 1, 2, ...")
    if not can_be_ruled(variables[label]):
        raise SpecError(
            f"{where} names {label!r}, which is censored, not filled or asked of some rows only. "
            "Drop the rule, or that key of the column."
        )


def refuse_broken(book: Rulebook, low: Matrix, high: Matrix, index: pd.Index) -> None:
    """Refuse a row whose observed cells break a stated rule, or leave no way to keep it."""
    for own in book.sets:
        stated = [r for r in own.rules if isinstance(r, Relation) and r.stated and not r.hidden]
        if not stated:
            continue
        cells = RuleSet(stated, book.variables).box(low, high).exact()
        for rule in stated:
            rows = rule.broken(cells, own.variables)
            if rule.is_equation:  # Its tolerance is that of these very rows.
                known = np.isfinite([cells[label] for label in rule.columns]).all(0)
                rows = known & ~(np.abs(rule.value(cells)) <= rounding(rule, cells, own.variables))
            if rows.any():
                raise TableError(_message(rule, rows, own.variables, low, high, index))


def _message(
    rule: Relation,
    rows: Mask,
    variables: Mapping[str, Variable],
    low: Matrix,
    high: Matrix,
    index: pd.Index,
) -> str:
    row, cells = int(rows.argmax()), []
    for label in rule.columns:
        k, column = variables[label].place, variables[label].column
        value = column.to_values(low[[row], k])[0] if low[row, k] == high[row, k] else "a gap"
        cells.append(f"{name(label)} is {value}")
    others = f" So do {rows.sum() - 1:,} more." if rows.sum() > 1 else ""
    return (
        f"The {index.name or 'row'} {index[[row]].tolist()[0]!r} breaks the rule {rule.text!r}: "
        f"{', '.join(cells)}.{others} Correct or empty those cells, or drop the rule."
    )
