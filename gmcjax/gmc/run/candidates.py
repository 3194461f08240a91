"""Score products, squares, steps and random slopes against the residuals of a linear model."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit, ndtr, ndtri

from gmcjax.gmc.model.residuals import linear_residuals
from gmcjax.gmc.model.state import FAR, Cells
from gmcjax.gmc.model.terms import values

HEIR_EVIDENCE = 2.0  # Standard errors.
STAIRS = 12  # The most levels through which a column acts by its level.
MOST_FOUND = 6  # Terms of one target.
LEAST_ODDS = 0.2  # Of its posterior, as the screen reckons it.
LEAST_SHARE = 0.004  # Of its target's residual variance. Less matters to no analysis.
FEWEST_ROWS = 30
STEPS = 15  # Candidates in each column.
LEAST_SIDE = 0.05  # Of a target's rows, on each side of its step.
SLOPE_EVIDENCE, SLOPE_SHARE = 3.0, 0.04  # Standard errors, and of the residual variance.

Matrix = Float[np.ndarray, "latent row"]
Row = Float[np.ndarray, " row"]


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
    inherited: bool = False  # From another target, which this one follows, or another level.


def cell_scores(
    cells: Cells, rows: Int[np.ndarray, " row"]
) -> tuple[Matrix, Bool[np.ndarray, "latent row"]]:
    """Return the score at the middle of each cell, or a utility's outcome; and which are known."""
    some = cells._replace(**{k: getattr(cells, k)[:, rows] for k in ("low", "high", "outcome")})
    middle = ndtri(((ndtr(some.low) + ndtr(some.high)) / 2).clip(1e-6, 1 - 1e-6))
    return np.where(some.outcome == 0, middle, some.outcome), ~some.gaps


class Candidates:
    """All the candidates of some rows of a table."""

    def __init__(self, cells: Cells, rows: Int[np.ndarray, " row"]) -> None:
        (score, self.known), outcome = cell_scores(cells, rows), cells.outcome[:, rows]
        tops = np.where(outcome == 0, cells.high[:, rows], FAR * (outcome > 0))
        self._tops = tops
        stairs = (_staircase(a[b]) for a, b in zip(tops, self.known, strict=True))
        self.staircase = np.stack(list(stairs), 1)
        # Each entry's value at the middle of its cell, and 0 in a gap.
        self.x = self.known * values(score, self.staircase).astype(np.float32)
        self.column = np.arange(len(score)) * ~cells.owns.any(0)
        self.column += (len(score) + np.arange(len(cells.owns))) @ cells.owns
        self.residual = linear_residuals(self.x, self.known, self.column, cells.group[:, rows])

        self.binary = (self.staircase[1, :, 1] != 0) & (self.staircase[1, :, 2] == 0)
        curved = np.flatnonzero(~self.binary & self.known.any(1)).tolist()
        self._curves = [(Factor(j, slope=1), Factor(j, slope=1)) for j in curved]
        self._curves += [step for j in curved for step in self._steps(j, 0, 1)]
        curves = [self._feature(*pair)[0] for pair in self._curves]
        self._curve_values = np.array(curves, np.float32).reshape(-1, len(rows))
        self._curve_squares = self._curve_values**2

    def search(self, target: int, log_odds: float) -> list[tuple[float, Term]]:
        """Select terms for one target in turn. Return each with its log posterior odds."""
        residual, seen = self.residual[target].copy(), self.known[target].astype(np.float32)
        if seen.sum() < FEWEST_ROWS or not residual.any():
            return []
        rows = self.known[target]
        if self.binary[target]:
            residual[rows] = _logistic_residual(self.x[target, rows], residual[rows])
        a, b = np.nonzero(np.triu(self.column[:, None] != self.column))
        entry = np.array([first.entry for first, _ in self._curves], int)
        is_step = np.r_[0 * a, [first.jump != 0 for first, _ in self._curves]]

        def totals(weight: Float[np.ndarray, " row"], x: Matrix, curves: Matrix) -> np.ndarray:
            return np.r_[(x * weight @ x.T)[a, b], curves @ weight]

        squares = self.x**2, self._curve_squares
        count = np.r_[(self.known * seen @ self.known.T)[a, b], (self.known @ seen)[entry]]
        others = (self.column[[np.r_[a, entry], np.r_[b, entry]]] != self.column[target]).all(0)
        prior = log_odds - is_step * np.log(STEPS) - np.log1p(count / 4) / 2
        shown = np.r_[0 * a + 1, self._shown([first for first, _ in self._curves], rows)] > 0
        prior = np.where(others & shown & (count >= FEWEST_ROWS), prior, -np.inf)
        size, found = totals(seen, *squares), list[tuple[float, Term]]()
        while len(found) < MOST_FOUND and len(count):
            # The larger variance counts, so that neither a few rows nor uneven noise makes a term.
            plain, robust = size * (residual @ residual) / seen.sum(), totals(residual**2, *squares)
            pull = totals(residual, self.x, self._curve_values)
            t2 = pull**2 / np.maximum(plain, robust / 2).clip(1e-9)
            odds = np.where(t2 > LEAST_SHARE * count, t2 / 2 + prior, -np.inf)
            if odds[best := odds.argmax()] < np.log(LEAST_ODDS):
                break
            prior[best] = -np.inf
            if best < len(a):
                first, second = Factor(a[best], slope=1), Factor(b[best], slope=1)
            else:
                first, second = self._sharpened(self._curves[best - len(a)], residual, seen)
            feature, centre = self._feature(first, second)
            feature *= seen
            residual -= feature @ residual / (feature @ feature) * feature
            found.append((odds[best], Term(target, first, second, centre)))
        return found

    def heirs(self, term: Term) -> list[tuple[float, Term]]:
        """Return the same term for the other entries that show it, with their log odds.

        Entries are correlated through u, which leaves a target's terms out. So what depends on the
        target itself needs them too, and the search, which holds the target fixed, cannot see that.
        """
        parents = [term.first.entry, term.second.entry]
        feature, found = self._feature(term.first, term.second)[0], []
        taken = self.column[[*parents, term.target]]
        for j in np.flatnonzero(~np.isin(self.column, taken)).tolist():
            rows = self.known[[j, *parents]].all(0)
            design = np.c_[np.ones(rows.sum()), self.x[parents][:, rows].T]
            both = np.c_[self.x[j, rows], feature[rows]]
            y, x = (both - design @ np.linalg.lstsq(design, both)[0]).T
            share = (x @ y) ** 2 / max((x @ x) * (y @ y), 1e-9)
            if share > max(LEAST_SHARE, HEIR_EVIDENCE**2 / rows.sum().clip(1)):
                odds = (share * rows.sum() - np.log1p(rows.sum() / 4)) / 2
                found.append((odds, term._replace(target=j, inherited=True)))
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

    def siblings(self, term: Term) -> list[Term]:
        """Return the same product for the other levels of a nominal column in it."""
        found = []
        for own, other in [(term.first, term.second), (term.second, term.first)]:
            for j in np.flatnonzero(self.column == self.column[own.entry]).tolist():
                a, b = sorted([own._replace(entry=j), other])
                if j != own.entry:
                    found.append(Term(term.target, a, b, self._feature(a, b)[1], inherited=True))
        return found

    def _sharpened(
        self, curve: tuple[Factor, Factor], residual: Row, seen: Row
    ) -> tuple[Factor, Factor]:
        """Move a step to the best place between the neighbouring candidates."""
        if not (step := curve[0]).jump:
            return curve
        share = (self.x[step.entry, self.known[step.entry]] <= step.cut).mean()
        near = [curve, *self._steps(step.entry, share - 1 / STEPS, share + 1 / STEPS)]
        x = np.array([self._feature(*pair)[0] for pair in near]) * seen
        shown = self._shown([first for first, _ in near], seen > 0)
        return near[(shown * (x @ residual) ** 2 / (x * x).sum(1).clip(1e-9)).argmax()]

    def _shown(self, factors: list[Factor], rows: Bool[np.ndarray, " row"]) -> np.ndarray:
        """Tell which are no steps, or have enough of the rows on both sides to be estimated."""
        entries = {factor.entry for factor in factors}
        x = {j: np.sort(self.x[j, self.known[j] & rows]) for j in entries}
        shares = np.array(
            [np.searchsorted(x[f.entry], f.cut) / max(len(x[f.entry]), 1) for f in factors]
        )
        return (np.abs(shares - 0.5) < 0.5 - LEAST_SIDE) | np.array(
            [not f.jump for f in factors], bool
        )

    def _steps(self, j: int, start: float, stop: float) -> list[tuple[Factor, Factor]]:
        """Return steps between two quantiles, each less the straight line through it."""
        score, tops = (np.sort(x[j, self.known[j]]) for x in (self.x, self._tops))
        shares = np.linspace(start, stop, STEPS + 2)[1:-1].clip(0, 0.99)
        lower = np.unique(score[(shares * len(score)).astype(int)])
        lower = lower[lower < score[-1]]
        steps = []
        for below in np.searchsorted(score, lower, "right"):
            above, ends = np.arange(len(score)) >= below, score[below - 1 : below + 1]
            # A latent score roams its cell, so the step must lie on the cell's edge.
            on_edge = not self.staircase[1, j, 1] and ends[0] < tops[below - 1] < ends[1]
            cut = tops[below - 1] if on_edge else ends.mean()
            slope, level = np.polyfit(score, above, 1)
            sd = max((above - level - slope * score).std(), 0.05)
            steps.append((Factor(j, cut, -slope / sd, 1 / sd, -level / sd), Factor(j, level=1)))
        return steps

    def _feature(self, first: Factor, second: Factor) -> tuple[Float[np.ndarray, " row"], float]:
        """Return a centred product, with 0 where it is unknown, and its centre."""
        known = self.known[first.entry] & self.known[second.entry]
        product = _value(first, self.x) * _value(second, self.x)
        centre = float(product[known].mean()) if known.any() else 0.0
        return known * (product - centre), centre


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
