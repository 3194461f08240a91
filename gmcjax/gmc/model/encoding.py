"""From a table's intervals to the sampler's cells, and from latent values back to numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.model.grouping_selection import choose_groupings
from gmcjax.gmc.model.latent_mixture import LatentMixture
from gmcjax.gmc.model.margins import UNADJUSTED, Margin, Scale
from gmcjax.gmc.model.state import FAR, Cells
from gmcjax.gmc.model.warp import GRID, rewarp
from gmcjax.parallel import WorkerPool

Matrix = Float[np.ndarray, "row column"]
THREADED_ROWS = 2**15  # Fewer are placed before a thread has started.
MOST_TRACED = 13  # Of a nominal column's levels.


class Choice(NamedTuple):
    """A nominal column's observed levels, commonest first. All but that one have a utility."""

    levels: Int[np.ndarray, " level"]


class Grouping(NamedTuple):
    """A column whose distinct values name groups. If nominal, it has no utilities."""

    column: int
    values: Float[np.ndarray, " group"]

    def find(self, low: Matrix, high: Matrix) -> Int[np.ndarray, " row"]:
        """Return each row's group, or -1."""
        low, high = low[:, self.column], high[:, self.column]
        place = np.searchsorted(self.values, low).clip(max=len(self.values) - 1)
        return np.where((self.values[place] == low) & (low == high), place, -1)

    def is_new(self, low: Matrix, high: Matrix) -> Bool[np.ndarray, " row"]:
        """Tell which rows name a group that the fit has not seen."""
        return (low[:, self.column] == high[:, self.column]) & (self.find(low, high) < 0)


@dataclass(frozen=True)
class Encoding:
    """Each column's margin or choice, which sets its place in the latent vector."""

    columns: tuple[Margin | Choice, ...]
    groupings: tuple[Grouping, ...]

    @classmethod
    def learn(
        cls,
        low: Matrix,
        high: Matrix,
        scales: Sequence[Scale | None],
        grouping: Sequence[int] | None = None,
    ) -> "Encoding":
        """A scale of None marks a nominal column. The `grouping` columns are found if not given."""
        columns: list[Margin | Choice] = []
        for below, above, scale in zip(low.T, high.T, scales, strict=True):
            if scale is None:
                levels, counts = np.unique(below[below == above], return_counts=True)
                columns.append(Choice(levels[np.argsort(-counts, kind="stable")].astype(int)))
            else:
                columns.append(Margin.learn(below, above, scale))
        chosen = choose_groupings(low, high, [scale is None for scale in scales], grouping)
        groupings = (Grouping(j, np.unique(low[low[:, j] == high[:, j], j])) for j in chosen)
        return cls(tuple(columns), tuple(groupings))

    @cached_property
    def margins(self) -> dict[int, Margin]:
        return {j: c for j, c in enumerate(self.columns) if isinstance(c, Margin)}

    @cached_property
    def nominal(self) -> dict[int, Choice]:
        return {j: c for j, c in enumerate(self.columns) if isinstance(c, Choice)}

    @cached_property
    def choices(self) -> dict[int, Choice]:
        """The nominal columns that have utilities."""
        grouped = [grouping.column for grouping in self.groupings]
        return {j: choice for j, choice in self.nominal.items() if j not in grouped}

    @cached_property
    def owner(self) -> Int[np.ndarray, " latent"]:
        """The column of each latent entry."""
        utilities = [j for j, choice in self.choices.items() for _ in choice.levels[1:]]
        return np.array([*self.margins, *utilities], int)

    def cells(
        self, low: Matrix, high: Matrix, law: LatentMixture | None = None, adjust: bool = True
    ) -> Cells:
        """Return the cells, not yet in blocks. One draw's `law` places values out of range."""
        n, d = len(low), len(self.owner)
        bounds = np.tile(np.array([-FAR, FAR], np.float32)[:, None, None], (1, d, n))

        def place(item: tuple[int, tuple[int, Margin]]) -> None:
            i, (j, margin) = item
            adjustment = law.adjustment(i) if law else UNADJUSTED
            scores = np.array(
                margin.to_scores(low[:, j], high[:, j], adjustment if adjust else UNADJUSTED)
            )
            if not adjust:
                scores = adjustment.unadjust(scores)
            bounds[:, i] = np.clip(scores, -FAR, FAR)

        each: Any = WorkerPool().map if n >= THREADED_ROWS else map
        list(each(place, enumerate(self.margins.items())))
        outcome = np.zeros((d, n), np.int8)
        owns = self.owner == np.array(list(self.choices), int)[:, None]
        for own, (j, (levels,)) in zip(owns, self.choices.items(), strict=True):
            known = (low[:, j] == high[:, j]) & np.isin(low[:, j], levels)
            outcome[own] = known * np.where(low[:, j] == levels[1:, None], 1, -1)
        group = np.array([own.find(low, high) for own in self.groupings], np.int32).reshape(-1, n)
        return Cells(bounds[0], bounds[1], outcome, group, owns, np.ones(n, bool))

    def decode(
        self,
        j: int,
        u: Float[np.ndarray, "draw own cell"],
        group: Int[np.ndarray, "draw grouping cell"],
        law: LatentMixture,
        adjust: bool = True,
    ) -> Float[np.ndarray, "draw cell"]:
        """Return column j's numbers, given its own latent entries and the rows' groups.

        Without the adjustment, z's rank in the model picks a quantile of the observed values.
        """
        column, z = self.columns[j], u + law.shift(group, np.flatnonzero(self.owner == j))
        for c, (named, values) in enumerate(self.groupings):
            if named == j and isinstance(column, Choice):
                return values[group[:, c]]
        if isinstance(column, Choice):
            reference = np.zeros((*z.shape[:-2], 1, z.shape[-1]), z.dtype)
            return column.levels[np.concatenate([reference, z], -2).argmax(-2)].astype(float)
        adjustment = law.adjustment(int(np.argmax(self.owner == j)))
        score = rewarp(z[:, 0], adjustment.knots, GRID)
        if adjust:
            return column.to_values(score, adjustment)
        return column.to_values(adjustment.adjust(score), UNADJUSTED.at([0] * len(z)))

    def summarise(
        self, j: int, numbers: Float[np.ndarray, "draw cell"]
    ) -> Float[np.ndarray, "draw summary"]:
        """Return the commonest levels' shares, or the mean, sd and share out of range."""
        column = self.columns[j]
        if isinstance(column, Choice):
            return np.stack(
                [(numbers == level).mean(1) for level in column.levels[:MOST_TRACED]], 1
            )
        outside = (numbers < column.values[0]) | (numbers > column.values[-1])
        return np.stack([numbers.mean(1), numbers.std(1), outside.mean(1)], 1)

    def decode_rows(
        self,
        u: Float[np.ndarray, "latent row"],
        group: Int[np.ndarray, "grouping row"],
        law: LatentMixture,
        adjust: bool = True,
    ) -> Matrix:
        """Return the numbers of whole rows under one draw."""
        numbers = np.empty((u.shape[1], len(self.columns)), order="F")
        for j in range(len(self.columns)):
            numbers[:, j] = self.decode(j, u[None, self.owner == j], group[None], law, adjust)[0]
        return numbers
