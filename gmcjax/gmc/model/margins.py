"""The map between one ordered column's values and normal scores. It runs on the host, in float64.

The quantile function is a broken line through the observed values. A value seen more than once is
a point mass; one seen once shares its mass with the space on either side. Past an extreme that is
no point mass it goes on as a tail, from normal to log-normal, with the model's mass there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import boxcox, inv_boxcox, ndtr, ndtri

from gmcjax.gmc.model.censoring import Vector, spread_censored
from gmcjax.gmc.model.state import FAR
from gmcjax.gmc.model.warp import GRID, rewarp

Numbers = Float[np.ndarray, "draw cell"]

WIDEST_SCORE = 8.0
POWERS = (1, 0.5, 0.25, 0)
FEWEST_FOR_POWER = 20  # Distinct values.
PROBES = 24  # Quantiles of a column's outer half that set the slope of its tail.
WILD = 2.0  # A tail may steepen by this factor before its extreme counts as wild.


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

    def unadjust(self, adjusted: Numbers) -> Numbers:
        """Invert `adjust` under the first draw."""
        grid = np.sinh(np.linspace(-4, 4, 800))
        return np.where(
            np.isinf(adjusted), adjusted, np.interp(adjusted, self.adjust(grid)[0], grid)
        )


UNADJUSTED = Adjustment(GRID[None], np.ones((1, 2)), *np.array([1.0, 0, 1]).reshape(3, 1, 1))


class Scale(NamedTuple):
    """What a column's values can be. Levels are numbered from 0."""

    low: float = -np.inf
    high: float = np.inf
    step: float = 0.0
    whole: bool = False  # Counts and levels, whose censoring limits are values themselves.
    levels: bool = False


class Tail(NamedTuple):
    """The values past one end: they, or a Box-Cox power of value - origin, are linear in a score.

    That is the adjusted score: a standard normal, so a component far out in z moves no value far.
    """

    end: int
    probes: Vector  # Scores, from the middle of the column out to this end.
    heights: Vector
    origin: float = 0.0
    power: float = 1.0  # At 1 the heights are the values.
    excess: float = 0.0  # How far a wild extreme lies past the last height. It sets no slope.

    def extend(self, score: Numbers, adjustment: Adjustment, draw: np.ndarray) -> Numbers:
        """Return the values at `score`, each row of which belongs to a `draw`."""
        probes = adjustment.adjust(self.probes)
        centred = probes - probes.mean(1, keepdims=True)
        slope = centred @ (self.heights - self.heights.mean()) / (centred**2).sum(1).clip(1e-12)
        depth = adjustment.at(draw).adjust(score) - probes[draw, -1:]
        height = self.heights[-1] + (slope * adjustment.stretch[:, self.end])[draw, None] * depth
        value = height if self.power == 1 else self.origin + inv_boxcox(height, self.power)
        # The excess grows a little, or draws would pile up at the wild value and give it away.
        return value + self.excess * (1 + np.abs(depth) / 3)

    def tamed(self) -> "Tail":
        """Return the tail with its outer heights held to a multiple of the inner ones' slope."""
        rise, run = self.heights - self.heights[0], self.probes - self.probes[0]
        most = WILD * rise[3 * PROBES // 4] / run[3 * PROBES // 4] * run
        if not most[-1] or abs(rise[-1]) <= abs(most[-1]):
            return self
        heights = self.heights[0] + np.where(np.abs(rise) > np.abs(most), most, rise)
        ends = np.array([heights[-1], self.heights[-1]])
        held, wild = ends if self.power == 1 else inv_boxcox(ends, self.power)
        return self._replace(heights=heights, excess=wild - held)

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
        bottom, top, mass, own = spread_censored(values, counts, spans)
        if scale.levels:
            bottom = top = np.where(bottom == top, top, np.fmin(bottom + 0.5, top - 0.5))
            bottom = top = np.where(np.isfinite(top), top, 0)

        inset = np.where((bottom == top) & (own == 1) & (not scale.levels), mass / 2, 0)
        goes_on = [False, False]
        for end, bound in [(0, scale.low), (-1, scale.high)]:
            if len(mass) > 1 and not scale.levels and (top, bottom)[end][end] != bound:
                goes_on[end] = bool(bottom[end] < top[end] or _tapers(own, end, scale.whole))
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

    def observed(self, value: Vector) -> Vector:
        """Return the share of the observed cells that are at most `value`."""
        return UNADJUSTED.cdf(self.cuts(value, UNADJUSTED))[0]

    def cuts(self, value: Vector, adjustment: Adjustment) -> Numbers:
        """Return the scores below which Y <= value, in each draw."""
        if step := self.scale.step:
            value = np.floor(np.round(value / step, 6)) * step
        scores = np.tile(self.upto(value), (len(adjustment.knots), 1))
        if (outside := (value <= self.values[0]) | (value >= self.values[-1])).any():
            scores[:, outside] = [
                self.upto(value[outside], adjustment.at([t])) for t in range(len(scores))
            ]
        return scores

    def thinned(self, step: float) -> "Margin":
        """Return the margin with few enough corners to have a density, on cells this wide.

        The spacings of single values are noise. The ends and the large point masses stay, and
        the other corners crowd towards the tails, where the curve bends most.
        """
        shares, bins = ndtr(self.scores), 2 * len(self.values) ** (1 / 3)
        flat = (np.diff(self.values) == 0) & (np.diff(shares) * bins > 0.25)
        keep = np.r_[flat, True] | np.r_[True, flat] | np.isin(self.values, self.values[[0, -1]])
        keep[1:] |= np.diff(np.floor((shares + self.scores / 4) * bins / 2)) > 0
        scale = self.scale._replace(step=step)
        return Margin(self.scores[keep], self.values[keep], self.goes_on, scale)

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
        straight = self._tails[0] is not None and self._tails[0].power == 1
        clear = straight and not self.scale.whole and -np.inf < low < least
        return low + (least - low) / 100 if clear else low

    @cached_property
    def _tails(self) -> tuple[Tail | None, Tail | None]:
        return self._tail(0), self._tail(-1)

    def _tail(self, end: int) -> Tail | None:
        origin, (start, stop) = self.scale.low, ndtr(self.scores[[0, -1]])
        above = self.values > origin
        if not self.goes_on[end] or not above.any():
            return None
        # Values at the bound, such as zeros, say nothing of the upper tail's shape.
        zeros = 0.0 if above[0] else ndtr(self.scores[above][0])
        start = max(start, zeros)
        shares = np.linspace((start + stop) / 2, stop if end else start, PROBES)
        probes = np.r_[ndtri(shares[:-1]), self.scores[end]]
        heights = np.r_[np.interp(probes[:-1], self.scores, self.values), self.values[end]]
        if heights[0] == heights[-1] or start == stop:
            return None
        shares = np.linspace(start, stop, 4 * PROBES + 2)[1:-1]
        body = np.interp(ndtri(shares), self.scores, self.values) - origin
        if not np.isfinite(origin) or min(body[0], heights.min() - origin) <= 0 or not np.ptp(body):
            return Tail(end, probes, heights).tamed()
        even = ndtri((shares - zeros) / (1 - zeros))
        misfit = {p: 1 - np.corrcoef(even, boxcox(body / body[-1], p))[0, 1] for p in POWERS}
        if end:  # A long upper tail needs clear evidence.
            power = next(p for p in POWERS if misfit[p] <= 2 * min(misfit.values()) + 1e-9)
            power = power if len(np.unique(self.values)) >= FEWEST_FOR_POWER else max(power, 0.5)
        else:  # A straight lower tail must not pile values up at the bound.
            reach = probes[-1] - (heights[-1] - origin) / np.polyfit(probes, heights, 1)[0]
            power = int(misfit[1] <= misfit[0] and ndtr(reach) <= 0.02 * ndtr(probes[-1]))
        heights = heights if power == 1 else boxcox(heights - origin, power)
        tail = Tail(end, probes, heights, origin, power)
        return tail.tamed() if end or power == 1 else tail


def _tapers(counts: Vector, end: int, whole: bool) -> bool:
    """Rounding ties a few values anywhere, while a ceiling or a rating's end piles up."""
    last, inner = counts[end], counts[-2 if end else 1]
    rare = len(counts) > 10 and last <= max(3, min(inner, counts.sum() / 100))
    falling = whole and end and last <= min(0.75 * inner, counts.sum() / 10)
    return bool(last == 1 or rare or falling)


def _edges(low: Vector, high: Vector, scale: Scale) -> tuple[Vector, Vector]:
    """Widen cells to all that would round into them."""
    half = 0.5 if scale.whole else np.where(low == high, scale.step / 2, 0)
    return low - half, high + half
