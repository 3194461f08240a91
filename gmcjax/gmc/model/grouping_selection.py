"""Which columns sort the rows into groups, each of which then has effects of its own.

A nominal column with many levels always does. An ordered one does when its values are really
labels, as a school's mean score is: then other columns jump from one value to the next.
"""

from collections.abc import Sequence
from itertools import pairwise, permutations

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

Codes = Int[np.ndarray, " row"]  # -1 where unknown.

MOST_GROUPINGS = 3
MOST_UTILITIES = 12
FEWEST_VALUES, MOST_VALUES, ROWS_PER_VALUE = 10, 1000, 3  # Of an ordered column.
BEFORE_LOOKUPS = 2  # No ordered column joins this many groupings.
MOST_PAIRS = 2**16  # Of its values with another grouping's.
CELLS_SCREENED = 2**19
LEAST_GAIN = 0.1  # Nats per row.
LEAST_EVIDENCE = 4.0  # Standard errors.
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
    features = {j: _features(own, nominal[j]) for j, own in enumerate(codes) if j not in large}
    gains = {
        j: sum(_gain(x, codes[j]) for i, own in features.items() if i != j for x in own)
        for j in candidates
    }
    for j in sorted(gains, key=lambda j: -gains[j]):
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


def _gain(x: Float[np.ndarray, " row"], codes: Codes) -> float:
    """Return what the coded values say of x beyond a smooth curve, in nats per row.

    Each value's mean of x is compared with the line through its two neighbours' means.
    """
    both = (codes >= 0) & ~np.isnan(x)
    own, x = codes[both], x[both]
    count = np.bincount(own)
    if (used := count > 0).sum() < FEWEST_VALUES or len(x) < 2 * used.sum():
        return 0.0
    count, total, squares = count[used], np.bincount(own, x)[used], np.bincount(own, x * x)[used]
    mean, place = total / count, _scores(count)
    scatter = squares - total * mean
    within = scatter.sum() / (count - 1).sum() + 0.02
    local = np.convolve(scatter, np.ones(3), "valid") + 2 * within
    local /= np.convolve(count - 1, np.ones(3), "valid") + 2

    right = (place[1:-1] - place[:-2]) / (place[2:] - place[:-2])
    weights = np.array([right - 1, np.ones_like(right), -right])
    jump = (weights * [mean[:-2], mean[1:-1], mean[2:]]).sum(0)
    inverse = (weights**2 / [count[:-2], count[1:-1], count[2:]]).sum(0)
    noise = np.maximum(local, within) * inverse
    # Capping each term keeps one kink or outlier from passing for many jumps.
    if (np.minimum(jump**2 / noise, 9) - 1).sum() < LEAST_EVIDENCE * np.sqrt(3 * len(jump)):
        return 0.0
    rough = ((jump**2 - noise) / inverse).sum() / ((weights**2).sum(0) / inverse).sum()
    return float(np.log1p(max(rough, 0) / within) / 2)


def _nesting(coarse: Codes, fine: Codes) -> float:
    """Return how often two rows of one fine group share their coarse level: 0 by chance, to 1."""
    both = (coarse >= 0) & (fine >= 0)

    def pairs(codes: Codes) -> int:
        counts = np.unique(codes[both], return_counts=True)[1]
        return int((counts * (counts - 1)).sum())

    chance = pairs(coarse) / (pairs(0 * coarse) + 1)
    shared = pairs(fine * (coarse.max() + 1) + coarse) / max(pairs(fine), 1)
    return (shared - chance) / (1 - chance)
