"""What a sweep costs. It follows from sizes alone, so that a seed repeats a run exactly."""

from typing import NamedTuple

import numpy as np

from gmcjax.gmc.model.state import Cells, Schedule

FEWEST_WARPS = 3
LONGEST_PERIOD = 8
LONG_TABLE = 10_000  # Ordered cells, past which the layer's costly steps are spread over sweeps.
WIDE_TABLE = 32  # Dimensions, past which a component fits its own rows too well to let them go.
MOST_EARLY = 150
SAMPLE_ROWS = 50_000
NEVER = 2**30  # Sweeps.
# Longer tables get less, since a slight cluster can be real there.
MOST_FAVOUR, FAVOUR_BY_ROWS = 0.15, 7.0


def early_sweeps(warmup: int) -> int:
    """Return how many sweeps favour the larger components. They end before the warm-up does."""
    return min(MOST_EARLY, 3 * warmup // 4)


def is_sampled(rows: int) -> bool:
    """Tell whether the early sweeps use only `SAMPLE_ROWS` of a table, taken at random."""
    return rows > 2 * SAMPLE_ROWS


class Costs(NamedTuple):
    """Nominal seconds on one core."""

    base: float
    groupings: float  # For one update of their parameters.
    ordered: int
    rows: int
    unknown: bool  # Whether any row's group is.
    dimensions: int  # Of a component.

    @classmethod
    def of(cls, cells: Cells, comps: int, factors: int) -> "Costs":
        d, rows = cells.low.shape
        per_row = 230 + 30 * d + comps * (5 + 0.06 * d * d + 0.15 * factors * factors)
        sizes = (cells.group.max(1) + 1).tolist()
        unknown = (cells.group < 0).any(0).sum()
        base = 1.5e5 + 1e4 * d + (comps * d**3 + d * factors**3) / 2 + rows * per_row
        base += unknown * (per_row + sum(sizes) * (4 + d / 8))
        contexts = [comps, *sizes[:-1]]
        groupings = sum(
            b * (2000 + 12 * d * d + 300 * a) + 6 * d * rows
            for a, b in zip(contexts, sizes, strict=False)
        )
        ordered = d - int(cells.owns.sum())
        return cls(1e-9 * base, 1e-9 * groupings, ordered, rows, bool(unknown), factors or d)

    def schedule(self, early: int = 0) -> Schedule:
        warps = min(self.ordered, max(FEWEST_WARPS, self.ordered // 8))
        favour = min(MOST_FAVOUR, FAVOUR_BY_ROWS / self.rows**0.5)
        long = self.rows * self.ordered > LONG_TABLE
        used = SAMPLE_ROWS if is_sampled(self.rows) else self.rows
        return Schedule(
            warps=np.int32(warps),
            period=np.int32(self._period),
            early=np.int32(early),
            favour=np.float32(favour),
            parents=np.int32(2 if long else 8),
            terms=np.int32(4 if long else 1),
            # A term holds its parents still, so rows must find their groups before it begins.
            wait=np.int32(early if self.unknown else -NEVER),
            frozen=np.bool_(False),
            sample=np.float32(used / self.rows) if used < self.rows else None,
            fitted_rows=np.float32(used) if self.dimensions > WIDE_TABLE else None,
        )

    def frozen(self) -> Schedule:
        """Return the schedule under which only the rows move, after a chain's first sweep."""
        never, none = np.int32(NEVER), np.int32(0)
        still = self.schedule()._replace(warps=none, period=never, wait=never)
        return still._replace(parents=np.int32(8), frozen=np.bool_(True))

    @property
    def sweep(self) -> float:
        return self.base + self.groupings / self._period

    @property
    def _period(self) -> int:
        return int(np.clip(round(5 * self.groupings / self.base), 1, LONGEST_PERIOD))
