"""The map between one ordered column's values and normal scores. It runs on the host, in float64.

The quantile function is a broken line through the observed values. A value seen more than once is
a point mass; one seen once shares its mass with the space on either side. Past an extreme that is
no point mass it goes on as a normal or log-normal tail, holding the mass that the model puts there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtr, ndtri

from gmcjax.gmc.state import FAR
from gmcjax.gmc.warps import GRID, rewarp

Numbers = Float[np.ndarray, "draw cell"]
Vector = Float[np.ndarray, " value"]

WIDEST_SCORE = 8.0
PROBES = 24  # Quantiles of a column's outer half that set the slope of its tail.


class Adjustment(NamedTuple):
    """One column's law in some posterior draws: its warp, and the normal mixture of its z."""

    knots: Float[np.ndarray, "draw knot"]
    stretch: Float[np.ndarray, "draw side"]
    weight: Float[np.ndarray, "draw comp"]
    mean: Float[np.ndarray, "draw comp"]
    sd: Float[np.ndarray, "draw comp"]

    def at(self, draws: np.ndarray | list[int]) -> "Adjustment":
        return Adjustment(*(array[draws] for array in self))

    def cdf(self, score: Numbers | Vector) -> Numbers:
        """Return the share of the population below `score`, of which the observed is Phi(score)."""
        z = rewarp(score.clip(-FAR, FAR), GRID, self.knots)
        inside = ndtr((z[:, None] - self.mean[..., None]) / self.sd[..., None])
        return (self.weight[..., None] * inside).sum(1).clip(0, 1)

    def adjust(self, score: Numbers | Vector) -> Numbers:
        return ndtri(self.cdf(score).clip(1e-10, 1 - 1e-10))


UNADJUSTED = Adjustment(GRID[None], np.ones((1, 2)), *np.array([1.0, 0, 1]).reshape(3, 1, 1))


class Scale(NamedTuple):
    """What a column's values can be. Levels are numbered from 0."""

    low: float = -np.inf
    high: float = np.inf
    step: float = 0.0
    whole: bool = False  # Counts and levels, whose censoring limits are values themselves.
    levels: bool = False


class Tail(NamedTuple):
    """The values past one end: they, or log(value - origin), are linear in the adjusted score.

    Adjusted scores are standard normal, so a component that strays far in z moves no value far.
    """

    end: int
    probes: Vector  # Scores, from the middle of the column out to this end.
    heights: Vector
    origin: float | None

    def extend(self, score: Numbers, adjustment: Adjustment, draw: np.ndarray) -> Numbers:
        """Return the values at `score`, each row of which belongs to a `draw`."""
        probes = adjustment.adjust(self.probes)
        centred = probes - probes.mean(1, keepdims=True)
        slope = centred @ (self.heights - self.heights.mean()) / (centred**2).sum(1).clip(1e-12)
        depth = adjustment.at(draw).adjust(score) - probes[draw, -1:]
        height = self.heights[-1] + (slope * adjustment.stretch[:, self.end])[draw, None] * depth
        return height if self.origin is None else self.origin + np.exp(height)

    def locate(self, value: Vector, adjustment: Adjustment) -> Vector:
        """Return the scores of values under one draw."""
        grid = np.sort(self.probes[-1] + (1 if self.end else -1) * np.sinh(np.linspace(0, 9, 400)))
        return np.interp(value, self.extend(grid[None], adjustment, np.zeros(1, int))[0], grid)


@dataclass(frozen=True)
class Margin:
    """The corners of a quantile function, and which of its two ends go on."""

    scores: Vector
    values: Vector
    goes_on: tuple[bool, bool]
    scale: Scale

    @classmethod
    def learn(cls, low: Vector, high: Vector, scale: Scale) -> "Margin":
        """Learn from cells that are points, censored intervals, or gaps, which are passed over."""
        exact = low == high
        values, counts = np.unique(low[exact], return_counts=True)
        censored = ~exact & (np.isfinite(low) | np.isfinite(high))
        spans = np.column_stack(_edges(low[censored], high[censored], scale))
        bottom, top, mass = _spread_censored(values, counts, spans)
        if scale.levels:
            bottom = top = np.where(bottom == top, top, np.fmin(bottom + 0.5, top - 0.5))
            bottom = top = np.where(np.isfinite(top), top, 0)

        inset = np.where((bottom == top) & (mass < 1.5) & (not scale.levels), mass / 2, 0)
        goes_on = [False, False]
        for end, inner, bound in [(0, 1, scale.low), (-1, -2, scale.high)]:
            if len(mass) > 1 and not scale.levels and (top, bottom)[end][end] != bound:
                # Rounding ties a few values anywhere, while a ceiling or a rating's end piles up.
                tapers = len(mass) > 10 and mass[end] <= max(3, min(mass[inner], mass.sum() / 100))
                goes_on[end] = bool(bottom[end] < top[end] or mass[end] < 1.5 or tapers)
        after = mass.cumsum()
        shares = np.column_stack([after - mass + inset, after - inset]).ravel() / after[-1]
        for end, share in [(0, 0.5 / after[-1]), (-1, 1 - 0.5 / after[-1])]:
            shares[end] = share if goes_on[end] else shares[end]
        corners = np.column_stack([bottom, top]).ravel()
        scores = ndtri(np.maximum.accumulate(shares).clip(0, 1)).clip(-WIDEST_SCORE, WIDEST_SCORE)
        keep = (
            np.isfinite(corners) & np.r_[True, (np.diff(scores) > 0) | (corners[1:] > corners[:-1])]
        )
        return cls(scores[keep], corners[keep], (goes_on[0], goes_on[1]), scale)

    def to_values(self, score: Numbers, adjustment: Adjustment) -> Numbers:
        """Return the quantiles at `score`, before rounding to the column's step."""
        values = np.interp(score, self.scores, self.values)
        outside = score < self.scores[0], score > self.scores[-1]
        for tail, beyond in zip(self._tails, outside, strict=True):
            if tail is not None and beyond.any():
                draw = beyond.nonzero()[0]
                values[beyond] = tail.extend(score[beyond][:, None], adjustment, draw)[:, 0]
        return values.clip(self._floor, self.scale.high)

    def to_scores(
        self, low: Vector, high: Vector, adjustment: Adjustment = UNADJUSTED
    ) -> tuple[Vector, Vector]:
        """Return the scores whose rounded quantiles lie in each cell's interval."""
        start, stop = _edges(low, high, self.scale)
        limit = (low < high) & (not self.scale.whole)  # It excludes a point mass at the limit.
        below = self._locate(start, limit, adjustment)
        above = self._locate(stop, ~limit, adjustment)
        below[np.isneginf(low)], above[np.isposinf(high)] = -np.inf, np.inf
        below, above = np.minimum(below, WIDEST_SCORE), np.maximum(above, -WIDEST_SCORE)
        return below, np.maximum(below, above)

    def upto(self, value: Vector, adjustment: Adjustment = UNADJUSTED) -> Vector:
        """Return the scores that divide what rounds to `value` or less from the rest."""
        edge = _edges(value, value, self.scale)[1]
        score = self._locate(edge, np.ones(len(value), bool), adjustment)
        least = self.values[0] if self._tails[0] is None else self._floor
        return np.where(edge < least, -np.inf, np.where(edge >= self.scale.high, np.inf, score))

    def cdf(self, value: Vector, adjustment: Adjustment = UNADJUSTED) -> Numbers:
        """Return P(Y <= value) in each draw. Unadjusted, it is the share of the observed cells."""
        scores = np.tile(self.upto(value), (len(adjustment.knots), 1))
        if (outside := (value <= self.values[0]) | (value >= self.values[-1])).any():
            scores[:, outside] = [
                self.upto(value[outside], adjustment.at([t])) for t in range(len(scores))
            ]
        return adjustment.cdf(scores)

    def quantiles(self, shares: Vector) -> Vector:
        """Return observed quantiles, kept below the largest value so that each splits the data."""
        distinct = np.unique(self.values)
        place = np.searchsorted(self.scores, ndtri(shares)).clip(max=len(self.values) - 1)
        return np.minimum(self.values[place], distinct[-2:][0])

    def _locate(
        self, value: Vector, inclusive: Bool[np.ndarray, " value"], adjustment: Adjustment
    ) -> Vector:
        """Return the score of P(Y <= value) where `inclusive`, and of P(Y < value) elsewhere."""
        # A value past a closed end counts as that end, so that new rows can still be placed.
        least, most = self.values[[0, -1]]
        inside = value.clip(least, most)
        after = np.where(
            inclusive, *(np.searchsorted(self.values, inside, side) for side in ("right", "left"))
        )
        left, right = (after - 1).clip(0), after.clip(max=len(self.values) - 1)
        gap = self.values[right] - self.values[left]
        along = (inside - self.values[left]) / np.where(gap > 0, gap, 1)
        score = self.scores[left] + along * (self.scores[right] - self.scores[left])
        for tail, beyond, far, at_end in [
            (self._tails[0], value < least, -np.inf, after == 0),
            (self._tails[1], value > most, np.inf, after == len(self.values)),
        ]:
            if tail is None:
                score[at_end] = far
            elif (beyond := beyond & np.isfinite(value)).any():
                score[beyond] = tail.locate(value[beyond], adjustment)
        return score

    @cached_property
    def _floor(self) -> float:
        """Continuous values that stay clear of their lower bound keep a finite logarithm."""
        low, least = self.scale.low, self.values[0]
        straight = self._tails[0] is not None and self._tails[0].origin is None
        clear = straight and not self.scale.whole and -np.inf < low < least
        return low + (least - low) / 100 if clear else low

    @cached_property
    def _tails(self) -> tuple[Tail | None, Tail | None]:
        return self._tail(0), self._tail(-1)

    def _tail(self, end: int) -> Tail | None:
        span = ndtr(self.scores[[0, -1]])
        probes = np.r_[ndtri(np.linspace(span.mean(), span[end], PROBES)[:-1]), self.scores[end]]
        heights = np.r_[np.interp(probes[:-1], self.scores, self.values), self.values[end]]
        if not self.goes_on[end] or heights[0] == heights[-1] or span[0] == span[1]:
            return None
        even = ndtri(np.linspace(span[0], span[1], 4 * PROBES + 2)[1:-1])
        body, origin = np.interp(even, self.scores, self.values), self.scale.low
        if -np.inf < origin < self.values[0] and np.ptp(logs := np.log(body - origin)) > 0:
            plain, logged = (1 - np.corrcoef(even, y)[0, 1] for y in (body, logs))
            # A log-normal upper tail is long, so it needs clear evidence. A lower one is also
            # taken where a straight tail would pile values up at the bound.
            reach = probes[-1] - (heights[-1] - origin) / np.polyfit(probes, heights, 1)[0]
            piles_up = ndtr(reach) > 0.02 * ndtr(probes[-1])
            if logged < plain / 2 if end else logged < plain or piles_up:
                return Tail(end, probes, np.log(heights - origin), origin)
        return Tail(end, probes, heights, None)


def _edges(low: Vector, high: Vector, scale: Scale) -> tuple[Vector, Vector]:
    """Widen cells to all that would round into them."""
    half = 0.5 if scale.whole else np.where(low == high, scale.step / 2, 0)
    return low - half, high + half


def _spread_censored(
    values: Vector, counts: Vector, spans: Float[np.ndarray, "cell 2"]
) -> tuple[Vector, Vector, Vector]:
    """Return the bottom, top and mass of each piece of the column, in order (Turnbull, 1976).

    A piece is an observed value, or an innermost censored span that holds none.
    """
    if not len(spans):
        return values, values, counts.astype(float)
    spans, repeats = np.unique(spans, axis=0, return_counts=True)
    start, stop = spans.T
    # A start directly followed by a stop, with no value between them, makes a piece.
    points = np.r_[stop, values, start]
    role = np.repeat([0, 1, 2], [len(stop), len(values), len(start)])
    order = np.lexsort((role, points))
    points, role = points[order], role[order]
    opens = np.r_[(role[:-1] == 2) & (role[1:] == 0), False]
    piece = opens | (role == 1)
    bottom, top = points[piece], np.where(opens, np.roll(points, -1), points)[piece]
    own = np.zeros(len(bottom))
    own[~opens[piece]] = counts

    first, last = np.searchsorted(top, start, "right"), np.searchsorted(bottom, stop, "left")
    mass = own + 1
    for _ in range(200):
        total = np.r_[0, mass.cumsum()]
        claim = repeats / (total[last] - total[first])
        claims = np.bincount(first, claim, len(total)) - np.bincount(last, claim, len(total))
        mass = own + mass * claims.cumsum()[:-1].clip(1e-12)
    return bottom, top, mass
