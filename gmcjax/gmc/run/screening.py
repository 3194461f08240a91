"""Which products, squares, steps and random slopes are worth a slot in the regression layer.

Each candidate is scored against the residuals of a linear model, on the rows that show it. That
only shortlists: the sampler decides, at prior odds that allow for all the candidates searched.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit, ndtr, ndtri

from gmcjax.gmc.model.state import FAR, Cells, Terms
from gmcjax.gmc.model.terms import values

SLOTS, PARENTS, VARYING, STAIRS = 12, 8, 4, 12
# A term's prior odds are (EVEN_ODDS / candidates) ** SPARSITY. The power is over 1, so that false
# terms grow rarer as the candidates grow many.
EVEN_ODDS, SPARSITY = 20, 1.15
LEAST_ODDS = 0.2  # Of its posterior, as the screen reckons it.
LEAST_SHARE = 0.004  # Of its target's residual variance. Less matters to no analysis.
FEWEST_ROWS = 30
MOST_ROWS, MOST_WORK = 20_000, 2e10
STEPS = 15  # Candidates in each column.
SLOPE_EVIDENCE, SLOPE_SHARE = 3.0, 0.04  # Standard errors, and of the residual variance.

Matrix = Float[np.ndarray, "latent row"]


class Factor(NamedTuple):
    """level + slope * value + jump * (value > cut), of one entry's value."""

    entry: int
    cut: float = 0.0
    slope: float = 0.0
    jump: float = 0.0
    level: float = 0.0


class Term(NamedTuple):
    target: int
    first: Factor
    second: Factor
    centre: float = 0.0
    coefficient: float = 0.0


class Layer(NamedTuple):
    """The terms to start from. The first `varying` have random slopes in one `grouping`."""

    terms: Terms
    grouping: int | None
    varying: int


def screen(cells: Cells, grouping: int | None, time: int | None) -> Layer | None:
    """Return the layer for a table. Slopes on the entry `time` always vary by the `grouping`."""
    d, rows = cells.low.shape
    most = int(min(MOST_ROWS, MOST_WORK / d**3))
    if min(rows, most) < FEWEST_ROWS or d < 2:
        return None
    table = _Table.of(cells, np.arange(rows)[:: -(-rows // most)])
    chosen = _Shortlist(table.column)
    if grouping is not None:
        for term in table.random_slopes(table.group[grouping], time):
            if len(chosen.terms) < VARYING and chosen.allows(term):
                chosen.terms.append(term)
    varying = len(chosen.terms)
    log_odds = SPARSITY * np.log(EVEN_ODDS / max(d * (d - 1) * (d + 2) / 2, 3 * EVEN_ODDS))
    # Terms that set the same columns in the other direction are rivals, and the best one blocks
    # them. So the target with most to gain goes first.
    found = [table.search(j, log_odds, np.log(STEPS)) for j in range(d)]
    found.sort(key=lambda terms: -sum(gain for gain, _ in terms))
    ranked = [(gain, term) for terms in found for gain, term in terms]
    first = [term for gain, term in ranked if gain > ranked[0][0] / 10 and gain > 0]
    for term in first + [term for _, term in sorted(ranked, reverse=True) if term not in first]:
        if len(chosen.terms) < SLOTS and chosen.allows(term):
            chosen.terms.append(term)
    if not chosen.terms:
        return None
    return Layer(
        chosen.packed(varying, log_odds, table.staircase), grouping if varying else None, varying
    )


class _Shortlist:
    def __init__(self, column: Int[np.ndarray, " latent"]) -> None:
        self.column, self.terms = column, list[Term]()

    def allows(self, term: Term) -> bool:
        """No column may be both a parent and a target, and the parents' entries are few."""
        terms = [*self.terms, term]
        parents = self.column[_parents(terms)]
        both = np.isin(self.column[[t.target for t in terms]], parents).any()
        return not both and np.isin(self.column, parents).sum() <= PARENTS

    def packed(
        self, varying: int, log_odds: float, staircase: Float[np.ndarray, "2 latent stair"]
    ) -> Terms:
        """Pad to fixed shapes, so that tables of one shape share their compiled code."""
        parents, last = _parents(self.terms), self.terms[-1]
        spare = Term(last.target, Factor(last.first.entry), Factor(last.first.entry))
        slots = self.terms + [spare] * (SLOTS - len(self.terms))
        factors = [[t.first for t in slots], [t.second for t in slots]]
        parent = np.resize(parents, PARENTS)
        entry = np.arange(len(self.column))
        is_step = np.array([t.second.level == 1 and t.first.jump != 0 for t in slots])
        free = (varying <= np.arange(SLOTS)) & (np.arange(SLOTS) < len(self.terms))
        return Terms(
            target=np.array([t.target for t in slots], np.int32),
            parent=parent.astype(np.int32),
            rivals=(self.column[parent, None] == self.column) & (parent[:, None] != entry),
            staircase=staircase[:, parent],
            factor=np.array([[parents.index(f.entry) for f in own] for own in factors], np.int32),
            basis=np.array([[f[1:] for f in own] for own in factors], np.float32).transpose(
                2, 0, 1
            ),
            centre=np.array([t.centre for t in slots], np.float32),
            log_odds=np.where(free, log_odds - is_step * np.log(STEPS), -FAR).astype(np.float32),
            coefficient=np.array([t.coefficient for t in slots], np.float32),
        )


def _parents(terms: Collection[Term]) -> list[int]:
    return sorted({factor.entry for term in terms for factor in (term.first, term.second)})


class _Table(NamedTuple):
    x: Matrix  # The value at the middle of each cell, and 0 in a gap.
    known: Bool[np.ndarray, "latent row"]
    residual: Matrix  # Of x given the row's other cells and its groups, and 0 in a gap.
    column: Int[np.ndarray, " latent"]
    group: Int[np.ndarray, "grouping row"]
    staircase: Float[np.ndarray, "2 latent stair"]

    @classmethod
    def of(cls, cells: Cells, rows: Int[np.ndarray, " row"]) -> "_Table":
        low, high, outcome = (x[:, rows] for x in (cells.low, cells.high, cells.outcome))
        known, group = ~cells.gaps[:, rows], cells.group[:, rows]
        middle = ndtri(((ndtr(low) + ndtr(high)) / 2).clip(1e-6, 1 - 1e-6))
        score = np.where(outcome == 0, middle, outcome)
        tops = np.where(outcome == 0, high, FAR * (outcome > 0))
        staircase = np.stack([_staircase(a[b]) for a, b in zip(tops, known, strict=True)], 1)
        x = known * values(score, staircase).astype(np.float32)
        ordered = len(low) - int(cells.owns.sum())
        column = np.arange(len(low)) * ~cells.owns.any(0)
        column += (ordered + np.arange(len(cells.owns))) @ cells.owns
        return cls(x, known, _residuals(x, known, column, group), column, group, staircase)

    def search(self, target: int, log_odds: float, per_step: float) -> list[tuple[float, Term]]:
        """Select terms for one target in turn. Return each with its log posterior odds."""
        residual, seen, found = (
            self.residual[target],
            self.known[target],
            list[tuple[float, Term]](),
        )
        others = np.flatnonzero(self.column != self.column[target])
        if not len(others) or seen.sum() < FEWEST_ROWS or not residual.any():
            return []
        x, residual = self.x[others][:, seen], residual[seen]
        if self.staircase[1, target, 1] and not self.staircase[1, target, 2]:
            residual = _logistic_residual(self.x[target, seen], residual)
        squares, known = x * x, self.known[others][:, seen]
        curved = (self.staircase[1, others, 1] == 0) | (self.staircase[1, others, 2] != 0)
        usable = np.triu(self.column[others, None] != self.column[others], 1)
        steps = [step for j in others[curved] for step in self._steps(j)]
        lone = [(Factor(j, slope=1), Factor(j, slope=1)) for j in others[curved]] + steps
        values = [self._feature(*pair, seen)[0] for pair in lone]
        alone = np.array(values, np.float32).reshape(len(lone), len(residual))
        rows = known.astype(np.float32) @ known.T
        lone_rows = np.array([self.known[first.entry, seen].sum() for first, _ in lone])
        count = np.r_[rows[usable], lone_rows].clip(1)
        size = np.r_[(squares @ squares.T)[usable], (alone**2).sum(1)]
        pairs = np.argwhere(usable)
        prior = log_odds - per_step * (np.arange(len(count)) >= len(count) - len(steps))
        prior = np.where(count >= FEWEST_ROWS, prior - np.log1p(count / 4) / 2, -np.inf)
        while len(found) < SLOTS // 2 and len(count):
            r2 = residual**2
            pull = np.r_[(x * residual @ x.T)[usable], alone @ residual]
            # The larger variance counts, so that neither a few rows nor uneven noise makes a term.
            robust = np.r_[(squares * r2 @ squares.T)[usable], alone**2 @ r2]
            t2 = pull**2 / np.maximum(r2.mean() * size, robust / 2).clip(1e-9)
            odds = np.where(t2 > LEAST_SHARE * count, t2 / 2 + prior, -np.inf)
            if odds[best := odds.argmax()] < np.log(LEAST_ODDS):
                break
            prior[best] = -np.inf
            if best < len(pairs):
                first, second = (Factor(j, slope=1) for j in others[pairs[best]])
            else:
                first, second = lone[best - len(pairs)]
            feature, centre = self._feature(first, second, seen)
            slope = feature @ residual / (feature @ feature)
            residual -= slope * feature
            found.append((odds[best], Term(target, first, second, centre, 0.0)))
        return found

    def random_slopes(self, group: Int[np.ndarray, " row"], time: int | None) -> list[Term]:
        """Return the slopes that differ between groups by more than chance, the clearest first."""
        member, size = np.where(group < 0, group.max() + 1, group), group.max() + 1

        def totals(values: Matrix) -> Float[np.ndarray, "latent group"]:
            return np.array([np.bincount(member, row, size + 1)[:size] for row in values])

        means = np.pad(totals(self.x) / totals(self.known).clip(1), ((0, 0), (0, 1)))
        within, found = (self.known & (group >= 0)) * (self.x - means[:, member]), []
        varies = (within**2).sum(1) > 0.02 * self.known.sum(1)
        for target in np.flatnonzero(varies).tolist():
            products = within * self.residual[target]
            # Under no slopes, the cross terms of a group's squared total have mean 0.
            squares = totals(products**2)
            excess = (totals(products) ** 2 - squares).sum(1)
            z = excess / np.sqrt(2 * (squares**2 - totals(products**4)).sum(1)).clip(1e-9)
            # Whether y's slope on x varies, or x's on y, is told by the gain in likelihood.
            total = max(float((self.residual[target] ** 2).sum()), 1e-9)
            noise = total / self.known[target].sum()
            spread = totals(within**2 * self.known[target])
            gain = excess / noise / np.sqrt(2 * (spread**2).sum(1)).clip(1e-9)
            share = excess / (spread**2).sum(1).clip(1e-9) * spread.sum(1) / total
            gappy = (~self.known[target]).mean()
            for j in np.flatnonzero(varies & (self.column != self.column[target])).tolist():
                term = Term(target, Factor(j, slope=1), Factor(j, level=1))
                if j == time and gappy:
                    found.append((np.inf, gappy, term))
                elif target != time and z[j] > SLOPE_EVIDENCE and share[j] > SLOPE_SHARE:
                    found.append((gain[j], gappy, term))
        return [term for *_, term in sorted(found, reverse=True)]

    def _steps(self, j: int) -> list[tuple[Factor, Factor]]:
        """Return steps between observed values, each less the straight line through it."""
        score = np.sort(self.x[j, self.known[j]])
        lower = np.unique(score[(np.arange(1, STEPS + 1) * len(score)) // (STEPS + 1)])
        lower = lower[lower < score[-1]]
        steps = []
        for below in np.searchsorted(score, lower, "right"):
            cut, above = score[below - 1 : below + 1].mean(), np.arange(len(score)) >= below
            slope, level = np.polyfit(score, above, 1)
            sd = max((above - level - slope * score).std(), 0.05)
            steps.append((Factor(j, cut, -slope / sd, 1 / sd, -level / sd), Factor(j, level=1)))
        return steps

    def _feature(
        self, first: Factor, second: Factor, rows: Bool[np.ndarray, " row"]
    ) -> tuple[Float[np.ndarray, " row"], float]:
        """Return a centred product in some rows, with 0 where it is unknown, and its centre."""
        known = self.known[first.entry] & self.known[second.entry]
        product = _value(first, self.x) * _value(second, self.x)
        centre = float(product[known].mean()) if known.any() else 0.0
        return (known * (product - centre))[rows], centre


def _staircase(tops: Float[np.ndarray, " cell"]) -> Float[np.ndarray, "2 stair"]:
    """Return equal stairs up a column's few levels, given its cells' upper ends; or else zeros."""
    cuts, level = np.unique(tops, return_inverse=True)
    stairs = np.zeros((2, STAIRS), np.float32)
    if 1 < len(cuts) <= STAIRS:
        stairs[0, 1 : len(cuts)] = cuts[:-1]
        stairs[1, : len(cuts)] = np.r_[-level.mean(), np.ones(len(cuts) - 1)] / max(
            level.std(), 0.1
        )
    return stairs


def _value(factor: Factor, x: Matrix) -> Float[np.ndarray, " row"]:
    own = x[factor.entry]
    return factor.level + factor.slope * own + factor.jump * (own > factor.cut)


def _logistic_residual(
    x: Float[np.ndarray, " row"], residual: Float[np.ndarray, " row"]
) -> Float[np.ndarray, " row"]:
    """Bend the linear fit of a yes-or-no entry, or its link would pass for squares and products."""
    design, beta = np.stack([np.ones_like(x), x - residual]), np.zeros(2)
    for _ in range(8):
        chance = expit(beta @ design)
        information = design * chance * (1 - chance) @ design.T + np.eye(2)
        beta += np.linalg.solve(information, design @ ((x > 0) - chance) - beta)
    return (((x > 0) - expit(beta @ design)) * np.ptp(x)).astype(np.float32)


def _residuals(
    x: Matrix,
    known: Bool[np.ndarray, "latent row"],
    column: Int[np.ndarray, " latent"],
    group: Int[np.ndarray, "grouping row"],
) -> Matrix:
    """Regress each entry on the other columns, within groups. Gaps take their fitted values."""
    x = x.copy()
    for member in group:
        for row, seen in zip(x, known & (member >= 0), strict=True):
            count = np.bincount(member[seen], minlength=member.max() + 1)
            row[seen] -= (np.bincount(member[seen], row[seen], len(count)) / count.clip(1))[
                member[seen]
            ]
    doubt = np.zeros(len(x))
    for _ in range(8):
        covariance = x @ x.T / x.shape[1] + np.diag(doubt + 1e-3)
        precision = np.linalg.inv(covariance).astype(np.float32)
        doubt = (~known).mean(1) / precision.diagonal()
        for j, gap in enumerate(~known):
            x[j] -= gap * (precision[j] @ x) / precision[j, j]
    residual = precision @ x
    for j in np.unique(column):
        own = column == j
        residual[own] = np.linalg.solve(precision[np.ix_(own, own)], residual[own])
    return known * residual
