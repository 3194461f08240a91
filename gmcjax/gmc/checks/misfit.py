"""Whether the model misses an interaction or a curve that the table holds, and in which columns.

This is the posterior predictive check of He and Zaslavsky (2012). If the model is right and cells
are missing at random, completed tables resemble tables that are replicated from the same draws.
The observed rows alone need not, so they only size a finding and never make one.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr, ndtri

from gmcjax.gmc.model.margins import Margin, Numbers
from gmcjax.gmc.model.state import Cells
from gmcjax.gmc.posterior.draws import Posterior
from gmcjax.gmc.run.chains import Chains
from gmcjax.tables.codec.column import Column

# A p-value must be under LEVEL, and under FEW_TESTS / tests ** 2. That is laxer than Bonferroni's
# rule on a narrow table, whose chance products the regression layer has already absorbed, and
# stricter on a wide one, where the largest of many slight misfits would pass for a large one.
LEVEL, FEW_TESTS = 0.01, 5.0
# Of a standardised slope. It is the standard error in 400 rows, and half of what is by convention
# a small effect. A long table differs from any model by less than this somewhere.
LEAST_SLOPE = 0.05
# Of a square, to be grave. Its slope rests on the tails, where any model of a real table is off.
GRAVE_CURVE = 0.1
FEWEST_ROWS = 30  # That show a level or a term. Fewer have no normal law.

# These bound the work. Tables are many where they are cheap, because their noise costs power.
MOST_ROWS, MOST_VARIABLES, FEWEST_REPLICATED = 4000, 40, 1000
TABLES, CELLS = (10, 30), 200_000
SHORTLIST, MOST_SIZED, MOST_NAMED = 30, 12, 3

KNOTS = ndtr(np.linspace(-2.5, 2.5, 21))  # Scores level off here, so no few rows rule a square.
RIDGE = 1e-3  # Columns can be functions of one another.

Stack = Float[np.ndarray, "table variable row"]
Term = tuple[int, int, int]  # The variables of a target and of two factors, which may be one.


class Misfit(NamedTuple):
    """A term that the model misses. It is `grave` if the imputations lose much of it too."""

    columns: tuple[str, ...]  # The target's label, then those of the term.
    sentence: str
    grave: bool


class Tables(NamedTuple):
    """Pairs of tables from the same draws. A variable is a normal score or a level's indicator."""

    completed: Stack
    replicated: Stack
    seen: Bool[np.ndarray, "variable row"]
    column: Int[np.ndarray, " variable"]


def misfits(chains: Chains, posterior: Posterior, columns: Sequence[Column]) -> list[Misfit]:
    """Return the few largest misfits, the grave ones first."""
    tables = _tables(chains, posterior, columns)
    return [] if tables is None else compare(tables, [column.label for column in columns])


def compare(tables: Tables, labels: Sequence[str]) -> list[Misfit]:
    """Return the terms whose slopes differ beyond chance, and by enough to matter."""
    centre, sd = tables.completed.mean((0, 2))[:, None], tables.completed.std((0, 2))[:, None]
    completed, replicated = ((x - centre) / sd.clip(RIDGE) for x in tables[:2])
    tables = tables._replace(completed=completed, replicated=replicated)
    clearest: dict[frozenset[int], tuple[Term, float]] = {}
    for term, spread in _beyond_chance(tables):
        clearest.setdefault(frozenset(tables.column[list(term)].tolist()), (term, spread))
    found = []
    for term, spread in list(clearest.values())[:MOST_SIZED]:
        rows = tables.seen[list(term)].all(0)
        if rows.sum() < FEWEST_ROWS:
            continue
        stacks = completed[..., rows], completed, replicated
        observed, filled, modelled = (spread * _slope(x, term, tables.column) for x in stacks)
        side = np.sign(filled - modelled)
        lost, missed = side * (observed - filled), side * (filled - modelled)
        if (size := lost if lost >= LEAST_SLOPE else missed) >= LEAST_SLOPE:
            names = tuple(labels[j] for j in dict.fromkeys(tables.column[list(term)].tolist()))
            biased = bool(lost >= LEAST_SLOPE)
            grave = biased and bool(term[1] != term[2] or lost >= GRAVE_CURVE)
            slopes = (observed, filled) if biased else (filled, modelled)
            found.append((grave, size, Misfit(names, _sentence(names, biased, *slopes), grave)))
    return [misfit for *_, misfit in sorted(found, reverse=True)[:MOST_NAMED]]


def _sentence(names: Sequence[str], biased: bool, real: float, fitted: float) -> str:
    target, *factors = names
    term = f"the curve of {target} in {factors[0]}"
    if len(factors) > 1:
        term = f"the interaction of {factors[0]} and {factors[1]} in their effect on {target}"
    if biased:
        return (
            f"The model misses {term}: its standardised slope is {real:.2f} where these columns "
            f"are observed, but {fitted:.2f} in the completed tables. Analyses of it are biased."
        )
    return (
        f"Synthetic rows miss {term}: its standardised slope is {real:.2f} in the table, but "
        f"{fitted:.2f} under the model. The imputations change it little."
    )


def _beyond_chance(tables: Tables) -> Iterator[tuple[Term, float]]:
    """Yield terms, each with the sd of its product given the variables. The clearest come first.

    A statistic is the mean over rows of residual * product, both less their linear fits. These are
    the same for every table, so that each row's part in the variance can be read off.
    """
    completed, replicated, seen, column = tables
    (count, d, n), same = completed.shape, column[:, None] == column
    curved = np.array([len(np.unique(x)) > 2 for x in completed[0]])
    a, b = np.nonzero(np.triu(~same) | np.diag(curved))
    if not (possible := ~same[:, a] & ~same[:, b]).any():
        return
    second, third = _moments(completed, a, b)
    precision = np.linalg.inv(second + RIDGE * np.eye(d))
    residual = np.linalg.solve(precision * same, precision)
    residual /= np.sqrt((residual @ np.linalg.inv(precision) * residual).sum(1))[:, None]
    residual, linear = residual.astype(np.float32), (precision @ third).astype(np.float32)
    fourth = (completed**2 @ completed.mT**2).mean(0)[a, b] / n
    spread = np.sqrt((fourth - second[a, b] ** 2 - (linear * third).sum(0)).clip(RIDGE))

    # The completed tables' statistics are 0 by construction. Terms among columns without gaps
    # are never grave, so they must not crowd the others out.
    second_again, third_again = _moments(replicated, a, b)
    centred = third_again - replicated.mean((0, 2))[:, None] * second[a, b]
    size = possible * np.abs(residual @ (centred - second_again @ linear)) / spread.clip(0.3)
    gaps = 1 - seen.mean(1)
    gappy = gaps[:, None] + gaps[a] + gaps[b]
    short = np.unique([np.argsort(-x, None)[:SHORTLIST] for x in (size, size * gappy)])
    y, f = np.divmod(short[possible.ravel()[short]], len(a))

    def parts(x: Float[np.ndarray, "variable row"]) -> Float[np.ndarray, "term row"]:
        return residual[y] @ x * (x[a[f]] * x[b[f]] - second[a[f], b[f], None] - linear[:, f].T @ x)

    own = np.stack([parts(x) for x in completed])
    again = np.array([(x.mean(1), x.var(1)) for x in map(parts, replicated)])
    differences, variance = own.mean(2) - again[:, 0], own.var((0, 2)).clip(1e-12)
    # Only the observed share of the information can differ from the model by chance. A rare
    # product can have almost no variance in one kind of table, so the larger of the two counts.
    observed = (1 - own.var(0, ddof=1).mean(1) / variance).clip(FEWEST_ROWS / n)
    chance = observed * np.maximum(variance, again[:, 1].mean(0)) / n
    z = np.abs(differences.mean(0)) / np.sqrt(chance + differences.var(0, ddof=1) / count)
    # Any of three variables can be the target of the other two, and those tests are nearly one.
    tests = possible[:, a != b].sum() / 3 + possible[:, a == b].sum()
    for k in np.lexsort((-z, gappy[y, f] == 0)):
        if z[k] > -ndtri(min(LEVEL, FEW_TESTS / tests**2) / 2):
            yield (y[k], a[f[k]], b[f[k]]), spread[f[k]]


def _moments(
    stack: Stack, a: Int[np.ndarray, " product"], b: Int[np.ndarray, " product"]
) -> tuple[Float[np.ndarray, "variable variable"], Float[np.ndarray, "variable product"]]:
    rows = stack[:, 0].size
    third = np.sum([x @ (x[a] * x[b]).T for x in stack], 0)
    return (stack @ stack.mT).sum(0) / rows, third / rows


def _slope(stack: Stack, term: Term, column: Int[np.ndarray, " variable"]) -> float:
    """Regress the target on the product and on all other columns. Return the product's slope."""
    (target, a, b), x = term, np.hstack(list(stack))
    x = np.vstack([x[target], x[a] * x[b], x[column != column[target]]])
    covariance = np.cov(x, dtype=np.float32) + RIDGE * np.eye(len(x))
    return float(np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])[0])


def _tables(chains: Chains, posterior: Posterior, columns: Sequence[Column]) -> Tables | None:
    """Complete and replicate a sample of the rows, or return None if there is too little."""
    assert chains.record is not None
    encoding, fills, (count, draws) = chains.encoding, chains.record.fills, posterior.shape
    rng, n = np.random.default_rng([chains.seed, 0, 1]), len(chains.cells.present)
    rows = np.sort(rng.choice(n, min(n, MOST_ROWS), replace=False))
    cells = chains.cells._replace(
        **{name: getattr(chains.cells, name)[:, rows] for name in ("low", "high", "outcome")}
    )
    filled = {j: _find(rows, wanted) for j, wanted in chains.wanted.items()}
    entries = _entries(cells, encoding.owner, filled, columns)
    kept = next((x.shape[1] for x in fills.values()), draws)
    if len(np.unique(encoding.owner[entries])) < 2 or count * kept < 2:
        return None

    size = max(len(rows), FEWEST_REPLICATED)
    tables = min(count * kept, np.clip(CELLS // (size * len(entries)), *TABLES))
    # The kept fills are evenly spaced among the draws, and end with the last.
    turn, chain = np.divmod(np.arange(tables), count)
    back = turn * kept // (turn[-1] + 1)
    law = posterior.law.at((chain + 1) * draws - 1 - back * draws // kept)
    needed = np.isin(encoding.owner, encoding.owner[entries])
    samples = (law.at([t]).sample(rng, size) for t in range(tables))
    u, group = map(np.stack, zip(*((u[needed], group) for u, group in samples), strict=True))

    both = np.empty((tables, len(entries), len(rows) + size), np.float32)
    for j in np.unique(encoding.owner[entries]).tolist():
        own, column = np.flatnonzero(encoding.owner == j), encoding.columns[j]
        if isinstance(column, Margin):
            ends = np.clip([cells.low[own[0]], cells.high[own[0]]], *column.scores[[0, -1]])
            numbers = np.interp(ends.mean(0), column.scores, column.values)
        else:
            numbers = column.levels[np.arange(1, len(own) + 1) @ (cells.outcome[own] > 0)]
        again = encoding.decode(j, u[:, encoding.owner[needed] == j], group, law)
        numbers = np.hstack([np.tile(numbers, (tables, 1)), again])
        if j in filled:
            places, cell = filled[j]
            numbers[:, places] = fills[j][chain[:, None], kept - 1 - back[:, None], cell]
        for v in np.flatnonzero(encoding.owner[entries] == j):
            if isinstance(column, Margin):
                both[:, v] = _normal_scores(numbers, len(rows), column.scale.step)
            else:
                both[:, v] = numbers == column.levels[1 + entries[v] - own[0]]
    completed, replicated = np.split(both, [len(rows)], 2)
    return Tables(completed, replicated, ~cells.gaps[entries], encoding.owner[entries])


def _find(
    rows: Int[np.ndarray, " row"], wanted: Int[np.ndarray, " cell"]
) -> tuple[Int[np.ndarray, " shared"], Int[np.ndarray, " shared"]]:
    """Return where the common values of two sorted arrays lie in each."""
    cell = np.searchsorted(wanted, rows).clip(max=len(wanted) - 1)
    places = np.flatnonzero(wanted[cell] == rows)
    return places, cell[places]


def _entries(
    cells: Cells,
    owner: Int[np.ndarray, " latent"],
    filled: dict[int, tuple[np.ndarray, np.ndarray]],
    columns: Sequence[Column],
) -> Int[np.ndarray, " variable"]:
    """Choose the latent entries to check: in a wide table, those most related to the gaps.

    A column that keeps empty cells, as a skipped question does, has no completed table.
    """
    gaps, is_utility = cells.gaps, cells.owns.any(0)
    usable = np.where(is_utility[:, None], cells.outcome > 0, ~gaps).sum(1) >= FEWEST_ROWS
    for i, j in enumerate(owner.tolist()):
        empty = gaps[i].sum() - (gaps[i, filled[j][0]].sum() if j in filled else 0)
        usable[i] &= not empty and (columns[j].fill or not columns[j].censored)
    if len(entries := np.flatnonzero(usable)) <= MOST_VARIABLES:
        return entries
    x = ((ndtr(cells.low) + ndtr(cells.high)) / 2 + cells.outcome)[entries]
    x -= x.mean(1, keepdims=True, where=~gaps[entries])
    x *= ~gaps[entries]
    x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9)
    relevance = (x @ x.T) ** 2 @ gaps[entries].mean(1)
    return np.sort(entries[np.argsort(-relevance, stable=True)[:MOST_VARIABLES]])


def _normal_scores(numbers: Numbers, completed: int, step: float) -> Numbers:
    """Score all the tables by the mid-ranks of the first `completed` cells of the first."""
    numbers = np.round(numbers / step) if step else numbers
    ordered = np.sort(numbers[0, :completed])
    knots = np.unique(ordered[(KNOTS * completed).astype(int)])
    ranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")
    return np.interp(numbers, knots, ndtri(ranks / (2 * completed)))
