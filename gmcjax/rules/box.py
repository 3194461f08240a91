"""What is known of some rows: an interval for each cell, which rules narrow."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from gmcjax.rules.variables import Values, Variable
from gmcjax.tables.codec.schema import Matrix

Mask = Bool[np.ndarray, " row"]


class Box:
    """Intervals by column label, in the variables' values. A cell that is a point never moves."""

    def __init__(self, variables: Mapping[str, Variable], low: Matrix, high: Matrix) -> None:
        self.variables, self.low, self.high = variables, dict[str, Values](), dict[str, Values]()
        self.changed = False
        for label, variable in variables.items():
            ends = [variable.to_values(end[:, variable.place]) for end in (low, high)]
            point = ends[0] == ends[1]
            self.low[label], self.high[label] = (
                np.where(point, end, end.clip(*variable.bounds)) for end in ends
            )

    def is_open(self, label: str) -> Mask:
        return self.low[label] < self.high[label]

    def exact(self) -> dict[str, Values]:
        """Return the cells that are points, and NaN for the others."""
        return {k: np.where(self.is_open(k), np.nan, low) for k, low in self.low.items()}

    def restrict(self, label: str, low: ArrayLike, high: ArrayLike) -> None:
        """Intersect with other bounds, where they are not NaN. With no overlap, go nearest."""
        old = self.low[label], self.high[label]
        low = np.minimum(np.fmax(low, old[0]), old[1])
        high = np.maximum(np.fmin(high, old[1]), low)
        if len(rows := np.flatnonzero((low != old[0]) | (high != old[1]))):
            snap, own = self.variables[label].snap, (low[rows], high[rows])
            ends = [np.where(np.isinf(end), end, snap(end, *own)) for end in own]
            low[rows], high[rows] = np.minimum(*ends), ends[1]
            self.changed |= bool((low != old[0]).any() or (high != old[1]).any())
            self.low[label], self.high[label] = low, high

    def pin(self, label: str, values: Values) -> None:
        """Set the open cells to the nearest that they can hold, where `values` is not NaN."""
        if len(rows := np.flatnonzero(self.is_open(label) & np.isfinite(values))):
            low, high = self.low[label], self.high[label]
            low[rows] = high[rows] = self.variables[label].snap(values[rows], low[rows], high[rows])
            self.changed = True
