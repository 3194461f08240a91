"""Build the rules that an expression gives: equations, and orders with their slack columns."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gmcjax.rules.box import Mask
from gmcjax.rules.kinds import Cells, Relation, Rule
from gmcjax.rules.variables import Values, Variable
from gmcjax.spec.expressions import Node, show
from gmcjax.tables.codec.column import Column
from gmcjax.tables.notation import Notation

FEWEST_FOR_SLACK = 10  # Rows.
TIGHT = 0.5  # Of its columns' sds. A wider slack is learned as well from the columns themselves.
TIED = 0.2  # Of the rows. Two columns that are drawn apart would almost never be equal.
SETTLED = 0.05  # Of its sd: the range within which a column counts as known.


def name(label: str) -> str:
    return show(Node("name", leaf=label))


def shown(rule: Relation, cells: Cells) -> dict[str, Values]:
    """Return the rows in which all the rule's columns are known."""
    rows = np.isfinite([cells[label] for label in rule.columns]).all(0)
    return {label: cells[label][rows] for label in rule.columns}


def rounding(rule: Relation, cells: Cells, variables: Mapping[str, Variable]) -> Values:
    """Return how far from 0 an equation can be, if each of its columns was rounded."""
    parts = (np.abs(rule.slope(cells, k)) * variables[k].blur(cells[k]) for k in rule.columns)
    return sum(map(np.nan_to_num, parts), rule.noise(cells))


def plainly_broken(rule: Rule, cells: Cells, variables: Mapping[str, Variable]) -> Mask:
    """Tell the broken rows, less those of a rounded equation that are off by no more than that."""
    rows = rule.broken(cells, variables)
    if isinstance(rule, Relation) and rule.is_rounded:
        rows &= ~(np.abs(rule.value(cells)) <= rounding(rule, cells, variables))
    return rows


def equation(rule: Relation, cells: Cells, variables: Mapping[str, Variable]) -> Relation:
    """Give an equation the tolerance that its rows show, and its columns their order.

    Coarse columns are drawn first, since a solution would be rounded too far. Among the equally
    fine the widest is solved for, as a total is, or the later of two dates.
    """
    cells = shown(rule, cells)
    error = np.where(np.abs(error := rule.value(cells)) > rule.noise(cells), error, 0)
    low, high = float(error.min(initial=0)), float(error.max(initial=0))
    if not len(error):
        return replace(rule, low=0, high=0, solves=rule.columns)
    slopes = {k: np.median(np.abs(np.nan_to_num(rule.slope(cells, k)))) for k in rule.columns}
    step = {k: float(f"{slope * variables[k].step:.3g}") for k, slope in slopes.items()}
    spread = {k: slope * cells[k].std() for k, slope in slopes.items()}
    # A year tells an age in months only to within a range, in which the model must draw it.
    solves = [k for k in rule.columns if high - low <= max(1.01 * step[k], SETTLED * spread[k])]
    columns = tuple(sorted(rule.columns, key=lambda k: (k in solves, -step[k], spread[k])))
    return replace(rule, columns=columns, low=low, high=high, solves=tuple(solves), rows=len(error))


def slack_of(
    order: Relation, cells: Cells, variables: Mapping[str, Variable], positions: list[int]
) -> tuple[Column, Relation] | None:
    """Return a column for the amount by which an order holds, and the rule that ties it.

    The model then learns that amount, such as a length of stay, and not only its two ends.
    """
    own = [variables[label] for label in order.columns]
    if order.linear is None or len(own) < 2 or any(v.levels is not None for v in own):
        return None
    rows = shown(order, cells)
    values = order.value(rows)
    if len(values) < FEWEST_FOR_SLACK or np.ptp(values) <= order.noise(rows).max():
        return None
    spread = min(abs(order.linear[k]) * rows[k].std() for k in order.columns)
    if values.std() > TIGHT * spread and (values <= order.noise(rows)).mean() < TIED:
        return None
    step = min(v.column.step / v.unit for v in own)
    on_steps = step and np.allclose(values / step, np.round(values / step), atol=1e-4, rtol=0)
    step = step if on_steps and np.isclose(np.log10(step), round(np.log10(step))) else 0
    label = order.expression.replace("`", "")
    while label in variables:
        label += "'"
    weights = [(positions[v.place], order.linear[v.column.label] / v.unit) for v in own]
    column = Column(
        label,
        label,
        "count" if step == 1 else "continuous",
        inferred=True,
        reason=f"the slack of {order.text}",
        low=0.0,
        step=step,
        positive=order.low > 0,
        gaps=len(cells[order.columns[0]]) - len(values),
        dtype=np.dtype(float),
        notation=Notation("number", "float"),
        slack=(order.linear[None], *weights),
    )
    tie = replace(
        order, expression=f"{name(label)} - ({order.expression})", columns=(label, *order.columns)
    )
    tie = equation(tie, {**rows, label: values}, {**variables, label: Variable(column, -1)})
    # The part is solved for, and not its whole, which other rules are likelier to share.
    inputs = [k for k in tie.columns if k != label]
    if len({variables[k].step for k in inputs}) == 1:
        tie = replace(tie, columns=(label, *inputs[::-1]))
    # The order decides whether a row is broken, so a solution may be rounded any way.
    return column, replace(tie, low=-np.inf, high=np.inf, hidden=True)
