"""The map between one ordered column's values and normal scores. It runs on the host, in float64.

The quantile function is a broken line through the observed values. A value seen more than once is
a point mass; one seen once shares its mass with the space on either side. Past an extreme that is
no point mass the line goes on, straight in the latent z, so its reach depends on the warp.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtr, ndtri

from gmcjax.gmc.warps import GRID, rewarp

Numbers = Float[np.ndarray, "*draw cell"]
Knots = Float[np.ndarray, "*draw knot"]
Vector = Float[np.ndarray, " value"]

WIDEST_SCORE = 8.0
PROBES = 16  # Points of a column's outer half that set the slope of its tail.
REACH = 4.0  # A tail ends this many of the column's standard deviations past the extreme.


class Scale(NamedTuple):
    """What a column's values can be. Levels are numbered from 0."""

    low: float = -np.inf
    high: float = np.inf
    step: float = 0.0
    whole: bool = False  # Counts and levels, whose censoring limits are values themselves.
    levels: bool = False


class Tail(NamedTuple):
    """The continuation past one end: linear in z, for the values or for log(value - origin)."""

    probes: Vector  # Scores, from the middle of the column out to this end.
    heights: Vector
    origin: float | None
    reach: float

    def extend(self, score: Numbers, knots: Knots) -> Numbers:
        z_end, slope = self._line(knots)
        rise = np.clip(slope * (rewarp(score, GRID, knots) - z_end), -self.reach, self.reach)
        height = self.heights[-1] + rise
        return height if self.origin is None else self.origin + np.exp(height)

    def locate(self, value: Numbers, knots: Knots) -> Numbers:
        z_end, slope = self._line(knots)
        if self.origin is not None:
            value = np.log(np.maximum(value - self.origin, 1e-300))
        return rewarp(z_end + (value - self.heights[-1]) / slope, knots, GRID)

    def _line(self, knots: Knots) -> tuple[Numbers, Numbers]:
        z = rewarp(self.probes, GRID, knots)
        centred = z - z.mean(-1, keepdims=True)
        slope = centred @ (self.heights - self.heights.mean()) / (centred**2).sum(-1)
        return z[..., -1:], slope[..., None]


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
            if len(mass) > 1 and not scale.levels and (bottom, top)[end][end] != bound:
                # Rounding ties a few values anywhere, while a ceiling or a rating's end piles up.
                tapers = len(mass) > 10 and mass[end] <= max(3, min(mass[inner], mass.sum() / 100))
                goes_on[end] = bool(bottom[end] < top[end] or mass[end] < 1.5 or tapers)
        after = mass.cumsum()
        shares = np.column_stack([after - mass + inset, after - inset]).ravel() / after[-1]
        for end, share in [(0, 0.5 / after[-1]), (-1, 1 - 0.5 / after[-1])]:
            shares[end] = share if goes_on[end] else shares[end]
        corners = np.column_stack([bottom, top]).ravel()
        scores = ndtri(np.maximum.accumulate(shares).clip(0, 1)).clip(-WIDEST_SCORE, WIDEST_SCORE)
        keep = np.isfinite(corners) & np.r_[True, (np.diff(scores) > 0) | (corners[1:] > corners[:-1])]
        return cls(scores[keep], corners[keep], (goes_on[0], goes_on[1]), scale)

    def to_values(self, score: Numbers, knots: Knots = GRID) -> Numbers:
        """Return the quantiles at `score`, before rounding to the column's step."""
        values = np.interp(score, self.scores, self.values)
        outside = score < self.scores[0], score > self.scores[-1]
        for tail, beyond in zip(self._tails, outside, strict=True):
            if tail is not None and beyond.any():
                own = np.broadcast_to(knots[..., None, :], (*score.shape, len(GRID)))[beyond]
                values[beyond] = tail.extend(score[beyond][:, None], own)[:, 0]
        return values.clip(self._floor, self.scale.high)

    def to_scores(self, low: Vector, high: Vector, knots: Knots = GRID) -> tuple[Vector, Vector]:
        """Return the scores whose rounded quantiles lie in each cell's interval."""
        start, stop = _edges(low, high, self.scale)
        limit = (low < high) & (not self.scale.whole)  # It excludes a point mass at the limit.
        below = self._locate(start, limit, knots)
        above = self._locate(stop, ~limit, knots)
        below[np.isneginf(low)], above[np.isposinf(high)] = -np.inf, np.inf
        below, above = np.minimum(below, WIDEST_SCORE), np.maximum(above, -WIDEST_SCORE)
        return below, np.maximum(below, above)

    def upto(self, value: Vector, knots: Knots = GRID) -> Vector:
        """Return the scores that divide what rounds to `value` or less from the rest."""
        edge = _edges(value, value, self.scale)[1]
        score = self._locate(edge, np.ones(len(value), bool), knots)
        least = self.values[0] if self._tails[0] is None else self._floor
        return np.where(edge < least, -np.inf, np.where(edge >= self.scale.high, np.inf, score))

    def quantiles(self, shares: Vector) -> Vector:
        """Return observed quantiles, kept below the largest value so that each splits the data."""
        distinct = np.unique(self.values)
        place = np.searchsorted(self.scores, ndtri(shares)).clip(max=len(self.values) - 1)
        return np.minimum(self.values[place], distinct[-2:][0])

    def _locate(self, value: Vector, inclusive: Bool[np.ndarray, " value"], knots: Knots) -> Vector:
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
                score[beyond] = tail.locate(value[beyond], knots).clip(-WIDEST_SCORE, WIDEST_SCORE)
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
        middle = ndtri(ndtr(self.scores[[0, -1]]).mean())
        return self._tail(0, middle), self._tail(-1, middle)

    def _tail(self, end: int, middle: float) -> Tail | None:
        probes = np.linspace(middle, self.scores[end], PROBES)
        heights = np.interp(probes, self.scores, self.values)
        heights[-1] = self.values[end]
        if not self.goes_on[end] or heights[0] == heights[-1] or probes[0] == probes[-1]:
            return None
        even = ndtri(np.linspace(*ndtr(self.scores[[0, -1]]), 8 * PROBES + 2)[1:-1])
        body, origin = np.interp(even, self.scores, self.values), None
        if -np.inf < self.scale.low < self.values[0] and np.ptp(body) > 0:
            logs = np.log(body - self.scale.low)
            plain, logged = (1 - np.corrcoef(even, y)[0, 1] for y in (body, logs))
            if logged < plain / 2:
                body, origin, heights = logs, self.scale.low, np.log(heights - self.scale.low)
        return Tail(probes, heights, origin, REACH * body.std())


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
