"""From a table's intervals to the sampler's cells, and from latent values back to numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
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
NEW = -1  # The code of a group that the fit has not seen.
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
    # The identifiers in use, by their places in the schema. Their codes follow the
    # modelled columns in a table's intervals, and are never decoded.
    keys: tuple[int, ...] = ()
    # By an entity's key, the most numerous first: the columns that have one value for each.
    fixed: Mapping[int, Sequence[int]] = field(default_factory=dict)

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
        return cls(tuple(columns), ()).grouped_by(low, high, grouping)

    def grouped_by(self, low: Matrix, high: Matrix, named: Sequence[int] | None) -> "Encoding":
        nominal = [j not in self.margins for j in range(low.shape[1])]
        chosen = choose_groupings(low, high, nominal, named)
        groupings = (Grouping(j, np.unique(low[low[:, j] == high[:, j], j])) for j in chosen)
        return replace(self, groupings=tuple(groupings))

    def positions(self, modelled: Sequence[int]) -> list[int]:
        """Return each grouping's place in the schema, given the modelled columns' places."""
        return [[*modelled, *self.keys][grouping.column] for grouping in self.groupings]

    @property
    def fixed_columns(self) -> list[int]:
        return [j for own in self.fixed.values() for j in own]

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

    def shared(self, known: Matrix, drawn: Matrix) -> Matrix:
        """Return `known` cells, and `drawn` ones where those are NaN: one value for each group.

        A group takes an observed value if it has one, and otherwise that of its first row.
        """
        numbers = np.where(np.isnan(known), drawn, known)
        for column, fixed in self.fixed.items():
            key, is_drawn = numbers[:, column], np.isnan(known[:, column])
            named = np.isfinite(key) & ((key != NEW) | (column in self.margins))
            for j in fixed:
                # A censored cell that is not filled has no value to give.
                gaps, empty = np.isnan(known[named, j]), np.isnan(numbers[named, j])
                order = np.flatnonzero(named)[
                    np.lexsort((is_drawn[named], gaps, empty, key[named]))
                ]
                rows = np.flatnonzero(named)[gaps]
                numbers[rows, j] = numbers[order[np.searchsorted(key[order], key[rows])], j]
        return numbers

    def with_shared(self, low: Matrix, high: Matrix) -> tuple[Matrix, Matrix]:
        """Return the intervals, with a group's observed value in its other rows' gaps."""
        if not self.fixed:
            return low, high
        known = np.where(low == high, low, np.nan)
        numbers = self.shared(known, known)
        told = np.isinf(low) & np.isinf(high) & np.isfinite(numbers)
        return np.where(told, numbers, low), np.where(told, numbers, high)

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
        for c, grouping in enumerate(self.groupings):
            if grouping.column == j and isinstance(column, Choice):
                return grouping.values[group[:, c]]
        if isinstance(column, Choice):
            reference = np.zeros((*z.shape[:-2], 1, z.shape[-1]), z.dtype)
            return column.levels[np.concatenate([reference, z], -2).argmax(-2)].astype(float)
        adjustment = law.adjustment(int(np.argmax(self.owner == j)))
        score = rewarp(z[:, 0], adjustment.knots, GRID)
        if adjust:
            return column.to_values(score, adjustment)
        return column.to_values(adjustment.adjust(score), UNADJUSTED.at([0] * len(z)))

    def fill_type(self, j: int) -> type:
        """Return the type in which to keep column j's fills. Codes of levels need few digits."""
        column = self.columns[j]
        return np.float32 if isinstance(column, Choice) or column.scale.levels else np.float64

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
