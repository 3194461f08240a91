"""Skip patterns: questions that apply only given another column's answer."""

import math
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pandas as pd

from gmcjax.arguments import suggest
from gmcjax.errors import SpecError, TableError
from gmcjax.tables.codec.column import Cells, Column, Mask, Rule, first_cell
from gmcjax.tables.codec.levels import UNSEEN, locate
from gmcjax.tables.declared import Condition
from gmcjax.tables.notation import Numbers


def make_rule(child: Column, parent: Column, position: int, condition: Condition) -> Rule:
    """Put a condition on the number scale of `parent`, which is the column at `position`."""
    where = f"{child.where}: 'applies' names {parent.label!r}"
    if parent.kind == "ignore":
        raise SpecError(f"{where}, which is not modelled ({parent.reason}). Give that a kind.")
    values: Sequence[float] | None = None
    if condition.values is not None and parent.levels is not None:
        found = locate(condition.values, parent.levels)
        if parent.kind != "constant" and UNSEEN in found:
            stray = condition.values[found.argmin()]
            raise SpecError(
                f"{where}, which has no level {stray!r}. {suggest(stray, parent.levels)}"
            )
        values = found[found != UNSEEN].tolist()
    elif parent.notation is None:
        raise SpecError(f"{where}, which holds no numbers. List the answers instead of a range.")
    elif condition.values is not None:
        values = [parent.read_limit("applies", value) or 0.0 for value in condition.values]
    else:
        low, high = (parent.read_limit("applies", end) for end in condition[1:])
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        if parent.levels is None:
            return Rule(position, low, high, None)
        spans = parent.notation.read_values(list(parent.levels))
        values = np.flatnonzero((low <= spans[:, 0]) & (spans[:, 1] <= high)).tolist()
    if not values:
        raise SpecError(f"{where}, which never has such an answer. Correct the answers listed.")
    return Rule(position, min(values), max(values), tuple(values))


def parents_first(columns: Sequence[Column]) -> list[int]:
    """Return the positions of the columns in any skip pattern, each after its parents."""
    graph = {j: [rule.parent for rule in c.rules] for j, c in enumerate(columns) if c.rules}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        loop = " -> ".join(repr(columns[j].label) for j in error.args[1])
        raise SpecError(f"'applies' goes round in a circle: {loop}. Remove one link.") from None


class Skips:
    """The skip patterns of one table: what its answers imply, and which cells apply."""

    def __init__(
        self, columns: Sequence[Column], cells: Mapping[int, Cells], table: Mapping[int, pd.Series]
    ) -> None:
        """Narrow `cells` in place: an answer implies that its parents have applying values."""
        self.columns, self.cells, self.order = columns, cells, parents_first(columns)
        self.answered = {
            j: np.isfinite(cells[j].low) | np.isfinite(cells[j].high) for j in self.order
        }
        for j in reversed(self.order):
            for rule in columns[j].rules:
                if (clash := self.answered[j] & self._fails(rule)).any():
                    parent = columns[rule.parent].label
                    raise TableError(
                        f"{columns[j].where} has or implies an answer where it does not apply: "
                        f"{parent!r} is {first_cell(table[rule.parent], clash)}. "
                        "Empty one of the two cells, or correct 'applies'."
                    )
                self._imply(rule, self.answered[j])

    def _fails(self, rule: Rule) -> Mask:
        """Return the rows in which the parent is known not to meet the rule."""
        low, high, _ = self.cells[rule.parent]
        return np.where(low == high, ~rule.holds(low), (high < rule.low) | (low > rule.high))

    def _imply(self, rule: Rule, rows: Mask) -> None:
        self.answered[rule.parent] = self.answered[rule.parent] | rows
        # The levels of a nominal column have no order, so an interval cannot hold several.
        if self.columns[rule.parent].kind != "nominal" or rule.low == rule.high:
            low, high, _ = self.cells[rule.parent]
            low[rows], high[rows] = (
                np.maximum(low[rows], rule.low),
                np.minimum(high[rows], rule.high),
            )

    def never_applies(self) -> dict[int, Mask]:
        """Return, by column, the rows that the observed answers already rule out."""
        skipped: dict[int, Mask] = {}
        for j in self.order:
            skipped[j] = np.zeros(len(self.cells[j].low), bool)
            for rule in self.columns[j].rules:
                skipped[j] |= skipped[rule.parent] | self._fails(rule)
        return skipped

    def resolve(self, drawn: Mapping[int, Numbers]) -> dict[int, Numbers]:
        """Return the columns in the patterns, completed by `drawn`. An unseen level is NaN."""
        resolved = {}
        for j in self.order:
            low, high, is_open = self.cells[j]
            unseen = ~is_open & self.cells[j].unknown
            snapped = self.columns[j].snap(drawn[j], low, high)
            resolved[j] = np.where(low == high, low, np.where(unseen, np.nan, snapped))
        self._reconcile(resolved)
        return resolved

    def _reconcile(self, numbers: Mapping[int, Numbers]) -> None:
        """Replace, in place, a drawn parent that rules out an answer which was given.

        This happens only where the applying answers form no interval. The replacement is the
        answer of a random row that applies.
        """
        for parent in self.order:
            rules = [
                (j, r) for j in self.order for r in self.columns[j].rules if r.parent == parent
            ]
            if not rules:
                continue
            drawn = numbers[parent]
            needs = np.column_stack([self.answered[j] for j, _ in rules])
            meets = np.column_stack([rule.holds(drawn) for _, rule in rules])
            wrong = (needs & ~meets).any(1)
            # Seeded by the draws themselves: the same draws give the same table.
            rng = np.random.default_rng(abs(hash(float(np.nansum(drawn * np.arange(len(drawn)))))))
            for need in np.unique(needs[wrong], axis=0):
                donors = drawn[meets[:, need].all(1)]
                if not len(donors):
                    asked = [rule for (_, rule), on in zip(rules, need, strict=True) if on]
                    donors = self._any_meeting(parent, asked)
                rows = wrong & (needs == need).all(1)
                drawn[rows] = rng.choice(donors, rows.sum())

    def _any_meeting(self, parent: int, rules: Sequence[Rule]) -> Numbers:
        listed = np.concatenate([rule.values or () for rule in rules])
        if not len(meeting := listed[np.all([rule.holds(listed) for rule in rules], axis=0)]):
            raise TableError(
                f"{self.columns[parent].where}: a row answers questions that no one value of it "
                "makes apply together. Empty one of the answers, or correct 'applies'."
            )
        return meeting


def applying(columns: Sequence[Column], numbers: Mapping[int, Numbers]) -> dict[int, Mask]:
    """Return, for each column in a skip pattern, the rows of a completed table where it applies."""
    applies: dict[int, Mask] = {}
    for j in parents_first(columns):
        applies[j] = np.ones(len(numbers[j]), bool)
        for rule in columns[j].rules:
            applies[j] &= applies[rule.parent] & rule.holds(numbers[rule.parent])
    return applies
