"""Rules of columns with levels: bands of a number, look-ups, and pairs that never occur."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
from jaxtyping import Float, Int
from scipy.special import gammaln, ndtr, ndtri

from gmcjax.arguments import listing
from gmcjax.rules.kinds import Band, Cells, Pairs, Rule
from gmcjax.rules.relations import name
from gmcjax.rules.search.evidence import NEEDED, against_shuffling, roundest
from gmcjax.rules.variables import Values, Variable

Counts = Int[np.ndarray, "first second"]

MOST_CELLS = 2**18  # Of a table of two columns' levels.
MOST_BANDS = 30
# In nats, for a pair that never occurs. Levels that are merely related can also fail to meet.
RELATED = 4.0
POINTS = 40  # At which a copula is summed.


def find_bands(sample: Cells, cells: Cells, variables: Mapping[str, Variable]) -> Iterator[Rule]:
    numbers = [k for k in sample if variables[k].levels is None]
    bands = [k for k in sample if 0 < len(variables[k].column.levels or ()) <= MOST_BANDS]
    if not bands:
        return
    levels, sizes = (
        np.array([sample[k] for k in bands]),
        [len(variables[k].column.levels or ()) for k in bands],
    )
    for number in numbers:
        order = np.argsort(sample[number])[: np.isfinite(sample[number]).sum()]
        changes = (np.abs(np.diff(levels[:, order])) > 0).sum(1)
        for band in (
            k for k, count, size in zip(bands, changes, sizes, strict=True) if count < size
        ):
            both = np.isfinite(cells[number] + cells[band])
            rows = {k: cells[k][both] for k in (number, band)}
            if rule := _band(number, band, rows, variables):
                evidence = against_shuffling(rule, rows, variables, len(rule.cuts))
                yield replace(rule, log_chance=float(np.log(len(numbers) * len(bands)) - evidence))


def _band(number: str, band: str, rows: Cells, variables: Mapping[str, Variable]) -> Band | None:
    x, levels = rows[number], np.unique(rows[band])
    spans = sorted((x[own].min(), x[own].max(), k) for k in levels for own in [rows[band] == k])
    if len(spans) < 2 or any(a[1] >= b[0] for a, b in pairwise(spans)):
        return None
    cuts = tuple(_cut(a[1], b[0], variables[number].step) for a, b in pairwise(spans))
    written = variables[number].column.to_values(np.multiply(cuts, variables[number].unit))
    return Band(
        text=f"{name(band)} is a band of {name(number)}, cut at {listing(written, most=12)}",
        kind="band",
        columns=(number, band),
        rows=len(x),
        cuts=cuts,
        levels=tuple(float(span[2]) for span in spans),
    )


def _cut(below: float, above: float, step: float) -> float:
    """Return the least value of a band: a round one, or the next after a round one."""
    cut = roundest(below, above)
    if cut <= below:
        return min(below + (step or (above - below) * 1e-6), above)
    return cut


def find_pairs(sample: Cells, cells: Cells, variables: Mapping[str, Variable]) -> Iterator[Rule]:
    labels = [k for k in sample if variables[k].levels is not None]
    sizes = {k: len(variables[k].column.levels or ()) for k in labels}
    codes = {k: _codes(variables[k], sample[k]) for k in labels}
    pairs = [(a, b) for a, b in combinations(labels, 2) if sizes[a] * sizes[b] <= MOST_CELLS]
    tried = np.log(max(sum(sizes[a] * sizes[b] for a, b in pairs), 1))
    for a, b in (sorted(pair, key=lambda k: -sizes[k]) for pair in pairs):
        counts = _counts(codes[a], codes[b], sizes[a], sizes[b])
        is_function = ((counts > 0).sum(1) <= 1).all()
        if not is_function and _apart(counts).max(initial=0) < tried + RELATED:
            continue
        first, second = (_codes(variables[k], cells[k]) for k in (a, b))
        counts = _counts(first, second, sizes[a], sizes[b])
        if not counts.any():
            continue
        rule = Pairs(
            text=f"{name(b)} follows from {name(a)}",
            kind="look-up",
            columns=(a, b),
            rows=int(counts.sum()),
            pairs=tuple((i, j) for i, j in np.argwhere(counts).tolist()),
            lookup=True,
        )
        if ((counts > 0).sum(1) <= 1).all():
            both = np.isfinite(cells[a] + cells[b])
            rows = {k: cells[k][both] for k in (a, b)}
            evidence = against_shuffling(rule, rows, variables, len(rule.pairs))
            yield replace(rule, log_chance=float(np.log(2 * len(pairs)) - evidence))
        else:
            yield from _forbidden(rule, counts, variables, tried)


def _forbidden(
    rule: Pairs, counts: Counts, variables: Mapping[str, Variable], tried: float
) -> Iterator[Pairs]:
    (a, b), evidence = (variables[k].column for k in rule.columns), _apart(counts) - RELATED
    if "nominal" not in (a.kind, b.kind) and counts.shape != (2, 2):
        evidence = np.minimum(evidence, _expected(counts))
    if len(cells := np.argwhere(evidence > tried + NEEDED).tolist()):
        first, second = a.levels or (), b.levels or ()
        named = listing(f"{first[i]!r} with {second[j]!r}" for i, j in cells)
        yield replace(
            rule,
            text=f"{name(a.label)} and {name(b.label)} are never {named}",
            kind="forbidden pair",
            pairs=tuple((i, j) for i, j in cells),
            lookup=False,
            log_chance=float(tried - evidence[*np.transpose(cells)].min()),
        )


def _codes(variable: Variable, values: Values) -> Int[np.ndarray, " row"]:
    return np.nan_to_num(variable.to_numbers(values), nan=-1).astype(int)


def _counts(a: np.ndarray, b: np.ndarray, first: int, second: int) -> Counts:
    both = (a >= 0) & (b >= 0)
    return np.bincount((a * second + b)[both], minlength=first * second).reshape(first, second)


def _apart(counts: Counts) -> Float[np.ndarray, "first second"]:
    """Return the evidence in each empty cell, if the columns were unrelated (hypergeometric)."""
    n, a, b = counts.sum(), counts.sum(1, keepdims=True), counts.sum(0)
    rest = (n - a - b).clip(0)
    chance = gammaln(n - a + 1) + gammaln(n - b + 1) - gammaln(rest + 1) - gammaln(n + 1)
    return np.where(counts == 0, -chance, 0)


def _expected(counts: Counts) -> Float[np.ndarray, "first second"]:
    """Return the counts under the Gaussian copula that fits best, for which corners are empty."""
    n = counts.sum()
    first, second = (np.r_[0, counts.sum(axis).cumsum()] / n for axis in (1, 0))
    shares = first[:-1, None] + np.diff(first)[:, None] * (np.arange(POINTS) + 0.5) / POINTS
    rho = np.tanh(np.linspace(-3, 3, 41))[:, None, None, None]
    z = ndtri(shares.clip(1e-12, 1 - 1e-12))[..., None]
    below = ndtr((ndtri(second) - rho * z) / np.sqrt(1 - rho**2)).mean(2)
    tables = np.diff(below) * counts.sum(1, keepdims=True)
    return tables[(counts * np.log(tables.clip(1e-300))).sum((1, 2)).argmax()]
