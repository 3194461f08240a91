"""Which columns sort the rows into groups, each of which then has effects of its own.

A nominal column with many levels always does. An ordered one does when its values are really
labels, as a school's mean score is: then a value's other rows predict a row's hidden cells.
"""

from collections.abc import Sequence
from itertools import pairwise, permutations

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from gmcjax.gmc.model.residuals import linear_residuals

Codes = Int[np.ndarray, " row"]  # -1 where unknown.

MOST_GROUPINGS = 3
MOST_UTILITIES = 12
FEWEST_VALUES, MOST_VALUES, ROWS_PER_VALUE = 10, 1000, 3  # Of an ordered column.
BEFORE_LOOKUPS = 2  # No ordered column joins this many groupings.
MOST_PAIRS = 2**16  # Of its values with another grouping's.
CELLS_SCREENED = 2**19
LEAST_GAIN = 0.008  # Of a hot deck's error, on average. Less does not repay the slower mixing.
LEAST_EVIDENCE = 3.0  # Standard errors.
MOST_KNOTS = 12
SHRINKING = np.array([0.3, 1, 3, 10, 30, np.inf])  # Rows at 0 that a group's mean may count.
NESTED = 0.9
FEWEST_ALIKE = 10  # Rows per value, under which a group may be one individual.
MANY_COPIES = 1 / 3  # Of the rows.


def choose_groupings(
    low: Float[np.ndarray, "row column"],
    high: Float[np.ndarray, "row column"],
    nominal: Sequence[bool],
    named: Sequence[int] | None = None,
) -> list[int]:
    """Return the grouping columns, or the `named` ones, with each beside those it is tied to."""
    step = 1 + low.size // CELLS_SCREENED
    codes = [codes_of(*ends) for ends in zip(low[::step].T, high[::step].T, strict=True)]
    if named is None:
        sizes = [len(np.unique(x[x == y])) for x, y in zip(low.T, high.T, strict=True)]
        named = _screen(_without_copies(codes), sizes, nominal)

    def ties(order: Sequence[int]) -> float:
        pairs = [(codes[a], codes[b]) for a, b in pairwise(order)]
        return sum(max(_nesting(a, b), _nesting(b, a)) for a, b in pairs)

    return list(max(permutations(named), key=ties))


def _without_copies(codes: Sequence[Codes]) -> Sequence[Codes]:
    """Keep one of each row if many are copies, going by the column with the most values.

    Copies make every number look like a label, and synthetic rows would then repeat real ones.
    """
    key = max(codes, key=np.max, default=np.zeros(0, int))
    rows = np.flatnonzero(key >= 0)
    rows = rows[np.argsort(key[rows], kind="stable")]
    _, first, count = np.unique(key[rows], return_index=True, return_counts=True)
    varies = np.zeros(len(first), bool)
    for own in (x[rows] for x in codes):
        least = np.minimum.reduceat(np.where(own < 0, len(key), own), first)
        varies |= least < np.maximum.reduceat(own, first)
    kept = varies.repeat(count)
    kept[first] = True
    if (~kept).sum() <= MANY_COPIES * len(rows):
        return codes
    return list(np.unique([x[rows[kept]] for x in codes], axis=1))


def _screen(codes: Sequence[Codes], sizes: Sequence[int], nominal: Sequence[bool]) -> list[int]:
    large = [j for j, size in enumerate(sizes) if nominal[j] and size > MOST_UTILITIES + 1]
    # One column must stay in z.
    chosen = sorted(large, key=lambda j: -sizes[j])[: min(MOST_GROUPINGS, len(codes) - 1)]
    candidates = [
        j
        for j, size in enumerate(sizes)
        if not nominal[j]
        and FEWEST_VALUES <= size <= min(MOST_VALUES, (codes[j] >= 0).sum() / ROWS_PER_VALUE)
    ]
    if not candidates or len(chosen) >= BEFORE_LOOKUPS:
        return chosen
    features = {j: _features(own, nominal[j]) for j, own in enumerate(codes) if j not in chosen}
    column = np.repeat(list(features), [len(x) for x in features.values()])
    x = np.vstack(list(features.values()), dtype=np.float32)
    known, x = ~np.isnan(x), np.nan_to_num(x)
    # The error of a column without the others, which a hot deck would have, is the unit.
    unit = np.abs(x).sum(1) / known.sum(1) * np.bincount(column)[column] * (len(codes) - 1)
    group = np.array([codes[c] for c in chosen], int).reshape(-1, x.shape[1])
    errors = linear_residuals(x, known, column, group) / unit[:, None]
    gains = {j: _gain(errors[column != j], known[column != j], codes[j]) for j in candidates}
    # A column with gaps ranks lower, since its unknown groups must be sampled, and mix slowly.
    for j in sorted(gains, key=lambda j: -gains[j] * (codes[j] >= 0).mean() ** 3):
        suits = (
            _nesting(codes[j], codes[c]) < NESTED and sizes[j] * sizes[c] <= MOST_PAIRS
            for c in chosen
        )
        wanted = gains[j] > LEAST_GAIN and len(chosen) < BEFORE_LOOKUPS
        if wanted and all(suits) and not _marks_individuals(j, codes, sizes):
            chosen.append(j)
    return chosen


def _marks_individuals(j: int, codes: Sequence[Codes], sizes: Sequence[int]) -> bool:
    """Tell whether a few rows at a time share column j and another as fine, as in a panel.

    Synthetic rows would repeat such groups' values together, and so point to real people.
    """
    return (codes[j] >= 0).sum() < FEWEST_ALIKE * (codes[j].max() + 1) and any(
        i != j and 2 * size >= sizes[j] and _nesting(codes[i], codes[j]) > 0.5
        for i, size in enumerate(sizes)
    )


def codes_of(low: Float[np.ndarray, " row"], high: Float[np.ndarray, " row"]) -> Codes:
    codes, exact = np.full(len(low), -1), low == high
    codes[exact] = np.unique(low[exact], return_inverse=True)[1]
    return codes


def _scores(counts: Int[np.ndarray, " value"]) -> Float[np.ndarray, " value"]:
    return ndtri((counts.cumsum() - counts / 2) / counts.sum())


def _features(codes: Codes, nominal: bool) -> Float[np.ndarray, "feature row"]:
    """Return a column's normal scores or its levels' indicators, standardised, or NaN."""
    counts = np.bincount(codes[codes >= 0])
    if len(counts) < 2:
        return np.empty((0, len(codes)))
    x = codes == np.argsort(-counts)[1:, None] if nominal else _scores(counts)[codes][None]
    x = np.where(codes >= 0, x, np.nan)
    return (x - np.nanmean(x, 1, keepdims=True)) / np.nanstd(x, 1, keepdims=True)


def _gain(
    errors: Float[np.ndarray, "feature row"], known: Bool[np.ndarray, "feature row"], codes: Codes
) -> float:
    """Return how much of a linear model's absolute errors the coded groups remove, if surely any.

    Each cell is hidden in turn, and predicted from the rest of its group. A smooth curve in the
    codes is taken off first, since the mixture can fit that without groups.
    """
    counts = np.bincount(codes[codes >= 0])
    place = (counts.cumsum() - counts / 2) / counts.sum()
    knots = np.linspace(0, 1, min(MOST_KNOTS, len(counts) // 3), endpoint=False)
    curves = np.c_[np.ones(len(counts)), (place[:, None] - knots).clip(0)]
    gains = np.zeros(len(codes))
    for error, seen in zip(errors, known, strict=True):
        rows = seen & (codes >= 0)
        group, error = codes[rows], error[rows]
        count, total = (np.bincount(group, x, len(counts)) for x in (None, error))
        curve = curves @ np.linalg.lstsq(curves.T * count @ curves, curves.T @ total)[0]
        error = error - curve[group]
        others = (total - count * curve)[group] - error
        left = np.abs(error - others / (count[group] - 1 + SHRINKING[:, None]))
        gains[rows] += (np.abs(error) - left[left.sum(1).argmin()]) / seen.sum()
    return float(gains.sum()) if gains.sum() > LEAST_EVIDENCE * np.linalg.norm(gains) else 0.0


def _nesting(coarse: Codes, fine: Codes) -> float:
    """Return how often two rows of one fine group share their coarse level: 0 by chance, to 1."""
    both = (coarse >= 0) & (fine >= 0)

    def pairs(codes: Codes) -> int:
        counts = np.unique(codes[both], return_counts=True)[1]
        return int((counts * (counts - 1)).sum())

    chance = pairs(coarse) / (pairs(0 * coarse) + 1)
    shared = pairs(fine * (coarse.max() + 1) + coarse) / max(pairs(fine), 1)
    return (shared - chance) / (1 - chance)
