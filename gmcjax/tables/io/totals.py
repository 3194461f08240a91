"""Find rows that hold the sums or means of the others, whatever their labels.

A row is refused if a case would agree with the others' sums or means that closely only by a rare
chance. So one exact sum is enough, while rounded means need several columns or a missing label.
"""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from gmcjax.arguments import listing
from gmcjax.tables.io.columns import Column, in_parallel
from gmcjax.tables.io.options import Say
from gmcjax.tables.notation import HEAD_ROWS, plain_numbers
from gmcjax.tables.spelling import SHORT_NUMBER

Numbers = Float[np.ndarray, "row column"]
SUMMARY_BELOW = 1e-5
# The odds against a row of totals that each other number gives. Ratios and years do occur in one.
MISMATCH_ODDS = 30
MOST_SUMMARY_ROWS = 8
MOST_COLUMNS = 50
LEAST_CASES = 3
ROWS_AT_ONCE = 2**16


class _Column(NamedTuple):
    parts: Float[np.ndarray, " row"]  # With 0 for a gap.
    gaps: Bool[np.ndarray, " row"]
    subtotals: Int[np.ndarray, " subtotal"]  # The rows that hold the sum of those above.

    def values(self, step: int, rows: slice | int) -> Float[np.ndarray, "..."]:
        return np.where(self.gaps[::step][rows], np.nan, self.parts[::step][rows])


def check_totals(table: list[Column], lines: pd.Index, refuse: Say) -> None:
    """Refuse sums or means in the last or first rows, and a subtotal of the rows above it."""
    if len(lines) <= LEAST_CASES or not (columns := _numbers(table)):
        return
    for step, side in ((1, "above"), (-1, "below")):
        later = _subtotals(columns) if step == 1 else []
        candidates = [*_last_rows(len(lines)), *((at, at, 10) for at in later)]
        cuts = sorted({cases for cases, _, _ in candidates})
        sums = _sums_above([c.parts[::step] for c in columns], cuts, np.sum)
        gaps = _sums_above([c.gaps[::step] for c in columns], cuts, np.count_nonzero)
        samples = {n: np.array([c.values(step, _sample(n)) for c in columns]).T for n in cuts}
        rows = {at: np.array([c.values(step, at) for c in columns]) for at in cuts}
        for cases, at, trials in candidates:
            chance = trials * _chance(rows[at], sums[cases], cases - gaps[cases], samples[cases])
            if chance >= 0.1:
                continue
            if chance * _chance_of_layout(table, lines, step, cases, at) < SUMMARY_BELOW:
                found = sorted(lines[::step][cases : at + 1 if trials > 1 else None])
                refuse(
                    f"line {listing(found)}: its numbers are totals or means of the rows {side}, "
                    "and would be taken for a case. Delete every such row. If it is a case, move "
                    "it to the middle of the table."
                )
                return


def _sample(cases: int) -> slice:
    return slice(0, cases, cases // HEAD_ROWS + 1)


def _numbers(table: list[Column]) -> list[_Column]:
    """Return the columns that have a number near either end, but for those that count the rows."""
    ends = slice(MOST_SUMMARY_ROWS), slice(-MOST_SUMMARY_ROWS, None)
    cells = pd.concat([column.rows(rows) for column in table for rows in ends])
    lacking = np.isnan(_as_numbers(cells)).reshape(len(table), -1)
    # A row of totals may fill only a few columns of a wide table, so those come first.
    order = np.argsort(lacking[:, [0, -1]].sum(axis=1), kind="stable")
    wanted = [table[j].as_text() for j in order if not lacking[j].all()][:MOST_COLUMNS]
    return [column for column in in_parallel(_column, wanted) if column is not None]


def _column(column: Column) -> _Column | None:
    if column.shapes.all(SHORT_NUMBER):
        parts, gaps = column.numbers
    else:
        values = column.by_row(_as_numbers(column.values))
        parts, gaps = np.nan_to_num(values), np.isnan(values)
    if parts[1] - parts[0] == 1 and not gaps.any() and (np.diff(parts) == 1).all():
        return None
    rows = np.concatenate([*_near_their_sums(parts)])
    return _Column(parts, gaps, rows)


def _near_their_sums(parts: Float[np.ndarray, " row"]) -> Iterator[Int[np.ndarray, " subtotal"]]:
    """Yield the rows that hold the sum of those above, a block at a time."""
    least, total = parts.min(), 0.0
    # Sums soon outgrow every cell, and few rows are left to compare.
    reach = 1.001 * max(parts.max(), -least) + 1e-7
    for start in range(0, len(parts), ROWS_AT_ONCE):
        block = parts[start : start + ROWS_AT_ONCE]
        sums = np.append(total, block).cumsum()
        rows = np.flatnonzero(np.abs(sums[:-1]) < reach)
        yield start + rows[np.isclose(block[rows], sums[rows]) & (block[rows] != 0)]
        if (total := sums[-1]) >= reach and least >= 0:
            return


def _as_numbers(cells: pd.Series) -> Float[np.ndarray, " row"]:
    texts = cells.astype("string[pyarrow]")
    return plain_numbers(texts.str.replace(" ?[$€£¥%] ?", "", regex=True))


def _last_rows(rows: int) -> Iterator[tuple[int, int, int]]:
    """Yield how many cases come first, a row that may sum them up, and how many such were tried."""
    for cases in range(max(rows - MOST_SUMMARY_ROWS, LEAST_CASES), rows):
        yield from ((cases, at, 1) for at in range(cases, rows))


def _subtotals(columns: list[_Column]) -> list[int]:
    """Return the first few rows in which most numbers are the sums of those above."""
    found = np.concatenate([column.subtotals for column in columns])
    rows, agreeing = np.unique(found[found >= LEAST_CASES], return_counts=True)
    return rows[2 * agreeing >= sum(~column.gaps[rows] for column in columns)][:3].tolist()


def _sums_above(
    columns: list[np.ndarray], rows: list[int], add: Callable[[np.ndarray], float]
) -> dict[int, Float[np.ndarray, " column"]]:
    """Return the columns' sums above each of `rows`, which are in order."""
    steps = [[add(column[a:b]) for column in columns] for a, b in pairwise([0, *rows])]
    return dict(zip(rows, np.cumsum(steps, axis=0), strict=True))


def _chance(
    row: Float[np.ndarray, " column"],
    sums: Float[np.ndarray, " column"],
    counts: Float[np.ndarray, " column"],
    cases: Numbers,
) -> float:
    """Return about how likely a case is to lie as near to the sums or the means as `row` does."""
    errors: dict[int, float] = {}
    given = np.flatnonzero(~np.isnan(row) & (counts >= LEAST_CASES)).tolist()
    largest = np.fmax.reduce(np.abs(cases), initial=0)
    for j in given:
        slack = max(_last_place(row[j]) / 2, 1e-9 * abs(row[j]))
        # The parts may have been rounded after the sum was taken. Doses that double come near too.
        parts = abs(row[j]) > 2.1 * largest[j]
        spread = min(min(slack, 0.5) * math.sqrt(counts[j]), abs(row[j]) / 100) * parts
        for target, room in ((sums[j], slack + spread), (sums[j] / counts[j], slack)):
            if abs(row[j] - target) <= room * (1 + 1e-9):
                errors[j] = min(abs(row[j] - target), errors.get(j, math.inf))
    if not errors or 3 * len(errors) < len(given):
        return 1.0
    # Columns may move together, and then a case that is like the row in one is so in all.
    if (cases[:, list(errors)] == row[list(errors)]).all(axis=1).any() and len(errors) > 1:
        return 1.0
    chances = [_chance_of_cell(row[j], error, cases[:, j]) for j, error in errors.items()]
    return math.prod(chances) * float(MISMATCH_ODDS) ** (len(given) - len(errors))


def _chance_of_cell(value: float, error: float, cases: Float[np.ndarray, " row"]) -> float:
    """Return the chance of a case within `error` of `value`, by its nearest neighbours."""
    if not len(cases := cases[~np.isnan(cases)]):
        return 1.0
    place, usual = min(_last_place(value), 1), min(1, *map(_last_place, cases[:50]))
    reach = max(error, min(place, usual) / 2)
    distances, neighbours = np.sort(np.abs(cases - value)), math.isqrt(len(cases))
    chance = neighbours / len(cases) * reach / max(distances[neighbours - 1], reach)
    if place < usual or not cases.min() <= value <= cases.max():
        chance /= len(cases) + 1
    # The floor allows for a gap that was filled with its column's mean.
    return max(chance, (distances <= reach).mean(), 1e-8)


def _chance_of_layout(
    table: list[Column], lines: pd.Index, step: int, cases: int, at: int
) -> float:
    """Return the chance that a case leaves out what this row does, or stands apart as it does."""
    gaps = [column.by_row(column.values.isna().to_numpy())[::step] for column in table]
    above = np.array([column[_sample(cases)] for column in gaps]).T
    blanks = above[:, [column[at] for column in gaps]].all(axis=1).sum()
    steps = np.abs(np.diff(lines[::step][max(cases - HEAD_ROWS, 0) : cases + 1]))
    apart = ((steps[:-1] > 1).sum() + 1) / len(steps) if steps[-1] > 1 else 1
    return (blanks + 1) / (len(above) + 1) * apart


def _last_place(value: float) -> float:
    """Return the place of a number's last digit that is not zero: 100 for 2,300."""
    return 10.0 ** int(Decimal(str(value)).normalize().as_tuple().exponent)
