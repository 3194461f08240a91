"""A column in the terms of a rule: numbers as they are written, and dates and durations in days."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from gmcjax.tables.codec.column import Column
from gmcjax.tables.notation import DAY

Values = Float[np.ndarray, " row"]
FLOAT32 = 2.4e-7
FUZZ = 1e-6  # Of a step: what floating point may add to a bound.


@dataclass(frozen=True)
class Variable:
    """A modelled column. If its values keep a `grid`, that is their step and offset."""

    column: Column
    place: int
    grid: tuple[float, float] | None = None

    @cached_property
    def levels(self) -> Float[np.ndarray, " level"] | None:
        """The levels' numbers if they have any in order, and otherwise their positions."""
        if self.column.levels is None:
            return None
        return np.arange(len(self.column.levels), dtype=float) if self._own is None else self._own

    @property
    def is_numeric(self) -> bool:
        return self.column.levels is None or self._own is not None

    @property
    def scale(self) -> str:
        return self.column.notation.scale if self.column.notation else "number"

    @property
    def zone(self) -> str | None:
        """Dates count by their own wall clock, so no rule may tie two zones."""
        return self.column.notation.zone if self.column.notation else None

    @property
    def unit(self) -> float:
        return DAY if self.scale in ("instant", "duration") else 1.0

    @property
    def step(self) -> float:
        if self.levels is not None:
            return float(np.diff(self.levels).min(initial=np.inf))
        return self.grid[0] if self.grid else self.column.step / self.unit

    @property
    def bounds(self) -> tuple[float, float]:
        if self.levels is not None:
            return self.levels[0], self.levels[-1]
        low = self.column.low / self.unit
        if self.column.positive and low <= 0:
            low = self.step / 2 or np.finfo(float).tiny
        return low, self.column.high / self.unit

    def blur(self, values: Values) -> Values:
        """Return how far values may have been rounded, also by a narrow float."""
        narrow = str(self.column.dtype).lower().startswith("float32")
        return self.step / 2 + narrow * FLOAT32 * np.abs(values)

    def to_values(self, numbers: Values) -> Values:
        if self.levels is None:
            return numbers / self.unit
        return np.interp(numbers, np.arange(len(self.levels)), self.levels)

    def to_numbers(self, values: Values) -> Values:
        if self.levels is None:
            return values * self.unit
        return np.interp(values, self.levels, np.arange(len(self.levels))).round()

    def snap(self, values: Values, low: ArrayLike, high: ArrayLike) -> Values:
        """Return the nearest values that the column can hold, within bounds if any lie there."""
        if not (step := self.step):
            return np.clip(values, low, high)
        low, high = np.subtract(low, FUZZ * step), np.add(high, FUZZ * step)
        if self.levels is not None:
            first, last = np.searchsorted(self.levels, low), np.searchsorted(self.levels, high) - 1
            place = _within(np.nan_to_num(self.to_numbers(values)), first, last)
            return self.levels[place.astype(int)]
        offset = self.grid[1] if self.grid else 0.0
        first, last = np.ceil((low - offset) / step), np.floor((high - offset) / step)
        steps = _within(np.round((values - offset) / step), first, last)
        return self.column.rounded((offset + step * steps) * self.unit) / self.unit

    @cached_property
    def _own(self) -> Float[np.ndarray, " level"] | None:
        levels, notation = list(self.column.levels or ()), self.column.notation
        if all(isinstance(level, bool) for level in levels):
            numbers = np.array(levels, float)
        elif notation is None or self.column.kind == "nominal":
            return None
        else:
            numbers = notation.read_values(levels)[:, 0] / self.unit
        return numbers if np.isfinite(numbers).all() and (np.diff(numbers) > 0).all() else None


def _within(x: Values, first: np.ndarray, last: np.ndarray) -> Values:
    return np.where(first <= last, np.clip(x, first, last), x)
